"""Applies each row's edit to its own tokens, at its own layers, within one pass.

At each layer the runs take turns: those that follow no other run, then those that follow these, and so on. A run's
edits are made in float32 and cast back once, and what its followers get is the change that survived the cast.
"""

from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch import Tensor

from ....lens.axes import Float, Int
from ....lens.lens import Lens
from ....schemas.edits.interface.edit import Edit
from ....schemas.runtime.recordings import EditLog
from ..forward.forward_pass import ForwardPass, Row
from ..streams import Stream
from ..user_functions.function_call import Fault
from .edit_batch import EditBatch, Member, PassTensors
from .shared_ranking import SharedRanking

EditedRows = dict[tuple[Stream, Edit], Row]


class Editor:
    """The visitor of the edited pass, which changes its hidden states. Making one only plans it, on the host."""

    def __init__(self, edited: ForwardPass, rows: EditedRows, clean: ForwardPass, lens: Lens, keep_log: bool) -> None:
        self._edited, self._clean, self._lens = edited, clean, lens
        self.faults: dict[Row, Fault] = {}
        """What has gone wrong in users' functions. Such a row's states are NaN from there on."""
        self._log: dict[int, list[Tensor]] | None = {} if keep_log else None
        alike: dict[tuple[tuple[int, int, Hashable], tuple[int, ...]], list[Member]] = {}  # By kind and layers.
        for stream in dict.fromkeys(stream for stream, _ in rows):
            for run, _ in stream.edited:
                row = rows[stream, run.edit]
                for part in run.parts:
                    part.move_to(stream.tokens, row.start, len(row.ids))
                    followed = rows[stream, part.followed] if part.followed else row
                    for layers, steps in part.targets:
                        member = Member(part.edit, row, followed, steps, stream.prompt_states)
                        alike.setdefault((part.kind, layers), []).append(member)
        places: dict[tuple[int, int, int, Hashable], list[Any]] = {}  # By layer and kind: keys of `alike`.
        for kind, layers in alike:
            for layer in layers:
                places.setdefault((layer, *kind), []).append((kind, layers))
        self._turns: dict[int, dict[int, list[EditBatch]]] = {}
        batches: dict[Hashable, tuple[int, EditBatch]] = {}  # Most often a band's layers all have the same members.
        ranking: dict[tuple[int, int], list[EditBatch]] = {}  # By layer and size of guard set.
        for place in sorted(places, key=lambda place: (place[:3], str(place[3]))):
            if (key := tuple(places[place])) not in batches:
                members = [member for kind_and_layers in key for member in alike[kind_and_layers]]
                batches[key] = len(batches), EditBatch(edited.uploads.padded(members), edited.uploads)
            (layer, turn, order, _), (number, batch) = place, batches[key]
            self._turns.setdefault(layer, {}).setdefault(turn, []).append(batch)
            edited.uploads.shape.append((place, number))
            evaluated = batch.tried if batch.edit.needs.tried else batch
            if order == 0 and (needs := evaluated.edit.needs).top:
                ranking.setdefault((layer, needs.guard), []).append(evaluated)
        self._rankings: dict[int, list[SharedRanking]] = {}
        for (layer, _), sharing in ranking.items():
            if len(sharing) > 1:
                self._rankings.setdefault(layer, []).append(SharedRanking(sharing, layer, edited.uploads))

    def begin(self, guard: Int[Tensor, "clean_tokens guard"]) -> None:
        """Start the counts afresh, and take the guard sets, once the clean pass has run."""
        size, width = self._edited.size, self._clean.hidden.shape[1]
        self.share_sums = torch.zeros(size, device=guard.device)
        self.applied = torch.zeros_like(self.share_sums)
        """Per token, counted on the device as edits happen: the engine checks that none was skipped."""
        changes, shifts = (self.applied.new_zeros(size, columns) for columns in (width, 2))
        self._tensors = PassTensors(self._lens, self._edited, self._clean, guard, changes, shifts, self.faults)

    def __call__(self, layer: int, hidden: Float[Tensor, "tokens d"]) -> None:
        if layer not in self._turns:
            return
        live, changes = hidden.to(torch.float32, copy=True), self._tensors.changes
        norms, touched = live.norm(dim=1), torch.zeros_like(self.applied, dtype=torch.bool)
        selected = [self._tensors.guard.new_empty(len(hidden), 0)]
        for ranking in self._rankings.get(layer, ()):
            ranking.rank(self._tensors, layer, live)
        for turn in self._turns[layer].values():
            for batch in turn:
                before = live[batch.tokens]
                added, ids, shift = batch.compute_change(self._tensors, layer, before)
                live[batch.tokens] = before + added
                if shift is not None:
                    self._tensors.shifts[batch.tokens] = shift
                touched.index_fill_(0, batch.tokens, True)
                if self._log is not None and ids is not None:
                    selected.append(ids.new_full((len(hidden), ids.shape[1]), -1).index_copy_(0, batch.tokens, ids))
            torch.sub(live.to(hidden.dtype).float(), hidden.float(), out=changes)
        hidden.copy_(live)
        sizes = torch.where(touched, changes.norm(dim=1), 0)
        # A state that an earlier layer has zeroed has no norm, and any change of it is the whole.
        shares = torch.where(sizes != 0, sizes / torch.where(norms == 0, sizes, norms), 0)
        self.share_sums += shares
        self.applied += touched
        if self._log is not None:
            self._log[layer] = [touched, sizes, shares, torch.cat(selected, dim=1)]

    def changes(self, row: Row) -> Iterator[EditLog]:
        """Yield what was done to a row at each layer. It needs `keep_log`."""
        assert self._log is not None
        for layer, columns in self._log.items():
            columns[:] = (column.cpu() for column in columns)
            touched, *rest = (column.numpy()[row.offset : row.tokens.stop] for column in columns)
            if touched.any():
                yield EditLog(layer, row.start + touched.nonzero()[0], *(column[touched] for column in rest))
