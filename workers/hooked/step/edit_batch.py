"""The tokens of a pass that get the same kind of edit together, and the change that each kind makes to them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....lens import edit_maths as maths
from ....lens.lens import Lens
from ....schemas.fields.places import positions_of
from ..forward.forward_pass import ForwardPass, Row
from ..forward.uploads import Uploads
from ..streams import Given

if TYPE_CHECKING:
    from jaxtyping import Float, Int


class Member(NamedTuple):
    edit: Any
    row: Row
    followed: Row
    """The row of the run that the edit takes its change from, if it has one."""
    steps: Sequence[int]
    given: Given


@dataclass(frozen=True)
class PassTensors:
    """What an edit may draw on besides its own states."""

    lens: Lens
    edited: ForwardPass
    clean: ForwardPass
    guard: Int[Tensor, "clean_tokens guard"]
    changes: Float[Tensor, "tokens d"]
    """At the present layer, of the runs that have had their turn."""
    shifts: Float[Tensor, "tokens 2"]
    """Likewise, a swap's change of coordinates."""


class EditBatch:
    def __init__(self, members: Sequence[Member], uploads: Uploads) -> None:
        self._members, edit = members, members[0].edit

        owners = np.arange(len(members)).repeat([len(each.steps) for each in members])
        steps = np.array([step for each in members for step in each.steps])

        def places(rows: Iterable[Any]) -> Int[Tensor, " n"]:
            return uploads.integers(np.array([row.offset for row in rows])[owners] + steps)

        def ids(field: str) -> Int[Tensor, "members k"]:
            lists = [getattr(each.edit, field) for each in members]
            width = max(map(len, lists))
            return uploads.integers([[*own, *[-1] * (width - len(own))] for own in lists])

        self.tokens = places(each.row for each in members)
        self._clean = places(each.row.parent for each in members)
        """The same tokens in the clean pass."""
        self._followed = places(each.followed for each in members)
        self._owners = uploads.integers(owners)
        """Each token's member."""
        self._ids = {field: ids(field) for field in ("tokens", "protected", "pair", "span") if hasattr(edit, field)}
        if isinstance(edit, edit.MatchedRandom):
            self._keys = uploads.integers([each.edit.noise_key for each in members])
            if edit.match == "own":
                self._treatment = EditBatch([each._replace(edit=each.edit.of) for each in members], uploads)
            elif edit.match == "layer_mean":
                sizes = [dict(zip(each.edit.layers, each.edit.sizes, strict=True)) for each in members]
                layers = range(max(map(max, sizes)) + 1)
                self._sizes = uploads.floats([[own.get(layer, 0) for layer in layers] for own in sizes])

    def change(
        self, around: PassTensors, layer: int, hidden: Float[Tensor, "n d"]
    ) -> tuple[Float[Tensor, "n d"], Tensor | None]:
        """What to add, and the tokens whose directions that removes."""
        edit = self._members[0].edit

        def directions(field: str, unit: bool = False) -> Float[Tensor, "n k d"]:
            if field == "tokens" and edit.vectors:
                return around.lens.vectors[edit.vectors][layer].expand(len(self.tokens), 1, -1)
            own = around.lens.directions(layer, self._ids[field])
            return (maths.unit(own) if unit else own)[self._owners]

        match edit:
            case edit.AblateTop():
                guard = around.guard[self._clean, : edit.guard]
                return maths.ablate_top(hidden, around.lens, layer, edit.k, guard, edit.protect)
            case edit.Ablate():
                ids, removed = self._ids["tokens"][self._owners], directions("tokens")
                if edit.guard:
                    spared = (ids[:, :, None] == around.guard[self._clean, None, : edit.guard]).any(2)
                    ids, removed = ids.masked_fill(spared, -1), removed.masked_fill(spared[:, :, None], 0)
                return maths.ablate(hidden, removed, directions("protected")), ids
            case edit.Swap():
                clean, pair = around.clean.saved[layer][self._clean].float(), directions("pair", edit.unit)
                change, around.shifts[self.tokens] = maths.swap(hidden, clean, pair, edit.strength)
            case edit.Component():
                change = maths.component(around.changes[self._followed], directions("span"), edit.inside)
            case edit.Redirect():
                saved = around.changes[self._followed], around.shifts[self._followed]
                change = maths.redirect(*saved, directions("pair", edit.of.unit))
            case edit.Steer():
                norms = torch.stack([each.given[each.edit][layer] for each in self._members])
                change = maths.steer(edit.strength * norms[self._owners], directions("tokens"))
            case edit.Patch():
                change = torch.cat([each.given[each.edit][layer][_donated(each)] for each in self._members]) - hidden
            case edit.MatchedRandom():
                sizes, positions = self._matched(around, layer, hidden), around.edited.positions[self.tokens]
                change = maths.matched_random(sizes, self._keys[self._owners], layer, positions, hidden.shape[1])
        return change, None

    def _matched(self, around: PassTensors, layer: int, hidden: Float[Tensor, "n d"]) -> Float[Tensor, " n"]:
        match self._members[0].edit.match:
            case "applied":
                return around.changes[self._followed].norm(dim=1)
            case "own":
                return self._treatment.change(around, layer, hidden)[0].norm(dim=1)
        return self._sizes[self._owners, layer].float()


def _donated(member: Member) -> list[int]:
    """Which of the donor's states go to the member's steps."""
    order = {position: n for n, position in enumerate(positions_of(member.edit.positions))}
    return [order[member.row.start + step] for step in member.steps]
