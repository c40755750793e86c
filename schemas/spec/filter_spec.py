"""A job's filters, as written."""

from typing import Self

from pydantic import model_validator

from ..errors import InputError
from ..fields.field_types import Section, Templates, Text

RULES = ("single_token", "distinct", "sql", "correct", "incorrect")


class FilterSpec(Section):
    """A rule that an item must meet to be kept. Give exactly one of the first five fields."""

    single_token: Templates = []
    """Keep an item if each of these templates gives a word of one token."""
    distinct: Templates = []
    """Keep an item if these templates give words that all differ."""
    sql: Text | None = None
    """Keep an item if its fields meet this SQL condition."""
    correct: Text | None = None
    """Keep an item if the model answers it rightly in this cell, such as `clean`. That cell runs first."""
    incorrect: Text | None = None
    """Keep an item if the model answers it wrongly in this cell. That cell runs first."""
    optional: bool = False
    """Skip the filter, and say so, if the items lack a field that it needs."""

    @model_validator(mode="after")
    def _have_one_rule(self) -> Self:
        if sum(bool(getattr(self, rule)) for rule in RULES) != 1:
            raise InputError(f"give exactly one rule of: {', '.join(RULES)}.")
        return self

    @property
    def cell(self) -> str | None:
        """The cell that must run before the filter can be applied, if any."""
        return self.correct or self.incorrect
