"""The edits' formulas as plain functions of tensors. Each returns what is added to the hidden states."""

import torch
from torch import Tensor

from ...lens.axes import Float, Int
from ...lens.lens import Lens
from ...lens.noise import unit_noise
from ...lens.projection import coordinates, project_on_span, unit


def ablate_top(
    hidden: Float[Tensor, "rows d"], lens: Lens, layer: int, k: int, guard: Int[Tensor, "rows guard"], protect: bool
) -> tuple[Float[Tensor, "rows d"], Int[Tensor, "rows k"]]:
    """Return the change that removes the top-k lens directions, and the tokens chosen."""
    selected, finite = lens.head.top(lens.transport(layer, hidden), k, without=guard)
    change = ablate(hidden, lens.directions(layer, selected), lens.directions(layer, guard) if protect else None)
    return torch.where(finite[:, None], change, torch.nan), selected


def ablate(
    hidden: Float[Tensor, "rows d"], removed: Float[Tensor, "rows k d"], protected: Float[Tensor, "rows a d"] | None
) -> Float[Tensor, "rows d"]:
    """Return -P(V - P(A)V)h, for the removed directions V and the protected ones A."""
    return -project_on_span(hidden, removed, protected)


def swap(
    hidden: Float[Tensor, "rows d"], clean: Float[Tensor, "rows d"], pair: Float[Tensor, "rows 2 d"], strength: float
) -> tuple[Float[Tensor, "rows d"], Float[Tensor, "rows 2"]]:
    """Return the change that swaps the pair's coordinates, and the shift of those coordinates."""
    live, before = coordinates(torch.stack([hidden, clean], dim=1), pair).unbind(1)
    shift = before + strength * (before.flip(1) - before) - live
    return (shift[:, None] @ pair)[:, 0], shift


def component(
    change: Float[Tensor, "rows d"], span: Float[Tensor, "rows a d"], inside: bool
) -> Float[Tensor, "rows d"]:
    """Return the part of a change that lies inside a span, or the rest."""
    within = project_on_span(change, span)
    return within if inside else change - within


def redirect(
    change: Float[Tensor, "rows d"], shift: Float[Tensor, "rows 2"], pair: Float[Tensor, "rows 2 d"]
) -> Float[Tensor, "rows d"]:
    """Return a swap's shift along another pair of directions, with the norm of its change."""
    return change.norm(dim=1, keepdim=True) * unit((shift[:, None] @ pair)[:, 0])


def steer(size: Float[Tensor, " rows"], directions: Float[Tensor, "rows k d"]) -> Float[Tensor, "rows d"]:
    """Return a vector of this size along the sum of the unit directions."""
    return size[:, None] * unit(unit(directions).sum(1))


def matched_random(
    size: Float[Tensor, " rows"], keys: Int[Tensor, " rows"], layer: int, positions: Int[Tensor, " rows"], width: int
) -> Float[Tensor, "rows d"]:
    """Return a random vector of this size for each key and position."""
    return -size[:, None] * unit_noise(keys, layer, positions, width)
