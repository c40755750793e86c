"""Attention in a decode step, straight over the cache's pages.

Every page is scored against its own row's query, in one batched product over the front of the arena, and a row's pages
are then summed. Nothing is gathered and no row is padded to the longest, so the cost follows the pages in use. It needs
no compiled kernel, and the same operations run on a CPU and on a card.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ....lens.axes import Float, Int
from ..cache.page_table import NO_SLOT, SCRATCH, PageTable
from .segments import Segment

# A card sums each bag in one thread, so the padding of a captured step is spread over several.
_SPARE_BAGS = 32


class _Reads(NamedTuple):
    pages: Int[Tensor, " rows"]
    """The page of each row's new token, whose place in it is in `places`."""
    places: Int[Tensor, " rows"]
    begun: Int[Tensor, " n"]
    """The pages that get their first token. The step wipes them itself, so that under a graph the host need not."""
    askers: Int[Tensor, " pages"]
    """The row whose query each page gets."""
    owners: Int[Tensor, " pages"]
    """The row that holds each page, or one beyond the rows if none does."""
    filled: Int[Tensor, " pages"]
    order: Int[Tensor, " pages"]
    """The pages by row."""
    offsets: Int[Tensor, " rows+spare"]
    """Where each row's pages start in `order`."""


class PagedDecode(Segment):
    """A segment of one new token for every slot of a cache.

    The token is written first, over the one that has left the window.
    """

    can_be_captured = True

    def _plan(self, table: PageTable) -> Sequence[Tensor]:
        first, size, lengths = self.slots.start, table.page_size, self._starts + 1
        table.extend(first, lengths[: len(self.cache.slots) - first])
        table.tidy()
        by_slot, extent = table.table[self.slots], min(self._uploads.pages(table.extent), table.arena.capacity)
        rows, ranks = np.nonzero(by_slot != SCRATCH)
        order, owners, filled = np.full(extent, SCRATCH), np.full(extent, NO_SLOT), np.full(extent, size)
        order[: len(rows)] = held = by_slot[rows, ranks]
        owners[held], filled[held] = rows, np.minimum(lengths, table.ring)[rows] - ranks * size
        spare = len(rows) + np.arange(_SPARE_BAGS) * (extent - len(rows)) // _SPARE_BAGS
        offsets = np.concatenate([np.searchsorted(rows, np.arange(self.rows)), spare])
        rank, places = np.divmod(self._starts % table.ring, size)
        pages = by_slot[np.arange(self.rows), rank]
        begun = pages[(places == 0) & (self._starts < table.ring) & (pages != SCRATCH)]
        wiped = np.concatenate([begun, np.full(self._uploads.wipes(len(begun)) - len(begun), SCRATCH)])
        plan = pages, places, wiped, owners % self.rows, owners % (self.rows + 1), filled, order, offsets
        return _Reads(*map(self._uploads.integers, plan))

    def remember(self, layer: int, name: str, new: Tensor, window: int | None) -> Tensor:
        """Store the new keys or values, and return the pages in use, as `[pages, heads, size, width]`."""
        stored, (pages, places, begun, askers, *_) = self._stored(layer, name, new, window)
        if len(begun):
            stored.index_fill_(0, begun, 0)
        stored[pages, :, places] = new[:, :, 0]
        return stored[: len(askers)]

    def mask(self, window: int | None, device: torch.device) -> Tensor:
        filled = _Reads(*self._plans[window]).filled.to(device)
        return torch.arange(self.cache.tables[window].page_size, device=device) < filled[:, None, None, None]

    def attend(
        self,
        layer: int,
        window: int | None,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        scale: float,
        softcap: float | None = None,
        sinks: Tensor | None = None,
    ) -> Tensor:
        keys, values = self.remember(layer, "keys", keys, window), self.remember(layer, "values", values, window)
        plan = _Reads(*(index.to(keys.device) for index in self._plans[window]))
        if (kind := (window, keys.device)) not in self._made:
            self._made[kind] = torch.where(self.mask(*kind), 0.0, -torch.inf)
        grouped = queries[:, :, 0].unflatten(1, (keys.shape[1], -1))
        scores = self._products(grouped.index_select(0, plan.askers), keys.mT)
        if softcap is not None:
            scores, scale = scores.mul_(scale / softcap).tanh_(), softcap
        scores = torch.add(self._made[kind], scores, alpha=scale)
        highest = scores.amax(3, keepdim=True)
        owners = plan.owners[:, None, None, None].expand_as(highest)
        by_row = highest.new_full((self.rows + 1, *highest.shape[1:]), -torch.inf)
        highest = by_row.scatter_reduce_(0, owners, highest, "amax")
        weights = scores.sub_(highest.index_select(0, plan.owners)).exp_()
        # Bags sum in a fixed order, which a card's `index_add` does not.
        mixed, total = (
            functional.embedding_bag(plan.order, terms.flatten(1), plan.offsets, mode="sum")[: self.rows]
            for terms in (self._products(weights.to(values.dtype), values), weights.sum(3))
        )
        if sinks is not None:
            total = total + (sinks - highest[: self.rows].flatten(1)).exp()
        # The highest score adds 1 to its row's total, so only idle rows are clamped.
        return (mixed.unflatten(1, (total.shape[1], 1, -1)) / total.clamp(min=1)[:, :, None, None]).to(values.dtype)

    @staticmethod
    def _products(
        left: Float[Tensor, "pages heads group k"], right: Float[Tensor, "pages heads k n"]
    ) -> Float[Tensor, "pages heads group n"]:
        """Multiply each page's pair of matrices, and return float32."""
        pair = left.flatten(0, 1), right.flatten(0, 1)
        found = torch.bmm(*pair, out_dtype=torch.float32) if left.is_cuda else torch.bmm(*pair).float()
        return found.unflatten(0, left.shape[:2])


class BagDecode(PagedDecode):
    """Paged decoding for CPUs.

    Their matrix libraries are slow at many tiny products, so each is a weighted sum of a page's rows.
    """

    @staticmethod
    def _products(left: Tensor, right: Tensor) -> Tensor:
        count, (group, k) = left.shape[0] * left.shape[1], left.shape[2:]
        rows, offsets = _bags(1 << count.bit_length(), group, k)
        rows, offsets, table = rows[: left.numel()], offsets[: count * group], right.flatten(0, 2)
        found = functional.embedding_bag(rows, table, offsets, mode="sum", per_sample_weights=left.flatten())
        return found.float().unflatten(0, left.shape[:3])


@lru_cache(8)
def _bags(count: int, group: int, k: int) -> tuple[Tensor, Tensor]:
    """Return `group` bags of the `k` rows of each of `count` matrices, and where each bag starts."""
    rows = torch.arange(count * k, dtype=torch.int32).view(count, 1, k).expand(-1, group, -1).flatten()
    return rows, torch.arange(0, len(rows), k, dtype=torch.int32)
