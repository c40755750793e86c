"""Sampling that is a pure function of (key, step, logits), so that no batch, rank or resumption changes a text.

    token = argmax_t ( logit_t / temperature + G(key, step, t) ),   G standard Gumbel

over the tokens that survive `top_k` and then `top_p`. That is an exact draw from their softmax, and two runs with one
key draw the same token for as long as their logits nearly agree. It costs a float64 deviate for every token of
every row, and `top_p` adds a sort of the vocabulary.
"""

import torch
from torch import Tensor

from .axes import Float, Int
from .noise import gumbel_noise


def sample(
    logits: Float[Tensor, "rows vocabulary"],
    keys: Int[Tensor, " rows"],
    steps: Int[Tensor, " rows"],
    temperature: float,
    top_p: float = 1.0,
    top_k: int | None = None,
) -> Int[Tensor, " rows"]:
    """Draw one token for each row. Tokens that tie with the last survivor of `top_k` or `top_p` survive too."""
    scores = logits.double() / temperature
    if top_k and top_k < scores.shape[1]:
        scores = scores.masked_fill(scores < scores.topk(top_k).values[:, -1:], -torch.inf)
    if top_p < 1:
        ordered = scores.sort(descending=True).values
        last = (ordered.softmax(1).cumsum(1)[:, :-1] < top_p).sum(1, keepdim=True)
        scores = scores.masked_fill(scores < ordered.gather(1, last), -torch.inf)
    return (scores + gumbel_noise(keys, steps, scores.shape[1])).argmax(1)
