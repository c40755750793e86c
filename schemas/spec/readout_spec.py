"""A job's readout, as written."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..errors import InputError
from ..fields.field_types import AlsoWritten, Name, Positive, Section, Templates, Vectors
from ..fields.layers import Layers
from ..fields.positions import Positions


class Concept(Section):
    """Words whose best rank is tracked, or a probe whose projection is. A spec writes words as a bare list."""

    words: Templates = []
    """The best rank among all their spellings counts."""
    vectors: Vectors | None = None
    """`job:NAME` of a probe."""

    @model_validator(mode="after")
    def _have_one_source(self) -> Self:
        if bool(self.words) == bool(self.vectors):
            raise InputError("give either a list of words, or {vectors: job:NAME}.")
        return self


_Tracked = Annotated[
    Concept,
    AlsoWritten(lambda given: {"words": given} if isinstance(given, list | str) else given, forms=("array", "string")),
]


class ReadoutSpec(Section):
    layers: Layers = "all"
    """Those to read."""
    positions: Positions = "all"
    """Those to read."""
    top: Annotated[int, Field(strict=True, ge=0, le=1000)] = 10
    """Top words stored for each layer and position."""
    vocabulary: Literal["words", "all"] = "words"
    """`words` leaves out control tokens and those without a letter or digit."""
    guard: Annotated[int, Field(strict=True, ge=0, le=1000)] = 0
    """Leave out the clean model's likeliest next tokens, as `ablate_top` would."""
    track: dict[Name, _Tracked] = {}
    """Words whose rank is stored, by name."""
    max_rows: Positive = 20_000_000
    """A readout that could store more rows for a model is refused."""

    @model_validator(mode="after")
    def _read_something(self) -> Self:
        if not self.top and not self.track:
            raise InputError("with 'top: 0' and nothing in 'track' it would store nothing.")
        return self

    @property
    def uses_lens(self) -> bool:
        return bool(self.top) or any(each.words for each in self.track.values())
