"""A model's files, and what planning must know of it. Weights are fetched only for a run."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars, enable_progress_bars
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoTokenizer, GenerationConfig

from ...schemas.errors import HUB_ADVICE, InputError, about, downloading, first_line, quote
from ...schemas.runtime.families import context_length
from ...schemas.runtime.quantisation import stays_packed
from ...schemas.runtime.records import ModelRecord
from ...schemas.runtime.trials import ADAPTER_CONFIG, MODEL_FILES, WEIGHT_FILES, ModelSource, digest
from ...schemas.runtime.weight_files import checksum_of, missing_weights, weight_files
from ...schemas.spec.model_spec import ModelSpec
from .weights.adapter_files import AdapterFiles
from .weights.model_support import check_quantisation

ADAPTER_DECISION = "model.adapter (its commit, or its files' hash)"
"""The path of the adapter among a cell's settings. A model without one has no such path."""
_MERGE_ROUNDS = (
    "The adapter is merged into bfloat16 weights, which round away much of a change of under 1%. "
    "If the fine-tuning was light, compare with `dtype: float32`."
)


def model_name(model_id: str, adapter_revision: str | None) -> str:
    """Return a model's id, with its adapter's revision if it has one."""
    return model_id + (f" with the adapter {adapter_revision[:12]}" if adapter_revision else "")


class Checkpoint:
    """A model's configuration and tokenizer, from a folder or the Hub, at one revision and precision."""

    def __init__(self, spec: ModelSpec, earlier: ModelRecord | None, gpu: bool) -> None:
        """A job that has run before keeps its revision and precision, where the spec leaves them open."""
        self.spec = spec
        self.local = os.path.isabs(spec.id)  # noqa: PTH117
        before = earlier.provenance if earlier and earlier.provenance["model_id"] == spec.id else {}
        default = before.get("dtype") or ("bfloat16" if gpu else "float32")
        self.dtype: str = default if spec.dtype == "auto" else spec.dtype
        revision = spec.revision or before.get("model_revision")
        self.folder = Path(spec.id) if self.local else self._download(revision, MODEL_FILES)
        self._folder_hash = cache(self._hash_folder)  # Copies of this checkpoint share it.
        if (self.folder / ADAPTER_CONFIG).is_file():  # transformers would apply it, and nothing would record that.
            raise InputError(
                f"{quote(spec.id)} holds an adapter. Name it as `{{id: BASE, adapter: ...}}`, where the base model has "
                f"a folder without {ADAPTER_CONFIG}. If these weights are merged already, remove that file."
            )
        if not (self.folder / "config.json").is_file():
            raise InputError(f"{quote(spec.id)} is not a transformers model: there is no config.json.")

        whole, self.tokenizer = self.read_config(), self._load(AutoTokenizer)
        if type(whole) not in MODEL_FOR_CAUSAL_LM_MAPPING or whole.is_encoder_decoder:
            raise InputError(f"the model family {quote(whole.model_type)} is not supported: it is no causal model.")
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise InputError(f"{quote(spec.id)} has no tokenizer files. Save the tokenizer beside the model.")
        check_quantisation(whole)
        self.adapter: AdapterFiles | None = None
        if spec.adapter:
            with about("adapter"):
                same = before.get("adapter") == spec.adapter
                self.adapter = AdapterFiles(spec.adapter, before["adapter_revision"] if same else None)
                self._follow_tokenizer_of(self.adapter)
        config = whole.get_text_config()
        self.depth: int = config.num_hidden_layers
        self.width: int = config.hidden_size
        self.context: int | None = context_length(config)
        self.vocabulary: int = min(len(self.tokenizer), config.vocab_size)

        holders = [whole, config, self.tokenizer]
        if (self.folder / "generation_config.json").is_file():
            holders.append(self._load(GenerationConfig))
        stops = (getattr(holder, "eos_token_id", None) for holder in holders)
        ids = {token for stop in stops for token in (stop if isinstance(stop, list) else [stop])}
        self.stop_ids: tuple[int, ...] = tuple(sorted(token for token in ids if token is not None))

    def _follow_tokenizer_of(self, adapter: AdapterFiles) -> None:
        """Take the chat template and the end token that were saved with an adapter, which was trained on those."""
        if not (adapter.folder / "tokenizer_config.json").is_file():
            return
        theirs, ours = self._load(AutoTokenizer, adapter.folder), self.tokenizer.get_vocab()
        # Training often adds a token for padding, which no prompt has.
        used = {text: n for text, n in theirs.get_vocab().items() if text in ours or text != theirs.pad_token}
        if used != ours:
            raise InputError(
                f"the tokenizer of {adapter.name!r} has other tokens than the model's. "
                "Merge the two with peft's `merge_and_unload`, and name the result's folder as the model."
            )
        self.tokenizer.chat_template = theirs.chat_template or self.tokenizer.chat_template
        self.tokenizer.eos_token = theirs.eos_token or self.tokenizer.eos_token

    @property
    def warnings(self) -> list[str]:
        """What a user should be told of the adapter."""
        if not self.adapter:
            return []
        rounded = self.dtype == "bfloat16" and not stays_packed(self.read_config())
        return self.adapter.warnings_for(self.spec.id) + [_MERGE_ROUNDS] * rounded

    def read_config(self) -> Any:
        """Return a fresh copy of the model's transformers configuration."""
        return self._load(AutoConfig)

    def _load(self, reader: Any, folder: Path | None = None) -> Any:
        options = {} if reader is GenerationConfig else {"trust_remote_code": False}
        try:
            return reader.from_pretrained(folder or self.folder, **options)
        except Exception as error:  # Each file's reader raises its own classes.
            raise InputError(f"{quote(str(folder or self.spec.id))} can't be read: {first_line(error)}") from None

    def _download(self, revision: str | None, patterns: list[str]) -> Path:
        (enable_progress_bars if patterns != MODEL_FILES and os.isatty(2) else disable_progress_bars)()
        remedy = f"Check its id and revision, {HUB_ADVICE}; or name a folder."
        with downloading(f"can't download the model {quote(self.spec.id)}", remedy):
            # The commit is the one that the configuration came from, as in transformers' own loaders.
            commit = Path(hf_hub_download(self.spec.id, "config.json", revision=revision)).parent.name
            folder = snapshot_download(self.spec.id, revision=commit, allow_patterns=patterns, ignore_patterns="*/*")
        return Path(folder)

    @property
    def revision(self) -> str:
        """The Hub's commit, or a hash of a folder's configuration and weights."""
        return self._folder_hash() if self.local else self.folder.name

    @property
    def name(self) -> str:
        """Its `model_name`, which unlike its revision needs no hash of a folder's weights."""
        return model_name(self.spec.id, self.adapter.revision if self.adapter else None)

    @property
    def weights_identity(self) -> str:
        """What tells these weights from all others: the revision, with the adapter's if there is one."""
        return digest(self.revision, self.adapter.revision) if self.adapter else self.revision

    def _hash_folder(self) -> str:
        return digest(list(map(checksum_of, [self.folder / "config.json", *sorted(self.folder.glob(WEIGHT_FILES))])))

    def fetch(self) -> None:
        """Download the weights of a model on the Hub, and refuse any model that lacks some."""
        if not self.local:
            self._download(self.revision, [WEIGHT_FILES, *weight_files(self.folder)])
        if not (missing := missing_weights(self.folder)):
            return
        if not any(self.folder.glob("*.safetensors")):
            raise InputError(
                f"the model {quote(self.spec.id)} has no weights in safetensors here. "
                "Download them with HF_HUB_OFFLINE unset, or convert them with `save_pretrained`."
            )
        raise InputError(
            f"the model {quote(self.spec.id)} lacks {quote(missing)} of its weights here. "
            + ("Copy the whole folder again." if self.local else "Download the rest with HF_HUB_OFFLINE unset.")
        )

    @property
    def source(self) -> ModelSource:
        """What a replica needs in order to load the model."""
        revision, adapter = None if self.local else self.revision, self.adapter.source if self.adapter else None
        return ModelSource(self.spec.id, str(self.folder), self.dtype, self.vocabulary, revision, adapter)

    @property
    def adapter_provenance(self) -> dict[str, str]:
        """What a job's record and a lens's file say of the adapter, which is nothing if there is none."""
        return {"adapter": self.adapter.name, "adapter_revision": self.adapter.revision} if self.adapter else {}

    @property
    def provenance(self) -> dict[str, Any]:
        """What a job's record says of the model."""
        own = {"model_id": self.spec.id, "model_revision": self.revision, "dtype": self.dtype, "depth": self.depth}
        return own | self.adapter_provenance

    @property
    def decisions(self) -> dict[str, Any]:
        """The model's settings that stored results depend on, by their path in the spec."""
        revision = "model (its files' hash)" if self.local else "model.revision"
        adapter = {ADAPTER_DECISION: self.adapter.revision} if self.adapter else {}
        return {revision: self.revision, "model.dtype": self.dtype} | adapter

    def check_ids(self, ids: tuple[int, ...], more: int = 0) -> None:
        """Refuse a prompt that the model can't read, with room for `more` new tokens."""
        if self.context and len(ids) + more > self.context:
            length = f"{len(ids)} tokens" + (f" and max_new_tokens {more}" if more else "")
            raise InputError(f"the prompt is too long: {length} exceed the model's {self.context} positions.")
        if max(ids, default=0) >= self.vocabulary:
            token = self.tokenizer.decode([max(ids)])
            raise InputError(f"the prompt has the token {quote(token)}, which the model lacks.")
