"""The plain data that goes to an engine and comes back.

A trial is complete: an edit that needs another run carries that run's definition, so any trial can run alone.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from ..edits.interface.edit import Edit
from .recordings import Readout, Recordings

EngineName = Literal["hooked", "vllm"]

# What is fetched of a model on the Hub.
MODEL_FILES = ["*.json", "*.jinja", "merges.txt", "*.model"]
WEIGHT_FILES = "model*.safetensors"
ADAPTER_CONFIG = "adapter_config.json"


class Key(NamedTuple):
    """A trial's identity within one job and model."""

    item: str
    format: str
    condition: str
    seed: int = 0
    sample: int = 0
    window_start: int = -1

    @property
    def cell(self) -> str:
        """The name of its cell, as `format.condition`."""
        return f"{self.format}.{self.condition}"


@dataclass(frozen=True)
class Sampling:
    """How one trial's tokens are drawn, where decoding is not greedy."""

    temperature: float
    top_p: float
    top_k: int | None
    key: int
    """The seed of its draws, made from the job's seed, the item, the format and the sample's number."""


@dataclass(frozen=True)
class Decoding:
    """How a trial's text is written and ended: greedily, unless it has `sampling`.

    Nothing but these settings shapes or ends the text. With 0 new tokens the trial only reads its prompt.
    """

    max_new_tokens: int
    stop_ids: tuple[int, ...] = ()
    stop: tuple[str, ...] = ()
    sampling: Sampling | None = None


@dataclass(frozen=True)
class Trial:
    """One item in one format under one condition and seed: token ids, a resolved edit, and what to record."""

    key: Key
    prompt_ids: tuple[int, ...]
    decoding: Decoding
    edit: Edit | None = None
    forced: tuple[int, ...] = ()
    """Tokens that are fed back in place of the engine's own choices, which it still reports.

    A trial that writes nothing reads them at once, and scores each but the first.
    """
    candidates: tuple[int, ...] = ()
    """Tokens to score as the prompt's next."""
    readout: Readout | None = None
    record_edits: bool = False
    likeliest: int = 0
    """Where it scores: how many of the likeliest next tokens to return too."""
    kl: bool = False
    """Whether to measure how far the edit has moved the next token's distribution, wherever one is scored or chosen."""
    continuations: tuple[tuple[int, ...], ...] = ()
    """Sequences of tokens to score as what follows the prompt."""

    @property
    def item(self) -> str:
        return self.key.item

    @property
    def recorded(self) -> bool:
        """Whether something is kept of each position that it reads."""
        return bool(self.readout or self.record_edits)

    @property
    def scores(self) -> bool:
        """Whether it scores given tokens."""
        return bool(self.candidates or self.continuations or (self.forced and not self.decoding.max_new_tokens))

    @property
    def branches(self) -> list[tuple[int, ...]]:
        """The different continuations that have a token to read, as one of a single token has not."""
        return [tokens for tokens in dict.fromkeys(self.continuations) if len(tokens) > 1]

    @property
    def length(self) -> int:
        """The most positions in any one sequence of it."""
        return len(self.prompt_ids) + max([self.decoding.max_new_tokens or len(self.forced), *map(len, self.branches)])

    @property
    def work(self) -> int:
        """The most positions that it can read, by which progress is measured."""
        own = len(self.prompt_ids) + (self.decoding.max_new_tokens or len(self.forced))
        return own + sum(len(self.prompt_ids) + len(tokens) for tokens in self.branches) if self.continuations else own


@dataclass(frozen=True)
class Generation:
    """What an engine returns for one trial: its tokens and text, and whatever it recorded."""

    key: Key
    engine: EngineName
    token_ids: tuple[int, ...]
    text: str
    finish_reason: Literal["stop", "length"]
    edit_share: float
    recordings: Recordings | None = None
    unusable: str | None = None
    """Why the trial was not run, and its item must be dropped."""


@dataclass(frozen=True)
class Unit:
    """Some items' pending work: the grain of scheduling and commit."""

    name: str
    trials: tuple[Any, ...]
    """`Trial`s, or their like from `lens_trials.py`."""

    @property
    def items(self) -> list[str]:
        """The ids of its items, each once and in order."""
        return list(dict.fromkeys(trial.item for trial in self.trials))

    @property
    def work(self) -> int:
        """Its share of the progress bar."""
        return sum(trial.work for trial in self.trials)

    def without(self, items: Collection[str]) -> "Unit":
        """Return the unit without these items' trials."""
        return Unit(self.name, tuple(trial for trial in self.trials if trial.item not in items))


@dataclass(frozen=True)
class AdapterSource:
    """Where a replica finds a LoRA adapter."""

    name: str
    folder: str
    weights: str
    """The name of its file of weights."""
    revision: str | None = None
    """The Hub's commit, by which a node that lacks the folder fetches it."""
    checksum: str | None = None
    """The hash of that file when the job was planned. A run of training may write the folder again."""


@dataclass(frozen=True)
class ModelSource:
    """Where a replica finds a model, and the precision in which to load it."""

    name: str
    folder: str
    dtype: str
    vocabulary: int
    """The tokenizer's size. The head may have more rows, which are padding."""
    revision: str | None = None
    """The Hub's commit, by which a node that lacks the folder fetches it."""
    adapter: AdapterSource | None = None


@dataclass(frozen=True)
class GenerateSetup:
    """What a replica of the hooked engine needs to run trials, besides the lens's matrices."""

    engine: ClassVar[EngineName] = "hooked"
    model: ModelSource
    fold_gain: bool = False
    centre: bool = False
    masked: tuple[int, ...] = ()
    """The tokens that a readout of words leaves out."""
    vectors: Mapping[str, Mapping[int, Any]] = field(default_factory=dict)
    """The vectors of probes and files, as arrays by name and layer."""
    phrases: tuple[str, ...] = ()
    """The phrases of a template lens, whose matrices have a row for each."""


@dataclass(frozen=True)
class VllmSetup:
    """What a replica needs to start vLLM."""

    engine: ClassVar[EngineName] = "vllm"
    model: ModelSource
    length: int
    """The length of the longest trial, in tokens."""


@dataclass(frozen=True)
class LensSetup:
    """The base of the setups that fit or assess a lens, which are in `lens_trials.py`."""

    engine: ClassVar[EngineName] = "hooked"
    model: ModelSource


Setup = GenerateSetup | VllmSetup | LensSetup


@dataclass(frozen=True)
class EngineProgress:
    """What an engine has done since it was last asked."""

    finished: dict[str, Any]
    """By unit name: its `Generation`s, or a fit's sums."""
    work: int = 0
    """Positions read or no longer needed, out of the prompt's and `max_new_tokens` for each trial."""
    tokens: int = 0
    failed: dict[str, dict[str, str]] = field(default_factory=dict)
    """By the name of a finished unit: the error of each item that is missing from its output."""


@dataclass(frozen=True)
class ReplicaReport:
    """A replica's answer to the driver."""

    progress: EngineProgress
    has_room: bool
    peak_memory: int
    """The most memory used, in bytes: the card's on a GPU, else the process's."""
    warning: str | None = None
    kernels: str = ""
    """The kernels that the hooked engine chose at load."""


def digest(*values: Any) -> str:
    """Return a hash of plain data and dataclasses, which stored rows rely on from one release to the next.

    A field at its default is left out, so that adding a field with a default changes no hash. So is one that `==`
    ignores.
    """

    def plain(value: Any) -> dict[str, Any]:
        if not is_dataclass(value):
            raise TypeError(f"can't hash {type(value)}")
        compared = (f for f in fields(value) if f.compare)
        chosen = {f.name: getattr(value, f.name) for f in compared if getattr(value, f.name) != f.default}
        return {"edit": getattr(value, "edit", None), **chosen}

    return hashlib.sha256(json.dumps(values, default=plain, sort_keys=True).encode()).hexdigest()[:32]
