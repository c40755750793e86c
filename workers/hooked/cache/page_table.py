"""Which pages of keys and values belong to which slot. All of it is on the host.

A slot takes pages as its text grows. A sliding window is a ring: position p lies at p modulo the window. The lowest
free page is always taken first, and gaps are closed, so that a decode step can attend over the front of the arena.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arena import Arena

Integers = NDArray[np.int64]

SCRATCH = 0
"""The page that belongs to no slot. The idle rows that pad a captured step write there."""
NO_SLOT = -1
_NO_WINDOW = 1 << 40
# Gaps may be this share of the pages in use before they are closed.
_MOST_GAPS = 1 / 8


class PageTable:
    """Allots pages, vLLM's blocks, for the layers of one cache that have the same window."""

    def __init__(self, page_size: int, window: int | None) -> None:
        self.page_size, self.ring = page_size, window or _NO_WINDOW
        self.arena = Arena()
        self.table: Integers = np.zeros((0, 1), np.int64)
        """By slot, its pages in order, and then SCRATCH."""
        self.held: Integers = np.zeros(0, np.int64)
        """By slot, how many pages it has."""
        self.owners: Integers = np.zeros(0, np.int64)
        """By page, its slot."""

    def pages_for(self, lengths: Any) -> Any:
        """Return the pages that hold a number of positions, or each of an array of numbers."""
        return -(-np.minimum(lengths, self.ring) // self.page_size)

    def capacity_for(self, lengths: ArrayLike) -> int:
        """Return the pages that slots of these lengths need, with the scratch page."""
        pages = int(self.pages_for(np.asarray(lengths, np.int64)).sum())
        return pages and pages + 1

    @property
    def free(self) -> int:
        """The number of pages that can still be taken."""
        return max(self.arena.capacity - 1, 0) - int(self.held.sum())

    @property
    def extent(self) -> int:
        """The number of the page after the last one in use."""
        return int(self.table.max(initial=SCRATCH)) + 1

    def resize(self, slots: int, capacity: int) -> None:
        """Make room for this many slots and pages."""
        self.table, self.held = _resized(self.table, slots, SCRATCH), _resized(self.held, slots, 0)
        if capacity != self.arena.capacity:
            self._close_gaps()
            self.arena.resize(capacity, min(self.extent, capacity, self.arena.capacity))
            self.owners = _resized(self.owners, capacity, NO_SLOT)

    def extend(self, first_slot: int, lengths: Integers) -> Integers:
        """Give neighbouring slots the pages for this many positions each. Return the new ones, to be wiped."""
        slots = np.arange(first_slot, first_slot + len(lengths))
        return self._take(slots, np.maximum(self.pages_for(lengths) - self.held[slots], 0))

    def copy(self, source: "PageTable", old_slot: int, new_slot: int) -> None:
        """Replace a slot's pages with copies of those of a slot of `source`."""
        self._give_back(new_slot)
        olds = source.table[old_slot, : source.held[old_slot]].tolist()
        for old, new in zip(olds, self._take(np.array([new_slot]), np.array([len(olds)])).tolist(), strict=True):
            self.arena.copy(source.arena, old, new)

    def release(self, slot: int, last: int) -> None:
        """Free a slot's pages, and give its number to the last slot, whose pages stay where they are."""
        self._give_back(slot)
        self.owners[self.table[last, : self.held[last]]] = slot
        self.table[slot], self.held[slot] = self.table[last], self.held[last]
        self.table[last], self.held[last] = SCRATCH, 0

    def tidy(self) -> None:
        """Close the gaps between pages if there are many, since a decode step pays for them too."""
        if self.extent - 1 > (1 + _MOST_GAPS) * self.held.sum():
            self._close_gaps()

    def _take(self, slots: Integers, counts: Integers) -> Integers:
        owners = slots.repeat(counts)
        if not len(owners):
            return owners
        pages = self._free_pages()[: len(owners)]
        if len(pages) < len(owners):
            raise ValueError(f"the cache has {len(pages)} free pages where {len(owners)} are needed: resize it first.")
        self.held[slots] += counts
        if (lacking := self.held.max() - self.table.shape[1]) > 0:
            self.table = np.pad(self.table, ((0, 0), (0, lacking)))
        ranks = (self.held[slots] - counts.cumsum()).repeat(counts) + np.arange(len(owners))
        self.table[owners, ranks], self.owners[pages] = pages, owners
        return pages

    def _give_back(self, slot: int) -> None:
        self.owners[self.table[slot, : self.held[slot]]] = NO_SLOT
        self.table[slot], self.held[slot] = SCRATCH, 0

    def _free_pages(self) -> Integers:
        return np.flatnonzero(self.owners[1:] == NO_SLOT) + 1

    def _close_gaps(self) -> None:
        slots, places = np.nonzero(self.table > self.held.sum())
        olds, news = self.table[slots, places], self._free_pages()[: len(slots)]
        self.table[slots, places], self.owners[news], self.owners[olds] = news, slots, NO_SLOT
        for old, new in zip(olds.tolist(), news.tolist(), strict=True):
            self.arena.copy(self.arena, old, new)


def _resized(array: Integers, length: int, filler: int) -> Integers:
    return np.concatenate([array[:length], np.full((max(length - len(array), 0), *array.shape[1:]), filler)])
