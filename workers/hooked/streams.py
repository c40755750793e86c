"""Who shares what in a batch.

A stream is one sequence of tokens, with the trials that have produced it so far. It holds one run for the clean model
and one for each edit that those trials need, so an item's arms share all their work until their tokens part. Then the
stream forks, and the branch copies the slots that it needs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from torch import Tensor

from ...schemas.edits.interface.edit import Edit
from ...schemas.runtime.recordings import Recordings
from ...schemas.runtime.trials import Trial
from .cache.slot_cache import LayerRange, Slot, SlotCache
from .edited_run import EditedRun

RunLayers = dict[Edit | None, LayerRange]
"""The runs over a stream's tokens (None is the clean model), and the blocks that each must compute."""

Given = Mapping[Edit, Mapping[int, Tensor]]
"""What edits take from clean passes over whole prompts, by layer."""

Grow = Callable[[Mapping[LayerRange, int], int], bool]
"""It makes room for this many more runs of this length, if it can."""


def needs_of(trial: Trial, depth: int, cached: bool) -> RunLayers:
    edit, readout, top = trial.edit, trial.readout, depth - 1
    last = top
    if readout and not trial.decoding.max_new_tokens and not trial.candidates:
        last = max(readout.layers[-1], edit.layers[-1] if edit else 0)
    guarded = (edit and edit.guard_size) or (readout and readout.guard)
    if edit is None:
        return {None: LayerRange(-1, top if guarded else last, cached)}
    # Up to its first layer an edited run is the clean one. Above that, the clean run serves guards and clamps.
    needs: RunLayers = {edit: LayerRange(edit.layers[0], last, cached)}
    for followed in filter(None, (each.followed for each in edit.evaluated())):
        needs[followed] = LayerRange(followed.layers[0], followed.layers[-1], cached)
    branches = [blocks.after for blocks in needs.values()]
    return {None: LayerRange(-1, top if guarded else max([*branches, *edit.clean_layers]), cached), **needs}


@dataclass(eq=False)
class ActiveTrial:
    """A trial inside the engine."""

    unit: str
    trial: Trial
    needs: RunLayers
    token_ids: list[int] = field(default_factory=list)
    recordings: Recordings = field(default_factory=Recordings)
    share_sum: float = 0.0
    edits_applied: int = 0
    error: str | None = None
    read: int = 0
    """How many positions its results cover."""

    @cached_property
    def reply_kind(self) -> Hashable:
        """Trials of one kind are expected to write replies of like length."""
        return self.trial.key.format, self.trial.decoding.max_new_tokens

    @property
    def next_input(self) -> int:
        return (self.trial.forced or self.token_ids)[len(self.token_ids) - 1]

    @property
    def length(self) -> int:
        """Of the cache that it may need at most."""
        return self.trial.work if self.needs[None].cached else 0


def merge_needs(trials: Iterable[ActiveTrial]) -> RunLayers:
    merged: RunLayers = {}
    for active in trials:
        for edit, blocks in active.needs.items():
            merged[edit] = max(blocks, merged.get(edit, blocks))
    return merged


def slots_needed(trials: Iterable[ActiveTrial]) -> Counter[LayerRange]:
    """In the worst case, where every trial has parted from every other."""
    return Counter(blocks for active in trials for blocks in active.needs.values())


@dataclass(eq=False)
class Stream:
    """Its trials and runs never change. When they would, new streams take its place."""

    trials: list[ActiveTrial]
    runs: dict[Edit | None, Slot]
    """The clean run comes first. A stream that waits has none."""
    tokens: Sequence[int]
    """The prompt, and what has been chosen since."""
    given: Given
    position: int = 0
    """How many of them have been read."""
    known: int = 0
    """How many had been read when it was postponed. Reading those again only refills its slots."""

    def __post_init__(self) -> None:
        self.tokens = self.written = list(self.tokens)
        """`tokens`, to add to."""

    @classmethod
    def open(cls, trials: list[ActiveTrial], caches: Mapping[LayerRange, SlotCache], given: Given) -> Stream:
        return cls(trials, {}, trials[0].trial.prompt_ids, given).opened(caches, given)

    def opened(self, caches: Mapping[LayerRange, SlotCache], given: Given) -> Stream:
        runs = {edit: caches[blocks].take() for edit, blocks in merge_needs(self.trials).items()}
        return replace(self, runs=runs, given=given)

    def closed(self) -> Stream:
        """Free its slots. What is returned will read all tokens again."""
        for slot in self.runs.values():
            slot.cache.release(slot)
        return replace(self, runs={}, position=0, known=max(self.position, self.known))

    def halves(self) -> list[Stream]:
        """Of the trials of a stream that waits."""
        middle = len(self.trials) // 2
        return [replace(self, trials=half) for half in (self.trials[:middle], self.trials[middle:])]

    @cached_property
    def edited(self) -> list[tuple[EditedRun, Slot]]:
        return [(EditedRun(edit), slot) for edit, slot in self.runs.items() if edit]

    @cached_property
    def own_runs(self) -> list[tuple[ActiveTrial, int]]:
        """Each trial, with the place of its own run among `runs`."""
        places = {edit: place for place, edit in enumerate(self.runs)}
        return [(active, places[active.trial.edit]) for active in self.trials]

    @cached_property
    def recorded(self) -> bool:
        return any(active.trial.recorded for active in self.trials)

    @cached_property
    def notable_tokens(self) -> frozenset[int]:
        """Those that end a trial, or start or stop an edit."""
        switching = (part.switching_tokens for run, _ in self.edited for part in run.parts)
        return frozenset().union(*switching, *(active.trial.decoding.stop_ids for active in self.trials))

    @cached_property
    def _first_limit(self) -> int:
        """The position of the token with which a trial first reaches its limit, or 0 if every token needs care."""
        plain = not self.given and not any(active.trial.forced for active in self.trials)
        return min(active.trial.work for active in self.trials) - 1 if plain else 0

    def next_event(self) -> int:
        """Before this position, only what its trials choose can make a token more than just the next one."""
        return min([self._first_limit, *(part.steady.stop for run, _ in self.edited for part in run.parts)])

    @property
    def cached(self) -> bool:
        return self.trials[0].needs[None].cached

    @property
    def unread(self) -> int:
        return len(self.tokens) - self.position

    @property
    def rereading(self) -> bool:
        return self.position < self.known

    @property
    def in_prompt(self) -> bool:
        return self.position < len(self.trials[0].trial.prompt_ids)

    def continue_with(
        self, unfinished: Iterable[ActiveTrial], caches: Mapping[LayerRange, SlotCache], grow: Grow | None = None
    ) -> list[Stream]:
        """One stream for each token that the unfinished trials have just chosen: most often just this one.

        A branch for which the caches have no room, and can't `grow`, gets no runs, and must wait.
        """
        by_token: dict[int, list[ActiveTrial]] = {}
        for active in unfinished:
            by_token.setdefault(active.next_input, []).append(active)
        spare, streams = None, []
        for token, trials in by_token.items():
            if len(trials) == len(self.trials):
                self.written.append(token)
                return [self]
            spare = dict(self.runs) if spare is None else spare
            streams.append(self._branch(trials, token, spare, caches, grow))
        for slot in (self.runs if spare is None else spare).values():
            slot.cache.release(slot)
        return streams

    def _branch(
        self,
        trials: list[ActiveTrial],
        token: int,
        spare: dict[Edit | None, Slot],
        caches: Mapping[LayerRange, SlotCache],
        grow: Grow | None,
    ) -> Stream:
        """It takes what slots it can from `spare`, and copies the rest."""
        needs, tokens = merge_needs(trials), [*self.tokens, token]
        copied = {edit: own for edit, own in needs.items() if edit not in spare or spare[edit].cache.blocks != own}
        given = {each: self.given[each] for edit in needs if edit for each in edit.evaluated() if each in self.given}
        counts = Counter(copied.values())
        fits = all(caches[own].has_room(count, self.position) for own, count in counts.items())
        if not fits and not (grow and grow(counts, self.position)):
            return Stream(trials, {}, tokens, given, known=self.position)
        runs = {
            edit: caches[own].take(self.runs[edit]) if edit in copied else spare.pop(edit)
            for edit, own in needs.items()
        }
        return Stream(trials, runs, tokens, given, self.position)
