"""The variables and arguments with which vLLM starts on a host that has a driver and a C compiler, but no CUDA toolkit.

vLLM would take FlashInfer's kernels for sampling, for sums between cards, for Qwen3.5's recurrent layers and, on a
B200, for attention. FlashInfer compiles kernels with `nvcc` when they are first used, and no wheel puts one in reach.
"""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from ...schemas.runtime.hardware import Placement, peer_copies_are_off
from ...schemas.runtime.trials import ModelSource, VllmSetup
from ..devices.ranks import ON_LOOPBACK

# vLLM would report its use, and look for its address on the way to a public one.
_QUIET = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
_WITHOUT_CARDS = {"VLLM_CPU_KVCACHE_SPACE": "2", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
_WITHOUT_FLASHINFER = {"VLLM_USE_FLASHINFER_SAMPLER": "0", "VLLM_ALLREDUCE_USE_FLASHINFER": "0"}

_MOST_SEQUENCES = 256
# One sequence of Qwen3.5 takes four blocks, so a cache that can run at all has as many.
_FEWEST_SEQUENCES = 4
_CARD_SHARE = 0.92  # vLLM's default.
_WORKING_BYTES = 3 << 30  # On each card, for CUDA's context, graphs and a step's activations.


class CardFacts(NamedTuple):
    """What vLLM's arguments depend on in a card."""

    memory: int
    needs_triton_attention: bool
    """vLLM would choose FlashInfer's attention for this card, and FlashInfer can't run here."""


def engine_environment(placement: Placement, given: Mapping[str, str]) -> dict[str, str]:
    """Return the `given` variables with ours. The user's own win, except where they would open vLLM to the network."""
    defaults = _WITHOUT_FLASHINFER if placement.gpu else _WITHOUT_CARDS
    # vLLM has two sums of its own that reach into the other card, whatever NCCL is told.
    if peer_copies_are_off(given):
        defaults = defaults | {"VLLM_ALLREDUCE_USE_SYMM_MEM": "0"}
    return defaults | dict(given) | _QUIET | ON_LOOPBACK


def engine_arguments(setup: VllmSetup, placement: Placement, card: CardFacts | None = None) -> dict[str, Any]:
    """Return the arguments for `vllm.EngineArgs`. `card` is by default the smallest that this process sees."""
    arguments = {
        "model": setup.model.folder,
        "dtype": setup.model.dtype,
        "max_model_len": setup.length,
        "max_num_seqs": _MOST_SEQUENCES,
        "generation_config": "vllm",  # Not the checkpoint's.
        "skip_tokenizer_init": True,
        "language_model_only": True,
        "disable_log_stats": True,
        "enforce_eager": not placement.gpu,
        # Left unset, it would be Ray inside a placement group, which wants a bundle for each card.
        "distributed_executor_backend": "mp" if placement.devices > 1 else "uni",
    }
    if placement.devices > 1:
        arguments[f"{placement.parallel}_parallel_size"] = placement.devices
        arguments["disable_custom_all_reduce"] = peer_copies_are_off(os.environ)
        arguments["compilation_config"] = {"pass_config": {"fuse_allreduce_rms": False}}  # It is FlashInfer's.
    if placement.gpu:
        arguments["gdn_prefill_backend"] = "triton"
    if placement.gpu and (card := card or _smallest_card()):
        arguments["max_num_seqs"] = _sequences_that_fit(setup.model, card.memory, placement.devices)
        if card.needs_triton_attention:
            arguments["attention_backend"] = "TRITON_ATTN"
    return arguments


def _smallest_card() -> CardFacts | None:
    if not (cards := [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]):
        return None
    from vllm.utils.flashinfer import has_flashinfer

    card = min(cards, key=lambda card: card.total_memory)
    return CardFacts(card.total_memory, card.major == 10 and not has_flashinfer())


def _sequences_that_fit(source: ModelSource, card_memory: int, cards: int) -> int:
    """Return how many sequences' recurrent states the cards hold besides the weights.

    vLLM refuses a model with recurrent layers if it is to run more sequences than its cache has blocks. A state of
    Qwen3.5 takes three blocks, so this estimate may be three times too high before that happens.
    """
    config = AutoConfig.from_pretrained(source.folder)
    if not (state := recurrent_state_bytes(config.get_text_config())):
        return _MOST_SEQUENCES
    with torch.device("meta"):
        outline = AutoModelForCausalLM.from_config(config, dtype=getattr(torch, source.dtype))
    weights = sum(parameter.nbytes for parameter in outline.parameters())
    spare = cards * (int(_CARD_SHARE * card_memory) - _WORKING_BYTES) - weights
    return min(max(spare // state, _FEWEST_SEQUENCES), _MOST_SEQUENCES)


def recurrent_state_bytes(config: Any) -> int:
    """Return one sequence's bytes in all gated delta layers, in float32: zero for a model that has none."""
    if not hasattr(config, "linear_num_value_heads"):
        return 0
    keys = config.linear_num_key_heads * config.linear_key_head_dim
    values = config.linear_num_value_heads * config.linear_value_head_dim
    convolution = (2 * keys + values) * (config.linear_conv_kernel_dim - 1)
    return 4 * (values * config.linear_key_head_dim + convolution) * config.layer_types.count("linear_attention")
