"""Takes each trial's readout from the passes of a step. Only top tokens, ranks and projections leave the device."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....lens.lens import Lens
from ....lens.lm_head import sound
from ....lens.readout import read
from ....schemas.fields.places import steps_in
from ....schemas.runtime.recordings import Reading, Readout
from ..forward.forward_pass import ForwardPass, Row
from ..streams import ActiveTrial

if TYPE_CHECKING:
    from jaxtyping import Float, Int


class Request(NamedTuple):
    """What one trial reads of one row."""

    active: ActiveTrial
    readout: Readout
    row: Row
    layers: Sequence[int]
    steps: Sequence[int]


def requests(active: ActiveTrial, clean: Row, edited: Row | None) -> list[Request]:
    """Below its first layer, an edited run's states are the clean run's."""
    readout = active.trial.readout
    if not readout or not (steps := steps_in(readout.positions, (), clean.start, clean.start + len(clean.ids))):
        return []
    below = [layer for layer in readout.layers if not edited or layer < edited.blocks.after]
    shares = ((clean, below), (edited, readout.layers[len(below) :]))
    return [Request(active, readout, row, layers, steps) for row, layers in shares if row and layers]


class ReadoutRecorder:
    """It keeps the states as the pass goes by, and reads them afterwards, when the guard sets are known."""

    def __init__(self, done: ForwardPass, asked: Sequence[Request]) -> None:
        self._pass = done
        self._batches: dict[int, dict[Hashable, list[Request]]] = {}
        self._states: list[tuple[int, list[Request], Tensor]] = []
        for request in asked:
            own = request.readout
            kind = own.top, own.words_only, own.guard, len(own.tracked), own.vectors, own.states
            for layer in request.layers:
                self._batches.setdefault(layer, {}).setdefault(kind, []).append(request)

    def __call__(self, layer: int, hidden: Float[Tensor, "tokens d"]) -> None:
        for batch in self._batches.get(layer, {}).values():
            tokens = self._pass.index([each.row.offset + step for each in batch for step in each.steps])
            self._states.append((layer, batch, hidden[tokens]))

    def finish(self, lens: Lens, guard: Int[Tensor, "clean_tokens guard"]) -> None:
        for layer, batch, hidden in self._states:
            *columns, finite = (each.cpu().numpy() for each in self._read(lens, layer, batch, hidden.float(), guard))
            at = 0
            for each in batch:
                rows, at = slice(at, at + len(each.steps)), at + len(each.steps)
                reading = Reading(layer, each.row.start + np.array(each.steps), *(column[rows] for column in columns))
                each.active.recordings.readings.append(reading)
                if not finite[rows].all():
                    each.active.error = f"the readout at layer {layer} is not finite. Check the model and the lens."

    def _read(self, lens: Lens, layer: int, batch: list[Request], hidden: Tensor, guard: Tensor) -> list[Tensor]:
        readout, index = batch[0].readout, self._pass.index
        top_ids = ranks = guard.new_empty(len(hidden), 0)
        finite = sound(hidden)
        if readout.top or readout.tracked:
            widest = max((len(ids) for each in batch for ids in each.readout.tracked), default=0)
            padded = index([[(ids * widest)[:widest] for ids in each.readout.tracked] for each in batch])
            tracked = padded.view(len(batch), len(readout.tracked), widest)
            owners = index([n for n, each in enumerate(batch) for _ in each.steps])
            clean = index([(each.row.parent or each.row).offset + step for each in batch for step in each.steps])
            spared = guard[clean, : readout.guard]
            top_ids, ranks, finite = read(hidden, lens, layer, readout.top, tracked[owners], readout.words_only, spared)
        projections = torch.cat(
            [hidden[:, :0], *(hidden @ lens.vectors[name][layer][:, None] for name in readout.vectors)], 1
        )
        return [top_ids.int(), ranks, projections, hidden if readout.states else hidden[:, :0], finite]
