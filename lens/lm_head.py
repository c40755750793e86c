"""The model's final norm and unembedding, as the one path by which any hidden state becomes a ranking of tokens.

    logits = W · norm(h)

The model's own predictions, the guard set and the lens's selection all come from `LMHead.top`. It ranks before any soft
cap, which is monotone, and gives a tie to the lower token id. It costs 2·d·vocabulary operations a row. Under
tensor parallelism each rank scores its share of the vocabulary, and they exchange only their best k.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .cpu.products import packed, product, takes_onednn
from .cpu.screen import Screen, gains_from_a_screen

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

_BLOCK = 64
# Scores held at once. On a CPU they should stay in the cache, and below the size at which malloc maps fresh pages.
_SCORES = {"cpu": 7 << 20, "cuda": 1 << 28}


class Share(NamedTuple):
    """One rank's place among those that divide the vocabulary."""

    rank: int
    ranks: int
    exchange: Callable[[Tensor], list[Tensor]]
    """Gives every rank's tensor to every rank."""


class _Tokens:
    """A run of the vocabulary."""

    def __init__(self, head: LMHead, first: int, end: int) -> None:
        self._first, self._count, self._whole = first, end - first, end - first == head.vocabulary
        end += -self._count % _BLOCK  # A card's products are slow at odd sizes, such as most tokenizers'.
        self._weight, self._bias = head.weight[first:end], None if head.bias is None else head.bias[first:end]

    @cached_property
    def _packed(self) -> Tensor:
        return packed(self._weight) if takes_onednn(self._weight) else self._weight

    @cached_property
    def _screen(self) -> Screen | None:
        return (
            Screen(self._weight[: self._count])
            if self._whole and self._bias is None and gains_from_a_screen(self._weight)
            else None
        )

    def scores(self, normed: Float[Tensor, "rows d"]) -> Float[Tensor, "rows tokens"]:
        return product(normed, self._packed, self._bias)[:, : self._count]

    def top(self, normed: Tensor, k: int, without: Tensor | None) -> Int[Tensor, "rows k+1"]:
        """The keys of each row's best k, and then whether its scores are finite."""
        if self._screen and (found := self._screen.candidates(normed, k, without)):
            ids, scores = found
            best = scores.amax(1)
        else:
            scores = self.scores(normed)
            if without is not None:
                own = without - self._first
                places = own.clamp(0, scores.shape[1] - 1)
                scores.scatter_add_(1, places, torch.where(own == places, -torch.inf, 0).to(scores.dtype))
            ids, best = top_of(scores, k)
            ids, scores = ids + self._first, scores.gather(1, ids)
        return torch.cat([_keys(scores, ids).topk(k).values, best.isfinite()[:, None]], dim=1)


class LMHead:
    def __init__(self, norm: nn.Module, unembedding: nn.Linear, vocabulary: int, share: Share | None = None) -> None:
        self.norm, self._share = norm, share
        self.weight: Float[Tensor, "head d"] = _whole(unembedding.weight)
        self.bias: Tensor | None = _whole(unembedding.bias)
        self.vocabulary = min(vocabulary, len(self.weight))
        self._all = self._own = _Tokens(self, 0, self.vocabulary)
        if share:
            self._own = _Tokens(self, *(self.vocabulary * n // share.ranks for n in (share.rank, share.rank + 1)))

    @cached_property
    def gain(self) -> Float[Tensor, " d"]:
        """The norm's effective gain, measured, because some families apply w and others 1 + w."""
        norm = copy.deepcopy(self.norm).float()
        # Alternating signs have zero mean, for LayerNorm; the difference cancels its bias; the scale drowns epsilon.
        signs = 1.0 - 2.0 * (torch.arange(self.weight.shape[1], device=self.weight.device) % 2)
        return (norm(1e4 * signs) - norm(-1e4 * signs)) / (2 * signs)

    @property
    def screen_type(self) -> str | None:
        """Of the numbers in which the vocabulary is screened, if it is."""
        return "int8" if self._own._screen else None

    @cached_property
    def mean_row(self) -> Float[Tensor, " d"]:
        return self.weight[: self.vocabulary].mean(0, dtype=torch.float32)

    def logits(self, hidden: Float[Tensor, "rows d"]) -> Float[Tensor, "rows vocabulary"]:
        """Without the soft cap, and without the head's padding rows."""
        return self._all.scores(self.norm(hidden.to(self.weight.dtype)))

    def top(
        self, hidden: Float[Tensor, "rows d"], k: int, without: Int[Tensor, "rows spared"] | None = None
    ) -> tuple[Int[Tensor, "rows k"], Bool[Tensor, " rows"]]:
        """Each row's k best tokens, best first, and whether its scores were finite, so that the ranking means anything.

        The flag stays on the device: raising here would make every step wait for it.
        """
        share, spared = self._share, 0 if without is None else without.shape[1]
        share = share if share and k + spared <= self.vocabulary // share.ranks else None
        parts = []
        for rows in self.chunks(len(hidden)):
            normed = self.norm(hidden[rows].to(self.weight.dtype))
            parts.append((self._own if share else self._all).top(normed, k, None if without is None else without[rows]))
        keys = torch.stack(share.exchange(torch.cat(parts)), dim=1) if share else torch.cat(parts)[:, None]
        return _ids(keys[:, :, :-1].flatten(1).topk(k).values), keys[:, :, -1].all(1) & sound(hidden)

    def chunks(self, rows: int) -> list[slice]:
        """Even shares of this many rows, so that memory never holds all rows' scores."""
        most = max(1, _SCORES[self.weight.device.type] // len(self.weight))
        parts = max(1, -(-rows // most))
        return [slice(rows * part // parts, rows * (part + 1) // parts) for part in range(parts)]


def sound(hidden: Float[Tensor, "rows d"]) -> Bool[Tensor, " rows"]:
    """A squared norm that overflows would be normalised to zeros, and every token would tie."""
    return hidden.float().square().sum(1).isfinite()


def _whole(parameter: Any) -> Any:
    """Tensor parallelism splits the head by vocabulary, and a direction may be any of its rows."""
    return parameter.full_tensor() if hasattr(parameter, "full_tensor") else parameter


def top_of(scores: Float[Tensor, "rows vocabulary"], k: int) -> tuple[Int[Tensor, "rows k"], Float[Tensor, " rows"]]:
    """The top k, and the greatest score. The k best tokens lie in the k blocks with the best maxima."""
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
    """`topk` breaks ties as it pleases, so it is given integers that hold the score's bits above the id's."""
    bits = (scores.float() + 0.0).view(torch.int32)  # Adding zero makes -0.0 equal 0.0.
    return ((bits ^ ((bits >> 31) & 0x7FFFFFFF)).long() << 32) - ids


def _ids(keys: Int[Tensor, "rows n"]) -> Int[Tensor, "rows n"]:
    return -keys & 0xFFFFFFFF
