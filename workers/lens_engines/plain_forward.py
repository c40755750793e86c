"""The model's own forward pass, with the outputs of some blocks kept. Fits and assessments need no more."""

import inspect
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from ...lens.axes import Float, Int
from ...schemas.runtime.lens_trials import LabelledPrompt
from ..model.model_adapter import ModelAdapter, hidden_of
from .stepwise_engine import finite


def block_outputs(
    adapter: ModelAdapter, ids: Int[Tensor, "copies positions"], layers: Collection[int], cache: Any = None
) -> dict[int, Float[Tensor, "copies positions d"]]:
    """Run the model, and return these blocks' outputs.

    With gradients on, a graph joins them. The weights are frozen, so it starts at the first.
    """
    outputs = {}
    # transformers 5.24 renamed it.
    cache_argument = "cache" if "cache" in inspect.signature(adapter.text.forward).parameters else "past_key_values"

    def keep(layer: int, block: Any, arguments: Any, output: Any) -> None:
        outputs[layer] = hidden_of(output).requires_grad_(torch.is_grad_enabled())

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(adapter.blocks[layer].register_forward_hook(partial(keep, layer)))
        adapter.text(input_ids=ids, use_cache=cache is not None, **{cache_argument: cache})
    return outputs


@torch.no_grad()
def cache_after(adapter: ModelAdapter, ids: Int[Tensor, "copies positions"]) -> Any:
    """Return a transformers cache that has read these tokens."""
    cache = DynamicCache(config=adapter.config)
    block_outputs(adapter, ids, (), cache)
    return cache


@torch.no_grad()
def states_of(adapter: ModelAdapter, ids: Sequence[int], layers: Sequence[int]) -> Float[Tensor, "layers positions d"]:
    """Return one prompt's states at these layers, on the head's device."""
    outputs = block_outputs(adapter, torch.tensor([ids], device=adapter.device), set(layers))
    return torch.stack([outputs[layer][0].to(adapter.device) for layer in layers])


def read_question(
    adapter: ModelAdapter, question: LabelledPrompt, layers: Sequence[int]
) -> tuple[int, Float[Tensor, "layers d"]]:
    """Return the model's greedy next token, and the states at the question's position."""
    states = states_of(adapter, question.token_ids, [*layers, len(adapter.blocks) - 1])
    finite(states, question.item, "a state")
    logits = finite(adapter.head.logits(states[-1, -1:]), question.item, "a logit")
    return int(logits.argmax()), states[:-1, question.position].float().clone()
