"""`edit: patch` replaces the whole state by that of another prompt, the donor. It uses no lens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from ..errors import Unusable
from ..fields.field_types import Template
from ..fields.places import Spans, positions_of
from ..fields.positions import Positions
from .interface import Change, EditContext, Needs, Placed, PlacedSpec, Resolver


@dataclass(frozen=True)
class Patch(Placed):
    """Replace each state by the donor's clean one. Their positions pair in order."""

    edit = "patch"
    positions: Spans
    donor: tuple[int, ...]
    donor_positions: Spans

    @property
    def needs(self) -> Needs:
        return Needs(prompt=self.donor)

    def keep(self, states: Any) -> Any:
        return states[positions_of(self.donor_positions)]

    def spread(self, kept: Any, positions: Sequence[int]) -> Any:
        order = {position: n for n, position in enumerate(positions_of(self.positions))}
        return kept[[order[position] for position in positions]]

    def change(self, at: EditContext) -> Change:
        return Change(at.from_prompt() - at.hidden)


class PatchSpec(PlacedSpec):
    """Replace the state by the clean one of another prompt: the format with `donor` in place of its template."""

    in_brief = "puts in the hidden state of another prompt"

    edit: Literal["patch"]
    positions: Positions
    """The token positions, which are found in each prompt and paired in order."""
    donor: Template = Field(min_length=1)
    """The template of the other prompt."""

    @property
    def uses_lens(self) -> bool:
        return False

    def resolve(self, resolver: Resolver) -> Patch:
        donor, theirs, ours = resolver.donor(self.donor, self.positions)
        if (given := len(positions_of(theirs))) != (taken := len(positions_of(ours))):
            raise Unusable(f"the donor has {given} positions to give, and the prompt {taken} to take them")
        return Patch(resolver.layers(self), ours, donor, theirs)

    def sentence(self) -> str:
        return f"replaced the state by that of the prompt {self.donor}"
