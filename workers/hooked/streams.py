"""Streams, which say what the trials of a batch share.

A stream is one sequence of tokens, with the trials that have produced it so far. It holds one run for the clean model
and one for each edit that those trials need, so an item's arms share all their work until their tokens part. Then the
stream forks, and the branch copies the slots that it needs.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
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

PromptStates = Mapping[Edit, Mapping[int, Tensor]]
"""What edits keep from clean passes over whole prompts, by layer: see `Edit.keep`."""

Grow = Callable[[Mapping[LayerRange, int], int], bool]
"""Makes room for this many more runs of this length, and says whether it could."""
_Caches = Mapping[LayerRange, SlotCache]


def needs_of(trial: Trial, depth: int, cached: bool) -> RunLayers:
    """Return the runs that a trial needs, and the layers of each. `depth` is the model's number of blocks."""
    edit, readout, top = trial.edit, trial.readout, depth - 1
    last = top
    if readout and not trial.decoding.max_new_tokens and not trial.scores:
        last = max(readout.layers[-1], edit.layers[-1] if edit else 0)
    guarded = (edit and edit.guard_size) or (readout and readout.guard) or trial.kl  # These need the clean logits.
    if edit is None:
        return {None: LayerRange(-1, top if guarded else last, cached)}
    # Up to its first layer an edited run is the clean one. Above that, the clean run serves guards and clamps.
    needs: RunLayers = {edit: LayerRange(edit.layers[0], last, cached)}
    for followed in filter(None, (single.followed for single in edit.evaluated())):
        needs[followed] = LayerRange(followed.layers[0], followed.layers[-1], cached)
    branches = [layers.after for layers in needs.values()]
    return {None: LayerRange(-1, top if guarded else max([*branches, *edit.clean_layers]), cached), **needs}


@dataclass(eq=False)
class ActiveTrial:
    """A trial inside the engine, with its results so far."""

    unit: str
    trial: Trial
    needs: RunLayers
    token_ids: list[int] = field(default_factory=list)
    recordings: Recordings = field(default_factory=Recordings)
    share_sum: float = 0.0
    edits_applied: int = 0
    error: str | None = None
    fault: Exception | None = None
    """What went wrong in a user's function, if that is the cause of `error`."""
    read: int = 0
    """How many positions its results cover."""
    kl_sum: float = 0.0

    @cached_property
    def reply_kind(self) -> Hashable:
        """What trials have in common that are expected to write replies of like length."""
        return self.trial.key.format, self.trial.decoding.max_new_tokens

    @property
    def next_input(self) -> int:
        """The token that it reads next: the one just chosen, or the one that is forced in its place."""
        return (self.trial.forced or self.token_ids)[len(self.token_ids) - 1]

    @cached_property
    def continuation(self) -> tuple[int, ...]:
        """The tokens that it reads at once after its prompt, if it writes none. The last forced one is never read."""
        return () if self.trial.decoding.max_new_tokens else self.trial.forced[:-1]


def merge_needs(trials: Iterable[ActiveTrial]) -> RunLayers:
    """Return the runs that serve all these trials, each with the most layers that any of them needs."""
    merged: RunLayers = {}
    for active in trials:
        for edit, layers in active.needs.items():
            merged[edit] = max(layers, merged.get(edit, layers))
    return merged


@dataclass(eq=False)
class Stream:
    """One sequence of tokens, with the trials that share it and a slot for each of their runs.

    Its trials and runs never change. When they would, new streams take its place.
    """

    trials: list[ActiveTrial]
    runs: dict[Edit | None, Slot]
    """The clean run comes first. A stream that waits has none."""
    tokens: list[int]
    """The prompt, and what has been chosen since."""
    prompt_states: PromptStates
    position: int = 0
    """How many of them have been read."""
    known: int = 0
    """How many had been read when it was preempted. Reading those again only refills its slots."""

    def __post_init__(self) -> None:
        self.tokens = list(self.tokens)  # It is added to, so no two streams may share it.

    def opened(self, caches: _Caches, prompt_states: PromptStates) -> "Stream":
        """Return this waiting stream with a fresh slot for each run."""
        runs = {edit: caches[layers].take() for edit, layers in merge_needs(self.trials).items()}
        return replace(self, runs=runs, prompt_states=prompt_states)

    def closed(self) -> "Stream":
        """Free its slots, and return a waiting stream that will read all its tokens again."""
        for slot in self.runs.values():
            slot.cache.release(slot)
        return replace(self, runs={}, position=0, known=max(self.position, self.known))

    def halves(self) -> list["Stream"]:
        """Divide a waiting stream's trials between two streams."""
        middle = len(self.trials) // 2
        return [replace(self, trials=half) for half in (self.trials[:middle], self.trials[middle:])]

    @cached_property
    def edited(self) -> list[tuple[EditedRun, Slot]]:
        """Its runs other than the clean one, each with its slot."""
        return [(EditedRun(edit), slot) for edit, slot in self.runs.items() if edit]

    @cached_property
    def trial_runs(self) -> list[tuple[ActiveTrial, int]]:
        """Each trial, with the index in `runs` of the run that makes its edit."""
        places = {edit: place for place, edit in enumerate(self.runs)}
        return [(active, places[active.trial.edit]) for active in self.trials]

    @cached_property
    def recorded(self) -> bool:
        """Whether any of its trials records more than its tokens."""
        return any(active.trial.recorded for active in self.trials)

    @cached_property
    def continued(self) -> bool:
        """Whether any of its trials has a continuation, which is read as a prompt is."""
        return any(active.continuation for active in self.trials)

    @cached_property
    def notable_tokens(self) -> frozenset[int]:
        """The tokens that end one of its trials, or start or stop an edit."""
        switching = (part.switching_tokens for run, _ in self.edited for part in run.parts)
        return frozenset().union(*switching, *(active.trial.decoding.stop_ids for active in self.trials))

    @cached_property
    def _first_limit(self) -> int:
        """The position of the token with which a trial first reaches its limit, or 0 if every token needs care."""
        plain = not self.prompt_states and not any(active.trial.forced for active in self.trials)
        return min(active.trial.work for active in self.trials) - 1 if plain else 0

    def next_event(self) -> int:
        """Return the first position at which a trial may reach its limit or an edit switch, whatever is chosen."""
        return min([self._first_limit, *(part.valid_for.stop for run, _ in self.edited for part in run.parts)])

    @property
    def cached(self) -> bool:
        """Whether its runs keep keys and values. If not, it reads all its tokens in one pass."""
        return self.trials[0].needs[None].cached

    @property
    def unread(self) -> int:
        """The number of its tokens that have not been read."""
        return len(self.tokens) - self.position

    @property
    def rereading(self) -> bool:
        """Whether it is refilling its slots after being preempted."""
        return self.position < self.known

    @property
    def in_prompt(self) -> bool:
        """Whether some of its prompt is still unread."""
        return self.position < len(self.trials[0].trial.prompt_ids)

    def continue_with(self, going_on: list[ActiveTrial], caches: _Caches, grow: Grow | None = None) -> list["Stream"]:
        """Return a stream for each token or continuation that the unfinished trials read next: most often this one.

        A branch for which the caches have no room, and can't `grow`, gets no runs, and must wait.
        """
        by_tokens: dict[tuple[int, ...], list[ActiveTrial]] = {}
        for active in going_on:
            by_tokens.setdefault(active.continuation or (active.next_input,), []).append(active)
        spare, streams = None, []
        for tokens, trials in by_tokens.items():
            if len(trials) == len(self.trials):
                self.tokens += tokens
                return [self]
            spare = dict(self.runs) if spare is None else spare
            streams.append(self._branch(trials, tokens, spare, caches, grow))
        for slot in (self.runs if spare is None else spare).values():
            slot.cache.release(slot)
        return streams

    def _branch(
        self,
        trials: list[ActiveTrial],
        more: tuple[int, ...],
        spare: dict[Edit | None, Slot],
        caches: _Caches,
        grow: Grow | None,
    ) -> "Stream":
        """Return the stream of the trials that go on with these tokens.

        It takes what slots it can from `spare`, and copies the rest.
        """
        needs, tokens = merge_needs(trials), [*self.tokens, *more]
        copied = {edit: span for edit, span in needs.items() if edit not in spare or spare[edit].cache.layers != span}
        singles = (single for edit in needs if edit for single in edit.evaluated())
        kept = {single: self.prompt_states[single] for single in singles if single in self.prompt_states}
        counts = Counter(copied.values())
        fits = all(caches[span].has_room(count, self.position) for span, count in counts.items())
        if not fits and not (grow and grow(counts, self.position)):
            return Stream(trials, {}, tokens, kept, known=self.position)
        runs = {run: caches[needs[run]].take(self.runs[run]) if run in copied else spare.pop(run) for run in needs}
        return Stream(trials, runs, tokens, kept, self.position)
