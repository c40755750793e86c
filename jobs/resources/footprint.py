"""A model's memory, estimated from its modules' shapes without any weights."""

from dataclasses import replace
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from ...lens.fitting.jacobian import SAVED_PER_DIMENSION
from ...schemas.runtime.hardware import Footprint
from .checkpoint import Checkpoint

# Below about this many runs in a batch, a second card is better spent on the cache than on another replica.
_USEFUL_RUNS = 16
USUAL_REPLY = 1024
"""The cache follows the tokens written, so a limit beyond this is no reason for more cards."""
# Below about this many positions, a backward pass spends its time on reading the weights.
_FIT_POSITIONS = 512


def generation_footprint(
    checkpoint: Checkpoint, length: int, lens_layers: int, gathers_head: bool, usual: int | None = None
) -> Footprint:
    """Estimate the memory for trials that may reach `length` positions, of which few get beyond `usual`."""
    model = _meta_model(checkpoint)
    size = model.get_output_embeddings().weight.element_size()
    position = state = 0
    for name, module in model.get_decoder().named_modules():
        if name.endswith(".k_proj"):
            position += 2 * module.out_features * size
        elif name.endswith(".linear_attn"):
            state += 4 * module.value_dim * module.head_k_dim
    position = position or 2 * checkpoint.depth * checkpoint.width * size  # GPT-2 projects all three at once.
    useful = _USEFUL_RUNS * (state + position * min(length, usual or length))
    footprint = _footprint(model, gathers_head, 4 * lens_layers * checkpoint.width**2, useful)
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
    decoder, heads = model.get_decoder(), set()
    if decoder.config.base_model_tp_plan:
        for name, module in decoder.named_modules():
            if name.endswith(".self_attn") and getattr(module, "k_proj", None):
                shared = module.k_proj.out_features // module.head_dim
                heads |= {decoder.config.num_attention_heads, shared}
    weights = sum(parameter.nbytes for parameter in model.parameters())
    head = model.get_output_embeddings().weight.nbytes if gathers_head else 0
    return Footprint(weights, head, lens, cache, tuple(sorted(heads, reverse=True)))
