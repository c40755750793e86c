"""The linear algebra that all edits share: the methods of `EditContext` that need only states and a lens.

Each edit's own formula is in its file in `schemas/edits/`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from . import projection
from .axes import Bool, Float, Int
from .lens import Lens


@dataclass
class LensContext:
    """Some states at one layer, and a lens. `EditContext` says what each method returns."""

    lens: Lens
    layer: int
    hidden: Float[Tensor, "n d"]

    project = staticmethod(projection.project_on_span)
    unit = staticmethod(projection.unit)

    def token_directions(self, ids: Int[Tensor, "n k"]) -> Float[Tensor, "n k d"]:
        if not ids.shape[1]:  # An edit along a probe has no tokens, and the lens need not have its layer.
            return self.hidden.new_empty(len(ids), 0, self.hidden.shape[1])
        return self.lens.directions(self.layer, ids)

    def probe_direction(self, probe: str) -> Float[Tensor, "n 1 d"]:
        return self.lens.vectors[probe][self.layer].expand(len(self.hidden), 1, -1)

    def top_tokens(self, k: int, without: Int[Tensor, "n guard"]) -> tuple[Int[Tensor, "n k"], Bool[Tensor, " n"]]:
        return self.lens.head.top(self.lens.transport(self.layer, self.hidden), k, without=without)

    def coordinates(self, pair: Float[Tensor, "n 2 d"], *states: Float[Tensor, "n d"]) -> tuple[Tensor, ...]:
        return projection.coordinates(torch.stack(states, dim=1), pair).unbind(1)
