"""The plain data that goes to the engines that fit and assess a lens, and comes back.

The classes with an `item` and `work` stand in a `Unit` as a `Trial` does. `work` is their share of the progress bar.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .trials import LensSetup

Ids = tuple[int, ...]

LOGIT = "logit"
"""The name of the lens that every assessment has."""

GROUP_BYTES = 8_000_000_000
"""The main memory that a replica gives to the layers that it works on together."""


@dataclass(frozen=True)
class Passage:
    """One prompt of a fit, with the layers to fit on it. A unit's passages have the same layers."""

    item: str
    token_ids: Ids
    layers: tuple[int, ...]

    @property
    def work(self) -> int:
        return len(self.token_ids)


@dataclass(frozen=True)
class FitSetup(LensSetup):
    """What a replica needs to sum Jacobians. A J++ fit's routers come as the stage's matrices."""

    target: int
    skip_first: int
    relevance: bool = False
    """Whether the backward pass follows the R-lens's rules."""


class JacobianSums(NamedTuple):
    """The Jacobians of some passages at one layer, added up: what a unit of a fit returns.

    A passage weighs 1, or in J++ as much as it has valid positions.
    """

    jacobians: Any
    """An array [clusters, d, d], with one cluster unless the fit is J++."""
    weights: list[float]
    """The total weight in each cluster's sum."""
    squares: float
    """The weighted sum of the squared norms of the passages' own Jacobians."""


@dataclass(frozen=True)
class PhraseText(Passage):
    """One text of a template lens's fit, which stops just before its phrase."""

    phrase: str


@dataclass(frozen=True)
class TemplateSetup(LensSetup):
    """What a replica needs to sum the states of a template lens's texts."""


class StateSums(NamedTuple):
    """The last states of some texts at one layer, added up in float64: what a unit of a template lens returns."""

    phrases: list[str]
    sums: Any
    """An array [phrases, d]."""
    products: Any
    """The sum of all the states' outer products, as an array [d, d]."""


@dataclass(frozen=True)
class LabelledPrompt:
    """A labelled item in tokens: a prompt, where it is read, and the spellings of each word that is looked for."""

    item: str
    token_ids: Ids
    position: int
    words: tuple[Ids, ...]
    unspaced: bool = False
    """Where phrases are ranked: whether one would follow the prompt without a space."""

    @property
    def work(self) -> int:
        return len(self.token_ids)


@dataclass(frozen=True)
class ClusteringTrial:
    """The task of clustering the states of J++'s passages. It is one trial, so a replica's failure can't halve them."""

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
class MixingTrial:
    """The task of learning the weights of one layer's J++ experts.

    The stage's matrix for that layer holds J_e h, by item and expert.
    """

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
    """What a replica needs for J++ besides the sums: to cluster states, read labelled prompts and mix experts."""

    layers: tuple[int, ...]
    masked: Ids


@dataclass(frozen=True)
class MeasureTrial:
    """The task of taking one kind of measurement of one lens on ordinary text, at one layer or (-1) at all."""

    item: str
    kind: Literal["curves", "geometry", "damage", "decomposition"]
    lens: str
    layer: int
    work: int


class AssessmentRow(NamedTuple):
    """One number that an assessment found, from `n` observations. With its lens, it is a row of `assessments`."""

    measure: str
    task: str
    layer: int
    value: float
    n: int


@dataclass(frozen=True)
class AssessSetup(LensSetup):
    """What a replica needs to assess some lenses.

    The stage's matrices are by layer and then by lens. A lens that has none is the identity.
    """

    lenses: Mapping[str, tuple[bool, bool]]
    """Each lens's `fold_gain` and `centre`, by its name."""
    layers: tuple[int, ...]
    masked: Ids
    k: int
    passages: tuple[Ids, ...]
    skip_first: int
    damage_layers: tuple[int, ...]
    damage_words: tuple[Ids, ...]
    """The random words to delete, for each passage."""
    terms: int
    positions: int
    seed: int
    templates: tuple[str, ...] = ()
    """The names of the template lenses. If there are any, every lens ranks phrases, and a word's id is a phrase's."""
    first_tokens: tuple[Ids, ...] = ()
    """The phrases' first tokens, after a space and then without one, by which the other lenses score it."""
