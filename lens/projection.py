"""Joint projection on a span, for many rows at once.

    P(V) h = Qᵀ Q h,   with Q an orthonormal basis of V's span

Lens directions are nearly parallel, and a Gram solve would square their condition number. So Q comes from Gram-Schmidt,
applied twice. A direction that adds nothing to the span leaves a row of zeros, so no shape depends on the data.
For k directions it costs about 4·k²·d operations a row.
"""

import torch
from torch import Tensor
from torch.nn import functional

from .axes import Bool, Float

# Below this share of a direction's length, what is left of it is float32 rounding.
_DEPENDENT = 1e-5
# The sine of the angle below which float32 leaves a pair's coordinates fewer than four digits.
_PARALLEL = 1e-3


def orthonormalise(directions: Float[Tensor, "rows k d"]) -> Float[Tensor, "rows k d"]:
    """Return an orthonormal basis for each row, whose first j vectors span what its first j directions span."""
    basis = torch.empty_like(directions)
    floors = _DEPENDENT * directions.norm(dim=2, keepdim=True)
    for j, (rest, floor) in enumerate(zip(directions.split(1, dim=1), floors.split(1, dim=1), strict=True)):
        earlier = basis[:, :j]
        for _ in range(2 if j else 0):
            rest = torch.baddbmm(rest, torch.bmm(rest, earlier.mT), earlier, alpha=-1)
        length = rest.norm(dim=2, keepdim=True)
        basis[:, j : j + 1] = rest / length.masked_fill(length <= floor, torch.inf)
    return basis


def project(hidden: Float[Tensor, "rows d"], basis: Float[Tensor, "rows k d"]) -> Float[Tensor, "rows d"]:
    """Return each state's projection on the span of its orthonormal basis."""
    return (hidden[:, None] @ basis.mT @ basis)[:, 0]


def project_on_span(
    states: Float[Tensor, "rows d"], on: Float[Tensor, "rows k d"], apart_from: Float[Tensor, "rows a d"] | None = None
) -> Float[Tensor, "rows d"]:
    """Return P(V)h for the directions `on`. With protected directions A, return P(V - P(A)V)h."""
    # Orthonormalised after A, the last k vectors span V - P(A)V.
    directions = on if apart_from is None else torch.cat([apart_from, on], dim=1)
    return project(states, orthonormalise(directions)[:, -on.shape[1] :])


def coordinates(hidden: Float[Tensor, "rows n d"], pair: Float[Tensor, "rows 2 d"]) -> Float[Tensor, "rows n 2"]:
    """Return V⁺h, the states' coordinates along a pair, by back-substitution in an orthonormal basis of its plane."""
    basis = orthonormalise(pair)
    along, triangle = hidden @ basis.mT, (pair @ basis.mT)[:, None]
    second = along[..., 1] / triangle[..., 1, 1]
    return torch.stack([(along[..., 0] - second * triangle[..., 1, 0]) / triangle[..., 0, 0], second], dim=2)


def parallel(pair: Float[Tensor, "rows 2 d"]) -> Bool[Tensor, " rows"]:
    """Return whether each pair is too nearly parallel to have coordinates, or has a direction of zero."""
    first, second = unit(pair).unbind(1)
    return ~((second - project(second, first[:, None])).norm(dim=1) * first.norm(dim=1) > _PARALLEL)


def unit(vectors: Float[Tensor, "*rows d"]) -> Float[Tensor, "*rows d"]:
    """Scale each vector to length 1. Zero stays zero."""
    return functional.normalize(vectors, dim=-1, eps=1e-30)
