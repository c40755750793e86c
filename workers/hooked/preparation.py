"""What is settled before a trial enters the batch: whether it can run, and what it takes from whole clean prompts."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ...lens.edit_maths import parallel
from ...lens.lens import Lens
from ...schemas.edits.edit import Edit, Patch, Redirect, Steer, Swap
from ...schemas.fields.places import positions_of
from ..model.model_adapter import ModelAdapter
from .cache.slot_cache import Entries, LayerRange, SlotCache
from .forward.forward_pass import ForwardPass, Row
from .streams import Given

if TYPE_CHECKING:
    from jaxtyping import Float


class Preparation:
    def __init__(self, adapter: ModelAdapter, lens: Lens, entries: Entries) -> None:
        self._adapter, self._lens, self._entries = adapter, lens, entries
        self._is_parallel = lru_cache(4096)(self._measure)  # A sweep asks about each pair and layer many times.

    def objection(self, edit: Edit | None) -> str | None:
        """Why the edit can't be made."""
        for each in edit.evaluated() if edit else ():
            if isinstance(each, Swap | Redirect):
                for layer in each.layers:
                    if self._is_parallel(each.pair, layer):
                        return f"the directions of source and target are parallel at layer {layer}"
        return None

    def _measure(self, pair: tuple[int, int], layer: int) -> bool:
        return bool(parallel(self._lens.directions(layer, torch.tensor([pair], device=self._adapter.device))))

    def given(self, edits: Iterable[Edit | None], step_tokens: int) -> Given:
        """A steer's mean norm, and a patch's states."""
        by_prompt: dict[tuple[int, ...], set[Steer | Patch]] = {}
        for each in (each for edit in filter(None, edits) for each in edit.evaluated()):
            if isinstance(each, Steer | Patch):
                by_prompt.setdefault(each.prompt if isinstance(each, Steer) else each.donor, set()).add(each)
        given: dict[Edit, dict[int, Tensor]] = {}
        for ids, own in by_prompt.items():
            states = self._clean_states(ids, {layer for each in own for layer in each.layers}, step_tokens)
            for each in own:
                given[each] = {
                    layer: states[layer][1:].norm(dim=1).mean()
                    if isinstance(each, Steer)
                    else states[layer][positions_of(each.donor_positions)]
                    for layer in each.layers
                }
        return given

    def _clean_states(self, ids: Sequence[int], layers: Collection[int], most: int) -> dict[int, Float[Tensor, "n d"]]:
        cache = SlotCache(LayerRange(-1, max(layers), cached=len(ids) > most), self._entries)
        cache.resize(1, len(ids))
        slot, saved = cache.take(), []
        for start in range(0, len(ids), most):
            piece = ForwardPass(self._adapter, [Row(slot, ids[start : start + most], start)])
            piece.run(save=layers)
            saved.append(piece.saved)
        return {layer: torch.cat([each[layer] for each in saved]).float() for layer in layers}
