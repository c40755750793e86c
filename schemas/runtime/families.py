"""The model families that are tested, and what a transformers configuration tells of how a model can run."""

from typing import Any

from ..errors import InputError, quote

TESTED = {
    "llama": "Llama",
    "mistral": "Mistral",
    "qwen2": "Qwen2.5",
    "qwen3": "Qwen3",
    "qwen3_moe": "Qwen3-MoE",
    "qwen3_5_text": "Qwen3.5",
    "qwen3_5_moe_text": "Qwen3.5-MoE",
    "gemma2": "Gemma 2",
    "gemma3_text": "Gemma 3",
    "gemma4_text": "Gemma 4",
    "gpt_oss": "gpt-oss",
    "olmo2": "OLMo 2",
    "olmo3": "OLMo 3",
    "phi": "Phi-2",
    "phi3": "Phi-3",
    "gpt_neox": "GPT-NeoX",
    "gpt2": "GPT-2",
}
"""Each family's name, by the `model_type` of its text model."""

_LAYER_TYPES = {"full_attention", "sliding_attention", "linear_attention"}


def unsupported(config: Any, reason: str) -> InputError:
    """Return the error that refuses this model's family."""
    return InputError(
        f"the model family {quote(config.model_type)} is not supported: {reason}. "
        f"These are: {', '.join(TESTED.values())}."
    )


def check_layer_types(config: Any) -> None:
    """Refuse a model with a kind of layer whose state the hooked engine can't keep."""
    if unknown := set(getattr(config.get_text_config(), "layer_types", None) or ()) - _LAYER_TYPES:
        raise unsupported(config, f"it has layers of the type {quote(min(unknown))}")


def expert_count(config: Any) -> int:
    """Return the number of experts in each layer of a mixture of experts, or 0 for a dense model."""
    text = config.get_text_config()
    return getattr(text, "num_experts", None) or getattr(text, "num_local_experts", None) or 0


def shares_out_experts(config: Any) -> bool:
    """Say whether tensor-parallel ranks each take some of the experts, whole. Else they split or copy every expert."""
    text = config.get_text_config()
    splits_each = any(".experts" in name for name in text.base_model_tp_plan or ())
    return bool(expert_count(config) and getattr(text, "base_model_ep_plan", None) and not splits_each)


def context_length(config: Any) -> int | None:
    """Return the most positions that a prompt and its reply may have.

    Beyond its original length, LongRoPE turns every position by other angles, which would spoil all that is cached.
    """
    text = config.get_text_config()
    rope = getattr(text, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        return rope.get("original_max_position_embeddings") or text.original_max_position_embeddings
    return getattr(text, "max_position_embeddings", None)
