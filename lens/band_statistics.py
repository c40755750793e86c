"""The statistics by which the workspace paper finds its band. With C the covariance of the unembedding's rows:

    A_l = C^½ J_l J_lᵀ C^½        CKA(a, b) = ⟨A_a, A_b⟩ / (‖A_a‖ ‖A_b‖)

That is linear CKA between two layers' directions of all tokens, at a cost of d³ and not vocabulary². The eigenvalues
of A_l are the variances of those directions along their principal axes.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from .axes import Float

_VARIANCE = 0.9


def excess_kurtosis(logits: Float[Tensor, "positions vocabulary"]) -> Float[Tensor, " positions"]:
    """Return the excess kurtosis of each position's logits, which is high where a few tokens stand out."""
    squares = (logits - logits.mean(1, keepdim=True)).square_()
    squares /= squares.mean(1, keepdim=True)
    return squares.square_().mean(1) - 3


def autocorrelation(passages: Iterable[Sequence[int]]) -> float:
    """Return the log of how much more often neighbours share a top token than in shuffled passages."""
    found = expected = 1.0  # One is added to both counts, so that no repeats at all give 0.
    for tokens in passages:
        found += sum(a == b for a, b in pairwise(tokens))
        expected += sum(count * (count - 1) for count in Counter(tokens).values()) / len(tokens)
    return math.log(found / expected)


def covariance_root(rows: Float[Tensor, "tokens d"]) -> Float[Tensor, "d d"]:
    """Return an R with RᵀR = C, which serves as well as C^½."""
    mean = rows.mean(0, dtype=torch.float32)
    scatter = mean.new_zeros(len(mean), len(mean))
    for chunk in rows.split(8192):
        scatter.addmm_((chunk - mean).T, chunk - mean)
    variances, axes = torch.linalg.eigh(scatter / len(rows))
    return variances.clamp(min=0).sqrt()[:, None] * axes.T


def similarities(root: Float[Tensor, "d d"], matrix: Float[Tensor, "d d"]) -> Float[Tensor, "d d"]:
    """Return A_l, scaled to a norm of one, so that the sum of two layers' elementwise product is their CKA."""
    moved = root @ matrix
    moved /= moved.abs().max()  # The norm below is of fourth powers, and a J++ lens may have any scale.
    kernel = moved @ moved.T
    return kernel / kernel.square().sum().sqrt()


def dimension_share(kernel: Float[Tensor, "d d"]) -> float:
    """Return the share of the dimensions that hold 90% of the directions' variance."""
    totals = torch.linalg.eigvalsh(kernel).flip(0).cumsum(0)
    return (int((totals < _VARIANCE * totals[-1]).sum()) + 1) / len(kernel)
