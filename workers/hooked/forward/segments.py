"""Segments, the rows of a pass that attend in one call: what all have in common, and the two kinds for prefill."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from ....lens.axes import Bool, Float, Int
from ..cache.page_table import SCRATCH, PageTable
from ..cache.slot_cache import CacheEntry, SlotCache
from .uploads import Uploads


class Segment(ABC):
    """Neighbouring slots of one cache that each read `count` new tokens, or each their own number of them.

    Shorter rows are padded with their last token, which no real token can see. Making a segment takes the pages that
    it will write and plans its work, on the host.
    """

    can_be_captured = False
    """Whether the device's work depends on nothing but the uploads and their shape."""

    def __init__(
        self, cache: SlotCache, first_slot: int, starts: ArrayLike, count: ArrayLike, uploads: Uploads
    ) -> None:
        self.cache, self._uploads = cache, uploads
        self._starts = np.asarray(starts)
        self.rows = len(self._starts)
        self.slots = slice(first_slot, first_slot + self.rows)
        self._counts = np.broadcast_to(count, self.rows)
        self.count, self.tokens = int(self._counts.max()), int(self._counts.sum())
        self.end = int((self._starts + self._counts).max())
        steps = np.arange(self.count)
        self._positions = uploads.integers(self._starts[:, None] + steps)
        self.counts: Int[Tensor, " rows"] | None = None
        """Each row's number of new tokens, or None if all have the same."""
        if self.tokens < self.rows * self.count:
            self.counts = uploads.integers(self._counts)
            ends = self._counts.cumsum()[:, None]
            self._spread = uploads.integers(np.minimum(ends - self._counts[:, None] + steps, ends - 1).ravel())
            self._real = uploads.integers(np.flatnonzero(steps < self._counts[:, None]))
        self._made: dict[Hashable, Tensor] = {}  # What all layers with one window share.
        self._plans = {window: self._plan(table) for window, table in cache.tables.items()}
        uploads.shape.append((type(self), cache.layers, first_slot))

    def positions(self, device: torch.device) -> Int[Tensor, "rows count"]:
        """Return the new tokens' positions on this device: a pipeline's blocks lie on several."""
        return self._positions.to(device)

    def spread(self, packed: Float[Tensor, "tokens ..."]) -> Float[Tensor, "rows count ..."]:
        """Turn packed tokens into padded rows."""
        padded = packed if self.counts is None else packed.index_select(0, self._spread.to(packed.device))
        return padded.unflatten(0, (self.rows, self.count))

    def pack(self, spread: Float[Tensor, "rows count ..."]) -> Float[Tensor, "tokens ..."]:
        """Turn padded rows back into packed tokens."""
        padded = spread.flatten(0, 1)
        return padded if self.counts is None else padded.index_select(0, self._real.to(padded.device))

    def state(self, layer: int, name: str, entry: CacheEntry | None = None) -> Tensor:
        """Return these slots' share of an entry that has no time axis."""
        return self.cache.tensor(layer, name, entry)[self.slots]

    def attend(
        self,
        layer: int,
        window: int | None,
        queries: Float[Tensor, "rows heads count width"],
        keys: Float[Tensor, "rows shared_heads count width"],
        values: Float[Tensor, "rows shared_heads count width"],
        scale: float,
        softcap: float | None = None,
        sinks: Float[Tensor, " heads"] | None = None,
    ) -> Float[Tensor, "rows heads count width"]:
        """Store the new keys and values, and attend to them and to those before.

        A head's sink is one more score in its softmax, which has no value.
        """
        keys, values = self.remember(layer, "keys", keys, window), self.remember(layer, "values", values, window)
        # The heads that share a key become more queries for it, so that keys are never expanded.
        group = queries.shape[1] // keys.shape[1]
        queries = queries.unflatten(1, (-1, group)).flatten(2, 3)
        if (kind := (window, queries.device, group)) not in self._made:
            visible = self.mask(window, queries.device).repeat(1, 1, group, 1)
            # A card's kernel wants the rows of a bias aligned, and would otherwise copy it at every layer.
            bias = queries.new_zeros(*visible.shape[:3], keys.shape[2] + -keys.shape[2] % 16)[..., : keys.shape[2]]
            self._made[kind] = bias.masked_fill_(~visible, -torch.inf)
        if softcap is None and sinks is None:
            mixed = functional.scaled_dot_product_attention(queries, keys, values, self._made[kind], scale=scale)
        else:
            scores = queries @ keys.mT * scale
            scores = (scores if softcap is None else softcap * torch.tanh(scores / softcap)) + self._made[kind]
            if sinks is not None:
                by_query = sinks.to(scores.dtype).view(-1, group).repeat_interleave(scores.shape[2] // group, dim=1)
                scores = torch.cat([scores, by_query[..., None].expand(len(scores), -1, -1, -1)], dim=3)
            mixed = scores.softmax(-1, dtype=torch.float32)[..., : keys.shape[2]].to(values.dtype) @ values
        return mixed.unflatten(2, (group, -1)).flatten(1, 2)

    def _stored(self, layer: int, name: str, new: Tensor, window: int | None) -> tuple[Tensor, list[Tensor]]:
        """Return an entry's pages, and the plan for its window."""
        entry = CacheEntry((new.shape[1], new.shape[3]), new.dtype, new.device, True, window)
        stored = self.cache.tensor(layer, name, entry)
        if window not in self._plans:  # Only in a model's first pass, which shows what it keeps.
            self._plans[window] = self._plan(self.cache.tables[window])
            self.cache.flush()
        return stored, [index.to(new.device) for index in self._plans[window]]

    @abstractmethod
    def remember(
        self, layer: int, name: str, new: Float[Tensor, "rows heads count width"], window: int | None
    ) -> Float[Tensor, "rows heads seen width"]:
        """Store new keys or values, and return all that the new tokens may attend to."""

    @abstractmethod
    def mask(self, window: int | None, device: torch.device) -> Bool[Tensor, "rows 1 count seen"]:
        """Return which of the keys from `remember` each new token sees."""

    @abstractmethod
    def _plan(self, table: PageTable) -> Sequence[Tensor]: ...


Kernel = type[Segment]
"""The kind of segment by which decode steps attend."""


class _Writes(NamedTuple):
    past: Int[Tensor, "rows pages"]
    """The pages that hold each row's earlier positions."""
    rows: Int[Tensor, " written"]
    steps: Int[Tensor, " written"]
    pages: Int[Tensor, " written"]
    places: Int[Tensor, " written"]


class Prefill(Segment):
    """A segment of any number of new tokens for each slot.

    They are written last: the first still need what later ones replace.
    """

    def _plan(self, table: PageTable) -> Sequence[Tensor]:
        lengths = (self._starts + self._counts)[: len(self.cache.slots) - self.slots.start]
        for page in table.extend(self.slots.start, lengths).tolist():
            table.arena.wipe(page)
        by_slot = table.table[self.slots]
        past = by_slot[:, : table.pages_for(self._starts.max())]
        steps, counts = np.arange(self.count), self._counts[:, None]
        rows, steps = np.nonzero((steps < counts) & (steps >= counts - table.ring))
        pages, places = np.divmod((self._starts[rows] + steps) % table.ring, table.page_size)
        # A row is padded with a page of its own, since another's might hold a NaN.
        plan = np.where(past == SCRATCH, by_slot[:, :1], past), rows, steps, by_slot[rows, pages], places
        return _Writes(*map(self._uploads.integers, plan))

    def remember(self, layer: int, name: str, new: Tensor, window: int | None) -> Tensor:
        stored, plan = self._stored(layer, name, new, window)
        past, rows, steps, pages, places = plan
        seen = new
        if earlier := self._earlier(window):
            seen = torch.cat([stored[past].transpose(1, 2).flatten(2, 3)[:, :, :earlier], new], dim=2)
        stored[pages, :, places] = new[rows, :, steps]
        return seen

    def _earlier(self, window: int | None) -> int:
        """Return the most stored positions that any row has."""
        return min(int(self._starts.max()), window or self.end)

    def mask(self, window: int | None, device: torch.device) -> Tensor:
        positions, ring = self.positions(device), window or self.end + self.count
        latest = positions[:, :1] - 1
        past = latest - (latest - torch.arange(self._earlier(window), device=device)) % ring
        seen = torch.cat([past, positions], dim=1)[:, None]
        distance = positions[:, :, None] - seen
        return ((seen >= 0) & (distance >= 0) & (distance < ring))[:, None]


class UncachedPrefill(Prefill):
    """A segment of texts that start and end in this pass, so that nothing is stored."""

    def remember(self, layer: int, name: str, new: Tensor, window: int | None) -> Tensor:
        return new

    def state(self, layer: int, name: str, entry: CacheEntry | None = None) -> Tensor:
        entry = entry or self.cache.entries[layer, name]
        return torch.zeros(self.rows, *entry.shape, dtype=entry.dtype, device=entry.device)

    def positions(self, device: torch.device) -> Tensor:
        return super().positions(device)[:1]
