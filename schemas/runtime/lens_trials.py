"""The plain data that goes to the engines that fit and assess a lens, and comes back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .trials import LensSetup

Ids = tuple[int, ...]

LOGIT = "logit"
"""The name of the lens that every assessment has."""

GROUP_BYTES = 8_000_000_000
"""The main memory that a replica gives to one group of layers."""


@dataclass(frozen=True)
class Passage:
    """One prompt of a fit, for one group of layers. A unit's passages share their group."""

    item: str
    token_ids: Ids
    layers: tuple[int, ...]

    @property
    def work(self) -> int:
        return len(self.token_ids)


@dataclass(frozen=True)
class FitSetup(LensSetup):
    """A J++ fit's routers come as the stage's matrices."""

    target: int
    skip_first: int
    relevance: bool = False
    """Whether the backward pass follows the R-lens's rules."""


class Sums(NamedTuple):
    """Over some passages, at one layer. A passage weighs 1, or in J++ as much as it has valid positions."""

    jacobians: Any
    """An array [clusters, d, d], with one cluster unless the fit is J++."""
    weights: list[float]
    """By cluster."""
    squares: float
    """The weighted sum of the squared norms of the passages' own Jacobians."""


@dataclass(frozen=True)
class Question:
    """A labelled item: a prompt, where it is read, and the spellings of each word that is looked for."""

    item: str
    token_ids: Ids
    position: int
    words: tuple[Ids, ...]

    @property
    def work(self) -> int:
        return len(self.token_ids)


@dataclass(frozen=True)
class Clustering:
    """One trial, so that a replica's failure can't halve its passages."""

    item: str
    passages: tuple[Ids, ...]
    skip_first: int
    count: int
    dimensions: int
    seed: int

    @property
    def work(self) -> int:
        return sum(map(len, self.passages))


@dataclass(frozen=True)
class Mixing:
    """Learning the weights of one layer's experts. The stage's matrix for it holds J_e h, by item and expert."""

    item: str
    layer: int
    pairs: tuple[tuple[int, Ids, float], ...]
    """An item's index, the spellings of one of its words, and the pair's share of the hit rate."""
    k: int

    @property
    def work(self) -> int:
        return len(self.pairs)


@dataclass(frozen=True)
class ExpertSetup(LensSetup):
    """For what J++ needs besides the sums: a `Clustering`, the states of `Question`s, and `Mixing`s."""

    layers: tuple[int, ...]
    masked: Ids


@dataclass(frozen=True)
class Measure:
    """Something about one lens on ordinary text, at one layer or at all."""

    item: str
    kind: Literal["curves", "geometry", "damage", "decomposition"]
    lens: str
    layer: int
    work: int


class Value(NamedTuple):
    """With its lens, a row of `assessments`."""

    measure: str
    task: str
    layer: int
    value: float
    n: int


@dataclass(frozen=True)
class AssessSetup(LensSetup):
    """The stage's matrices are by layer and then by lens. A lens that has none is the identity."""

    lenses: Mapping[str, tuple[bool, bool]]
    """Each one's `fold_gain` and `centre`."""
    layers: tuple[int, ...]
    masked: Ids
    k: int
    passages: tuple[Ids, ...]
    skip_first: int
    damage_layers: tuple[int, ...]
    damage_words: tuple[Ids, ...]
    """By passage."""
    terms: int
    positions: int
    seed: int
