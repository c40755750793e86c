"""`edit: steer` pushes the state along some words' directions, or along given vectors.

    h ← h + strength · m · u,   u the unit vector along the sum of the unit directions

m is the mean norm of the clean prompt's states at that layer, without position 0, whose norm is often enormous.
With `scale: raw`, h ← h + strength · v, for the vector v as it is stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from ..errors import InputError, Unusable
from ..fields.field_types import Number
from .interface import Change, Directed, DirectedSpec, DrawWords, Edit, EditContext, Needs, Resolver


@dataclass(frozen=True)
class Steer(Directed):
    """Add a direction to each state, scaled by the clean prompt's mean norm unless it is `raw`."""

    edit = "steer"
    shared = ("vectors", "strength", "raw")
    tokens: tuple[int, ...]
    strength: float
    prompt: tuple[int, ...]
    vectors: str | None = None
    raw: bool = False

    @property
    def needs(self) -> Needs:
        return super().needs._replace(prompt=None if self.raw else self.prompt)

    def keep(self, states: Any) -> Any:
        return states[1:].norm(dim=1).mean()

    def spread(self, kept: Any, positions: Sequence[int]) -> Any:
        return kept.expand(len(positions), 1)

    def change(self, at: EditContext) -> Change:
        if self.raw:
            return Change(self.strength * self.directions(at)[:, 0])
        return Change(self.strength * at.from_prompt() * at.unit(at.unit(self.directions(at)).sum(1)))

    def with_random_words(self, draw: DrawWords) -> Edit:
        if self.raw:
            raise InputError("random words have no stored length to stand in for 'scale: raw'. Use matched_random.")
        return super().with_random_words(draw)


class SteerSpec(DirectedSpec):
    """Add the unit direction, times `strength` and the clean prompt's mean norm."""

    in_brief = "adds the direction of {edit.named_directions} to the hidden state"

    edit: Literal["steer"]
    strength: Number
    """The length of what is added, as a share of that mean norm. Negative steers away."""
    scale: Literal["norm", "raw"] = Field(default="norm", exclude_if=lambda scale: scale == "norm")
    """`raw` adds `strength` times the vector as it is stored."""

    @model_validator(mode="after")
    def _scale_only_vectors_raw(self) -> Self:
        if self.scale == "raw" and not self.vectors:
            raise InputError("'scale: raw' adds a vector as it is stored, and words have none. Give 'vectors'.")
        return self

    def resolve(self, resolver: Resolver) -> Steer:
        if self.scale == "raw":
            return Steer(*self.place(resolver), (), self.strength, (), self.resolve_vectors(resolver, True), raw=True)
        if len(resolver.prompt_ids) < 2:
            raise Unusable("a prompt of one token has no mean norm to steer by")
        tokens = resolver.words(self.words)
        return Steer(*self.place(resolver), tokens, self.strength, resolver.prompt_ids, self.resolve_vectors(resolver))

    def sentence(self) -> str:
        if self.scale == "raw":
            return f"added {self.strength:g} times {self.named_directions}"
        size = f"{self.strength:g} times the clean prompt's mean norm"
        return f"added the direction of {self.named_directions}, at {size}"
