"""Retired parts of the hooked engine. A function that takes `self` or `cls` was a method."""

from collections import Counter
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from ...lens.lens import Lens
from ...schemas.edits.interface.edit import Edit
from ...schemas.runtime.trials import Key
from ...workers.hooked.cache.slot_cache import CacheEntries, CacheEntry, LayerRange, SlotCache
from ...workers.hooked.forward.paged_attention import PagedDecode
from ...workers.hooked.forward.uploads import StagedUploads, Uploads
from ...workers.hooked.step.edit_batch import EditBatch, PassTensors
from ...workers.hooked.step.engine_step import EngineStep, Outcome
from ...workers.hooked.step.graphs import Graphs
from ...workers.hooked.streams import ActiveTrial, PromptStates, Stream
from ...workers.model.model_adapter import ModelAdapter
from ...workers.outputs import Outputs

Run = tuple[Stream, Edit | None]


def run_step(
    decoder: ModelAdapter, lens: Lens, counts: Mapping[Stream, int], graphs: Graphs | None = None
) -> tuple[dict[Run, Outcome], dict[ActiveTrial, int]]:
    """Read the next `counts[stream]` tokens of each stream. Return each run's outcome, and the sampled tokens."""
    step = EngineStep(decoder, lens, dict(counts), PagedDecode, graphs)
    outcomes, drawn = step.run()
    runs = ((stream, *run) for stream, rows in step.rows.items() for run in zip(stream.runs, rows, strict=True))
    return {(stream, edit): outcomes[row] for stream, edit, row in runs}, drawn


def slots_needed(trials: Iterable[ActiveTrial]) -> Counter[LayerRange]:
    """Count the slots that these trials need if every one parts from every other."""
    return Counter(layers for active in trials for layers in active.needs.values())


def slot_bytes(entries: CacheEntries, blocks: LayerRange, length: int) -> int:
    """Return the size of one slot of this length, without rounding up to pages."""
    kept = (entry for (layer, _), entry in entries.items() if layer in blocks.kept)
    return sum(torch.Size(entry_shape_at(entry, length)).numel() * entry.dtype.itemsize for entry in kept)


def entry_shape_at(self: CacheEntry, length: int) -> tuple[int, ...]:
    """Return the entry's shape in a slot of this length."""
    return (*self.shape[:-1], min(length, self.window or length), self.shape[-1]) if self.timed else self.shape


@classmethod  # type: ignore[misc]
def stream_open(
    cls: type[Stream], trials: list[ActiveTrial], caches: Mapping[LayerRange, SlotCache], given: PromptStates
) -> Stream:
    """Return a stream at the start of these trials' prompt, with its slots."""
    return cls(trials, {}, list(trials[0].trial.prompt_ids), given).opened(caches, given)


@property  # type: ignore[misc]
def active_trial_length(self: ActiveTrial) -> int:
    """The most positions of cache that the trial may need."""
    return self.trial.work if self.needs[None].cached else 0


def uploads_length(self: Uploads, positions: int) -> int:
    """Return the number of positions, unpadded."""
    return positions


def staged_uploads_length(self: StagedUploads, positions: int) -> int:
    """Round a number of positions up to a multiple of 128."""
    return positions + -positions % 128


def outputs_has(self: Outputs, unit: str, key: Key) -> bool:
    """Say whether a trial of an unfinished unit has ended."""
    return self._units[unit][key] is not None


def edit_batch_change(self: EditBatch, around: PassTensors, layer: int, hidden: Tensor) -> tuple[Tensor, Tensor | None]:
    """Return what the batch's edits add to their states, and the tokens whose directions that removes."""
    added, removed_tokens, shift = self.compute_change(around, layer, hidden)
    if shift is not None:
        around.shifts[self.tokens] = shift
    return added, removed_tokens
