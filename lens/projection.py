"""Joint projection on a span, for many rows at once.

    P(V) h = Qᵀ Q h,   with Q an orthonormal basis of V's span

Lens directions are nearly parallel, and a Gram solve would square their condition number. So Q comes from Gram-Schmidt,
applied twice. A direction that adds nothing to the span leaves a row of zeros, so no shape depends on the data.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from jaxtyping import Float

# Below this share of a direction's length, what is left of it is float32 rounding.
_DEPENDENT = 1e-5


def orthonormalise(directions: Float[Tensor, "rows k d"]) -> Float[Tensor, "rows k d"]:
    """In order: the first j of the result span what the first j directions span."""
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
    return (hidden[:, None] @ basis.mT @ basis)[:, 0]
