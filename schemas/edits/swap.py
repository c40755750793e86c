"""`edit: swap` makes the model hold one word where it held another.

    h ← h + VΔ,   Δ = c* - V⁺h,   c* = c₀ + strength · (flip(c₀) - c₀),   c₀ = V⁺h of the clean run

The target comes from the clean run, since exchanging the live coordinates would undo the layer before.
"""

from dataclasses import dataclass, replace
from typing import Literal

from ..errors import Unusable
from ..fields.field_types import Number, Template
from ..fields.positions import Positions
from .interface import Change, DrawWords, Edit, EditContext, Needs, Placed, PlacedSpec, Resolver


@dataclass(frozen=True)
class Swap(Placed):
    """Clamp two tokens' coordinates to the clean run's, exchanged."""

    edit = "swap"
    shared = ("strength", "unit")
    item_ids = ("pair",)
    pair: tuple[int, int]
    strength: float = 1.0
    unit: bool = False

    @property
    def needs(self) -> Needs:
        return Needs(lens=True, clean_states=True, independent_pair=self.pair)

    def change(self, at: EditContext) -> Change:
        pair = at.directions("pair", self.unit)
        live, clean = at.coordinates(pair, at.hidden, at.clean_states())
        shift = clean + self.strength * (clean.flip(1) - clean) - live
        return Change((shift[:, None] @ pair)[:, 0], shift=shift)

    def with_random_words(self, draw: DrawWords) -> Edit:
        source, target = draw(2, self.pair)
        return replace(self, pair=(source, target))


class SwapSpec(PlacedSpec):
    """Clamp the lens coordinates of two words to the clean run's, exchanged."""

    in_brief = "exchanges the words {edit.source} and {edit.target} in the hidden state"
    has_words = shifts_a_pair = True

    edit: Literal["swap"]
    positions: Positions = "prompt"
    """The token positions to edit."""
    source: Template
    """A template of the word to take out."""
    target: Template
    """A template of the word that takes its place."""
    strength: Number = 1.0
    """1 exchanges the two coordinates, and 0 leaves them."""
    unit: bool = False
    """Scale the two directions to length 1 first."""

    def resolve(self, resolver: Resolver) -> Swap:
        return Swap(*self.place(resolver), token_pair(resolver, self.source, self.target), self.strength, self.unit)

    def sentence(self) -> str:
        words = f"{self.source} and {self.target}"
        return f"clamped the coordinates of {words} to each other's clean values (strength {self.strength:g})"


def token_pair(resolver: Resolver, source: str, target: str) -> tuple[int, int]:
    """Return the tokens of two words, or drop the item if they are the same."""
    pair = resolver.word(source), resolver.word(target)
    if pair[0] == pair[1]:
        raise Unusable("the directions of source and target are parallel, as they are one token")
    return pair
