"""Matrix products on a CPU, by whichever of torch's libraries is the quicker on it.

torch sends float32 to MKL, which on some of AMD's processors has a third of oneDNN's speed.
"""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..axes import Float, Int
from .timing import quickest

# oneDNN compiles a kernel for each number of rows, which a smaller matrix does not repay.
FEWEST_WEIGHTS = 1 << 16
LARGEST_SIGNED = 63
"""The limit on `signed` in `integer_product`. AVX2 adds pairs of products in 16 bits, which more overflows."""
# The product that is timed: a decode step's rows, and a matrix too large for the processor's cache.
_ROWS, _TOKENS, _WIDTH = 48, 16_384, 512
# Below this many weights the start of a product counts too, so that matrix is timed in pieces.
_LARGE, _PIECES = 1 << 22, 32
# The share of float32's time within which integers leave enough for the screen's other work.
_INTEGERS_LEAD = 0.75


def suits_onednn(weight: Tensor) -> bool:
    """Return whether oneDNN can multiply by this matrix: a plain, large, float32 one on a CPU."""
    plain = type(weight) in (Tensor, nn.Parameter) and weight.is_cpu and weight.dtype == torch.float32
    return plain and weight.numel() >= FEWEST_WEIGHTS and torch.backends.mkldnn.is_available()


def takes_onednn(weight: Tensor) -> bool:
    """Return whether oneDNN suits this matrix, and was timed here as the quicker for one of its size."""
    return suits_onednn(weight) and _onednn_is_quicker(1 if weight.numel() >= _LARGE else _PIECES)


def product(rows: Float[Tensor, "... d"], weight: Float[Tensor, "n d"], bias: Tensor | None = None) -> Tensor:
    """Return `rows @ weight.T + bias`, by the quicker library. The weight may be `packed`."""
    if weight.is_mkldnn or (takes_onednn(weight) and rows.numel()):
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return functional.linear(rows, weight, bias)


def packed(weight: Float[Tensor, "n d"]) -> Tensor:
    """Return a copy in oneDNN's own layout, which only `product` reads."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 64)


def integer_product(
    unsigned: Int[Tensor, "n d"], signed: Int[Tensor, "rows d"], steps: Float[Tensor, " rows"]
) -> Float[Tensor, "n rows_or_more"]:
    """Return `(unsigned - 128) @ signed.T * steps`, for matrices of bytes.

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
    ways = {
        False: lambda: [functional.linear(rows, piece) for piece in plain],
        True: lambda: [product(rows, piece) for piece in repacked],
    }
    return quickest(ways)


@cache
def integers_are_quicker() -> bool:
    """Return whether `integer_product` clearly beats float32 here, and is right even at the ends of its range."""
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
    """A linear layer whose weight is in oneDNN's layout."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = packed(linear.weight), linear.bias

    def forward(self, rows: Tensor) -> Tensor:
        """Apply the layer."""
        return product(rows, self.weight, self.bias)


def pack_linears(module: nn.Module) -> None:
    """Replace a module's linear layers by packed ones where that is quicker. No gradient passes through those.

    It goes one at a time, so that memory never holds the weights twice.
    """
    for name in [name for name, child in module.named_modules() if type(child) is nn.Linear]:
        if takes_onednn((linear := module.get_submodule(name)).weight):  # type: ignore[arg-type]
            module.set_submodule(name, PackedLinear(linear))  # type: ignore[arg-type]


def unpack_linears(module: nn.Module) -> None:
    """Undo `pack_linears`."""
    for name in [name for name, child in module.named_modules() if isinstance(child, PackedLinear)]:
        linear: Any = module.get_submodule(name)
        module.set_submodule(name, plain_linear(linear.weight.to_dense(), linear.bias))


def plain_linear(weight: Float[Tensor, "n d"], bias: Tensor | None) -> nn.Linear:
    """Return torch's own layer over these very tensors, which take no gradient."""
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        linear.bias = nn.Parameter(bias, requires_grad=False)
    return linear
