"""The tokens of a pass that one call of an edit's `change` serves, and the context that it gets for them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....lens.axes import Float, Int
from ....lens.lens import Lens
from ....lens.lens_context import LensContext
from ....lens.noise import unit_noise
from ....schemas.edits.interface.edit import Edit
from ....schemas.edits.interface.edit_context import Change
from ....schemas.errors import Unusable
from ..forward.forward_pass import ForwardPass, Row
from ..forward.uploads import Uploads
from ..streams import PromptStates
from ..user_functions.edit_site import EditSite
from ..user_functions.function_call import Fault, FunctionFault, call_function


class Member(NamedTuple):
    """One run's share of an edit batch."""

    edit: Edit
    row: Row
    followed: Row
    """The row of the run that the edit takes its change from, if it has one."""
    steps: Sequence[int]
    """Which of the row's tokens are edited."""
    prompt_states: PromptStates


@dataclass(frozen=True)
class PassTensors:
    """What the edits of one pass may draw on besides their own states."""

    lens: Lens
    edited: ForwardPass
    clean: ForwardPass
    guard: Int[Tensor, "clean_tokens guard"]
    changes: Float[Tensor, "tokens d"]
    """The changes at the present layer, in the runs that have had their turn."""
    shifts: Float[Tensor, "tokens 2"]
    """A swap's change of coordinates, in the same runs."""
    faults: dict[Row, Fault] = dataclass_field(default_factory=dict)
    """What has gone wrong in users' functions."""
    top_tokens: dict["EditBatch", tuple[Tensor, Tensor]] = dataclass_field(default_factory=dict)
    """What a `SharedRanking` has found at the present layer, until each batch takes its part."""


class EditBatch:
    """Edits with one `batch_key`. Making it uploads all that differs between them, so that a graph can replay it."""

    def __init__(self, members: Sequence[Member], uploads: Uploads) -> None:
        self.members, self.edit = members, members[0].edit
        owners = np.arange(len(members)).repeat([len(member.steps) for member in members])
        steps = np.array([step for member in members for step in member.steps])

        def places(rows: Iterable[Any]) -> Int[Tensor, " n"]:
            return uploads.integers(np.array([row.offset for row in rows])[owners] + steps)

        def padded(field: str) -> list[list[Any]]:
            lists = [getattr(member.edit, field) for member in members]
            width = max(map(len, lists))
            return [[*values, *[-1] * (width - len(values))] for values in lists]

        self.tokens = places(member.row for member in members)
        self.clean_tokens = places(member.row.parent for member in members)
        self.followed_tokens = places(member.followed for member in members)
        self.owners = uploads.integers(owners)
        """Each token's member."""
        self.item_values = {field: uploads.integers(padded(field)) for field in self.edit.item_ids}
        self.item_values |= {field: uploads.floats(padded(field)) for field in self.edit.item_numbers}
        if self.edit.needs.tried:
            self.tried = EditBatch([member._replace(edit=member.edit.needs.tried) for member in members], uploads)  # type: ignore[arg-type]

    def compute_change(self, tensors: PassTensors, layer: int, hidden: Float[Tensor, "n d"]) -> Change:
        """Return what the edits make of their tokens' states at one layer."""
        return self.edit.change(_BatchContext(tensors.lens, layer, hidden, self, tensors))


@dataclass
class _BatchContext(LensContext):
    """The engine's `EditContext`."""

    batch: EditBatch
    tensors: PassTensors

    def clean_states(self) -> Float[Tensor, "n d"]:
        return self._clean_states(slice(None))

    def _clean_states(self, rows: slice) -> Float[Tensor, "n d"]:
        return self.tensors.clean.saved[self.layer][self.batch.clean_tokens[rows]].float()

    def guard_sets(self) -> Int[Tensor, "n guard"]:
        return self.tensors.guard[self.batch.clean_tokens, : self.batch.edit.needs.guard]

    def top_tokens(self, k: int, without: Int[Tensor, "n guard"]) -> tuple[Tensor, Tensor]:
        return self.tensors.top_tokens.pop(self.batch, None) or super().top_tokens(k, without)

    def followed_change(self) -> Change:
        tokens = self.batch.followed_tokens
        return Change(self.tensors.changes[tokens], shift=self.tensors.shifts[tokens])

    def change_if_applied(self) -> Change:
        return self.batch.tried.compute_change(self.tensors, self.layer, self.hidden)

    def from_prompt(self) -> Tensor:
        by_member = []
        for edit, row, _, steps, kept in self.batch.members:
            by_member.append(edit.spread(kept[edit][self.layer], [row.start + step for step in steps]))
        return torch.cat(by_member)

    def function_result(self) -> Float[Tensor, "n d"]:
        positions, faults = self.tensors.edited.positions[self.batch.tokens], self.tensors.faults
        result, end = torch.full_like(self.hidden, torch.nan), 0
        for edit, row, _, steps, _ in self.batch.members:
            needs, own = edit.needs, slice(end, end := end + len(steps))
            site = partial(EditSite, needs, self.lens, self.layer, positions[own], partial(self._clean_states, own))
            try:
                if needs.function and row not in faults:
                    result[own] = call_function(needs.function, self.hidden[own], site)
            except (FunctionFault, Unusable) as fault:
                faults[row] = fault
        return result

    def item_values(self, field: str) -> Tensor:
        return self.batch.item_values[field][self.batch.owners]

    def directions(self, field: str, unit: bool = False) -> Float[Tensor, "n k d"]:
        by_member = self.token_directions(self.batch.item_values[field])
        return (self.unit(by_member) if unit else by_member)[self.batch.owners]

    def noise(self, keys: Int[Tensor, " n"]) -> Float[Tensor, "n d"]:
        return unit_noise(keys, self.layer, self.tensors.edited.positions[self.batch.tokens], self.hidden.shape[1])
