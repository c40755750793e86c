"""Decides which trials run. They enter by the length that they are likely to reach, not by the one that they may.

When the cache fills all the same, the streams that entered last are preempted. They keep their tokens and results, and
read those tokens again when there is room, as in vLLM's preemption by recomputation.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence

from ..devices.memory import BatchLimits
from .cache.cache_budget import USABLE, CacheBudget
from .cache.slot_cache import LayerRange
from .streams import ActiveTrial, Stream

# The length of reply that is expected before any has been seen, and how many ended replies the estimate remembers.
_FIRST_GUESS, _REMEMBERED = 64, 256
# Reading prompts takes a step of its own, so a full batch takes in at least this share of its size at a time.
_SMALLEST_INTAKE = 1 / 16


class Scheduler:
    """Moves streams between the queue and the batch, within the limits on trials and cache memory."""

    def __init__(self, caches: CacheBudget) -> None:
        self.caches = caches
        self.waiting: deque[Stream] = deque()
        """Streams that hold no slots."""
        self.running: list[Stream] = []
        """The batch, in the order in which its streams entered."""
        self.ended: list[Stream] = []
        """Finished streams that keep their slots for now, and idle in them, so that the step's plan still holds."""
        self._replies: dict[Hashable, deque[int]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))
        self._to_end = 0  # Trials that must end before it is worth trying to admit more.

    def note_end(self, active: ActiveTrial) -> None:
        """Learn from the length of a reply that has ended."""
        self._replies[active.reply_kind].append(len(active.token_ids))
        self._to_end -= 1

    def has_room(self, limits: BatchLimits) -> bool:
        """Say whether all waiting trials fit the batch, so that more might too."""
        streams = [*self.running, *self.waiting]
        if _count(streams) > limits.trials:
            return False
        return self._bytes(self._forecast(streams, self._expected_replies())) <= USABLE * limits.cache_bytes

    def admit(self, limits: BatchLimits) -> list[Stream]:
        """Take from the queue what fits, and make room for it. The caller opens these streams."""
        if not self.waiting or (self._to_end > 0 and self.running):
            return []
        replies, batch = self._expected_replies(), _count(self.running)
        runs, unread = self._forecast(self.running, replies), sum(stream.unread for stream in self.running)
        trials, size = batch, self._bytes(runs)
        entering: list[Stream] = []
        self._to_end, smallest = 0, max(int(_SMALLEST_INTAKE * batch), 1)
        while self.waiting:
            stream = self.waiting[0]
            if unread >= limits.step_tokens and not any(a.trial.decoding.max_new_tokens for a in stream.trials):
                break  # They write nothing, so beyond a full step they would only take memory.
            more = self._forecast([stream], replies)
            fits = trials + len(stream.trials) <= limits.trials
            if (fits and size + self._bytes(more) <= USABLE * limits.cache_bytes) or trials + len(stream.trials) == 1:
                entering.append(self.waiting.popleft())
                runs += more
                trials, size, unread = trials + len(stream.trials), size + self._bytes(more), unread + stream.unread
            elif trials:
                self._to_end = smallest
                break
            else:  # Even one prompt's arms are too many, so they share less.
                self.waiting.extendleft(reversed(self.waiting.popleft().halves()))
        if self._to_end and trials - batch < smallest:
            self._to_end -= trials - batch
            self.waiting.extendleft(reversed(entering))
            return []
        if entering:
            self.release_ended()
            self.caches.make_room(_by_layers(runs), limits.cache_bytes, regardless=True)
        # Neighbours attend together, so those of like length need the least padding.
        return sorted(entering, key=lambda stream: len(stream.tokens))

    def make_room(self, limits: BatchLimits) -> None:
        """Find pages for all tokens of the running streams, or preempt some.

        A single trial gets them whatever the limit.
        """
        while True:
            demand = _by_layers((slot.cache.layers, len(s.tokens)) for s in self.running for slot in s.runs.values())
            if self.caches.make_room(demand, limits.cache_bytes):
                return
            holders = [stream for stream in self.running if stream.cached]
            if _count(holders) <= 1:
                self.caches.make_room(demand, limits.cache_bytes, regardless=True)
                return
            self.running.remove(holders[-1])
            self.preempt(holders[-1].closed())

    def replace(self, successors: Mapping[Stream, list[Stream]]) -> None:
        """Put in each running stream's place those that continue it. One that got no slots must wait."""
        if successors:
            following = [heir for stream in self.running for heir in successors.get(stream, (stream,))]
            self.running = [stream for stream in following if stream.runs]
            for stream in following:
                if not stream.runs:
                    self.preempt(stream)

    @property
    def has_few_ended(self) -> bool:
        """Whether so few ended streams idle in the batch that its plan is still worth keeping."""
        return len(self.ended) <= _SMALLEST_INTAKE * len(self.running)

    def release_ended(self) -> None:
        """Free the slots of the streams that have ended."""
        while self.ended:
            self.ended.pop().closed()

    def preempt(self, stream: Stream) -> None:
        """Put a stream that holds no slots at the front of the queue."""
        self.waiting.appendleft(stream)
        self._to_end = max(self._to_end, 1)

    def _expected_replies(self) -> dict[Hashable, int]:
        """Return the mean length of each kind of reply. One that is still being written is taken to be half way."""
        lengths = defaultdict(list, {kind: list(seen) for kind, seen in self._replies.items()})
        for stream in self.running:
            for active in stream.trials:
                if active.token_ids:
                    lengths[active.reply_kind].append(2 * len(active.token_ids))
        return {kind: -(-sum(seen) // len(seen)) for kind, seen in lengths.items()}

    def _forecast(self, streams: Iterable[Stream], replies: dict[Hashable, int]) -> list[tuple[LayerRange, int]]:
        """Return each run's layers and likely length, if every trial parts from every other."""
        runs = []
        for stream in streams:
            for active in stream.trials:
                trial = active.trial
                likely = len(trial.prompt_ids) + (
                    len(active.continuation) or replies.get(active.reply_kind, _FIRST_GUESS)
                )
                length = min(max(likely, len(stream.tokens)), trial.work)
                runs += [(layers, length) for layers in active.needs.values()]
        return runs

    def _bytes(self, runs: Iterable[tuple[LayerRange, int]]) -> int:
        return sum(self.caches.run_bytes(*run) for run in runs)


def _count(streams: Sequence[Stream]) -> int:
    return sum(len(stream.trials) for stream in streams)


def _by_layers(runs: Iterable[tuple[LayerRange, int]]) -> dict[LayerRange, list[int]]:
    lengths = defaultdict(list)
    for layers, length in runs:
        lengths[layers].append(length)
    return lengths
