"""`edit: scale` multiplies the state's coordinates along some words' directions: h ← h + (factor - 1) P(V) h."""

from dataclasses import dataclass
from typing import Literal

from ..fields.field_types import Number
from .interface import Change, Directed, DirectedSpec, EditContext, Resolver


@dataclass(frozen=True)
class Scale(Directed):
    """Multiply the part of each state that lies in the span of some directions."""

    edit = "scale"
    shared = ("factor", "vectors")
    tokens: tuple[int, ...]
    factor: float
    vectors: str | None = None

    def change(self, at: EditContext) -> Change:
        return Change((self.factor - 1) * at.project(at.hidden, self.directions(at)))


class ScaleSpec(DirectedSpec):
    """Multiply the coordinates along these directions by a factor."""

    in_brief = "scales the directions of {edit.named_directions} in the hidden state"

    edit: Literal["scale"]
    factor: Number
    """0 is an ablation, and 1 changes nothing. It applies again at each layer of the band."""

    def resolve(self, resolver: Resolver) -> Scale:
        return Scale(*self.place(resolver), resolver.words(self.words), self.factor, self.resolve_vectors(resolver))

    def sentence(self) -> str:
        return f"multiplied the coordinates of {self.named_directions} by {self.factor:g}"
