"""Applies a LoRA adapter to a loaded model, by peft, and refuses one that does not wholly fit it."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download

from ...schemas.errors import InputError, downloading, first_line, quote
from ...schemas.runtime.quantisation import stays_packed
from ...schemas.runtime.trials import ADAPTER_CONFIG, AdapterSource
from ...schemas.runtime.weight_files import checksum_of


def fetch_adapter(adapter: AdapterSource) -> AdapterSource:
    """Download the adapter if this node lacks it, and return its source with this node's folder."""
    files = [ADAPTER_CONFIG, adapter.weights]
    if all(Path(adapter.folder, name).is_file() for name in files):
        return adapter
    if not adapter.revision:
        raise InputError(f"the adapter {quote(adapter.folder)} is not on this node. Copy it there, or name a Hub id.")
    remedy = "Check its network and HF_TOKEN, or put the adapter in its cache."
    with downloading(f"this node can't download the adapter {quote(adapter.name)}", remedy):
        return replace(adapter, folder=snapshot_download(adapter.name, revision=adapter.revision, allow_patterns=files))


def with_adapter(model: Any, adapter: AdapterSource) -> Any:
    """Return the model with the adapter merged into its weights, so that it costs nothing at each step.

    Quantised weights would round most of it away, so beside those it stays as layers of its own.
    """
    from peft import PeftConfig, PeftModel

    if adapter.checksum not in (None, checksum_of(Path(adapter.folder, adapter.weights))):
        raise InputError(f"the adapter {quote(adapter.name)} is not what it was when the job was planned.")
    try:
        with warnings.catch_warnings(action="ignore"):
            embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
            adapted = PeftModel(model, PeftConfig.from_pretrained(adapter.folder))
            _untie_if_adapted(model, embedding, head)
            loading = adapted.load_adapter(adapter.folder, "default", torch_device="cpu")
            misfits = [*loading.unexpected_keys, *loading.missing_keys]
            model = adapted.get_base_model() if stays_packed(model.config) else adapted.merge_and_unload()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # peft, torch and the file's reader each raise their own classes.
        cause = " ".join(str(error).split())[:300] or first_line(error)
        raise InputError(f"the adapter {quote(adapter.name)} can't be applied to this model: {cause}") from error
    if misfits:  # peft would only warn, and leave those layers as they were.
        raise InputError(
            f"the adapter {quote(adapter.name)} does not fit this model: {len(misfits)} weights are in one and not in "
            f"the other, such as {misfits[0]!r}. Name the model that it was trained on."
        )
    tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = tied  # For a saved copy.
    return model


def names_a_wrapper(adapter: AdapterSource) -> bool:
    """Say whether the adapter was trained on a multimodal wrapper, whose names for the text model's weights it has."""
    from peft import load_peft_weights

    return any(".language_model." in name for name in load_peft_weights(adapter.folder, "cpu"))


def _untie_if_adapted(model: Any, embedding: Any, head: Any) -> None:
    """Give the head its own weights if peft has wrapped it or the embedding, or a merge would change both."""
    adapted = model.get_input_embeddings() is not embedding or model.get_output_embeddings() is not head
    if adapted and head.weight is embedding.weight:
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
