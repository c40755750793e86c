"""The template lens, which has a direction for each of some phrases, whatever their number of tokens.

    template   t_w = (Σ + λI)⁻¹ (μ_w - μ),   λ = ridge · mean(diag Σ)
    readout    cos(h, t_w)

μ_w is the mean state at the last token of texts that stop just before w. μ and Σ are the mean and the covariance of
those states over the texts of all phrases. A fit costs d² operations a text and one solve a layer.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..schemas.runtime.spellings import PhraseSpellings
from .axes import Float, Int
from .cpu.products import product
from .lens import Lens
from .projection import unit


def solve_templates(
    sums: Float[Tensor, "phrases d"], counts: Int[Tensor, " phrases"], products: Float[Tensor, "d d"], ridge: float
) -> Float[Tensor, "phrases d"]:
    """Return each phrase's template, from the sum of its states and the sum of all states' outer products.

    The sums must be float64: a few dimensions of a state have a mean that is thousands of times their spread. States
    that differ by no more than rounding give zeros.
    """
    mean = sums.sum(0) / counts.sum()
    covariance = products / counts.sum() - mean.outer(mean)
    if covariance.trace() <= 1e-10 * mean.square().sum():
        return torch.zeros_like(sums, dtype=torch.float32)
    covariance.diagonal().add_(ridge * covariance.diagonal().mean())
    return torch.linalg.solve_ex(covariance, (sums / counts[:, None] - mean).T).result.T.float()


def cosines(hidden: Float[Tensor, "rows d"], templates: Float[Tensor, "phrases d"]) -> Float[Tensor, "rows phrases"]:
    """Return each state's score for each phrase."""
    return product(unit(hidden), templates) / templates.norm(dim=1).clamp(min=torch.finfo(torch.float32).tiny)


@dataclass(frozen=True)
class TemplateLens(Lens):
    """A `Lens` whose ids are phrases, and whose matrix at each layer has a phrase's template in each row."""

    entry = PhraseSpellings.entry
    matrices: Mapping[int, Float[Tensor, "phrases d"]]

    @cached_property
    def word_mask(self) -> Float[Tensor, " phrases"]:
        return torch.zeros_like(next(iter(self.matrices.values()))[:, 0])

    def transport(self, layer: int, hidden: Float[Tensor, "rows d"]) -> Float[Tensor, "rows d"]:
        return hidden

    def scores(self, layer: int, transported: Float[Tensor, "rows d"]) -> Float[Tensor, "rows phrases"]:
        return cosines(transported, self.matrices[layer])

    def _directions(self, layer: int, ids: Int[Tensor, "*ids"]) -> Float[Tensor, "*ids d"]:
        return self.matrices[layer][ids].masked_fill(ids[..., None] < 0, 0)
