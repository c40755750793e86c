"""Edits as an engine gets them: with numbers for layers and positions, and token ids for words.

An edit that needs another run carries that run's edit as `of`, so any trial can run alone. `docs/methods.md` defines
them all.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from ..fields.places import Places, Spans, steps_in


class Edit:
    edit: ClassVar[str]
    shared: ClassVar[tuple[str, ...]] = ()
    """The fields that rows must agree on to be edited together. The others may differ from item to item."""
    layers: tuple[int, ...]

    @property
    def parts(self) -> tuple[Edit, ...]:
        """What is applied, in order, at each layer."""
        return (self,)

    @property
    def followed(self) -> Edit | None:
        """The edit whose own run, on the same tokens, this one takes its change from."""
        return None

    @property
    def recipe(self) -> Hashable:
        return self.edit, *(getattr(self, name) for name in self.shared)

    def evaluated(self) -> Iterator[Edit]:
        """Every single edit that must be worked out for this one."""
        yield self

    def steps(self, tokens: Sequence[int], start: int, stop: int) -> dict[int, Sequence[int]]:
        """By layer, which of the positions from `start` to `stop` it acts on, counted from `start`."""
        raise NotImplementedError

    @property
    def places(self) -> tuple[Places, ...]:
        """All that decides the positions at which it acts."""
        raise NotImplementedError

    @property
    def guard_size(self) -> int:
        return max(getattr(each, "guard", 0) for each in self.evaluated())


@dataclass(frozen=True)
class Placed(Edit):
    layers: tuple[int, ...]
    positions: Places

    @property
    def places(self) -> tuple[Places, ...]:
        return (self.positions,)

    def steps(self, tokens: Sequence[int], start: int, stop: int) -> dict[int, Sequence[int]]:
        steps = steps_in(self.positions, tokens, start, stop)
        return dict.fromkeys(self.layers, steps) if steps else {}


@dataclass(frozen=True)
class AblateTop(Placed):
    edit = "ablate_top"
    shared = ("k", "guard", "protect")
    k: int
    guard: int
    protect: bool = False


@dataclass(frozen=True)
class Ablate(Placed):
    edit = "ablate"
    shared = ("vectors", "guard")
    tokens: tuple[int, ...]
    vectors: str | None = None
    """The name of a probe, whose direction stands in for the tokens'."""
    guard: int = 0
    protected: tuple[int, ...] = ()


@dataclass(frozen=True)
class Swap(Placed):
    edit = "swap"
    shared = ("strength", "unit")
    pair: tuple[int, int]
    strength: float = 1.0
    unit: bool = False


@dataclass(frozen=True)
class Steer(Placed):
    edit = "steer"
    shared = ("vectors", "strength")
    tokens: tuple[int, ...]
    strength: float
    prompt: tuple[int, ...]
    """Whose clean states set the scale."""
    vectors: str | None = None


@dataclass(frozen=True)
class Patch(Placed):
    edit = "patch"
    donor: tuple[int, ...]
    donor_positions: Spans


@dataclass(frozen=True)
class Derived(Edit):
    """It acts wherever `of` does."""

    of: Edit

    @property
    def layers(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.of.layers

    @property
    def places(self) -> tuple[Places, ...]:
        return self.of.places

    @property
    def followed(self) -> Edit | None:
        return self.of

    def evaluated(self) -> Iterator[Edit]:
        yield self
        yield from self.of.evaluated()

    def steps(self, tokens: Sequence[int], start: int, stop: int) -> dict[int, Sequence[int]]:
        return self.of.steps(tokens, start, stop)


@dataclass(frozen=True)
class Component(Derived):
    edit = "component"
    shared = ("inside",)
    span: tuple[int, ...]
    inside: bool


@dataclass(frozen=True)
class Redirect(Derived):
    edit = "redirect"
    of: Swap
    pair: tuple[int, int]

    @property
    def recipe(self) -> Hashable:
        return self.edit, self.of.unit


@dataclass(frozen=True)
class MatchedRandom(Derived):
    edit = "matched_random"
    match: Literal["applied", "own", "layer_mean"]
    noise_key: int
    """Stands for the job's seed, the control's seed and the item."""
    sizes: tuple[float, ...] = ()
    """For `layer_mean`: one for each layer."""

    @property
    def followed(self) -> Edit | None:
        return self.of if self.match == "applied" else None

    @property
    def recipe(self) -> Hashable:
        return self.edit, self.match, self.match == "own" and self.of.recipe

    def evaluated(self) -> Iterator[Edit]:
        return iter([self]) if self.match == "layer_mean" else super().evaluated()


@dataclass(frozen=True)
class Several(Edit):
    edit = "several"
    edits: tuple[Edit, ...]

    @property
    def layers(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(sorted({layer for part in self.edits for layer in part.layers}))

    @property
    def parts(self) -> tuple[Edit, ...]:
        return self.edits

    def evaluated(self) -> Iterator[Edit]:
        return (each for part in self.edits for each in part.evaluated())

    def steps(self, tokens: Sequence[int], start: int, stop: int) -> dict[int, Sequence[int]]:
        own = [part.steps(tokens, start, stop) for part in self.edits]
        layers = sorted({layer for each in own for layer in each})
        return {layer: sorted({step for each in own for step in each.get(layer, ())}) for layer in layers}

    @property
    def places(self) -> tuple[Places, ...]:
        return tuple(places for part in self.edits for places in part.places)
