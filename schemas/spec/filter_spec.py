"""A job's filters, as written."""

from typing import Self

from pydantic import model_validator

from ..errors import InputError
from ..fields.field_types import Section, Templates, Text

RULES = ("single_token", "distinct", "sql", "correct", "incorrect")


class FilterSpec(Section):
    """A rule that an item must meet to be kept."""

    single_token: Templates = []
    """Each of these words is one token."""
    distinct: Templates = []
    """These words all differ."""
    sql: Text | None = None
    """A condition on the fields."""
    correct: Text | None = None
    """This cell, which runs first, is right."""
    incorrect: Text | None = None
    """This cell, which runs first, is wrong."""
    optional: bool = False
    """Skip the filter, and say so, if the items lack a field that it needs."""

    @model_validator(mode="after")
    def _have_one_rule(self) -> Self:
        if sum(bool(getattr(self, rule)) for rule in RULES) != 1:
            raise InputError(f"give exactly one rule of: {', '.join(RULES)}.")
        return self

    @property
    def cell(self) -> str | None:
        return self.correct or self.incorrect
