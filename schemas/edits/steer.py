"""`edit: steer` pushes the state along some words' directions, or a probe's.

    h ← h + strength · m · u,   u the unit vector along the sum of the unit directions

m is the mean norm of the clean prompt's states at that layer, without position 0, whose norm is often enormous.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..errors import Unusable
from ..fields.field_types import Number
from .interface import Change, Directed, DirectedSpec, EditContext, Needs, Resolver


@dataclass(frozen=True)
class Steer(Directed):
    """Add a direction to each state, scaled by the clean prompt's mean norm."""

    edit = "steer"
    shared = ("vectors", "strength")
    tokens: tuple[int, ...]
    strength: float
    prompt: tuple[int, ...]
    vectors: str | None = None

    @property
    def needs(self) -> Needs:
        return super().needs._replace(prompt=self.prompt)

    def keep(self, states: Any) -> Any:
        return states[1:].norm(dim=1).mean()

    def spread(self, kept: Any, positions: Sequence[int]) -> Any:
        return kept.expand(len(positions), 1)

    def change(self, at: EditContext) -> Change:
        return Change(self.strength * at.from_prompt() * at.unit(at.unit(self.directions(at)).sum(1)))


class SteerSpec(DirectedSpec):
    """Add the unit direction, times `strength` and the clean prompt's mean norm."""

    edit: Literal["steer"]
    strength: Number
    """The length of what is added, as a share of that mean norm. Negative steers away."""

    def resolve(self, resolver: Resolver) -> Steer:
        if len(resolver.prompt_ids) < 2:
            raise Unusable("a prompt of one token has no mean norm to steer by")
        tokens = resolver.words(self.words)
        return Steer(*self.place(resolver), tokens, self.strength, resolver.prompt_ids, self.vectors)

    def sentence(self) -> str:
        size = f"{self.strength:g} times the clean prompt's mean norm"
        return f"added the direction of {self.named_directions}, at {size}"
