"""`edit: redirect` makes a swap's change of coordinates along two other words, with the same norm.

h ← h + AΔ · |δ| / |AΔ|,   δ and Δ the swap's change and shift in its own run, A the two other directions
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from ..fields.field_types import Template
from .interface import Change, Derived, DerivedSpec, EditContext, EditSpec, Needs, Resolver
from .swap import Swap, token_pair


@dataclass(frozen=True)
class Redirect(Derived):
    """Add a swap's shift along the directions of another pair of tokens."""

    edit = "redirect"
    item_ids = ("pair",)
    of: Swap
    pair: tuple[int, int]

    @property
    def needs(self) -> Needs:
        return Needs(lens=True, followed=self.of, independent_pair=self.pair)

    @property
    def batch_key(self) -> Hashable:
        return self.edit, self.of.unit

    def change(self, at: EditContext) -> Change:
        added, _, shift = at.followed_change()
        assert shift is not None
        along = (shift[:, None] @ at.directions("pair", self.of.unit))[:, 0]
        return Change(added.norm(dim=1, keepdim=True) * at.unit(along))


class RedirectSpec(DerivedSpec):
    """A swap's change of coordinates, made along two other words' directions, with the swap's norm."""

    in_brief = "pushes from {edit.source} to {edit.target}, just as hard as {of} pushes between its own words"

    edit: Literal["redirect"]
    source: Template
    """A template of the word that stands for the swap's source."""
    target: Template
    """A template of the word that stands for its target."""

    def required_treatment(self, treatment: EditSpec) -> str | None:
        return None if treatment.shifts_a_pair else "a swap"

    def resolve(self, resolver: Resolver) -> Redirect:
        return Redirect(self.resolve_treatment(resolver), token_pair(resolver, self.source, self.target))

    def sentence(self) -> str:
        words = f"{self.source} and {self.target}"
        return f"shifted the coordinates of {words} as {self.of} shifts those of its own words, with the same norm"
