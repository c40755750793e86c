"""The slot cache: keys, values and recurrent state for the runs that compute the same range of blocks.

Each run has a slot. Its keys and values lie in pages, which it takes as its text grows. Its recurrent state has one
size, and occupied slots are kept at the front, so that a step works on a view of the states.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .arena import Arena
from .page_table import PageTable

# Positions in a page. A longer one is quicker to attend over, and wastes more of itself.
_LONGEST_PAGE = 64


class LayerRange(NamedTuple):
    """The blocks that a run computes: from the output of block `after` (-1: the embedding) up to block `last`."""

    after: int
    last: int
    cached: bool = True
    """A run that reads all its tokens in one pass keeps nothing."""

    @property
    def computed(self) -> range:
        """The layers that it computes."""
        return range(self.after + 1, self.last + 1)

    @property
    def kept(self) -> range:
        """The layers for which it keeps keys and values, or a state."""
        return self.computed if self.cached else range(0)


@dataclass(frozen=True)
class CacheEntry:
    """One tensor that a layer keeps per slot. Keys and values are `timed`: they have a time axis, before their last."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    timed: bool
    window: int | None = None


CacheEntries = dict[tuple[int, str], CacheEntry]
"""What a slot holds, by layer and name. It is learnt from the model's first tensors, as configurations differ on it."""


@dataclass(eq=False)
class Slot:
    """One run's place in a cache. Its index changes when it fills the gap that another has left."""

    cache: "SlotCache"
    index: int


class SlotCache:
    """The slots of the runs that compute one range of layers.

    Wipes and copies are queued. `flush` makes them, as a pass does before it runs.
    """

    def __init__(self, layers: LayerRange, entries: CacheEntries) -> None:
        self.layers = layers
        self.entries = entries
        self.length = 0
        """What `resize` last made room for in every slot."""
        self.slots: list[Slot] = []
        self.states = Arena()
        self.tables: dict[int | None, PageTable] = {}
        """One for each size of sliding window, where None is full attention."""
        for layer, name in entries:
            if layer in layers.kept:
                self.tensor(layer, name)

    @property
    def capacity(self) -> int:
        """The number of slots that it has room for."""
        return self.states.capacity

    @property
    def arenas(self) -> list[Arena]:
        """All its device memory: the states, and the pages of each window."""
        return [self.states, *(table.arena for table in self.tables.values())]

    def tensor(self, layer: int, name: str, entry: CacheEntry | None = None) -> Tensor:
        """Return one entry's tensor for all slots. `entry` describes it, if it may be the first of its kind.

        Keys and values come as `[pages, heads, positions, width]`, and a state as `[slots, ...]`.
        """
        key = layer, name
        entry = self.entries.setdefault(key, entry) if entry else self.entries[key]
        if not entry.timed:
            if key not in self.states.tensors:
                self.states.add(key, entry.shape, entry.dtype, entry.device)
            return self.states.tensors[key]
        table = self._table(entry.window)
        # Keys are stored transposed, so that both of attention's products run along the rows of a page.
        transposed = name == "keys"
        if key not in table.arena.tensors:
            page = table.page_size, entry.shape[-1]
            table.arena.add(key, (*entry.shape[:-1], *(page[::-1] if transposed else page)), entry.dtype, entry.device)
        return table.arena.tensors[key].mT if transposed else table.arena.tensors[key]

    def _table(self, window: int | None) -> PageTable:
        if window not in self.tables:
            width = next(entry.shape[-1] for entry in self.entries.values() if entry.timed and entry.window == window)
            self.tables[window] = table = PageTable(min(width, _LONGEST_PAGE), window)
            table.resize(self.capacity, table.capacity_for([self.length] * self.capacity))
        return self.tables[window]

    def places_for(self, lengths: Sequence[int]) -> dict[Arena, int]:
        """Return the capacity that each arena needs, for one slot of each length."""
        pages = {table.arena: table.capacity_for(lengths) for table in self.tables.values()}
        return {self.states: len(lengths), **pages}

    def resize(self, capacity: int, length: int) -> None:
        """Make room for this many slots of this many positions."""
        self.length = length
        self.resize_arenas(self.places_for([length] * capacity))

    def resize_arenas(self, places: Mapping[Arena, int]) -> None:
        """Give each arena this capacity."""
        if places[self.states] != self.capacity:
            self.states.resize(places[self.states], len(self.slots))
        for table in self.tables.values():
            table.resize(self.capacity, places[table.arena])

    def has_room(self, slots: int, length: int) -> bool:
        """Say whether this many more slots of this length fit without resizing."""
        pages = all(slots * table.pages_for(length) <= table.free for table in self.tables.values())
        return pages and len(self.slots) + slots <= self.capacity

    def take(self, copy_of: Slot | None = None) -> Slot:
        """Return a new slot: empty, or a copy of one whose cache has at least these layers."""
        slot = Slot(self, len(self.slots))
        self.slots.append(slot)
        self.states.wipe(slot.index)
        if copy_of:
            self.copy(copy_of, slot)
        return slot

    def copy(self, source: Slot, target: Slot) -> None:
        """Queue a copy of all that a slot holds into one of this cache's."""
        self.states.copy(source.cache.states, source.index, target.index)
        for window, table in self.tables.items():
            table.copy(source.cache.tables[window], source.index, target.index)

    def release(self, slot: Slot) -> None:
        """Free a slot. The last one moves into its place, so that occupied slots stay at the front."""
        last = self.slots.pop()
        for table in self.tables.values():
            table.release(slot.index, last.index)
        if last is not slot:
            self.states.copy(self.states, last.index, slot.index)
            last.index = slot.index
            self.slots[slot.index] = last

    def flush(self) -> None:
        """Make the queued copies and wipes."""
        for arena in self.arenas:
            arena.flush()
