"""An edit as an engine gets it: with numbers for layers and positions, and token ids for words.

It is plain data, and complete: one that needs another run carries that run's edit, so any trial can run alone. A
trial's fingerprint is a hash of the fields, so a field that is added later must have a default.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from ...fields.places import Places, spans_of, steps_in
from ...functions.user_code import UserCode
from .edit_context import Change, EditContext

DrawWords = Callable[[int, Sequence[int]], tuple[int, ...]]
"""Draws this many random one-token words, none of them among the given ones."""


OF_AN_ITEM = "row:"
"""How the name starts of vectors that differ from item to item."""


class UserCall(NamedTuple):
    """A user's function, with what one trial gives it. What its source does not read is None."""

    code: UserCode
    arguments: str
    """Its keyword arguments, as JSON."""
    item: str | None
    """The item's fields, as JSON."""
    random_key: int | None
    """Stands for the job's seed and the item."""


class Needs(NamedTuple):
    """What one edit needs besides its own hidden states. Planning, memory, fingerprints and the engine go by this."""

    lens: bool = False
    """The lens's matrices at the edit's layers."""
    probe: str | None = None
    """Vectors by layer, under their name: a probe's `job:NAME`, or a hash of those from a file."""
    clean_states: bool = False
    """The unedited run's states, at the same layers and tokens."""
    guard: int = 0
    """Guard sets of this size."""
    followed: Edit | None = None
    """The changes that this other edit makes in a run of its own, on the same tokens."""
    tried: Edit | None = None
    """The changes that this other edit would make to the present run's states."""
    mean_norms: tuple[Edit, Sequence[float]] | None = None
    """Another edit, and the mean norm of its change at each layer, which is empty until a stage has measured it."""
    prompt: tuple[int, ...] | None = None
    """The clean states of this whole prompt, which are read before the trial starts."""
    independent_pair: tuple[int, int] | None = None
    """That these two tokens' directions are not parallel. An item for which they are is dropped."""
    function: UserCall | None = None
    """The states that a user's function returns."""
    top: int = 0
    """That its one call of `top_tokens` is for this many, without its guard set. Its doses then share that work."""


class Edit:
    """The base of all resolved edits. A subclass is a frozen dataclass with `needs` and `change`."""

    edit: ClassVar[str]
    """Its name in a spec."""
    shared: ClassVar[tuple[str, ...]] = ()
    """The fields that `change` reads from `self`. Trials that agree on them are edited in one call."""
    item_ids: ClassVar[tuple[str, ...]] = ()
    """The tuples of integers that may differ from item to item. `change` reads them from its context."""
    item_numbers: ClassVar[tuple[str, ...]] = ()
    """Likewise, the tuples of floats."""
    layers: tuple[int, ...]

    @property
    def needs(self) -> Needs:
        """What `change` uses besides the hidden states."""
        return Needs()

    def change(self, at: EditContext) -> Change:
        """Return what to add to `at.hidden`. This is the edit's mathematics."""
        raise NotImplementedError

    @property
    def can_be_captured(self) -> bool:
        """Whether a CUDA graph can replay `change`: it reads only its context, and never waits for the device."""
        needs = self.needs  # Each mixture of items' own vectors would be a graph of its own.
        return needs.prompt is None and not needs.function and not (needs.probe or "").startswith(OF_AN_ITEM)

    def keep(self, states: Any) -> Any:
        """Return what to keep of one layer's clean states of `needs.prompt`."""
        raise NotImplementedError

    def spread(self, kept: Any, positions: Sequence[int]) -> Any:
        """Return a row of what `keep` kept for each of these positions."""
        raise NotImplementedError

    def with_random_words(self, draw: DrawWords) -> Edit:
        """Return the same edit with random words in place of its own, if its spec `has_words`."""
        raise NotImplementedError

    @property
    def parts(self) -> tuple[Edit, ...]:
        """The single edits that are applied, in order, at each layer."""
        return (self,)

    @property
    def followed(self) -> Edit | None:
        """The edit whose own run, on the same tokens, this one takes its change from."""
        return self.needs.followed

    @property
    def batch_key(self) -> Hashable:
        """What edits must agree on to be applied in one call of `change`."""
        return self.edit, *(getattr(self, name) for name in self.shared)

    def evaluated(self) -> Iterator[Edit]:
        """Yield every single edit that the engine must work out for this one, itself first."""
        yield self
        if other := (needs := self.needs).followed or needs.tried:
            yield from other.evaluated()

    @property
    def guard_size(self) -> int:
        """The size of the largest guard set that any of those needs."""
        return max(single.needs.guard for single in self.evaluated())

    @property
    def clean_layers(self) -> set[int]:
        """The layers at which any of those reads the clean run's states."""
        return {layer for single in self.evaluated() if single.needs.clean_states for layer in single.layers}

    @property
    def places(self) -> tuple[Places, ...]:
        """All that decides the positions at which it acts."""
        raise NotImplementedError

    def steps(self, tokens: Sequence[int], start: int, stop: int) -> dict[int, Sequence[int]]:
        """Return, by layer, which of the positions from `start` to `stop` it acts on, counted from `start`."""
        raise NotImplementedError

    def within(self, prefix: Sequence[int]) -> Edit:
        """Return the edit with only its positions in a prefix. Prompts share the prefix if these are equal."""
        raise NotImplementedError


@dataclass(frozen=True)
class Placed(Edit):
    """An edit with layers and positions of its own."""

    layers: tuple[int, ...]
    positions: Places

    @property
    def places(self) -> tuple[Places, ...]:
        return (self.positions,)

    def steps(self, tokens: Sequence[int], start: int, stop: int) -> dict[int, Sequence[int]]:
        steps = steps_in(self.positions, tokens, start, stop)
        return dict.fromkeys(self.layers, steps) if steps else {}

    def within(self, prefix: Sequence[int]) -> Edit:
        return replace(self, positions=spans_of(steps_in(self.positions, prefix, 0, len(prefix))))


class Directed(Placed):
    """An edit along the lens directions of some tokens, or along given vectors. A subclass declares the two fields."""

    item_ids: ClassVar[tuple[str, ...]] = ("tokens",)
    tokens: tuple[int, ...]
    vectors: str | None
    """The name of a probe's or a file's vectors, which stand in for the tokens' directions."""

    @property
    def needs(self) -> Needs:
        return Needs(lens=not self.vectors, probe=self.vectors)

    def directions(self, at: EditContext) -> Any:
        """Return the tokens' directions or the vectors, as [n, k, d]."""
        return at.probe_direction(self.vectors) if self.vectors else at.directions("tokens")

    def with_random_words(self, draw: DrawWords) -> Edit:
        avoided = [token for field in self.item_ids for token in getattr(self, field)]
        return replace(self, tokens=draw(len(self.tokens) or 1, avoided), vectors=None)  # type: ignore[call-arg]


@dataclass(frozen=True)
class Derived(Edit):
    """An edit that acts wherever the edit `of` does."""

    of: Edit

    @property
    def layers(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.of.layers

    @property
    def places(self) -> tuple[Places, ...]:
        return self.of.places

    def steps(self, tokens: Sequence[int], start: int, stop: int) -> dict[int, Sequence[int]]:
        return self.of.steps(tokens, start, stop)

    def within(self, prefix: Sequence[int]) -> Edit:
        return replace(self, of=self.of.within(prefix))


@dataclass(frozen=True)
class Several(Edit):
    """Edits that apply in order at each layer."""

    edit = "several"
    edits: tuple[Edit, ...]

    @property
    def layers(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(sorted({layer for part in self.edits for layer in part.layers}))

    @property
    def parts(self) -> tuple[Edit, ...]:
        return self.edits

    def evaluated(self) -> Iterator[Edit]:
        return (single for part in self.edits for single in part.evaluated())

    @property
    def places(self) -> tuple[Places, ...]:
        return tuple(places for part in self.edits for places in part.places)

    def steps(self, tokens: Sequence[int], start: int, stop: int) -> dict[int, Sequence[int]]:
        by_part = [part.steps(tokens, start, stop) for part in self.edits]
        layers = sorted({layer for steps in by_part for layer in steps})
        return {layer: sorted({step for steps in by_part for step in steps.get(layer, ())}) for layer in layers}

    def within(self, prefix: Sequence[int]) -> Edit:
        return Several(tuple(part.within(prefix) for part in self.edits))
