"""One pass of packed tokens up through the model's own blocks.

Each row computes only its own range of blocks. A row that starts above the embedding branches off an earlier pass.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....lens.axes import Float, Int
from ....lens.cpu.products import pack_linears, unpack_linears
from ...model.model_adapter import ModelAdapter, hidden_of
from ..cache.page_table import Integers
from ..cache.slot_cache import LayerRange, Slot, SlotCache
from .attention import IMPLEMENTATION, AttentionMetadata
from .recurrent import SlotMixer
from .segments import Kernel, Prefill, Segment, UncachedPrefill
from .uploads import Uploads

Visitor = Callable[[int, Tensor], None]

# Padding that is not worth another call: in tokens, and in pairs of a query and a key.
_FREE_TOKENS, _FREE_PAIRS = 64, 1 << 16


def use_slots(adapter: ModelAdapter) -> None:
    """Make the blocks attend over the slot cache.

    They then run only through `ForwardPass`: the model's own `forward` no longer works.
    """
    adapter.config._attn_implementation = IMPLEMENTATION
    # torch prefers cuDNN on newer cards, which builds a plan for every new shape, and our shapes change at each step.
    torch.backends.cuda.enable_cudnn_sdp(False)
    pack_linears(adapter.blocks)
    for block in adapter.blocks:
        if isinstance(mixer := getattr(block, "linear_attn", None), torch.nn.Module):
            block.linear_attn = wrapped = SlotMixer(mixer)
            adapter.takes_padding &= wrapped.takes_padding


def stop_using_slots(adapter: ModelAdapter) -> None:
    """Make the model's own `forward` work again, with eager attention."""
    adapter.config._attn_implementation = "eager"
    for block in adapter.blocks:
        if isinstance(wrapped := getattr(block, "linear_attn", None), SlotMixer):
            block.linear_attn = wrapped.mixer
    unpack_linears(adapter.blocks)


@dataclass(eq=False, slots=True)
class Row:
    """One slot's new tokens in a pass."""

    slot: Slot
    ids: Sequence[int]
    start: int
    parent: "Row | None" = None
    """The row of the earlier pass, with the same tokens, that this one branches off."""
    offset: int = 0
    """Where its tokens lie in the pass, which sets it."""

    @property
    def layers(self) -> LayerRange:
        """The layers that its run computes."""
        return self.slot.cache.layers

    @property
    def tokens(self) -> range:
        """The places of its tokens in the pass."""
        return range(self.offset, self.offset + len(self.ids))


class ForwardPass:
    """One pass of some rows through their blocks. Making one only plans it, on the host; `run` does the device's work.

    A plan holds for as long as its rows keep their slots and their numbers of tokens. `place` brings it up to date with
    their ids and positions.
    """

    hidden: Float[Tensor, "tokens d"]

    def __init__(
        self, adapter: ModelAdapter, rows: Sequence[Row], uploads: Uploads | None = None, kernel: Kernel = Prefill
    ) -> None:
        """`kernel` attends wherever all slots of a cache read one token each."""
        self.adapter, self._kernel = adapter, kernel
        self.uploads = uploads = uploads or Uploads(adapter.device)
        self._by_cache: dict[SlotCache, list[Row]] = {}
        uncached: list[Row] = []
        for row in rows:
            cache = row.slot.cache
            (self._by_cache.setdefault(cache, []) if cache.layers.cached else uncached).append(row)
        self._by_cache = {
            cache: sorted(self._by_cache[cache], key=attrgetter("slot.index"))
            for cache in sorted(self._by_cache, key=attrgetter("layers"))
        }
        self._uncached = sorted(uncached, key=lambda row: (len(row.ids), row.layers, row.slot.index))
        self.rows = [*chain(*self._by_cache.values()), *self._uncached]
        self.counts = np.array([len(row.ids) for row in self.rows])
        self.offsets, self.size = self.counts.cumsum() - self.counts, int(self.counts.sum())
        for row, offset in zip(self.rows, self.offsets.tolist(), strict=True):
            row.offset = offset
        self._steps = np.arange(self.size) - self.offsets.repeat(self.counts)  # Each token's place in its row.
        self.saved: dict[int, Tensor] = {}
        self._shared_keys: dict[str, Tensor] = {}
        self._segments: list[list[Segment]] | None = None

        ranges = [*(cache.layers for cache in self._by_cache), *(row.layers for row in self._uncached)]
        repeats = [*map(len, self._by_cache.values()), *[1] * len(self._uncached)]
        after, last, _ = np.repeat(ranges, repeats, axis=0).repeat(self.counts, axis=0).T  # By token.
        uploads.shape.append(distinct := frozenset(ranges))
        parents = np.array([(row.parent or row).offset for row in self.rows])
        self._parents = uploads.integers(parents.repeat(self.counts) + self._steps)
        self._branches = {
            layer: uploads.integers(np.flatnonzero(after == layer))
            for layer in sorted({span.after for span in distinct} - {-1})
        }
        numbers = range(max(int(after.min()), 0), int(last.max()) + 1)
        self._stretches: list[tuple[list[int], Tensor]] = []  # Layers that the same tokens pass, and those tokens.
        for _, alike in groupby(numbers, lambda layer: {span for span in distinct if span.after < layer <= span.last}):
            stretch = list(alike)
            tokens = np.flatnonzero((after < stretch[0]) & (stretch[0] <= last))
            self._stretches.append((stretch, uploads.integers(tokens)))

    def place(self, ids: Integers | None = None, starts: Integers | None = None) -> None:
        """Upload the tokens and each row's position, by default the rows' own, and take the pages to be written."""
        starts = np.array([row.start for row in self.rows]) if starts is None else starts
        self.ids = self.uploads.integers([token for row in self.rows for token in row.ids] if ids is None else ids)
        self.positions = self.uploads.integers(starts.repeat(self.counts) + self._steps)
        cached: dict[SlotCache, list[Segment]] = {}
        at = 0
        for cache, rows in self._by_cache.items():
            span, at = slice(at, at + len(rows)), at + len(rows)
            if self.counts[span].max() == 1 and len(cache.slots) <= len(rows) == rows[-1].slot.index + 1:
                cached[cache] = [self._kernel(cache, 0, starts[span], 1, self.uploads)]
            else:
                cached[cache] = self._prompt_segments(Prefill, rows)
            cache.flush()
        self._segments = [
            [segment for cache, kept in cached.items() if stretch[0] in cache.layers.computed for segment in kept]
            + self._prompt_segments(
                UncachedPrefill, [row for row in self._uncached if stretch[0] in row.layers.computed]
            )
            for stretch, _ in self._stretches
        ]

    def _prompt_segments(self, kind: type[Segment], rows: Sequence[Row]) -> list[Segment]:
        uploads = self.uploads
        return [
            kind(near[0].slot.cache, near[0].slot.index, [r.start for r in near], [len(r.ids) for r in near], uploads)
            for near in _attending_together(rows, self.adapter.takes_padding)
        ]

    def index(self, values: Sequence[Any]) -> Int[Tensor, "..."]:
        """Upload integers at once, for work that is outside the plan."""
        return Uploads(self.adapter.device).integers(values)

    def run(
        self, save: Collection[int] = (), visitors: Sequence[Visitor] = (), earlier: "ForwardPass | None" = None
    ) -> None:
        """Leave in `hidden` each row's output of its last block. After each layer, `visitors` read or change it.

        A row with a parent starts from that row's state in `earlier`, which has saved it.
        """
        if self._segments is None:
            self.place()
        self.hidden, self._shared_keys = self.adapter.embed(self.ids, self.positions), {}
        if earlier:
            for after, tokens in self._branches.items():
                self.hidden[tokens] = earlier.saved[after][self._parents[tokens]]
            self._shared_keys = {kind: pair[:, :, :, self._parents] for kind, pair in earlier._shared_keys.items()}
        for (stretch, index), segments in zip(self._stretches, self._segments or (), strict=True):
            arguments = self.adapter.block_arguments(self.ids[index], self.positions[index]) if segments else []
            for layer in stretch:
                if segments:
                    metadata = AttentionMetadata(layer, self.adapter.windows[layer], segments)
                    self._run_block(layer, index, metadata, arguments[layer])
                for visit in visitors:
                    visit(layer, self.hidden)
                if layer in save:
                    self.saved[layer] = self.hidden.clone()

    def _run_block(self, layer: int, index: Tensor, metadata: AttentionMetadata, arguments: dict[str, Any]) -> None:
        if self.adapter.shares_keys:
            arguments["shared_kv_states"] = _SharedKeys(self._shared_keys, index, self.size)
        everyone = len(index) == self.size
        hidden = self.hidden if everyone else self.hidden.index_select(0, index)
        output = self.adapter.blocks[layer](hidden[None], attention_mask=metadata, **arguments)
        hidden = hidden_of(output)[0].to(self.hidden.device)
        self.hidden = hidden if everyone else self.hidden.index_copy_(0, index, hidden)


def _attending_together(rows: Sequence[Row], takes_padding: bool) -> list[list[Row]]:
    """Divide rows into segments: neighbours attend together, unless padding would cost more than another call."""
    segments: list[list[Row]] = []
    tokens = pairs = longest = latest = 0
    for row in rows:
        count, last = len(row.ids), segments[-1][-1] if segments else None
        tokens, pairs = tokens + count, pairs + count * (row.start + count)
        longest, latest = max(longest, count), max(latest, row.start)
        if last and (not row.layers.cached or last.slot.index + 1 == row.slot.index):
            padded = (len(segments[-1]) + 1) * longest
            cheap = padded <= 2 * tokens + _FREE_TOKENS and padded * (latest + longest) <= 2 * pairs + _FREE_PAIRS
            if cheap and (takes_padding or padded == tokens):
                segments[-1].append(row)
                continue
        segments.append([row])
        tokens, pairs, longest, latest = count, count * (row.start + count), count, row.start
    return segments


class _SharedKeys:
    """The lower layer's keys and values that Gemma 4's upper layers reuse, for the rows that are now active."""

    def __init__(self, whole: dict[str, Tensor], index: Tensor, size: int) -> None:
        self._whole, self._index, self._size = whole, index, size

    def __getitem__(self, kind: str) -> tuple[Tensor, ...]:
        return self._whole[kind].index_select(3, self._index).unbind()

    def __setitem__(self, kind: str, pair: tuple[Tensor, Tensor]) -> None:
        new = torch.stack(pair).to(self._index.device)
        if kind not in self._whole:
            self._whole[kind] = new.new_zeros(*new.shape[:3], self._size, new.shape[4])
        self._whole[kind].index_copy_(3, self._index, new)
