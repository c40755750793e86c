"""What a lens reads in hidden states: its top tokens, and the ranks of tracked ones.

    scores = head(J_l h),   without the masked tokens (but for tracked ones) and without the guard set
    rank   = 1 + the number of scores strictly greater than the best of a concept's tokens

A tracked token in the guard set ranks after all that are left. It costs one vocabulary-wide product a row.
"""

import torch
from torch import Tensor

from .axes import Bool, Float, Int
from .lens import Lens
from .lm_head import has_finite_norm, top_of


def read(
    hidden: Float[Tensor, "rows d"],
    lens: Lens,
    layer: int,
    top: int,
    tracked: Int[Tensor, "rows concepts spellings"],
    words_only: bool,
    guard: Int[Tensor, "rows guard"],
) -> tuple[Int[Tensor, "rows top"], Int[Tensor, "rows concepts"], Bool[Tensor, " rows"]]:
    """Return each state's top tokens, the ranks of its tracked concepts, and whether its scores were finite."""
    transported, chunks = lens.transport(layer, hidden), []
    for rows in lens.head.chunks(len(hidden)):
        scores, spellings = lens.scores(layer, transported[rows]), tracked[rows].flatten(1)
        if words_only:
            spared = scores.gather(1, spellings)
            scores.add_(lens.word_mask).scatter_(1, spellings, spared)
        scores.scatter_(1, guard[rows], -torch.inf)
        ids, best = top_of(scores, max(top, 1))
        chunks.append((ids[:, :top], ranks_of(scores, tracked[rows]), best.isfinite()))
    ids, ranks, finite = map(torch.cat, zip(*chunks, strict=True))
    return ids, ranks, finite & has_finite_norm(transported)


def ranks_of(
    scores: Float[Tensor, "rows vocabulary"], tracked: Int[Tensor, "rows concepts spellings"]
) -> Int[Tensor, "rows concepts"]:
    """Return the rank, from 1, of each concept's best spelling."""
    ranks = tracked.new_empty(tracked.shape[:2])
    greater = torch.empty_like(scores, dtype=torch.float32)  # A sum of floats is far faster, and exact to 2**24.
    for concept in range(tracked.shape[1]):
        best = scores.gather(1, tracked[:, concept]).amax(1, keepdim=True)
        ranks[:, concept] = 1 + torch.gt(scores, best, out=greater).sum(1)
    return ranks


def score(
    logits: Float[Tensor, "rows vocabulary"], candidates: Int[Tensor, "rows n"]
) -> tuple[Float[Tensor, "rows n"], Float[Tensor, "rows n"], Int[Tensor, "rows n"]]:
    """Return the log-probabilities, log-odds and ranks of the candidates.

    Only the likeliest token can be so near 1 that 1 - p needs its own sum.
    """
    best, likeliest = logits.max(1, keepdim=True)
    rest = logits.scatter(1, likeliest, -torch.inf).logsumexp(1, keepdim=True).double()
    chosen = logits.gather(1, candidates).double()
    logprobs = chosen - torch.logaddexp(best.double(), rest)
    log_odds = torch.where(candidates == likeliest, chosen - rest, logprobs - (-logprobs.exp()).log1p())
    return logprobs, log_odds, ranks_of(logits, candidates[:, :, None])
