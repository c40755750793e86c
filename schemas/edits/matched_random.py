"""`edit: matched_random` is the control for any edit: a change as large as that edit's, in a random direction.

h ← h - size · r,   r a random unit vector, new at each layer and position
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from .interface import Change, ControlSpec, Derived, EditContext, EditSpec, Needs, Resolver

Match = Literal["applied", "own", "layer_mean"]


@dataclass(frozen=True)
class MatchedRandom(Derived):
    """Subtract from each state a random vector whose norm matches another edit's change."""

    edit = "matched_random"
    item_ids = ("noise_keys",)
    item_numbers = ("size_by_layer",)
    match: Match
    noise_key: int
    """Stands for the job's seed, the control's seed and the item."""
    sizes: tuple[float, ...] = ()
    """For `layer_mean`: one for each of its layers."""

    @property
    def needs(self) -> Needs:
        if self.match == "layer_mean":
            return Needs(mean_norms=(self.of, self.sizes))
        return Needs(followed=self.of) if self.match == "applied" else Needs(tried=self.of)

    @property
    def batch_key(self) -> Hashable:
        return self.edit, self.match, self.match == "own" and self.of.batch_key

    @property
    def noise_keys(self) -> tuple[int]:
        """`noise_key`, in the form that `item_ids` takes."""
        return (self.noise_key,)

    @property
    def size_by_layer(self) -> tuple[float, ...]:
        """`sizes`, with a place for every layer up to its last."""
        sizes = dict(zip(self.layers, self.sizes, strict=True)) if self.match == "layer_mean" else {}
        return tuple(sizes.get(layer, 0) for layer in range(max(sizes, default=-1) + 1))

    def change(self, at: EditContext) -> Change:
        if self.match == "layer_mean":
            size = at.item_values("size_by_layer")[:, at.layer].float()
        else:
            size = (at.followed_change() if self.match == "applied" else at.change_if_applied()).added.norm(dim=1)
        return Change(-size[:, None] * at.noise(at.item_values("noise_keys")[:, 0]))


class MatchedRandomSpec(ControlSpec):
    """Subtract a random vector as long as the change that `of` makes."""

    in_brief = "a control: a random edit that is meant to be as large as {of}"

    edit: Literal["matched_random"]
    match: Match = "applied"
    """The norm that `of` applies on the same tokens; that it would remove from this run's state; or its mean at
    the layer."""

    @property
    def uses_lens(self) -> bool:
        return False

    def required_treatment(self, treatment: EditSpec) -> str | None:
        return None if self.match != "own" or treatment.placed else "one edit with no 'of', for match: own"

    def resolve(self, resolver: Resolver) -> MatchedRandom:
        sizes = resolver.mean_sizes(self.of) if self.match == "layer_mean" else ()
        return MatchedRandom(self.resolve_treatment(resolver), self.match, resolver.noise_key(), sizes)

    def sentence(self) -> str:
        norm = {
            "applied": f"the norm that {self.of} applies on the same tokens",
            "own": f"the norm that {self.of} would remove from the control's own state",
            "layer_mean": f"the mean norm of {self.of} at that layer",
        }
        return f"subtracted a random vector with {norm[self.match]} {self.named_seeds}"
