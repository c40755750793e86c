"""The model's final norm and unembedding, as the one path by which any hidden state becomes a ranking of tokens.

    logits = W · norm(h)

The model's own predictions, the guard set and the lens's selection all come from `LMHead.top`. It ranks before any soft
cap, which is monotone, and gives a tie to the lower token id. It costs 2·d·vocabulary operations a row. Under
tensor parallelism each rank scores its share of the vocabulary, and they exchange only their best k.
"""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .axes import Bool, Float, Int
from .cpu.products import packed, product, takes_onednn
from .cpu.screen import Screen, gains_from_a_screen

_BLOCK = 64
# Scores held at once. On a CPU they should stay in the cache, and below the size at which malloc maps fresh pages.
_SCORES = {"cpu": 7 << 20, "cuda": 1 << 28}


class VocabularyShard(NamedTuple):
    """One rank's place among those that divide the vocabulary."""

    rank: int
    ranks: int
    exchange: Callable[[Tensor], list[Tensor]]
    """Gives every rank's tensor to every rank."""


class _TokenRange:
    """A range of token ids, with their rows of the unembedding: the whole vocabulary, or one rank's share."""

    def __init__(self, head: "LMHead", first: int, end: int) -> None:
        self._first, self._count, self._whole = first, end - first, end - first == head.vocabulary
        end += -self._count % _BLOCK  # A card's products are slow at odd sizes, such as most tokenizers'.
        self._weight, self._bias = head.weight[first:end], None if head.bias is None else head.bias[first:end]

    @cached_property
    def _packed(self) -> Tensor:
        return packed(self._weight) if takes_onednn(self._weight) else self._weight

    @cached_property
    def _screen(self) -> Screen | None:
        screened = self._whole and self._bias is None and gains_from_a_screen(self._weight)
        return Screen(self._weight[: self._count]) if screened else None

    def scores(self, normed: Float[Tensor, "rows d"]) -> Float[Tensor, "rows tokens"]:
        return product(normed, self._packed, self._bias)[:, : self._count]

    def top(self, normed: Tensor, k: int, without: Tensor | None) -> Int[Tensor, "rows k+1"]:
        """Return the `_keys` of each row's best k, and in a last column whether its scores are finite."""
        if self._screen and (found := self._screen.candidates(normed, k, without)):
            ids, scores = found
            best = scores.amax(1)
        else:
            scores = self.scores(normed)
            if without is not None:
                local = without - self._first
                places = local.clamp(0, scores.shape[1] - 1)
                scores.scatter_add_(1, places, torch.where(local == places, -torch.inf, 0).to(scores.dtype))
            ids, best = top_of(scores, k)
            ids, scores = ids + self._first, scores.gather(1, ids)
        return torch.cat([_keys(scores, ids).topk(k).values, best.isfinite()[:, None]], dim=1)


class LMHead:
    """A model's final norm and unembedding, which score and rank the vocabulary for any hidden state."""

    def __init__(
        self, norm: nn.Module, unembedding: nn.Linear, vocabulary: int, share: VocabularyShard | None = None
    ) -> None:
        self.norm, self._share = norm, share
        self.weight: Float[Tensor, "head d"] = _whole(unembedding.weight)
        self.bias: Tensor | None = _whole(unembedding.bias)
        self.vocabulary = min(vocabulary, len(self.weight))
        self._all = self._mine = _TokenRange(self, 0, self.vocabulary)
        if share:
            first, end = (self.vocabulary * n // share.ranks for n in (share.rank, share.rank + 1))
            self._mine = _TokenRange(self, first, end)

    @cached_property
    def gain(self) -> Float[Tensor, " d"]:
        """The final norm's effective gain."""
        return norm_gain(self.norm, self.weight.shape[1], self.weight.device)

    @property
    def screen_type(self) -> str | None:
        """The number type in which the vocabulary is screened, or None if it is scored in full."""
        return "int8" if self._mine._screen else None

    @cached_property
    def mean_row(self) -> Float[Tensor, " d"]:
        """The mean of the vocabulary's rows, which `centre` subtracts."""
        return self.weight[: self.vocabulary].mean(0, dtype=torch.float32)

    def logits(self, hidden: Float[Tensor, "rows d"]) -> Float[Tensor, "rows vocabulary"]:
        """Return every token's logit, without the soft cap and without the head's padding rows."""
        return self._all.scores(self.norm(hidden.to(self.weight.dtype)))

    def top(
        self, hidden: Float[Tensor, "rows d"], k: int, without: Int[Tensor, "rows spared"] | None = None
    ) -> tuple[Int[Tensor, "rows k"], Bool[Tensor, " rows"]]:
        """Return each row's k best tokens outside `without`, best first, and whether its scores were finite.

        A ranking of scores that are not finite means nothing. The flag stays on the device: raising here would make
        every step wait for it.
        """
        share, spared = self._share, 0 if without is None else without.shape[1]
        share = share if share and k + spared <= self.vocabulary // share.ranks else None
        scored, found = self._mine if share else self._all, []
        for rows in self.chunks(len(hidden)):
            normed = self.norm(hidden[rows].to(self.weight.dtype))
            found.append(scored.top(normed, k, None if without is None else without[rows]))
        keys = torch.stack(share.exchange(torch.cat(found)), dim=1) if share else torch.cat(found)[:, None]
        return _ids(keys[:, :, :-1].flatten(1).topk(k).values), keys[:, :, -1].all(1) & has_finite_norm(hidden)

    def chunks(self, rows: int) -> list[slice]:
        """Split this many rows into even slices, so that memory never holds all rows' scores."""
        most = max(1, _SCORES[self.weight.device.type] // len(self.weight))
        count = max(1, -(-rows // most))
        return [slice(rows * n // count, rows * (n + 1) // count) for n in range(count)]


def norm_gain(norm: nn.Module, width: int, device: torch.device) -> Float[Tensor, " d"]:
    """Return a norm's effective gain. It is measured, because some families apply w and others 1 + w."""
    norm = copy.deepcopy(norm).float()
    # Alternating signs have zero mean, for LayerNorm; the difference cancels its bias; the scale drowns epsilon.
    signs = 1.0 - 2.0 * (torch.arange(width, device=device) % 2)
    return (norm(1e4 * signs) - norm(-1e4 * signs)) / (2 * signs)


def has_finite_norm(hidden: Float[Tensor, "rows d"]) -> Bool[Tensor, " rows"]:
    """Return whether each state's squared norm is finite.

    One that overflows would be normalised to zeros, and every token would tie.
    """
    return hidden.float().square().sum(1).isfinite()


def _whole(parameter: Any) -> Any:
    """Gather a parameter that tensor parallelism has split by vocabulary: a direction may be any of its rows."""
    return parameter.full_tensor() if hasattr(parameter, "full_tensor") else parameter


def top_of(scores: Float[Tensor, "rows vocabulary"], k: int) -> tuple[Int[Tensor, "rows k"], Float[Tensor, " rows"]]:
    """Return each row's k best tokens, and its greatest score. The k best lie in the k blocks with the best maxima."""
    if spare := -scores.shape[1] % _BLOCK:
        scores = functional.pad(scores, (0, spare), value=-torch.inf)
    maxima = scores.unflatten(1, (-1, _BLOCK)).amax(2)
    numbers = torch.arange(max(maxima.shape[1], _BLOCK), device=scores.device)
    blocks = _best(maxima, numbers[: maxima.shape[1]], min(k, maxima.shape[1]))
    candidates = (blocks[:, :, None] * _BLOCK + numbers[:_BLOCK]).flatten(1)
    best = maxima.amax(1)
    # NaN sorts anywhere, so keep even a meaningless ranking's ids in range.
    return _best(scores.gather(1, candidates), candidates, k).clamp_(max=scores.shape[1] - spare - 1), best


def _best(scores: Float[Tensor, "rows n"], ids: Int[Tensor, "*rows n"], k: int) -> Int[Tensor, "rows k"]:
    return _ids(_keys(scores, ids).topk(k).values)


def _keys(scores: Float[Tensor, "rows n"], ids: Int[Tensor, "*rows n"]) -> Int[Tensor, "rows n"]:
    """Return integers that hold each score's bits above its id's, since `topk` breaks ties as it pleases."""
    bits = (scores.float() + 0.0).view(torch.int32)  # Adding zero makes -0.0 equal 0.0.
    return ((bits ^ ((bits >> 31) & 0x7FFFFFFF)).long() << 32) - ids


def _ids(keys: Int[Tensor, "rows n"]) -> Int[Tensor, "rows n"]:
    return -keys & 0xFFFFFFFF
