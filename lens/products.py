"""Matrix products on a CPU. torch sends float32 to MKL, which on AMD's processors has a third of oneDNN's speed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional

if TYPE_CHECKING:
    from jaxtyping import Float

# oneDNN compiles a kernel for each number of rows, which a smaller matrix does not repay.
FEWEST_WEIGHTS = 1 << 16


def suits_onednn(weight: Tensor) -> bool:
    plain = type(weight) in (Tensor, nn.Parameter) and weight.is_cpu and weight.dtype == torch.float32
    return plain and weight.numel() >= FEWEST_WEIGHTS and torch.backends.mkldnn.is_available()


def product(rows: Float[Tensor, "... d"], weight: Float[Tensor, "n d"], bias: Tensor | None = None) -> Tensor:
    if weight.is_mkldnn or (suits_onednn(weight) and rows.numel()):
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return functional.linear(rows, weight, bias)


def packed(weight: Float[Tensor, "n d"]) -> Tensor:
    """A copy in oneDNN's own layout, which only `product` reads."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 64)


class PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = packed(linear.weight), linear.bias

    def forward(self, rows: Tensor) -> Tensor:
        return product(rows, self.weight, self.bias)


def pack_linears(module: nn.Module) -> None:
    """One at a time, so that memory never holds the weights twice. No gradient passes through them afterwards."""
    for name in [name for name, each in module.named_modules() if type(each) is nn.Linear]:
        if suits_onednn((linear := module.get_submodule(name)).weight):  # type: ignore[arg-type]
            module.set_submodule(name, PackedLinear(linear))  # type: ignore[arg-type]


def unpack_linears(module: nn.Module) -> None:
    for name in [name for name, each in module.named_modules() if isinstance(each, PackedLinear)]:
        own: Any = module.get_submodule(name)
        linear = nn.Linear(*own.weight.shape[::-1], device="meta")
        linear.weight, linear.bias = nn.Parameter(own.weight.to_dense(), requires_grad=False), own.bias
        module.set_submodule(name, linear)
