"""The tokens that can be among a row's best k, found with 8-bit integers, and their float32 scores.

Centre the vocabulary's rows w, which moves all of a state x's scores alike. Whiten and rotate them, and give x the
inverse change, which keeps every score and leaves no large coordinate to spoil the rounding. Write ~ for rounding to
integers. By Cauchy-Schwarz,

    x·w  ≤  x~·w~ + |x| |w - w~| + |x - x~| |w~|

The tokens that screen best are scored in float32, so the k-th of them is a score that the true k-th reaches. Every
token whose bound reaches it too is then scored, and so the screen selects what the full product would. It costs
one vocabulary-wide product of bytes a row, and memory for a copy of the unembedding in bytes.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ..axes import Float, Int
from .products import LARGEST_SIGNED, integer_product, integers_are_quicker, suits_onednn

# Tokens with coordinates of like size share a scale and a bound, and are passed over together.
_BLOCK = 16
# With more candidates a row than this on average, the full product is quicker.
_MOST_CANDIDATES = 1024
# A share of |x| |w| that is added to the bound. It covers float32's rounding in the change of coordinates.
_MARGIN = 2**-11
_ROWS_AT_ONCE = 4096


def gains_from_a_screen(weight: Tensor) -> bool:
    """Return whether a `Screen` ranks this unembedding's tokens more quickly than the full product does."""
    return suits_onednn(weight) and integers_are_quicker()


class Screen:
    """An unembedding rounded to bytes, with bounds on what the rounding has lost."""

    def __init__(self, weight: Float[Tensor, "vocabulary d"]) -> None:
        self._weight, self._mean = weight, weight.mean(0)
        for_tokens, self._for_states = _whitening(weight[:: -(-len(weight) // _ROWS_AT_ONCE)] - self._mean)
        chunks = [_rounded((rows - self._mean) @ for_tokens, 127) for rows in weight.split(_ROWS_AT_ONCE)]
        integers, steps, errors = map(torch.cat, zip(*chunks, strict=True))
        lengths = torch.cat([rows.float().norm(dim=1) * step for rows, step, _ in chunks])
        order = steps.argsort(stable=True)
        self._places = order.argsort()
        """Each token's row in `_integers`."""
        self._tokens = torch.cat([order, order.new_zeros(-len(order) % _BLOCK)]).view(-1, _BLOCK)
        self._integers = integers[self._tokens.flatten()].view(torch.uint8).bitwise_xor_(128)  # Adds 128.
        self._steps, self._errors, self._lengths = steps[self._tokens], errors[self._tokens], lengths[self._tokens]
        self._errors += _MARGIN * self._lengths
        self._widest = [table.amax(1, keepdim=True) for table in (self._steps, self._errors, self._lengths)]
        self._rounding = weight.shape[1] * 2**-23 * float(weight.norm(dim=1).max())
        """The greatest rounding error of a float32 score, for a state of length one."""

    def candidates(
        self, normed: Float[Tensor, "rows d"], k: int, without: Int[Tensor, "rows spared"] | None
    ) -> tuple[Int[Tensor, "rows n"], Float[Tensor, "rows n"]] | None:
        """Return the ids and scores of the tokens that can be among each row's best k, padded with -inf.

        Return None where the screen can't narrow them down.
        """
        count, states = len(normed), normed @ self._for_states
        sizes = states.norm(dim=1)
        if 2 * k > len(self._tokens) or not (sizes.isfinite() & (sizes > 0)).all():
            return None
        integers, steps, errors = _rounded(states / sizes[:, None], LARGEST_SIGNED)
        rough, all_rows = integer_product(self._integers, integers, steps), torch.arange(count)[:, None]
        rough[len(self._weight) :] = -torch.inf
        if without is not None:
            rough[self._places[without], all_rows] = -torch.inf
        rough = rough.unflatten(0, (-1, _BLOCK))
        step, error, length = self._widest
        best = rough.amax(1)[:, :count].clamp(min=0) * step

        blocks = best.T.topk(2 * k, sorted=False).indices
        found, places = rough[blocks, :, all_rows].max(2)
        leaders = self._exact(normed, all_rows.repeat_interleave(2 * k), self._tokens[blocks, places].flatten())
        kth = leaders.view_as(found).masked_fill(found.isinf(), -torch.inf).topk(k).values[:, -1]
        least = (kth - normed @ self._mean - 2 * self._rounding * normed.norm(dim=1)) / sizes
        if not least.isfinite().all():
            return None

        rows, blocks = (torch.addcmul(best + error, length, errors) >= least).T.nonzero(as_tuple=True)
        if len(rows) > _MOST_CANDIDATES * count:
            return None
        token_errors, token_lengths = self._errors.index_select(0, blocks), self._lengths.index_select(0, blocks)
        bounds = torch.addcmul(token_errors, token_lengths, errors[rows, None])
        bounds.addcmul_(rough[blocks, :, rows], self._steps.index_select(0, blocks))
        pairs, places = (bounds >= least[rows, None]).nonzero(as_tuple=True)
        rows, ids = rows[pairs], self._tokens[blocks[pairs], places]
        exact, counts = self._exact(normed, rows, ids), rows.bincount(minlength=count)
        columns = torch.arange(len(rows)) - functional.pad(counts.cumsum(0), (1, 0))[rows]
        shape = count, int(counts.max())
        padded_ids = ids.new_zeros(shape).index_put_((rows, columns), ids)
        return padded_ids, exact.new_full(shape, -torch.inf).index_put_((rows, columns), exact)

    def _exact(self, normed: Tensor, rows: Int[Tensor, " n"], ids: Int[Tensor, " n"]) -> Float[Tensor, " n"]:
        """Return `normed[rows] · weight[ids]`. A kernel of an embedding bag's gradient does so, and gathers nothing."""
        starts = torch.searchsorted(rows, torch.arange(len(normed)))
        return torch.ops.aten._embedding_bag_per_sample_weights_backward(normed, self._weight, ids, starts, rows, 0)


def _whitening(centred: Float[Tensor, "tokens d"]) -> tuple[Float[Tensor, "d d"], Float[Tensor, "d d"]]:
    """Return a change of coordinates for the tokens, and the one for the states that keeps their products."""
    spread, identity = (centred.T @ centred).double(), torch.eye(centred.shape[1], dtype=torch.float64)
    # The added variance keeps the change well conditioned, and with it the rounding within the margin.
    root = torch.linalg.cholesky_ex(spread / spread.diagonal().mean() + 0.1 * identity).L
    rotation = torch.linalg.qr(torch.randn(spread.shape, generator=torch.Generator().manual_seed(0)).double()).Q
    return torch.linalg.solve_triangular(root.T, rotation, upper=True).float(), (root @ rotation).float()


def _rounded(rows: Float[Tensor, "rows d"], largest: int) -> tuple[Int[Tensor, "rows d"], Tensor, Tensor]:
    """Return integers up to `largest`, each row's step from one to the next, and the length of what it has lost."""
    steps = (rows.abs().amax(1, keepdim=True) / largest).clamp(min=1e-30)
    integers = (rows / steps).round()
    return integers.to(torch.int8), steps[:, 0], (rows - integers * steps).norm(dim=1)
