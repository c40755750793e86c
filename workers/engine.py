"""What every engine offers, and how one is started on a loaded model. Engines know nothing of Ray or of files."""

import gc
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Protocol

import torch
from transformers import AutoTokenizer

from ..lens.lens import Lens
from ..lens.template_lens import TemplateLens
from ..schemas.runtime.hardware import Site
from ..schemas.runtime.lens_trials import AssessSetup, ExpertSetup, FitSetup, TemplateSetup
from ..schemas.runtime.spellings import PhraseSpellings, Spellings
from ..schemas.runtime.trials import EngineProgress, GenerateSetup, LensSetup, Setup, Unit, VllmSetup
from .devices.memory import limits_for
from .hooked.hooked_engine import HookedEngine
from .hooked.step.graphs import Graphs
from .lens_engines.assess_engine import AssessEngine
from .lens_engines.fit_engine import FitEngine
from .lens_engines.jpp_engine import JppEngine
from .lens_engines.template_engine import TemplateEngine
from .model.model_adapter import ModelAdapter
from .model.model_loading import load_model
from .outputs import Detokenise
from .vllm.vllm_engine import VllmEngine

_LENS_ENGINES: dict[type, Any] = {
    FitSetup: FitEngine,
    ExpertSetup: JppEngine,
    AssessSetup: AssessEngine,
    TemplateSetup: TemplateEngine,
}


class Engine(Protocol):
    """Turns units of trials into outputs, a step at a time."""

    @property
    def has_room(self) -> bool:
        """Whether it wants another unit now."""

    def add(self, unit: Unit) -> None:
        """Queue a unit."""

    def step(self) -> EngineProgress:
        """Do a little work, and return how much, with the units that it finished."""


def start_engine(setup: Setup, matrices: Mapping[int, Any] | None, site: Site) -> Engine:
    """Load the model and start the setup's engine. `matrices` are the lens's, as arrays; None is the logit lens."""
    return LoadedModel(setup, matrices, site).engine


class LoadedModel:
    """A model on a replica's devices, and the engine that runs on it now."""

    engine: Engine

    def __init__(self, setup: Setup, matrices: Mapping[int, Any] | None, site: Site) -> None:
        self._source, self._site = setup.model, site
        if isinstance(setup, VllmSetup):
            self.engine = VllmEngine(setup, site.placement, self._detokenise)
        else:
            self._model = load_model(setup.model, site, lens_bytes(setup, matrices))
            self._start(setup, matrices)

    def change(self, setup: Setup, matrices: Mapping[int, Any] | None) -> None:
        """Make the idle engine ready for another stage on the same weights. vLLM takes nothing from its stage."""
        if isinstance(setup, VllmSetup):
            return
        if isinstance(self.engine, HookedEngine) and isinstance(setup, GenerateSetup) and self._suits(setup, matrices):
            if self._site.placement.gpu:  # There may be no room for both lenses.
                self.engine.change_lens(Lens(self._adapter.head, None))
            self.engine.change_lens(self._lens(setup, matrices))
            self.engine.limits = self._first_limits  # The last stage may have halved them.
            return
        if isinstance(self.engine, HookedEngine):
            self.engine.close()
        del self.engine, self._adapter
        gc.collect()  # The next engine sizes its batch by the memory that is free.
        self._start(setup, matrices)

    def _suits(self, setup: GenerateSetup, matrices: Mapping[int, Any] | None) -> bool:
        """Say whether the hooked engine can take this lens without starting again.

        On a card its first lens decided how much memory the cache has, and whether captured edits were checked.
        """
        unchecked = _has_layers(matrices) and not self._had_layers
        return not self._site.placement.gpu or (lens_bytes(setup, matrices) <= self._lens_bytes and not unchecked)

    def _start(self, setup: GenerateSetup | LensSetup, matrices: Mapping[int, Any] | None) -> None:
        """Start an engine on a new adapter, since an old one's head keeps tensors made without gradients."""
        self._adapter = ModelAdapter(self._model, self._source.vocabulary)
        if isinstance(setup, LensSetup):
            self.engine = _LENS_ENGINES[type(setup)](self._adapter, setup, matrices or {}, self._site)
        else:
            engine = start_hooked(self._adapter, self._lens(setup, matrices), self._detokenise, self._site)
            self.engine, self._first_limits = engine, engine.limits
            self._lens_bytes, self._had_layers = lens_bytes(setup, matrices), _has_layers(matrices)

    def _lens(self, setup: GenerateSetup, matrices: Mapping[int, Any] | None) -> Lens:
        device = self._adapter.device
        tensors = None if matrices is None else _on(device, matrices)
        vectors = {name: _on(device, by_layer) for name, by_layer in setup.vectors.items()}
        if setup.phrases and tensors:
            return TemplateLens(
                self._adapter.head, tensors, vectors=vectors, token_of=PhraseSpellings(setup.phrases).token
            )
        token_of = Spellings(self._tokenizer, self._source.vocabulary).token
        return Lens(self._adapter.head, tensors, setup.fold_gain, setup.centre, setup.masked, vectors, token_of)

    @cached_property
    def _tokenizer(self) -> Any:
        return AutoTokenizer.from_pretrained(self._source.folder)

    @cached_property
    def _detokenise(self) -> Detokenise:
        return partial(self._tokenizer.decode, clean_up_tokenization_spaces=False)


def change_vectors(engine: HookedEngine, vectors: Mapping[str, Mapping[int, Any]]) -> None:
    """Give an idle engine other vectors, and leave its lens's matrices on the device."""
    device = engine.lens.head.weight.device
    engine.change_lens(
        replace(engine.lens, vectors={name: _on(device, by_layer) for name, by_layer in vectors.items()})
    )


def _has_layers(matrices: Mapping[int, Any] | None) -> bool:
    """Say whether a stage has a lens: the logit lens (None) has every layer, and no lens has none."""
    return matrices is None or len(matrices) > 0


def lens_bytes(setup: Setup, matrices: Mapping[int, Any] | None) -> int:
    """Return what the lens takes of a replica's first device.

    A fit or an assessment keeps its matrices in main memory.
    """
    return sum(matrix.nbytes for matrix in matrices.values()) if matrices and isinstance(setup, GenerateSetup) else 0


def start_hooked(adapter: ModelAdapter, lens: Lens, detokenise: Detokenise, site: Site) -> HookedEngine:
    """Start the hooked engine, with CUDA graphs wherever a rank has one card: a graph can't span a pipeline's."""
    engine = HookedEngine(adapter, lens, detokenise, limits_for(adapter.model, site))
    if site.graphs and site.placement.gpu and site.placement.devices == site.ranks:
        engine.use_graphs(Graphs(adapter.device))
    return engine


def _on(device: torch.device, arrays: Mapping[int, Any]) -> dict[int, torch.Tensor]:
    distinct = {id(array): array for array in arrays.values()}  # One vector may serve every layer.
    tensors = {key: torch.tensor(array, device=device) for key, array in distinct.items()}
    return {layer: tensors[id(array)] for layer, array in arrays.items()}
