"""What an engine records of a trial besides its tokens. Arrays are numpy's, in main memory."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..fields.places import Spans


@dataclass(frozen=True)
class Readout:
    layers: tuple[int, ...]
    positions: Spans
    top: int = 0
    words_only: bool = False
    guard: int = 0
    tracked: tuple[tuple[int, ...], ...] = ()
    """For each concept, the tokens whose best rank counts."""
    vectors: tuple[str, ...] = ()
    """The probes to project on."""
    states: bool = False
    """Return the hidden states themselves, for a probe to learn from."""


class Scores(NamedTuple):
    """Of each candidate."""

    logprobs: list[float]
    log_odds: list[float]
    ranks: list[int]
    top_id: int


class Reading(NamedTuple):
    """One layer's readout at some positions. The first axis of each array is theirs."""

    layer: int
    positions: Any
    top_ids: Any
    ranks: Any
    projections: Any
    states: Any


class Changes(NamedTuple):
    """What the edit did at one layer, at some positions."""

    layer: int
    positions: Any
    sizes: Any
    shares: Any
    selected_ids: Any
    """Padded with -1."""


@dataclass
class Recordings:
    scores: Scores | None = None
    readings: list[Reading] = field(default_factory=list)
    changes: list[Changes] = field(default_factory=list)
