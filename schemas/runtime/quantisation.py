"""How a checkpoint that is stored quantised is held in memory, going by its transformers configuration."""

from typing import Any

UNPACKED = ("fp8", "mxfp4", "compressed-tensors")
"""The methods whose weights the hooked engine dequantises as it loads them.

Left to itself transformers does that on some machines and not on others, so neither the memory nor the numbers would be
known beforehand.
"""


def quantisation_of(config: Any) -> dict[str, Any]:
    """Return the checkpoint's `quantization_config`, which is empty if it is not quantised."""
    found = (getattr(holder, "quantization_config", None) for holder in (config, config.get_text_config()))
    given: Any = next(filter(None, found), {})
    settings = dict(given if isinstance(given, dict) else given.to_dict())
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):  # Older files name no method.
        settings["quant_method"] = "bitsandbytes"
    return settings


def stays_packed(config: Any) -> bool:
    """Say whether the weights remain quantised in memory. Such weights can't be sharded, nor merged with an adapter."""
    return bool(settings := quantisation_of(config)) and settings.get("quant_method") not in UNPACKED


def weight_bytes(module: Any, config: Any, path: str = "") -> int:
    """Return what a module's weights take once loaded. It is a module of the plain model, and may have no data.

    `path` is its name within the model. A method whose packing is not known here counts as not quantised.
    """
    settings, total = quantisation_of(config), sum(parameter.nbytes for parameter in module.parameters())
    if not (bits := _bits_a_weight(settings)):
        return total
    # A list of modules to skip replaces the default, which is the head.
    spared = settings.get("llm_int8_skip_modules") or ["lm_head", "embed_out"]
    spared = [_in_the_text_model(name) for name in (*spared, *(settings.get("modules_to_not_convert") or ()))]
    for name, child in module.named_modules(prefix=path):
        # bitsandbytes takes only linear layers, and transformers holds a layer's experts in a module of another kind.
        experts = name.endswith(".experts") and settings["quant_method"] != "bitsandbytes"
        packed = experts or type(child).__name__ in ("Linear", "Conv1D")
        if packed and not any(part in _in_the_text_model(name) for part in spared):
            matrices = (weight for label, weight in child.named_parameters(recurse=False) if "bias" not in label)
            total += sum(int(weight.numel() * bits / 8) - weight.nbytes for weight in matrices)
    return total


def _in_the_text_model(name: str) -> str:
    """Return a module's name without a multimodal wrapper's part, and with a dot at each end."""
    return f".{name}.".replace(".language_model.", ".")


def _bits_a_weight(settings: dict[str, Any]) -> float | None:
    """Return the bits that one weight of a linear layer takes, with its share of the scales."""
    if settings.get("load_in_8bit"):
        return 8
    if settings.get("load_in_4bit"):  # Each 64 weights have a scale, of 8 bits or 32.
        return 4 + (8 if settings.get("bnb_4bit_use_double_quant") else 32) / 64
    if settings.get("quant_method") in ("gptq", "awq") and (bits := settings.get("bits")):
        group = settings.get("group_size") or -1  # Each group has a scale and a zero.
        return bits + ((16 + bits) / group if group > 0 else 0)
    return None
