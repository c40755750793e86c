"""Matrix products on a CPU, by whichever of torch's libraries is the quicker on it.

torch sends float32 to MKL, which on some of AMD's processors has a third of oneDNN's speed.
"""

from __future__ import annotations

from functools import cache, partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .timing import quickest

if TYPE_CHECKING:
    from jaxtyping import Float, Int

# oneDNN compiles a kernel for each number of rows, which a smaller matrix does not repay.
FEWEST_WEIGHTS = 1 << 16
LARGEST_SIGNED = 63
"""In `integer_product`. AVX2 adds pairs of products in 16 bits, which larger factors would overflow."""
# The product that is timed: a decode step's rows, and a matrix too large for the processor's cache.
_ROWS, _TOKENS, _WIDTH = 48, 16_384, 512
# Below this many weights the start of a product counts too, so that matrix is timed in pieces.
_LARGE, _PIECES = 1 << 22, 32
# The share of float32's time within which integers leave enough for the screen's other work.
_INTEGERS_LEAD = 0.75


def suits_onednn(weight: Tensor) -> bool:
    plain = type(weight) in (Tensor, nn.Parameter) and weight.is_cpu and weight.dtype == torch.float32
    return plain and weight.numel() >= FEWEST_WEIGHTS and torch.backends.mkldnn.is_available()


def takes_onednn(weight: Tensor) -> bool:
    return suits_onednn(weight) and _onednn_is_quicker(1 if weight.numel() >= _LARGE else _PIECES)


def product(rows: Float[Tensor, "... d"], weight: Float[Tensor, "n d"], bias: Tensor | None = None) -> Tensor:
    if weight.is_mkldnn or (takes_onednn(weight) and rows.numel()):
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return functional.linear(rows, weight, bias)


def packed(weight: Float[Tensor, "n d"]) -> Tensor:
    """A copy in oneDNN's own layout, which only `product` reads."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 64)


def integer_product(
    unsigned: Int[Tensor, "n d"], signed: Int[Tensor, "rows d"], steps: Float[Tensor, " rows"]
) -> Float[Tensor, "n rows_or_more"]:
    """`(unsigned - 128) @ signed.T * steps`, for bytes.

    It is a 1x1 convolution, with `unsigned` as the image: under AVX2, oneDNN's kernel for that has twice the speed of
    float32, and its matrix product hardly more than the same.
    """
    spare, (count, width) = -len(signed) % 8, unsigned.shape  # Each number of rows compiles a kernel.
    signed, steps = functional.pad(signed, (0, 0, 0, spare)), functional.pad(steps, (0, spare), value=1.0)
    image, window = unsigned.view(1, 1, count, width).permute(0, 3, 1, 2), ([1, 1], [0, 0], [1, 1], 1)
    filters = torch.ops.onednn.qconv_prepack(signed[:, :, None, None], steps, 1.0, 0, *window, image.shape)
    zero_points, bias = torch.zeros_like(steps, dtype=torch.long), -128 * signed.sum(1) * steps
    found = torch.ops.onednn.qconv_pointwise(
        image, 1.0, 0, filters, steps, zero_points, bias, *window, 1.0, 0, torch.float32, "none", [], ""
    )
    return found[0, :, 0].T


@cache
def _onednn_is_quicker(pieces: int) -> bool:
    rows, plain = torch.ones(_ROWS, _WIDTH), torch.ones(_TOKENS, _WIDTH).chunk(pieces)
    repacked = list(map(packed, plain))
    return quickest(
        {
            False: lambda: [functional.linear(rows, each) for each in plain],
            True: lambda: [product(rows, each) for each in repacked],
        }
    )


@cache
def integers_are_quicker() -> bool:
    """And right, at the very ends of their range too."""
    generator = torch.Generator().manual_seed(0)
    unsigned = 255 * torch.randint(2, (_TOKENS, _WIDTH), generator=generator, dtype=torch.uint8)
    signed = LARGEST_SIGNED * torch.randint(-1, 2, (_ROWS, _WIDTH), generator=generator, dtype=torch.int8)
    weight = unsigned - 128.0
    ways = {
        False: partial(product, signed.float(), packed(weight) if takes_onednn(weight) else weight),
        True: partial(integer_product, unsigned, signed, torch.ones(_ROWS)),
    }
    try:
        right = torch.equal(ways[True]().T, ways[False]())
    except (AttributeError, RuntimeError):  # Not every build of torch has the kernel.
        return False
    return right and quickest(ways, _INTEGERS_LEAD)


class PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = packed(linear.weight), linear.bias

    def forward(self, rows: Tensor) -> Tensor:
        return product(rows, self.weight, self.bias)


def pack_linears(module: nn.Module) -> None:
    """One at a time, so that memory never holds the weights twice. No gradient passes through them afterwards."""
    for name in [name for name, each in module.named_modules() if type(each) is nn.Linear]:
        if takes_onednn((linear := module.get_submodule(name)).weight):  # type: ignore[arg-type]
            module.set_submodule(name, PackedLinear(linear))  # type: ignore[arg-type]


def unpack_linears(module: nn.Module) -> None:
    for name in [name for name, each in module.named_modules() if isinstance(each, PackedLinear)]:
        own: Any = module.get_submodule(name)
        module.set_submodule(name, plain_linear(own.weight.to_dense(), own.bias))


def plain_linear(weight: Float[Tensor, "n d"], bias: Tensor | None) -> nn.Linear:
    """torch's own layer over these very tensors, which take no gradient."""
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        linear.bias = nn.Parameter(bias, requires_grad=False)
    return linear
