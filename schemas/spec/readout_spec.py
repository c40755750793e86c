"""A job's readout, as written."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..errors import InputError
from ..fields.field_types import AlsoWritten, Name, Positive, Section, Templates
from ..fields.layers import Layers
from ..fields.positions import Positions
from ..fields.vector_sources import VectorSource


class Concept(Section):
    """Something that a readout tracks: some words by their rank, or a vector by the projection on it.

    A bare list stands for `words`.
    """

    words: Templates = []
    """Templates of the words. The best rank among all their spellings counts."""
    vectors: VectorSource | None = None
    """Vectors in place of words: a file, or a probe as `job:NAME`."""

    @model_validator(mode="after")
    def _have_one_source(self) -> Self:
        if bool(self.words) == bool(self.vectors):
            raise InputError("give either a list of words, or {vectors: ...} with a file or job:NAME.")
        return self


_Tracked = Annotated[
    Concept,
    AlsoWritten(lambda given: {"words": given} if isinstance(given, list | str) else given, forms=("array", "string")),
]


class ReadoutSpec(Section):
    """What to read through the lens and store: its top words, and the ranks of chosen ones."""

    layers: Layers = "all"
    """The layers to read."""
    positions: Positions = "all"
    """The token positions to read."""
    top: Annotated[int, Field(strict=True, ge=0, le=1000)] = 10
    """The number of top words stored for each layer and position."""
    vocabulary: Literal["words", "all"] = "words"
    """The tokens that are ranked. `words` leaves out control tokens and those without a letter or digit."""
    guard: Annotated[int, Field(strict=True, ge=0, le=1000)] = 0
    """Leave out this many of the unedited model's likeliest next tokens, as `ablate_top` would."""
    track: dict[Name, _Tracked] = {}
    """The words whose rank is stored at each layer and position, each list under a name."""
    max_rows: Positive = 20_000_000
    """The most rows that the readout may store for one model. A job that could store more is refused."""

    @model_validator(mode="after")
    def _read_something(self) -> Self:
        if not self.top and not self.track:
            raise InputError("with 'top: 0' and nothing in 'track' it would store nothing.")
        return self

    @property
    def uses_lens(self) -> bool:
        """Whether it needs a lens, as it does unless it only tracks vectors."""
        return bool(self.top) or any(concept.words for concept in self.track.values())
