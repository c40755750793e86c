"""A spec's `contrasts`: the comparisons of cells that a job estimates, and the rules that judge them."""

import re
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from ..errors import InputError, quote
from ..fields.field_types import Section, Text


class Rule(NamedTuple):
    """A contrast's `expect`, parsed: a comparison such as `<`, and the number that it compares with."""

    comparison: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> "Rule":
        """Return the rule that a text such as `< -0.10` spells, or raise an InputError."""
        if not (parts := re.fullmatch(r"\s*([<>]=?)\s*([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))\s*", text)):
            raise InputError(f"{quote(text)} is not a rule. Write <, <=, > or >= and a number, such as '< -0.10'.")
        return cls(parts[1], float(parts[2]))

    def __str__(self) -> str:
        return f"{self.comparison} {Decimal(repr(self.bound + 0.0)).normalize():f}"


class ContrastSpec(Section):
    """One comparison of cells, paired by item."""

    of: Text
    """An expression of cells, such as `ablated - clean`."""
    per: Text | None = None
    """Another expression of cells, whose estimate divides this one's."""
    metric: Text = "correct"
    """What a cell stands for. `cell.metric` names another."""
    stat: Literal["mean", "median", "onset"] = "mean"
    """`onset` is the first window of a sweep whose mean is above zero."""
    where: Text | None = None
    """A condition on the item's fields."""
    given: Text | None = None
    """A condition on cells, which chooses items."""
    by: Text | None = None
    """A field: one more estimate for each of its values."""
    trend: Text | None = None
    """A numeric field: the estimate is the slope on it."""
    margin: Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)] | None = None
    """Equivalence holds if the whole interval is within this of no difference; for one cell, of zero."""
    expect: Text | None = None
    """A rule such as `"< -0.10"`, which the whole interval meets or refutes."""
    confirmatory: bool = False
    """Share a Bonferroni threshold with the file's other such contrasts. Each row that can get a verdict is a test."""

    @field_validator("expect")
    @classmethod
    def _be_a_rule(cls, expect: str | None) -> str | None:
        if expect:
            Rule.parse(expect)
        return expect

    @model_validator(mode="after")
    def _ask_for_one_statistic(self) -> Self:
        if self.trend and (self.per or self.stat != "mean"):
            other = "'per'" if self.per else f"'stat: {self.stat}'"
            raise InputError(f"'trend' is the slope of a mean, and can't go with {other}. Drop one of them.")
        if self.stat == "onset" and (self.per or self.margin):
            raise InputError(f"an onset is a layer, and can't go with {'per' if self.per else 'margin'!r}. Drop it.")
        return self
