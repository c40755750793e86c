"""Sparse decomposition of states into lens directions, by gradient pursuit.

    h ≈ Σ_t a_t v_t,   with a ≥ 0 and at most k terms

Each step adds the unused token whose unit direction has the largest product with the remainder r, if that is positive,
then takes one projected gradient step on all the coefficients. A step costs 2·d·vocabulary operations a state: the
products are W (J r), so the directions are never all held at once.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from .axes import Float, Int
from .projection import orthonormalise, project

_HALVINGS = 20


class Dictionary:
    """The directions v_t = Jᵀ w_t. Without a matrix they are the rows, and `centre` subtracts their mean."""

    def __init__(
        self, rows: Float[Tensor, "tokens d"], matrix: Float[Tensor, "d d"] | None = None, centre: bool = False
    ) -> None:
        self._rows, self._matrix = rows.detach(), None if matrix is None else matrix.to(rows.device)
        self._mean = self._rows.mean(0, dtype=torch.float32) * centre
        tokens = torch.arange(len(rows), device=rows.device)
        self._lengths = torch.cat([self.directions(ids).norm(dim=1) for ids in tokens.split(8192)])

    def directions(self, ids: Int[Tensor, "*shape"]) -> Float[Tensor, "*shape d"]:
        """Return these tokens' directions, in float32 and at their natural length."""
        rows = self._rows[ids].float() - self._mean
        return rows if self._matrix is None else rows @ self._matrix

    def products(self, states: Float[Tensor, "states d"]) -> Float[Tensor, "states tokens"]:
        """Return each state's product with every token's unit direction."""
        moved = states if self._matrix is None else states @ self._matrix.T
        products = (moved.to(self._rows.dtype) @ self._rows.T).float() - (moved @ self._mean)[:, None]
        return torch.where(self._lengths > 0, products / self._lengths, 0.0)


@dataclass(frozen=True)
class Decomposition:
    """The tokens and coefficients that `decompose` found for each state, and how much they explain."""

    ids: Int[Tensor, "states k"]
    """The tokens in the order of their choice; -1 once no direction was left that would help."""
    coefficients: Float[Tensor, "states k"]
    reconstruction: Float[Tensor, "states d"]
    """Σ a_t v_t: the J-space component as the paper's main text has it."""
    projection: Float[Tensor, "states d"]
    """The state's projection on the span of the chosen directions: the component as its appendix has it."""
    explained: Float[Tensor, "states k"]
    """1 - ‖r‖² / ‖h‖² after each step."""


@torch.no_grad()
def decompose(states: Float[Tensor, "states d"], dictionary: Dictionary, k: int = 25) -> Decomposition:
    """Write each state as a non-negative sum of at most `k` of the dictionary's directions."""
    states = states.float()
    if states.ndim != 2 or not states.isfinite().all() or not states.any(1).all() or k < 1:
        raise ValueError("decompose takes a matrix with a finite, non-zero state in each row, and a k of 1 or more.")
    ids = torch.full((len(states), k), -1, device=states.device)
    chosen = states.new_zeros(len(states), k, states.shape[1])
    coefficients, explained = states.new_zeros(2, len(states), k)
    remainder, going = states, torch.ones(len(states), dtype=torch.bool, device=states.device)
    for step in range(k):
        best, token = dictionary.products(remainder).scatter_(1, ids[:, :step].clamp(min=0), -torch.inf).max(1)
        going &= best > 0
        ids[:, step] = torch.where(going, token, -1)
        chosen[:, step] = dictionary.directions(token) * going[:, None]
        coefficients = torch.where(going[:, None], _descend(states, chosen, coefficients), coefficients)
        remainder = states - _combine(coefficients, chosen)
        explained[:, step] = 1 - remainder.square().sum(1) / states.square().sum(1)
    return Decomposition(ids, coefficients, states - remainder, project(states, orthonormalise(chosen)), explained)


def _combine(coefficients: Float[Tensor, "states k"], chosen: Float[Tensor, "states k d"]) -> Float[Tensor, "states d"]:
    return (coefficients[:, None] @ chosen)[:, 0]


def _descend(states: Tensor, chosen: Tensor, coefficients: Tensor) -> Tensor:
    """Return the coefficients after one gradient step.

    Its size is the exact line search's, halved wherever clipping at zero would let the remainder grow.
    """
    remainder = states - _combine(coefficients, chosen)
    gradient = (chosen @ remainder[:, :, None])[:, :, 0]
    change = _combine(gradient, chosen)
    size = ((change * remainder).sum(1) / change.square().sum(1)).nan_to_num(0, 0, 0)
    for _ in range(_HALVINGS + 1):
        moved = (coefficients + size[:, None] * gradient).clamp(min=0)
        grew = (states - _combine(moved, chosen)).square().sum(1) > remainder.square().sum(1)
        if not grew.any():
            break
        size = torch.where(grew, size / 2, size)
    return torch.where(grew[:, None], coefficients, moved)


def occupancy(lens: Float[Tensor, "states k"], control: Float[Tensor, "states k"]) -> Int[Tensor, " states"]:
    """Count the terms before the first that helps no more than a random dictionary's does.

    Both arguments are a `Decomposition.explained`.
    """
    lead = lens - control
    return (lead.diff(prepend=torch.zeros_like(lead[:, :1])) > 0).long().cumprod(1).sum(1)
