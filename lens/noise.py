"""Random numbers that are a pure function of their address, such as (key, layer, position).

A generator with state would give an item other noise in another batch, on another device or after a resumption. So each
coordinate is a hash (SplitMix64) of its own address, turned into a deviate by the inverse distribution function.
Stored controls and samples depend on these exact numbers. The cost is a few integer operations a coordinate.
"""

import torch
from torch import Tensor

from .axes import Float, Int

# torch has no unsigned 64-bit arithmetic, so these are the signed readings. Products wrap round.
_GAMMA, _FIRST, _SECOND = (n - (1 << 64) for n in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def _shifted(bits: Tensor, by: int) -> Tensor:
    return (bits >> by) & ((1 << (64 - by)) - 1)


def _hash(state: Tensor, counter: Tensor) -> Tensor:
    bits = state + (counter + 1) * _GAMMA
    bits = (bits ^ _shifted(bits, 30)) * _FIRST
    bits = (bits ^ _shifted(bits, 27)) * _SECOND
    return bits ^ _shifted(bits, 31)


def unit_noise(
    keys: Int[Tensor, " rows"], layer: int, positions: Int[Tensor, " rows"], width: int
) -> Float[Tensor, "rows d"]:
    """Return a uniformly random unit vector for each row's key and position, at this layer."""
    state = _hash(keys, (layer << 32) + positions)
    bits = _hash(state[:, None], torch.arange(width, device=keys.device))
    uniform = (_shifted(bits, 41).float() + 0.5) / (1 << 22) - 1  # Exact in float32, and strictly inside (-1, 1).
    normal = uniform.erfinv()
    return normal / normal.norm(dim=1, keepdim=True)


def gumbel_noise(keys: Int[Tensor, " rows"], steps: Int[Tensor, " rows"], width: int) -> Float[Tensor, "rows width"]:
    """Return standard Gumbel deviates for each row's key and step.

    They are in float64: float32 would cut off the tail, and with it every rare token.
    """
    bits = _hash(_hash(keys, steps)[:, None], torch.arange(width, device=keys.device))
    return -(-((_shifted(bits, 12).double() + 0.5) / (1 << 52)).log()).log()
