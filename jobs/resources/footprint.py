"""A model's memory, estimated from its modules' shapes without any weights."""

from dataclasses import replace
from fnmatch import fnmatch
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from ...lens.fitting.jacobian import SAVED_PER_DIMENSION
from ...schemas.runtime.families import expert_count, shares_out_experts
from ...schemas.runtime.hardware import Footprint
from ...schemas.runtime.quantisation import stays_packed, weight_bytes
from .checkpoint import Checkpoint

# Below about this many runs in a batch, a second card is better spent on the cache than on another replica.
_USEFUL_RUNS = 16
USUAL_REPLY = 1024
"""The cache follows the tokens written, so a limit beyond this is no reason for more cards."""
# Below about this many positions, a backward pass spends its time on reading the weights.
_FIT_POSITIONS = 512


def generation_footprint(
    checkpoint: Checkpoint,
    length: int,
    lens_layers: int,
    gathers_head: bool,
    usual: int | None = None,
    phrases: int = 0,
) -> Footprint:
    """Estimate the memory for trials that may reach `length` positions, of which few get beyond `usual`.

    A template lens has a row for each of its `phrases` at each layer, and any other lens a square matrix.
    """
    model = _meta_model(checkpoint)
    size = model.get_output_embeddings().weight.element_size()
    position = state = 0
    for name, module in model.get_decoder().named_modules():
        if name.endswith(".k_proj"):
            position += 2 * module.out_features * size
        elif name.endswith(".self_attn") and hasattr(module, "qkv_proj"):
            position += 2 * module.num_key_value_heads * module.head_dim * size
        elif name.endswith(".linear_attn"):
            state += 4 * module.value_dim * module.head_k_dim
    position = position or 2 * checkpoint.depth * checkpoint.width * size  # GPT-2 projects all three at once.
    useful = _USEFUL_RUNS * (state + position * min(length, usual or length))
    lens = 4 * lens_layers * (phrases or checkpoint.width) * checkpoint.width
    footprint = _footprint(model, gathers_head, lens, useful)
    return replace(footprint, least_cache=state + position * length)


def fit_footprint(checkpoint: Checkpoint, blocks: int) -> Footprint:
    """Estimate the memory for a fit with `blocks` between its lowest layer and its target.

    The sums are in main memory, and are not counted.
    """
    model = _meta_model(checkpoint)
    size = model.get_output_embeddings().weight.element_size()
    return _footprint(model, True, 0, SAVED_PER_DIMENSION * _FIT_POSITIONS * blocks * checkpoint.width * size)


def assess_footprint(checkpoint: Checkpoint, length: int, random_dictionary: bool) -> Footprint:
    """Estimate the memory for an assessment on passages of `length` tokens.

    The lenses stay in main memory. A device holds a few d by d matrices, and a few copies of a passage's logits.
    """
    model = _meta_model(checkpoint)
    dictionary = model.get_output_embeddings().weight.nbytes if random_dictionary else 0
    return _footprint(model, True, dictionary + 8 * 4 * checkpoint.width**2, 8 * 4 * length * checkpoint.vocabulary)


def _meta_model(checkpoint: Checkpoint) -> Any:
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(checkpoint.read_config(), dtype=getattr(torch, checkpoint.dtype))


def _footprint(model: Any, gathers_head: bool, lens: int, cache: int) -> Footprint:
    config, decoder = model.config, model.get_decoder()
    plan = dict(decoder.config.base_model_tp_plan or {})
    plan |= decoder.config.base_model_ep_plan if shares_out_experts(config) else {}
    plan = {name: style for name, style in plan.items() if name.startswith("layers.") and "replicated" not in style}
    divided = _counts_to_divide(decoder) if plan and not stays_packed(config) else ()
    footprint = Footprint(weight_bytes(model, config), 0, lens, cache, divided)
    if not gathers_head:  # vLLM shards in its own way.
        return footprint
    unsharded = sum(
        weight.nbytes
        for name, weight in decoder.named_parameters()
        if name.startswith("layers.") and not any(fnmatch(f"{name}.", f"{pattern}.*") for pattern in plan)
    )
    splits_keys = any(name.endswith(("k_proj", "query_key_value")) and plan[name] == "colwise" for name in plan)
    head = model.get_output_embeddings().weight.nbytes
    return replace(footprint, head=head, unsharded=unsharded, unsharded_cache=not splits_keys)


def _counts_to_divide(decoder: Any) -> tuple[int, ...]:
    """Return the counts of heads, and of experts, that the number of tensor-parallel ranks must divide."""
    config = decoder.config
    counts = {config.num_attention_heads, *([expert_count(config)] if shares_out_experts(config) else [])}
    for name, module in decoder.named_modules():
        if name.endswith(".self_attn") and getattr(module, "k_proj", None):
            counts.add(module.k_proj.out_features // module.head_dim)
    return tuple(sorted(counts, reverse=True))
