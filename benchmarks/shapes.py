"""Random weights in the shapes of real models. They need no download, and only torch and transformers."""

from typing import Any

import torch
import transformers as hf

# These are the first release's paths and names, which still work: `speed.py` runs this file on that release too.
from jsvc.lens.directions import Lens
from jsvc.schemas.hardware import Placement, Site
from jsvc.workers.decoder import Decoder
from jsvc.workers.hooked import HookedEngine
from jsvc.workers.replica import start_hooked

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_NAMES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
SHAPES = {
    "qwen3-4b": (
        hf.Qwen3Config,
        dict(zip(_NAMES, (36, 2560, 9728, 32, 8), strict=True), head_dim=128, vocab_size=151_936),
        range(19, 29),
    ),
    "qwen3.6-27b": (
        hf.Qwen3_5TextConfig,
        dict(zip(_NAMES, (64, 5120, 17_408, 24, 4), strict=True), head_dim=256, vocab_size=248_320)
        | {"linear_num_key_heads": 16, "linear_num_value_heads": 48},
        range(34, 51),
    ),
}
"""The class, the sizes, and the medium band."""
_NARROW = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
_NARROW |= {"vocab_size": 999, "linear_num_key_heads": 1, "linear_num_value_heads": 1}


def random_model(
    shape: str, dtype: torch.dtype, narrow: bool = False, **changes: int
) -> tuple[Any, dict[int, torch.Tensor]]:
    """Return a model and a lens.

    `narrow` keeps the depth and the kinds of layer, and is for trying the scripts without a card.
    """
    kind, sizes, band = SHAPES[shape]
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = hf.AutoModelForCausalLM.from_config(kind(**sizes | (_NARROW if narrow else {}) | changes), dtype=dtype)
        width = model.config.hidden_size
        matrices = {layer: torch.eye(width) + torch.randn(width, width) / width**0.5 for layer in band}
    return model.eval().requires_grad_(False), matrices


def engine_of(model: Any, matrices: dict[int, torch.Tensor]) -> HookedEngine:
    """Start a hooked engine on the model, whose own forward no longer works afterwards."""
    decoder = Decoder(model, model.config.vocab_size)
    site = Site(Placement("single", 1, DEVICE == "cuda", 0))
    return start_hooked(decoder, Lens(decoder.head, matrices), lambda ids: "", site)
