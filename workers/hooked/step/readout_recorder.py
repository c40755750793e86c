"""Takes each trial's readout from the passes of a step. Only top tokens, ranks and projections leave the device."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....lens.axes import Float, Int
from ....lens.lens import Lens
from ....lens.lm_head import has_finite_norm
from ....lens.projection import unit
from ....lens.readout import read
from ....schemas.fields.places import steps_in
from ....schemas.runtime.recordings import Reading, Readout
from ..forward.forward_pass import ForwardPass, Row
from ..streams import ActiveTrial


class Request(NamedTuple):
    """What one trial reads of one row."""

    active: ActiveTrial
    readout: Readout
    row: Row
    layers: Sequence[int]
    steps: Sequence[int]


def requests(active: ActiveTrial, clean: Row, edited: Row | None) -> list[Request]:
    """Return what a trial reads of its rows in a step.

    Below its first layer, an edited run's states are the clean run's.
    """
    readout = active.trial.readout
    if not readout or not (steps := steps_in(readout.positions, (), clean.start, clean.start + len(clean.ids))):
        return []
    below = [layer for layer in readout.layers if not edited or layer < edited.layers.after]
    shares = ((clean, below), (edited, readout.layers[len(below) :]))
    return [Request(active, readout, row, layers, steps) for row, layers in shares if row and layers]


class ReadoutRecorder:
    """Keeps the states that trials read as a pass goes by, and reads them afterwards, when the guard sets are known."""

    def __init__(self, forward: ForwardPass, asked: Sequence[Request]) -> None:
        self._pass = forward
        self._batches: dict[int, dict[Hashable, list[Request]]] = {}
        self._states: list[tuple[int, list[Request], Tensor]] = []
        for request in asked:
            readout = request.readout
            kind = readout.top, readout.words_only, readout.guard, len(readout.tracked), readout.vectors, readout.states
            for layer in request.layers:
                self._batches.setdefault(layer, {}).setdefault(kind, []).append(request)

    def __call__(self, layer: int, hidden: Float[Tensor, "tokens d"]) -> None:
        for batch in self._batches.get(layer, {}).values():
            tokens = self._pass.index([asked.row.offset + step for asked in batch for step in asked.steps])
            self._states.append((layer, batch, hidden[tokens]))

    def finish(self, lens: Lens, guard: Int[Tensor, "clean_tokens guard"]) -> None:
        """Read the kept states through the lens, and add the readings to their trials' recordings."""
        for layer, batch, hidden in self._states:
            *columns, finite = (found.cpu().numpy() for found in self._read(lens, layer, batch, hidden.float(), guard))
            at = 0
            for asked in batch:
                rows, at = slice(at, at + len(asked.steps)), at + len(asked.steps)
                reading = Reading(layer, asked.row.start + np.array(asked.steps), *(column[rows] for column in columns))
                asked.active.recordings.readings.append(reading)
                if not finite[rows].all():
                    asked.active.error = f"the readout at layer {layer} is not finite. Check the model and the lens."

    def _read(self, lens: Lens, layer: int, batch: list[Request], hidden: Tensor, guard: Tensor) -> list[Tensor]:
        readout, index = batch[0].readout, self._pass.index
        top_ids = ranks = guard.new_empty(len(hidden), 0)
        finite = has_finite_norm(hidden)
        if readout.top or readout.tracked:
            widest = max((len(ids) for asked in batch for ids in asked.readout.tracked), default=0)
            padded = index([[(ids * widest)[:widest] for ids in asked.readout.tracked] for asked in batch])
            tracked = padded.view(len(batch), len(readout.tracked), widest)
            owners = index([n for n, asked in enumerate(batch) for _ in asked.steps])
            clean = index([(asked.row.parent or asked.row).offset + step for asked in batch for step in asked.steps])
            spared = guard[clean, : readout.guard]
            top_ids, ranks, finite = read(hidden, lens, layer, readout.top, tracked[owners], readout.words_only, spared)
        columns = [hidden @ unit(lens.vectors[name][layer])[:, None] for name in readout.vectors]
        projections = torch.cat([hidden[:, :0], *columns], 1)
        return [top_ids.int(), ranks, projections, hidden if readout.states else hidden[:, :0], finite]
