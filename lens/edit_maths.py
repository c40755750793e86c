"""The edits, as functions from float32 hidden states to what is added to them. V and A hold directions as rows.

    ablate_top      -P(V) h,           V those of the k tokens that the lens ranks highest outside the guard set
    ablate          -P(V - P(A)V) h,   A the protected directions, so that Aᵀh does not move
    swap            VΔ,                Δ = c* - V⁺h,  c* = c₀ + strength·(flip(c₀) - c₀),  c₀ = V⁺h of the clean run
    component       P(A)δ, or δ - P(A)δ,   δ the change that another run made
    redirect        AΔ · |δ| / |AΔ|
    steer           size · u,          u the unit vector along the sum of V's unit vectors
    matched_random  -size · r,         r a random unit vector

Where no valid result exists the row is NaN, which the engine turns into an error.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from .lens import Lens
from .noise import unit_noise
from .projection import orthonormalise, project

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

# The sine of the angle below which float32 leaves a pair's coordinates fewer than four digits.
_PARALLEL = 1e-3


def ablate_top(
    hidden: Float[Tensor, "rows d"], lens: Lens, layer: int, k: int, guard: Int[Tensor, "rows guard"], protect: bool
) -> tuple[Float[Tensor, "rows d"], Int[Tensor, "rows k"]]:
    """Also the selected tokens."""
    selected, finite = lens.head.top(lens.transport(layer, hidden), k, without=guard)
    change = ablate(hidden, lens.directions(layer, selected), lens.directions(layer, guard) if protect else None)
    return torch.where(finite[:, None], change, torch.nan), selected


def ablate(
    hidden: Float[Tensor, "rows d"], removed: Float[Tensor, "rows k d"], protected: Float[Tensor, "rows a d"] | None
) -> Float[Tensor, "rows d"]:
    # Orthonormalised after A, the last k vectors span V - P(A)V.
    directions = removed if protected is None else torch.cat([protected, removed], dim=1)
    return -project(hidden, orthonormalise(directions)[:, -removed.shape[1] :])


def swap(
    hidden: Float[Tensor, "rows d"], clean: Float[Tensor, "rows d"], pair: Float[Tensor, "rows 2 d"], strength: float
) -> tuple[Float[Tensor, "rows d"], Float[Tensor, "rows 2"]]:
    """Also Δ. The target comes from the clean run: exchanging the live coordinates would undo the layer before."""
    live, before = coordinates(torch.stack([hidden, clean], dim=1), pair).unbind(1)
    shift = before + strength * (before.flip(1) - before) - live
    return (shift[:, None] @ pair)[:, 0], shift


def coordinates(hidden: Float[Tensor, "rows n d"], pair: Float[Tensor, "rows 2 d"]) -> Float[Tensor, "rows n 2"]:
    """V⁺h, by back-substitution in an orthonormal basis of the plane."""
    basis = orthonormalise(pair)
    along, triangle = hidden @ basis.mT, (pair @ basis.mT)[:, None]
    second = along[..., 1] / triangle[..., 1, 1]
    return torch.stack([(along[..., 0] - second * triangle[..., 1, 0]) / triangle[..., 0, 0], second], dim=2)


def parallel(pair: Float[Tensor, "rows 2 d"]) -> Bool[Tensor, " rows"]:
    first, second = unit(pair).unbind(1)
    return ~((second - project(second, first[:, None])).norm(dim=1) * first.norm(dim=1) > _PARALLEL)


def component(
    change: Float[Tensor, "rows d"], span: Float[Tensor, "rows a d"], inside: bool
) -> Float[Tensor, "rows d"]:
    within = project(change, orthonormalise(span))
    return within if inside else change - within


def redirect(
    change: Float[Tensor, "rows d"], shift: Float[Tensor, "rows 2"], pair: Float[Tensor, "rows 2 d"]
) -> Float[Tensor, "rows d"]:
    return change.norm(dim=1, keepdim=True) * unit((shift[:, None] @ pair)[:, 0])


def steer(size: Float[Tensor, " rows"], directions: Float[Tensor, "rows k d"]) -> Float[Tensor, "rows d"]:
    return size[:, None] * unit(unit(directions).sum(1))


def matched_random(
    size: Float[Tensor, " rows"], keys: Int[Tensor, " rows"], layer: int, positions: Int[Tensor, " rows"], width: int
) -> Float[Tensor, "rows d"]:
    return -size[:, None] * unit_noise(keys, layer, positions, width)


def unit(vectors: Float[Tensor, "*rows d"]) -> Float[Tensor, "*rows d"]:
    """Zero stays zero."""
    return functional.normalize(vectors, dim=-1, eps=1e-30)
