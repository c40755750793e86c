"""The spec of `kind: score`: words, continuations of any length, and the options of a multiple choice."""

from itertools import combinations
from string import ascii_uppercase
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from ...errors import InputError, quote
from ...fields.field_types import Name, Section, Template, shorthand
from ...fields.template_syntax import parse_template
from .experiment_spec import ExperimentSpec

ANSWER = "answer"
"""The name in `scores` of the right answer, which defines `correct`."""

_Scored = dict[Name, Annotated[Template, Field(min_length=1)]]


class MultipleChoiceSpec(Section):
    """Score each of an item's options as a continuation. See [Score answers](scoring.md#multiple-choice)."""

    option: Template
    """How an option continues the prompt, with `{letter}`, `{text}` or both, and any leading space: `" {text}"`."""
    by: Literal["sum", "per_token"] = "sum"
    """Whether options are compared by their summed log-probability, or by its mean over their tokens."""

    @field_validator("option")
    @classmethod
    def _show_the_option(cls, option: str) -> str:
        fields = {text for text, in_braces in parse_template(option) if in_braces}
        if not fields or fields - {"letter", "text"}:
            raise InputError(f"{quote(option)} must have {{letter}} or {{text}} or both, and no other field.")
        return option


class ScoreSpec(ExperimentSpec):
    """Store how likely some answers are to come next, for each item, format and condition."""

    table = "scores"
    kind: Literal["score"]
    candidates: _Scored = {}
    """Words of one token to score, each a template under a name. The one named `answer` defines `correct`."""
    continuations: _Scored = Field(default={}, exclude_if=lambda given: not given)
    """Texts of any length to score, likewise. Each is taken as written, so give it its leading space."""
    multiple_choice: Annotated[MultipleChoiceSpec, shorthand("option")] | None = Field(
        default=None, exclude_if=lambda given: given is None
    )
    """Score the options that `items.options` gives each item. The likeliest is the model's answer."""

    @property
    def answer(self) -> str | None:
        if self.multiple_choice and self.items.options and self.items.options.answer:
            return self.multiple_choice.option.replace("{letter}", "{gold_letter}").replace("{text}", "{gold_text}")
        return (self.candidates | self.continuations).get(ANSWER)

    @property
    def continues(self) -> bool:
        """Whether it scores more than words of one token."""
        return bool(self.continuations or self.multiple_choice)

    def scored_names(self, options: int = len(ascii_uppercase)) -> list[str]:
        """Return the values of the column `candidate` for an item with this many options, in the order of its rows."""
        return [*self.candidates, *self.continuations, *self._choice_names(options)]

    def _choice_names(self, options: int) -> list[str]:
        has_answer = bool(self.items.options and self.items.options.answer)
        return [*ascii_uppercase[:options], *[ANSWER] * has_answer] if self.multiple_choice else []

    @model_validator(mode="after")
    def _score_something(self) -> Self:
        if not self.candidates and not self.continues:
            raise InputError("the key 'candidates' is missing. Give it, 'continuations' or 'multiple_choice'.")
        if self.multiple_choice and not self.items.options:
            raise InputError("'multiple_choice' needs 'items.options', which says where each item has its options.")
        return self

    @model_validator(mode="after")
    def _keep_names_apart(self) -> Self:
        tracked = [name for readout in map(self.readout_of, self.formats) if readout for name in readout.track]
        kinds = {"a candidate": self.candidates, "a continuation": self.continuations}
        named = kinds | {"a row of 'multiple_choice'": self._choice_names(len(ascii_uppercase)), "tracked": tracked}
        for (one, ours), (other, theirs) in combinations(named.items(), 2):
            for name in (name for name in ours if name in theirs):
                raise InputError(f"{quote(name)} is {one} and is {other}, so '{name}.rank' is unclear. Rename one.")
        return self
