"""One ranking of the vocabulary for all the edits at a layer that take the lens's top tokens.

Doses of such an edit differ in how many they take, so each is a batch of its own. But a product with the whole
vocabulary is slow on few rows, and at its first layer every dose has the same, clean state.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ....lens.axes import Float
from ..forward.uploads import Uploads
from .edit_batch import EditBatch, PassTensors


class SharedRanking:
    """The ranking for some batches with one size of guard set, each the first edit of its runs. Making it plans it."""

    def __init__(self, batches: Sequence[EditBatch], layer: int, uploads: Uploads) -> None:
        self._batches = batches = sorted(batches, key=lambda batch: -batch.edit.needs.top)
        members = [member for batch in batches for member in batch.members]
        counts, steps = [len(member.steps) for member in members], np.concatenate([member.steps for member in members])
        tokens = np.repeat([member.row.offset for member in members], counts) + steps
        clean = np.repeat([(member.row.parent or member.row).offset for member in members], counts) + steps
        ranked = places = np.arange(len(tokens))
        # Only in prompts: arms that write soon part, and a captured step must keep its shapes.
        if any(unedited := [member.row.layers.after == layer and len(member.row.ids) > 1 for member in members]):
            states = np.where(np.repeat(unedited, counts), -1 - clean, tokens)
            _, ranked, places = np.unique(states, return_index=True, return_inverse=True)
            order = ranked.argsort()
            ranked, places = ranked[order], order.argsort()[places]
        self._wanted = np.repeat([member.edit.needs.top for member in members], counts)[ranked]
        """How many tokens each ranked state needs, the most first. A ranking costs more the longer it is."""
        self._tokens, self._clean, self._places = map(uploads.integers, (tokens[ranked], clean[ranked], places))

    def rank(self, tensors: PassTensors, layer: int, hidden: Float[Tensor, "tokens d"]) -> None:
        """Leave each batch's top tokens in `tensors`, before any edit of this layer has been made."""
        needs, lens = [batch.edit.needs for batch in self._batches], tensors.lens
        guard = tensors.guard[self._clean, : needs[0].guard]
        states = lens.transport(layer, hidden[self._tokens])
        ids, finite = guard.new_zeros(len(states), needs[0].top), guard.new_zeros(len(states), dtype=torch.bool)
        for rows in lens.head.chunks(len(states)):
            k = int(self._wanted[rows.start])
            ids[rows, :k], finite[rows] = lens.head.top(states[rows], k, guard[rows])
        by_batch = self._places.split([len(batch.tokens) for batch in self._batches])
        for batch, need, places in zip(self._batches, needs, by_batch, strict=True):
            tensors.top_tokens[batch] = ids[places, : need.top], finite[places]
