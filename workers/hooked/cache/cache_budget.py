"""Divides a replica's cache memory among its slot caches, one for each range of blocks that runs compute."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .arena import Arena
from .slot_cache import Entries, LayerRange, SlotCache

Demand = Mapping[LayerRange, Sequence[int]]
"""The length of each run."""

USABLE = 0.9
"""Of the limit, when the caches are sized. Resizing copies them, and the rest is what keeps that rare."""
_GROWTH = 2


class CacheBudget(dict[LayerRange, SlotCache]):
    def __init__(self, entries: Entries) -> None:
        super().__init__()
        self._entries = entries
        self._run_bytes: dict[tuple[LayerRange, int], int] = {}
        self.moves = 0
        """How often tensors have been given new addresses."""

    def __missing__(self, blocks: LayerRange) -> SlotCache:
        return self.setdefault(blocks, SlotCache(blocks, self._entries))

    def run_bytes(self, blocks: LayerRange, length: int) -> int:
        if (blocks, length) not in self._run_bytes:
            cache = self[blocks]
            pages = sum(int(table.pages_for(length)) * table.arena.place_bytes for table in cache.tables.values())
            self._run_bytes[blocks, length] = cache.states.place_bytes + pages
        return self._run_bytes[blocks, length]

    def make_room(self, demand: Demand, limit: int, regardless: bool = False) -> bool:
        """Whether there now is room, within `limit` bytes or `regardless` of it. `demand` has every occupied slot."""
        caches = [self[blocks] for blocks in dict.fromkeys([*self, *demand])]
        needed = {arena: n for cache in caches for arena, n in cache.places_for(demand.get(cache.blocks, ())).items()}
        return self._provide(needed, limit, regardless)

    def make_room_for_more(self, slots: Mapping[LayerRange, int], length: int, limit: int) -> bool:
        """Whether there now is room for this many more runs of this length, besides what is held."""
        needed: dict[Arena, int] = {}
        for cache in [self[blocks] for blocks in dict.fromkeys([*self, *slots])]:
            more = slots.get(cache.blocks, 0)
            needed[cache.states] = len(cache.slots) + more
            for table in cache.tables.values():
                pages = int(table.held.sum() + more * table.pages_for(length))
                needed[table.arena] = pages and pages + 1
        return self._provide(needed, limit)

    def _provide(self, needed: Mapping[Arena, int], limit: int, regardless: bool = False) -> bool:
        """Give every arena at least this capacity."""
        caches = list(self.values())
        if all(n <= arena.capacity for arena, n in needed.items()):
            return True
        least = sum(n * arena.place_bytes for arena, n in needed.items())
        if least > USABLE * limit and not regardless:
            return False
        # Slots are counted beforehand, so only pages get room to grow.
        slots = {cache.states for cache in caches}
        fixed = sum(needed[arena] * arena.place_bytes for arena in slots)
        growth = min(max((limit - fixed) / max(least - fixed, 1), 1), _GROWTH)
        if least > limit:
            growth = 1 / USABLE
        roomy = {arena: n if arena in slots else int(n * growth) for arena, n in needed.items()}
        places = {arena: arena.capacity if n <= arena.capacity else roomy[arena] for arena, n in needed.items()}
        if sum(n * arena.place_bytes for arena, n in places.items()) > limit:
            places = roomy
        self.moves += any(arena.tensors and n != arena.capacity for arena, n in places.items())
        # Those that shrink go first, to free the memory for those that grow.
        for cache in sorted(caches, key=lambda c: sum((places[a] - a.capacity) * a.place_bytes for a in c.arenas)):
            cache.resize_arenas(places)
        return True
