"""The ways to name positions. They count from 0 through the prompt and on into the generation.

A generation's length is not known beforehand, so bare negative numbers count back from the end of the prompt.
"""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, PlainSerializer, PlainValidator, ValidationError, model_validator

from ..errors import InputError, quote, suggest
from .field_types import Section, Template
from .places import Spans

REGIONS = ("all", "prompt", "user", "generated", "thinking", "reply")
_SLICE = re.compile(r" *(-?[0-9]{1,9})? *: *(-?[0-9]{1,9})? *")


def parse_index(index: object) -> tuple[tuple[int, ...], tuple[int | None, int | None]] | None:
    """Return the indices and the bounds that a number, a list of numbers or a slice gives; None for anything else."""
    numbers = [index] if type(index) is int else index
    if isinstance(numbers, list) and numbers and all(type(number) is int for number in numbers):
        return tuple(numbers), (None, None)
    if isinstance(index, str) and (bounds := _SLICE.fullmatch(index)):
        start, stop = (int(bound) if bound else None for bound in bounds.groups())
        return (), (start, stop)
    return None


class Within(Section):
    """Positions chosen by their index within a region, as in `{in: user, index: -1}`."""

    model_config = ConfigDict(serialize_by_alias=True)

    region: str = Field(alias="in")
    """The region: `all`, `prompt`, `user`, `generated`, `thinking` or `reply`."""
    index: Any = ":"
    """Which of its positions, from 0: a number, a list, or a slice such as `"1:"`."""

    @model_validator(mode="after")
    def _be_well_formed(self) -> Self:
        if self.region not in REGIONS:
            raise InputError(f"{quote(self.region)} is not a region. {suggest(self.region, REGIONS)}")
        if not parse_index(self.index):
            raise InputError(f'the index {quote(self.index)} is neither a number, a list nor a slice such as "1:".')
        return self


class AtWord(Section):
    """The positions of a word in the prompt, as in `{word: "{country}"}`."""

    word: Template = Field(min_length=1)
    """A template of the word. An item whose prompt lacks it is dropped."""
    occurrence: Literal["last", "first", "all"] = "last"
    """Which occurrence to take, where the word comes more than once."""
    token: Literal["last", "all"] = "last"
    """Which of the word's tokens to take, where it has several."""


def _well_formed(positions: object) -> object:
    if isinstance(positions, dict):
        try:
            return (Within if "in" in positions or "index" in positions else AtWord).model_validate(positions)
        except ValidationError as errors:
            error = errors.errors()[0]
            raise InputError(": ".join([*map(str, error["loc"]), error["msg"].removeprefix("Value error, ")])) from None
    if isinstance(positions, Within | AtWord) or positions in (*REGIONS, "last") or parse_index(positions):
        return positions
    raise InputError(
        f"{quote(positions)} names no positions. Write last, {', '.join(REGIONS)}, indices such as [0, -1], "
        'a slice such as "1:", {in: user, index: -1} or {word: "{field}"}.'
    )


_Written = int | str | list[int] | Within | AtWord
Positions = Annotated[
    _Written,
    PlainValidator(_well_formed, json_schema_input_type=_Written),
    PlainSerializer(lambda given: given.model_dump() if isinstance(given, Section) else given),
]


def resolve_positions(positions: object, prompt: int, max_new_tokens: int) -> Spans:
    """Return the positions that a prompt's length decides. One that can't occur is an error, not a clean run."""
    total = prompt + max(max_new_tokens - 1, 0)  # The last new token is never fed back.
    if parsed := parse_index(positions):
        indices, bounds = parsed
        chosen = sorted({index + prompt if index < 0 else index for index in indices})
        spans = [(index, index + 1) for index in chosen]
        spans = spans or [slice(*bounds).indices(prompt if "-" in str(positions) else total)[:2]]
    else:
        named = {"all": (0, total), "prompt": (0, prompt), "last": (prompt - 1, prompt), "generated": (prompt, total)}
        spans = [named[str(_well_formed(positions))]]
    if not all(0 <= start < stop <= total for start, stop in spans):
        raise InputError(
            f"{quote(positions)} is empty or out of range: the model reads {prompt} prompt tokens "
            f"and at most {total - prompt} generated ones."
        )
    return tuple(spans)
