"""A lens on a model: what it reads in a hidden state, and the direction of each token.

    readout    head(J_l h)
    direction  v_t = J_lᵀ w_t

`centre` first subtracts the vocabulary's mean row from w_t, and `fold_gain` multiplies it by the final norm's gain.
Neither changes the readout. A transport or a direction costs 2·d² operations.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from ..schemas.runtime.spellings import Spellings
from .axes import Float, Int
from .cpu.products import product, suits_onednn
from .lm_head import LMHead


@dataclass(frozen=True)
class Lens:
    """One matrix J_l for each layer, with the model's head that reads what they give."""

    entry: ClassVar[str] = Spellings.entry
    """What a word must be in order to have a direction, for messages."""
    head: LMHead
    matrices: Mapping[int, Float[Tensor, "d d"]] | None
    """J_l by layer, in float32 on the head's device. None is the logit lens: the identity at every layer."""
    fold_gain: bool = False
    centre: bool = False
    masked: tuple[int, ...] = ()
    """The tokens that a readout of words leaves out."""
    vectors: Mapping[str, Mapping[int, Float[Tensor, " d"]]] = field(default_factory=dict)
    """The vectors of probes and files, by name and layer."""
    token_of: Callable[[str], int | None] = lambda _: None
    """Returns the single token of a word, if it has one."""

    @cached_property
    def word_direction(self) -> Callable[[int, str], Float[Tensor, " d"] | None]:
        """A function from a layer and a word to its direction, which keeps the latest. None if it has no token."""

        def direction(layer: int, word: str) -> Float[Tensor, " d"] | None:
            token = self.token_of(word)
            return (
                None
                if token is None
                else self._directions(layer, torch.tensor([token], device=self.head.weight.device))[0]
            )

        return lru_cache(4096)(direction)

    @cached_property
    def word_mask(self) -> Float[Tensor, " vocabulary"]:
        """What to add to scores to leave out the masked tokens: -inf for those, and 0 for the rest."""
        mask = self.head.weight.new_zeros(self.head.vocabulary)
        mask[list(self.masked)] = -torch.inf
        return mask

    def transport(self, layer: int, hidden: Float[Tensor, "rows d"]) -> Float[Tensor, "rows d"]:
        """Return J_l h: the states as the head should read them."""
        return hidden if self.matrices is None else product(hidden, self.matrices[layer])

    def scores(self, layer: int, transported: Float[Tensor, "rows d"]) -> Float[Tensor, "rows vocabulary"]:
        """Return what a readout ranks, for states that have been through `transport`."""
        return self.head.logits(transported)

    def directions(self, layer: int, ids: Int[Tensor, "rows k"]) -> Float[Tensor, "rows k d"]:
        """Return these tokens' directions at a layer. An id of -1 is padding, and has the direction zero."""
        if self.matrices is not None and suits_onednn(self.matrices[layer]):
            # Rows select the same tokens again and again. A card would have to wait to learn how many there are.
            distinct, places = ids.unique(return_inverse=True)
            return functional.embedding(places, self._directions(layer, distinct))
        return self._directions(layer, ids)

    def _directions(self, layer: int, ids: Int[Tensor, "*ids"]) -> Float[Tensor, "*ids d"]:
        rows = self.head.weight[ids].float()
        if self.centre:
            rows = rows - self.head.mean_row
        if self.fold_gain:
            rows = rows * self.head.gain
        rows = rows.masked_fill(ids[..., None] < 0, 0)
        return rows if self.matrices is None else product(rows, self.matrices[layer].T)
