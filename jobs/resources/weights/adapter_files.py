"""A LoRA adapter's files, from a folder or the Hub, checked against the model that it is to change."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download

from ....lens.files.model_names import compare_models
from ....schemas.errors import HUB_ADVICE, InputError, downloading, first_line, quote
from ....schemas.runtime.trials import ADAPTER_CONFIG, MODEL_FILES, AdapterSource, digest
from ....schemas.runtime.weight_files import checksum_of

_WEIGHTS = "adapter_model.safetensors", "adapter_model.bin"
# With these, the adapted model is no longer the same layers with other weights.
_REFUSED = {"alora_invocation_tokens": "acts only after certain tokens", "layer_replication": "repeats layers"}
# These change the base's weights too, by a step that can't be repeated exactly at load.
_UNREPEATABLE = "pissa_niter", "lora_ga", "corda", "loftq"


class AdapterFiles:
    """An adapter in peft's layout, at one revision. Its files are small, so planning fetches them all."""

    def __init__(self, name: str, commit: str | None = None) -> None:
        """`name` is a folder's absolute path, or a Hub id with or without `@revision`. A `commit` pins the latter."""
        self.name, self.local = name, os.path.isabs(name)  # noqa: PTH117
        self._repository, _, revision = (name, "", "") if self.local else name.partition("@")
        self.folder = Path(name) if self.local else self._download(revision or commit)
        weights = next((file for file in _WEIGHTS if (self.folder / file).is_file()), None)
        if not weights or not (self.folder / ADAPTER_CONFIG).is_file():
            raise InputError(
                f"{name!r} is no adapter in peft's layout: it needs {ADAPTER_CONFIG} and {_WEIGHTS[0]}, which "
                "`save_pretrained` writes."
            )
        self._weights, self._config = weights, self._read_config()

    def _download(self, revision: str | None) -> Path:
        remedy = f"Check its id and revision, {HUB_ADVICE}; or name a folder."
        with downloading(f"can't download the adapter {quote(self.name)}", remedy):
            commit = Path(hf_hub_download(self._repository, ADAPTER_CONFIG, revision=revision)).parent.name
            files = [*MODEL_FILES, *_WEIGHTS]
            return Path(
                snapshot_download(self._repository, revision=commit, allow_patterns=files, ignore_patterns="*/*")
            )

    def _read_config(self) -> dict[str, Any]:
        try:
            config = dict(json.loads((self.folder / ADAPTER_CONFIG).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"the {ADAPTER_CONFIG} of {self.name!r} can't be read: {first_line(error)}") from None
        if config.get("peft_type") != "LORA":
            raise InputError(f"{self.name!r} is of the type {quote(config.get('peft_type'))}. Only LoRA is supported.")
        for option, effect in _REFUSED.items():
            if config.get(option):
                raise InputError(f"{self.name!r} {effect} ({option}), which is not supported.")
        if (start := str(config.get("init_lora_weights"))).lower().startswith(_UNREPEATABLE):
            raise InputError(
                f"{self.name!r} was initialised by {quote(start)}, which changed its base in a way that can't be "
                "repeated. Save it as a plain LoRA, with peft's `path_initial_model_for_weight_conversion`."
            )
        return config

    @cached_property
    def _checksum(self) -> str:
        return checksum_of(self.folder / self._weights)

    @cached_property
    def revision(self) -> str:
        """The Hub's commit, or a hash of a folder's configuration and weights."""
        if not self.local:
            return self.folder.name
        targets = self._config.get("target_modules")  # peft writes them from a set, in any order.
        in_order = {"target_modules": sorted(map(str, targets))} if isinstance(targets, list) else {}
        return digest(self._config | in_order, self._checksum)

    @property
    def source(self) -> AdapterSource:
        """What a replica needs in order to load it."""
        revision = None if self.local else self.revision
        return AdapterSource(self._repository, str(self.folder), self._weights, revision, self._checksum)

    def warnings_for(self, model: str) -> list[str]:
        """Return a warning if the adapter names another model as its base."""
        base = self._config.get("base_model_name_or_path")
        if not base or compare_models(str(base), model) == "same":
            return []
        return [
            f"The adapter {quote(self.name)} was trained on {quote(base)}, and is applied to {quote(model)}. "
            "Unless those have the same weights, this is not the model that was trained."
        ]
