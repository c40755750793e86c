"""`edit: component` replays one part of another edit's change, to see which part carries its effect.

h ← h + P(A)δ,  or  h + δ - P(A)δ,   δ the change that `of` made in its own run, A the directions of `span`
"""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from ..fields.field_types import Templates
from .interface import Change, Derived, DerivedSpec, EditContext, Needs, Resolver


@dataclass(frozen=True)
class Component(Derived):
    """Add the part of another run's change that lies inside, or outside, the span of some tokens."""

    edit = "component"
    shared = ("inside",)
    item_ids = ("span",)
    span: tuple[int, ...]
    inside: bool

    @property
    def needs(self) -> Needs:
        return Needs(lens=True, followed=self.of)

    def change(self, at: EditContext) -> Change:
        whole = at.followed_change().added
        inside = at.project(whole, at.directions("span"))
        return Change(inside if self.inside else whole - inside)


class ComponentSpec(DerivedSpec):
    """The part of `of`'s change that lies inside, or outside, the span of some words."""

    in_brief = "makes only the part of {of}'s change that lies {edit.part} the directions of {edit.named_span}"

    edit: Literal["component"]
    part: Literal["inside", "outside"]
    """Whether to add the part inside the span, or the rest."""
    span: Templates = Field(min_length=1)
    """Templates of the words whose directions make the span."""

    def resolve(self, resolver: Resolver) -> Component:
        # No word is skipped: a plane that had silently become a line would be another experiment.
        return Component(self.resolve_treatment(resolver), resolver.words(self.span, "each"), self.part == "inside")

    @property
    def named_span(self) -> str:
        """The span's words, for a sentence."""
        return ", ".join(self.span)

    def sentence(self) -> str:
        return f"added the part of the change made by {self.of} that lies {self.part} the span of {self.named_span}"
