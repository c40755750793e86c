"""`edit: ablate_top` removes whatever the lens reads most strongly, but spares what the model is about to say.

h ← h - P(V) h,   V the directions of the k tokens that the lens ranks highest outside the guard set
"""

from dataclasses import dataclass
from math import nan
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..errors import InputError
from .interface import Change, EditContext, Guard, Needs, Placed, PlacedSpec, Resolver


@dataclass(frozen=True)
class AblateTop(Placed):
    """Remove the top-k lens directions from each state."""

    edit = "ablate_top"
    shared = ("k", "guard", "protect")
    k: int
    guard: int
    protect: bool = False

    @property
    def needs(self) -> Needs:
        return Needs(lens=True, guard=self.guard, top=self.k)

    def change(self, at: EditContext) -> Change:
        guard = at.guard_sets()
        selected, finite = at.top_tokens(self.k, without=guard)
        protected = at.token_directions(guard) if self.protect else None
        removed = at.project(at.hidden, at.token_directions(selected), apart_from=protected)
        return Change(-removed.masked_fill(~finite[:, None], nan), removed_tokens=selected)


class AblateTopSpec(PlacedSpec):
    """Remove the span of the `k` most active lens directions, sparing the `guard` likeliest next tokens."""

    in_brief = "deletes the {edit.k} most active lens directions from the hidden state{edit.spared}"

    edit: Literal["ablate_top"]
    k: Annotated[int, Field(strict=True, ge=1, le=1000)] = 10
    """Directions removed at each layer and position."""
    guard: Guard = 10
    """The clean model's likeliest next tokens, which are never selected."""
    protect: Literal["guard"] | None = None
    """Also hold the guard set's coordinates still."""

    @model_validator(mode="after")
    def _protect_something(self) -> Self:
        if self.protect and not self.guard:
            raise InputError("'protect: guard' protects nothing with 'guard: 0'. Drop one of them.")
        return self

    def resolve(self, resolver: Resolver) -> AblateTop:
        if self.k + (self.guard if self.protect else 0) >= resolver.width:
            protected = f" and {self.guard} protected" if self.protect else ""
            raise InputError(f"k {self.k}{protected} directions span all the model's {resolver.width} dimensions.")
        if self.k + self.guard > resolver.vocabulary:
            raise InputError(f"k {self.k} and guard {self.guard} exceed the model's {resolver.vocabulary} tokens.")
        return AblateTop(*self.place(resolver), self.k, self.guard, self.protect is not None)

    @property
    def spared(self) -> str:
        """The words on its guard, for a sentence."""
        return f", sparing the clean model's {self.guard} likeliest next tokens" if self.guard else ""

    def sentence(self) -> str:
        held = ", holding the coordinates of those still" if self.protect else ""
        return f"projected out the span of the {self.k} most active lens directions{self.spared}{held}"
