"""Divides a replica's cache memory among its slot caches, one for each range of blocks that runs compute."""

from collections.abc import Mapping, Sequence

from .arena import Arena
from .slot_cache import CacheEntries, LayerRange, SlotCache

Demand = Mapping[LayerRange, Sequence[int]]
"""The length of each run, by the cache that holds it."""

USABLE = 0.9
"""The share of the limit that may be planned for. Resizing copies the caches, and the rest keeps that rare."""
_GROWTH = 2


class CacheBudget(dict[LayerRange, SlotCache]):
    """An engine's slot caches, made on first use and resized together within one limit."""

    def __init__(self, entries: CacheEntries) -> None:
        super().__init__()
        self._entries = entries
        self._run_bytes: dict[tuple[LayerRange, int], int] = {}
        self.moves = 0
        """How often tensors have been given new addresses."""

    def __missing__(self, layers: LayerRange) -> SlotCache:
        return self.setdefault(layers, SlotCache(layers, self._entries))

    def run_bytes(self, layers: LayerRange, length: int) -> int:
        """Return the cache memory that one run of this length takes."""
        if (layers, length) not in self._run_bytes:
            cache = self[layers]
            pages = sum(int(table.pages_for(length)) * table.arena.place_bytes for table in cache.tables.values())
            self._run_bytes[layers, length] = cache.states.place_bytes + pages
        return self._run_bytes[layers, length]

    def make_room(self, demand: Demand, limit: int, regardless: bool = False) -> bool:
        """Grow the caches for `demand`, within `limit` bytes or `regardless` of it, and say whether there is room.

        `demand` has every occupied slot.
        """
        caches = [self[layers] for layers in dict.fromkeys([*self, *demand])]
        needed = {arena: n for cache in caches for arena, n in cache.places_for(demand.get(cache.layers, ())).items()}
        return self._provide(needed, limit, regardless)

    def make_room_for_more(self, slots: Mapping[LayerRange, int], length: int, limit: int) -> bool:
        """Grow the caches for this many more runs of this length, and say whether there now is room."""
        needed: dict[Arena, int] = {}
        for cache in [self[layers] for layers in dict.fromkeys([*self, *slots])]:
            more = slots.get(cache.layers, 0)
            needed[cache.states] = len(cache.slots) + more
            for table in cache.tables.values():
                pages = int(table.held.sum() + more * table.pages_for(length))
                needed[table.arena] = pages and pages + 1
        return self._provide(needed, limit)

    def _provide(self, needed: Mapping[Arena, int], limit: int, regardless: bool = False) -> bool:
        """Give every arena at least this capacity, and say whether that could be done."""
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
