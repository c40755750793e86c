"""The argument `at` of a user's edit."""

import hashlib
import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ....lens.axes import Float, Int
from ....lens.lens import Lens
from ....schemas.edits.interface.edit import Needs
from ....schemas.errors import InputError, Unusable, quote
from ....schemas.functions.named_values import NamedValues


class EditSite:
    """Where the states `h` come from: some of one trial's positions, at one layer."""

    def __init__(
        self, needs: Needs, lens: Lens, layer: int, positions: Int[Tensor, " n"], clean: Callable[[], Tensor]
    ) -> None:
        assert needs.function
        self._needs, self._call, self._lens, self._clean = needs, needs.function, lens, clean
        self._positions, self._draws = positions, 0
        self.layer = layer
        """The block whose output `h` is, from 0."""

    @cached_property
    def positions(self) -> Int[Tensor, " n"]:
        """The position of each row of `h`, from 0, in the prompt and on into the generation."""
        return self._positions.clone()

    @cached_property
    def item(self) -> dict[str, Any]:
        """The item's fields."""
        if self._call.item is None:
            raise _unseen("item")
        return NamedValues(json.loads(self._call.item))

    @cached_property
    def clean(self) -> Float[Tensor, "n d"]:
        """The states that the unedited model has at the same tokens and layer."""
        if not self._needs.clean_states:
            raise _unseen("clean")
        return self._clean().clone()

    def direction(self, word: str) -> Float[Tensor, " d"]:
        """Return a word's lens direction at this layer, at its own length. A word that is no token drops the item."""
        if not self._needs.lens:
            raise InputError(
                f"at.direction needs a lens that has all the edit's layers, and must be written out in the "
                f"function's own source (it was asked for {quote(word)})"
            )
        if (direction := self._lens.word_direction(self.layer, str(word))) is None:
            raise Unusable(f"{quote(word)} is no {self._lens.entry}")
        return direction.clone()

    @cached_property
    def generator(self) -> torch.Generator:
        """A generator on the CPU, seeded by the job, the item and the layer. It is for draws that positions share."""
        return self._seeded()

    def randn(self, *shape: int) -> Float[Tensor, "n ..."]:
        """Return standard normal numbers of this shape for each position, seeded by the position too."""
        return self._by_position(torch.randn, shape)

    def rand(self, *shape: int) -> Float[Tensor, "n ..."]:
        """Like `randn`, but uniform from 0 to 1."""
        return self._by_position(torch.rand, shape)

    def _by_position(self, draw: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        self._draws += 1
        rows = [draw(shape, generator=self._seeded(self._draws, position)) for position in self._positions.tolist()]
        return torch.stack(rows).to(self._positions.device)

    def _seeded(self, *address: int) -> torch.Generator:
        if self._call.random_key is None:
            raise _unseen("generator")
        seed = hashlib.sha256(repr((self._call.random_key, self.layer, *address)).encode()).digest()[:7]
        return torch.Generator().manual_seed(int.from_bytes(seed))


def _unseen(name: str) -> InputError:
    return InputError(f"at.{name} is prepared only if the function's own source has it, written out as at.{name}")
