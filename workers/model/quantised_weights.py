"""What a quantised checkpoint needs besides transformers' own loading, so that its numbers are right."""

import re
from collections.abc import Iterable
from typing import Any

import torch
from transformers.quantizers import AutoQuantizationConfig

from ...schemas.errors import InputError, quote
from ...schemas.runtime.quantisation import UNPACKED, quantisation_of

_SCALES = re.compile(r"weight_(scale|zero_point).*|scales?|qzeros|g_idx|SCB")


def dequantising(config: Any) -> dict[str, Any]:
    """Return the option by which transformers unpacks the weights, for the methods that we don't leave packed."""
    if (settings := quantisation_of(config)).get("quant_method") not in UNPACKED:
        return {}
    return {"quantization_config": AutoQuantizationConfig.from_dict(settings | {"dequantize": True})}


def refuse_unread_scales(model: Any, unread: Iterable[str], name: str) -> None:
    """Refuse a model whose layers were loaded without their scales, of which transformers only warns."""
    layers = {path for path, module in model.named_modules() if hasattr(module, "weight")}
    for key in sorted(unread):
        layer, _, last = key.rpartition(".")
        if _SCALES.fullmatch(last) and not layers.isdisjoint([layer, layer.replace(".language_model", "")]):
            raise InputError(
                f"the weights of {quote(name)} are quantised in a layout that transformers can't read: it would "
                f"ignore {key!r}. Use the model that it was made from, or a copy in another format."
            )


def settle_bitsandbytes(model: Any, dtype: torch.dtype) -> None:
    """Give a model that bitsandbytes holds the precision that was asked for, and a kernel that passes gradients."""
    if quantisation_of(model.config).get("quant_method") != "bitsandbytes":
        return
    for parameter in model.parameters():
        if type(parameter) is torch.nn.Parameter and parameter.is_floating_point():  # They come as they were stored.
            parameter.data = parameter.data.to(dtype)
    for module in model.modules():
        # On some CPUs it has a kernel that rounds to bfloat16, and silently passes no gradient.
        if getattr(module, "support_avx512bf16_for_cpu", False):
            module.support_avx512bf16_for_cpu = False
