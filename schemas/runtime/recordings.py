"""What an engine records of a trial besides its tokens. Arrays are numpy's, in main memory."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..fields.places import Spans


@dataclass(frozen=True)
class Readout:
    """What to read of the lens in one trial: a `ReadoutSpec` resolved to layers, positions and token ids."""

    layers: tuple[int, ...]
    positions: Spans
    top: int = 0
    words_only: bool = False
    guard: int = 0
    tracked: tuple[tuple[int, ...], ...] = ()
    """For each concept, the tokens whose best rank counts."""
    vectors: tuple[str, ...] = ()
    """The names of the vectors to project on."""
    states: bool = False
    """Whether to return the hidden states themselves."""


class Scores(NamedTuple):
    """How likely each of a trial's candidates is, then each of its continuations, and the likeliest next token.

    A continuation's log-probability is the sum over its tokens, and its rank is that of its worst token.
    """

    logprobs: list[float]
    log_odds: list[float]
    ranks: list[int]
    top_id: int
    likeliest: tuple[tuple[int, float], ...] = ()
    """The likeliest tokens with their log-probabilities, if the trial asks."""


class Reading(NamedTuple):
    """One layer's readout at some positions. Each array has a row for each position."""

    layer: int
    positions: Any
    top_ids: Any
    ranks: Any
    projections: Any
    states: Any


class EditLog(NamedTuple):
    """The log of a trial's edit at one layer. Each array has a row for each edited position."""

    layer: int
    positions: Any
    sizes: Any
    """The norm of the change to the state."""
    shares: Any
    """That norm as a share of the state's."""
    selected_ids: Any
    """The tokens whose directions were removed, padded with -1."""


@dataclass
class Recordings:
    """All that was recorded of one trial: its scores, its readouts and the log of its edit."""

    scores: Scores | None = None
    readings: list[Reading] = field(default_factory=list)
    changes: list[EditLog] = field(default_factory=list)
    kl: float | None = None
    """Σ p_clean · (log p_clean - log p_edited) in nats: after the prompt, or the mean wherever a token was chosen."""
    forced: list[tuple[float, int]] = field(default_factory=list)
    """The log-probability and the rank of each forced token that was scored."""
