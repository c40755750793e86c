"""Prefix caching: the start that a format's prompts share, such as a system message or worked examples, is read once.

Prompts share it if their runs make the same edits there. A control's noise and a swap's words are the item's own, so a
prompt that has such a run reads all its tokens itself.
"""

import os
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from ...lens.lens import Lens
from ...schemas.runtime.trials import Trial
from ..model.model_adapter import ModelAdapter
from .cache.slot_cache import CacheEntries, Slot, SlotCache
from .forward.segments import Kernel, Prefill
from .step.engine_step import EngineStep
from .streams import ActiveTrial, Stream, merge_needs

_SHORTEST, _MOST_KEPT = 8, 8


class Prefix(NamedTuple):
    """A start of prompts that has been read. Each list is by run, in the order of `merge_needs`."""

    length: int
    slots: list[Slot]
    share_sums: list[float]
    edits_applied: list[int]


class PrefixCache:
    """Finds the start that each format's prompts have in common, and keeps the latest few that it has read."""

    def __init__(self, adapter: ModelAdapter, lens: Lens, entries: CacheEntries, kernel: Kernel = Prefill) -> None:
        self._adapter, self._lens, self._entries, self._kernel = adapter, lens, entries, kernel
        self._common: dict[str, tuple[int, ...]] = {}
        self._kept: OrderedDict[Hashable, Prefix | None] = OrderedDict()
        self._earlier: Counter[Hashable] = Counter()

    def note(self, trials: Iterable[Trial]) -> None:
        """Shorten each format's common start to what these trials' prompts share with it."""
        for form, ids in {(trial.key.format, trial.prompt_ids[:-1]) for trial in trials}:
            self._common[form] = tuple(os.path.commonprefix([self._common.get(form, ids), ids]))

    def find(self, prompts: Sequence[list[ActiveTrial]], step_tokens: int) -> Iterable[Prefix | None]:
        """Yield the prefix, if any, for each prompt's trials.

        A prefix is read once a second prompt has wanted it, now or just before.
        """
        keys = list(map(self._key, prompts))
        wanted, self._earlier = self._earlier + Counter(keys), Counter(keys[-_MOST_KEPT:])
        for key, arms in zip(keys, prompts, strict=True):
            if key and key not in self._kept and wanted[key] > 1:
                self._kept[key] = self._read(arms, key[0], step_tokens)
                if len(self._kept) > _MOST_KEPT:
                    self._kept.popitem(last=False)
            yield self._kept.get(key)

    def _key(self, arms: list[ActiveTrial]) -> tuple[tuple[int, ...], Hashable] | None:
        ids, needs = self._common[arms[0].trial.key.format], merge_needs(arms)
        recorded = any(active.trial.recorded for active in arms)
        of_whole_prompts = any(single.needs.prompt for edit in needs if edit for single in edit.evaluated())
        if len(ids) < _SHORTEST or recorded or of_whole_prompts or not needs[None].cached:
            return None
        return ids, tuple((edit and edit.within(ids), layers) for edit, layers in needs.items())

    def _read(self, arms: list[ActiveTrial], ids: tuple[int, ...], step_tokens: int) -> Prefix | None:
        """Read a prefix in all runs.

        Return None if something is not finite, which each trial will then find and report.
        """
        runs = {}
        for edit, layers in merge_needs(arms).items():
            (cache := SlotCache(layers, self._entries)).resize(1, len(ids))
            runs[edit] = cache.take()
        stream = Stream([], runs, list(ids), {})
        prefix = Prefix(len(ids), [*runs.values()], [0.0] * len(runs), [0] * len(runs))
        while count := min(stream.unread, max(step_tokens // len(runs), 1)):
            step = EngineStep(self._adapter, self._lens, {stream: count}, self._kernel, graphs=None)
            outcomes, _ = step.run()
            stream.position += count
            for n, outcome in enumerate(outcomes[row] for row in step.rows[stream]):
                if not outcome.finite:
                    return None
                prefix.share_sums[n] += outcome.share_sum
                prefix.edits_applied[n] += outcome.edits_applied
        return prefix


def start_after(prefix: Prefix, stream: Stream) -> None:
    """Copy a prefix into a stream that has just been opened.

    The trials of one that was preempted have their results already.
    """
    stream.position = prefix.length
    for slot, source in zip(stream.runs.values(), prefix.slots, strict=True):
        slot.cache.copy(source, slot)
    for active, run in stream.trial_runs:
        if active.read < prefix.length:
            active.share_sum, active.edits_applied = prefix.share_sums[run], prefix.edits_applied[run]
            active.read = prefix.length
