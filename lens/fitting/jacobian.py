"""The J-lens estimator for one prompt of T tokens, with valid positions P = skip_first … T-2.

    G_p[i] = ∂ (sum over q in P of h_target[q, i]) / ∂ h_l[p]          J_l = mean over p in P of G_p

Targets are summed and sources averaged. J++ sums G_p by cluster instead, so in general position p has a share in each
of several sums. It costs one forward pass of `copies` copies of the prompt, then d / copies backward passes over P
alone, in which copy c carries the cotangent of one row. All source layers come at once.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor

from ..axes import Float

# A backward pass keeps about this many values for each position, block and dimension.
SAVED_PER_DIMENSION = 40


class Differentiable(Protocol):
    """A model with one prompt, whose forward pass keeps its graph."""

    def __call__(self, copies: int, layers: Sequence[int]) -> Mapping[int, Float[Tensor, "copies positions d"]]:
        """Return these blocks' outputs, joined by an autograd graph. Skipped positions may be there, or left out."""


def jacobian_rows(
    model: Differentiable, shares: Mapping[int, Float[Tensor, "sums valid"]], target: int, copies: int, start: int = 0
) -> Iterator[Float[Tensor, "layers sums rows d"]]:
    """Yield the rows that each backward pass gives, from row `start` on, in main memory.

    `shares` holds, by source layer, each valid position's weight in each sum.
    """
    outputs = model(copies, [*shares, target])
    final, sources = outputs[target], [outputs[layer] for layer in shares]
    width, valid = final.shape[-1], next(iter(shares.values())).shape[1]
    placed = [share.to(source.device) for share, source in zip(shares.values(), sources, strict=True)]
    for first in range(start, width, copies):
        count = min(copies, width - first)
        cotangent = torch.zeros_like(final)
        copy = torch.arange(count, device=final.device)
        cotangent[copy, -valid:, first + copy] = 1
        gradients = torch.autograd.grad(final, sources, cotangent, retain_graph=True)
        rows = [(share @ grad[:count, -valid:].float()).cpu() for share, grad in zip(placed, gradients, strict=True)]
        yield torch.stack(rows).swapaxes(1, 2)


def standard_error(mean: Float[Tensor, "d d"], mean_square: float, count: int) -> float:
    """Return the standard error of a mean of `count` prompts' Jacobians, as a share of its norm.

    `mean_square` is the mean of their squared norms.
    """
    size = float(mean.double().square().sum())
    return math.sqrt(max(mean_square / size - 1, 0) / (count - 1)) if count > 1 and size else math.inf
