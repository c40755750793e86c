"""Loads a model's weights onto a replica's devices: whole, sharded by transformers, or split by accelerate."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from huggingface_hub import snapshot_download
from transformers import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)
from transformers.utils import logging

from ...schemas.errors import InputError, downloading, first_line, quote
from ...schemas.runtime.families import shares_out_experts
from ...schemas.runtime.hardware import Placement, Site
from ...schemas.runtime.quantisation import stays_packed, weight_bytes
from ...schemas.runtime.trials import MODEL_FILES, WEIGHT_FILES, ModelSource
from ...schemas.runtime.weight_files import missing_weights, weight_files
from ..devices import ranks
from .lora import fetch_adapter, names_a_wrapper, with_adapter
from .quantised_weights import dequantising, refuse_unread_scales, settle_bitsandbytes


def fetch(source: ModelSource) -> ModelSource:
    """Download what this node lacks of the driver's model folder, and return the source with this node's folder."""
    folder = Path(source.folder)
    source = replace(source, adapter=fetch_adapter(source.adapter)) if source.adapter else source
    if not (missing := missing_weights(folder)):
        return source
    if not source.revision:
        lack = f"lacks {quote(missing)}" if folder.is_dir() else "is not"
        raise InputError(f"the folder {quote(source.folder)} {lack} on this node. Copy it there, or name a Hub id.")
    # The small files come first, so that a folder with all its weights has those too.
    folder = _download(source, MODEL_FILES)
    if missing := missing_weights(_download(source, [WEIGHT_FILES, *weight_files(folder)])):
        raise InputError(
            f"the model {quote(source.name)} lacks {quote(missing)} on this node. Download it with HF_HUB_OFFLINE "
            "unset, or if it has no weights in safetensors, convert them with `save_pretrained`."
        )
    return replace(source, folder=str(folder))


def _download(source: ModelSource, patterns: list[str]) -> Path:
    name, remedy = source.name, "Check its network and HF_TOKEN, or put the model in its cache."
    with downloading(f"this node can't download the model {quote(name)}", remedy):
        folder = snapshot_download(name, revision=source.revision, allow_patterns=patterns, ignore_patterns="*/*")
    return Path(folder)


def load_model(source: ModelSource, site: Site, reserved: int = 0) -> Any:
    """Load the plain model, frozen, with eager attention: the default kernel can drop Gemma 2's soft cap.

    `reserved` is the bytes that a pipeline leaves free on its first card, for the lens.
    """
    if source.adapter and site.ranks > 1:
        with merged_copy(source) as merged:
            return load_model(merged, site)
    logging.disable_progress_bar()
    options = {"dtype": getattr(torch, source.dtype), "attn_implementation": "eager", "output_loading_info": True}
    try:
        config = AutoConfig.from_pretrained(source.folder)
        kind = _model_class(source, config)
        options |= _layout(source, site, reserved, config, kind) | dequantising(config)
        model, loading = kind.from_pretrained(source.folder, **options)
    except torch.OutOfMemoryError:
        raise InputError(
            f"model {quote(source.name)} does not fit the cards' free memory in {source.dtype}. "
            "End what else uses them, or raise 'devices'."
        ) from None
    except Exception as error:  # Damaged weights raise their reader's own classes.
        raise InputError(f"the weights of {quote(source.name)} can't be loaded: {first_line(error)}") from error
    if missing := sorted(loading["missing_keys"]):
        raise InputError(f"model {quote(source.name)} has no weights for {quote(missing)}, which would be left random.")
    refuse_unread_scales(model, loading["unexpected_keys"], source.name)
    settle_bitsandbytes(model, getattr(torch, source.dtype))
    if source.adapter:
        model = with_adapter(model, source.adapter)
    if site.placement.parallel == "pipeline" and not site.placement.gpu:
        _hook_as_on_cards(model, site.placement.devices)
    return model.eval().requires_grad_(False)


@contextmanager
def merged_copy(source: ModelSource) -> Iterator[ModelSource]:
    """Yield a model without an adapter: itself, or a temporary folder in which the first rank has merged the two.

    peft can't merge into sharded weights, and vLLM's own LoRA takes only some of peft's options.
    """
    if not source.adapter:
        yield source
        return
    with ExitStack() as cleanup:

        def merge() -> str:
            folder = cleanup.enter_context(TemporaryDirectory(prefix="jsvc-merged-"))
            load_model(source, Site(Placement("single", 1, False, 0))).save_pretrained(folder)
            return folder

        yield replace(source, folder=ranks.from_the_first(merge), adapter=None)
        ranks.minimum(0)  # Every rank has read it.


def _model_class(source: ModelSource, config: Any) -> Any:
    """Return the class of the text model, or of its multimodal wrapper where other files go by the wrapper's names."""
    by_name = stays_packed(config) or (source.adapter and names_a_wrapper(source.adapter))
    wrapped = (
        by_name and config.get_text_config() is not config and type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    )
    return AutoModelForImageTextToText if wrapped else AutoModelForCausalLM


def _layout(source: ModelSource, site: Site, reserved: int, config: Any, kind: Any) -> dict[str, Any]:
    if site.ranks > 1:
        from transformers.distributed import DistributedConfig

        experts: dict[str, Any] = {"ep_size": site.ranks} if shares_out_experts(config) else {}
        if experts and config.model_type == "gpt_oss" and not hasattr(DistributedConfig, "ep_implementation"):
            # The default plan of transformers 5.19 is for training, and shards every weight between its uses.
            experts["ep_plan"] = {
                "model.layers.*.mlp.router": "ep_router",
                "model.layers.*.mlp.experts": "moe_tp_experts",
            }
        return {"distributed_config": DistributedConfig(tp_size=site.ranks, **experts)}
    if site.placement.parallel != "pipeline":
        return {"device_map": site.device}
    with torch.device("meta"):
        outline = kind.from_config(config, dtype=getattr(torch, source.dtype))
    cards = device_map(outline, site.placement.devices, reserved)
    return {"device_map": cards if site.placement.gpu else dict.fromkeys(cards, "cpu")}


def _hook_as_on_cards(model: Any, stages: int) -> None:
    """Make a pipeline on a CPU rehearse accelerate's wrappers, which it gives only to a model on several devices."""
    from accelerate import dispatch_model

    on_cpu = dict.fromkeys(device_map(model, stages), "cpu")
    dispatch_model(model, on_cpu, skip_keys=model._skip_keys_device_placement, force_hooks=True)


def device_map(model: Any, cards: int, reserved: int = 0) -> dict[str, int]:
    """Assign consecutive blocks to cards, so that all hold about equal bytes.

    All else is on the first card, with the edits.
    """
    decoder = model.get_decoder()
    blocks = decoder.layers if hasattr(decoder, "layers") else decoder.h
    path = next(name for name, module in model.named_modules() if module is blocks)
    placed: dict[str, int] = {}
    parent, prefix = model, ""
    for step in path.split("."):
        leaves = *parent.named_parameters(recurse=False), *parent.named_buffers(recurse=False)
        placed |= {prefix + name: 0 for name, _ in (*parent.named_children(), *leaves) if name != step}
        parent, prefix = getattr(parent, step), f"{prefix}{step}."
    sizes = [weight_bytes(block, model.config, f"{prefix}{index}") for index, block in enumerate(blocks)]
    total = weight_bytes(model, model.config) + reserved
    filled = total - sum(sizes)
    for index, size in enumerate(sizes):
        placed[f"{prefix}{index}"] = (filled + size // 2) * cards // total
        filled += size
    return placed
