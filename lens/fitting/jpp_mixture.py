"""J++'s mixture of one layer's experts (Ayonrinde and Lindsey, 2026): J = Σ_e w_e J_e, with w a signed unit vector.

    margin = a word's best logit - the k-th largest logit        a hit is margin ≥ 0
    maximise the weighted mean over (item, word) pairs of  sigmoid(margin / (0.1 · the spread of the logits))

Adam runs from three starts, and the weights with the best exact hit rate on the way are kept, the starts among them.
The logits are linear in w, up to the norm's scale, so each expert's are computed once. A step reads them all.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..axes import Float
from ..lm_head import LMHead

_STEPS, _CHECK_EVERY, _RATE, _TEMPERATURE = 200, 5, 0.05, 0.1


def expert_matrices(
    sums: Float[Tensor, "experts d d"], counts: Float[Tensor, " experts"], fewest: int
) -> Float[Tensor, "experts d d"]:
    """Return each cluster's mean Jacobian.

    One with under `fewest` positions takes the mean of all, which is the matched R-lens.
    """
    means = sums / counts[:, None, None]
    means[counts < fewest] = sums.sum(0) / counts.sum()
    return means


@dataclass(frozen=True)
class Mixture:
    """The weights that were learnt for one layer's experts, with their hit rate and those of the three starts."""

    weights: list[float]
    hit_rate: float
    start_hit_rates: list[float]


class Objective:
    """How well a mixture of one layer's experts ranks the words of some labelled items."""

    def __init__(
        self,
        head: LMHead,
        transported: Float[Tensor, "items experts d"],
        pairs: Sequence[tuple[int, Sequence[int], float]],
        masked: Sequence[int],
        k: int,
    ) -> None:
        """`transported` holds J_e h. A pair is an item's index, the spellings of a word, and its share of the mean."""
        device, self._k = transported.device, k
        self.experts = transported.shape[1]
        if isinstance(head.norm, nn.LayerNorm):
            transported = transported - transported.mean(-1, keepdim=True)
        self._squares = transported @ transported.mT / transported.shape[2]
        # A bias does not scale with the state. It becomes one more expert, whose weight is the norm's divisor.
        bias = head.logits(torch.zeros_like(transported[0, :1])).float().expand(len(transported), 1, -1)
        scaled = transported * head.gain
        logits = torch.cat([scaled @ rows.float().T for rows in head.weight[: head.vocabulary].split(8192)], 2)
        self._logits = torch.cat([logits, bias], 1)
        self._covariances = torch.stack([item.cov(correction=0) for item in self._logits])
        self._mask = torch.zeros(head.vocabulary, device=device)
        self._mask[list(masked)] = -torch.inf

        longest = max(len(spellings) for _, spellings, _ in pairs)
        self._items = torch.tensor([item for item, _, _ in pairs], device=device)
        self._spellings = torch.tensor([(list(ids) * longest)[:longest] for _, ids, _ in pairs], device=device)
        self._shares = torch.tensor([share for _, _, share in pairs], device=device)

    def __call__(self, weights: Float[Tensor, "tries experts"]) -> tuple[Float[Tensor, " tries"], list[float]]:
        """Return the smooth score and the exact hit rate of each row of weights."""
        divisor = ((weights @ self._squares) * weights).sum(2, keepdim=True).clamp(min=1e-30).sqrt()
        mixing = torch.cat([weights.expand(len(divisor), -1, -1), divisor], 2)
        items, tries = self._items[:, None], torch.arange(len(weights), device=weights.device)
        with torch.no_grad():
            scores = torch.baddbmm(self._mask, mixing, self._logits)
            bars, rivals = (top[self._items, :, -1] for top in scores.topk(self._k))
            bests, places = scores[items[:, None], tries[:, None], self._spellings[:, None]].max(2)
            spreads = ((mixing @ self._covariances) * mixing).sum(2).clamp(min=1e-30).sqrt()[self._items]
        # Only these two tokens of each pair have a gradient.
        gaps = self._logits[items, :, self._spellings.gather(1, places)] - self._logits[items, :, rivals]
        smooth = self._shares @ torch.sigmoid((gaps * mixing[self._items]).sum(2) / (_TEMPERATURE * spreads))
        # Rounded, so that equal rates tie whichever pairs make them up.
        return smooth, (self._shares.double() @ (bests >= bars).double()).round(decimals=6).tolist()


def learn_weights(objective: Objective, device: torch.device) -> Generator[None, None, Mixture]:
    """Return the best mixture that Adam finds. It yields now and then, so that its caller can give a sign of life."""
    alone = torch.eye(objective.experts, device=device)
    rates = objective(alone)[1]
    ranked = alone[sorted(range(len(alone)), key=lambda expert: -rates[expert])]
    free = functional.normalize(torch.stack([ranked.sum(0), ranked[0], ranked[:3].sum(0)])).requires_grad_()
    optimiser, seen = torch.optim.Adam([free], lr=_RATE), list[Any]()
    for step in range(_STEPS + 1):
        with torch.enable_grad():
            weights = functional.normalize(free)
            smooth, rates = objective(weights)
            optimiser.zero_grad()
            (-smooth.sum()).backward()
        if step % _CHECK_EVERY == 0:
            seen += zip(rates, smooth.tolist(), weights.tolist(), strict=True)
            yield
        optimiser.step()
    rate, _, best = max(seen, key=lambda check: check[:2])
    return Mixture(best, rate, [check[0] for check in seen[:3]])
