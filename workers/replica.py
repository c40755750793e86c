"""One rank of a replica, which most often is the whole replica. `placement.py` makes it a Ray actor."""

from __future__ import annotations

import gc
import os
import resource
import sys
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import torch
from transformers import AutoTokenizer

from ..lens.directions import Lens
from ..schemas.errors import RunError
from ..schemas.hardware import LINK_ADVICE, Site
from ..schemas.lens_work import AssessSetup, ExpertSetup, FitSetup
from ..schemas.trials import GenerateSetup, LensSetup, Progress, Report, Setup, Unit, VllmSetup
from . import ranks
from .assessor import Assessor
from .decoder import Decoder
from .experts import ExpertEngine
from .fitter import Fitter
from .graphs import Graphs
from .hooked import HookedEngine
from .links import check_links
from .loading import fetch, load_model
from .memory import keep_few_kernels, limits_for
from .outputs import Detokenise
from .vllm_engine import VllmEngine

# Long enough to hide the round trip to the driver, short enough for a lively progress bar.
_REPORT_SECONDS = 0.5
_LENS_ENGINES: dict[type, Any] = {FitSetup: Fitter, ExpertSetup: ExpertEngine, AssessSetup: Assessor}


class Engine(Protocol):
    @property
    def has_room(self) -> bool: ...

    def add(self, unit: Unit) -> None: ...

    def step(self) -> Progress: ...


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
                self.engine.change_lens(Lens(self._decoder.head, None))
            self.engine.change_lens(self._lens(setup, matrices))
            self.engine.limits = self._first_limits  # The last stage may have halved them.
            return
        if isinstance(self.engine, HookedEngine):
            self.engine.close()
        del self.engine, self._decoder
        gc.collect()  # The next engine sizes its batch by the memory that is free.
        self._start(setup, matrices)

    def _suits(self, setup: GenerateSetup, matrices: Mapping[int, Any] | None) -> bool:
        """Whether the hooked engine can take this lens, or must start again.

        On a card its first lens decided how much memory the cache has, and whether captured edits were checked.
        """
        unchecked = _has_layers(matrices) and not self._had_layers
        return not self._site.placement.gpu or (lens_bytes(setup, matrices) <= self._lens_bytes and not unchecked)

    def _start(self, setup: GenerateSetup | LensSetup, matrices: Mapping[int, Any] | None) -> None:
        """Each engine gets a decoder of its own, since a head keeps tensors that were made without gradients."""
        self._decoder = Decoder(self._model, self._source.vocabulary)
        if isinstance(setup, LensSetup):
            self.engine = _LENS_ENGINES[type(setup)](self._decoder, setup, matrices or {}, self._site)
        else:
            engine = start_hooked(self._decoder, self._lens(setup, matrices), self._detokenise, self._site)
            self.engine, self._first_limits = engine, engine.limits
            self._lens_bytes, self._had_layers = lens_bytes(setup, matrices), _has_layers(matrices)

    def _lens(self, setup: GenerateSetup, matrices: Mapping[int, Any] | None) -> Lens:
        device = self._decoder.device
        tensors = None if matrices is None else _on(device, matrices)
        vectors = {name: _on(device, own) for name, own in setup.vectors.items()}
        return Lens(self._decoder.head, tensors, setup.fold_gain, setup.centre, setup.masked, vectors)

    @cached_property
    def _detokenise(self) -> Detokenise:
        return partial(AutoTokenizer.from_pretrained(self._source.folder).decode, clean_up_tokenization_spaces=False)


def _has_layers(matrices: Mapping[int, Any] | None) -> bool:
    """The logit lens has every layer, and a stage that uses no lens gets none."""
    return matrices is None or len(matrices) > 0


def lens_bytes(setup: Setup, matrices: Mapping[int, Any] | None) -> int:
    """What the lens takes of a replica's first device. A fit or an assessment keeps its matrices in main memory."""
    return sum(matrix.nbytes for matrix in matrices.values()) if matrices and isinstance(setup, GenerateSetup) else 0


def start_hooked(decoder: Decoder, lens: Lens, detokenise: Detokenise, site: Site) -> HookedEngine:
    """With CUDA graphs wherever a rank has one card: a graph can't span a pipeline's."""
    engine = HookedEngine(decoder, lens, detokenise, limits_for(decoder.model, site))
    if site.graphs and site.placement.gpu and site.placement.devices == site.ranks:
        engine.use_graphs(Graphs(decoder.device))
    return engine


def _on(device: torch.device, arrays: Mapping[int, Any]) -> dict[int, torch.Tensor]:
    return {layer: torch.tensor(array, device=device) for layer, array in arrays.items()}


class Rank:
    """The driver calls `fetch`, `join` and `load` once each, on every rank, and then `add` and `work`.

    Each later stage that can use the replica begins with `change`.
    """

    def __init__(self, setup: Setup, site: Site) -> None:
        self._setup, self._site = setup, site

    def fetch(self) -> str:
        """Get the model's files onto this node, and say which cards Ray has given this rank."""
        self._setup = replace(self._setup, model=fetch(self._setup.model))
        return os.environ.get("CUDA_VISIBLE_DEVICES", "")

    def join(self, cards: list[str]) -> None:
        site = self._site
        if site.placement.gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(cards)  # NCCL uses NVLink only between cards that it sees.
        keep_few_kernels()
        torch.set_num_threads(max(int(site.cores), 1))
        if site.ranks > 1:
            ranks.join(site)
        self._link = check_links(site, self._setup.engine)

    def load(self, matrices: Mapping[int, Any] | None) -> str:
        """Start the engine, and name the hardware."""
        self._loaded = LoadedModel(self._setup, matrices, self._site)
        return self._hardware()

    def change(self, setup: Setup, matrices: Mapping[int, Any] | None) -> str:
        """Make the loaded model ready for another stage, and name the hardware."""
        self._setup = replace(setup, model=self._setup.model)  # With this node's folder.
        self._loaded.change(self._setup, matrices)
        self._forget_peak_memory()
        return self._hardware()

    @property
    def _engine(self) -> Engine:
        return self._loaded.engine

    def _hardware(self) -> str:
        site = self._site
        device = torch.cuda.get_device_name() if site.placement.gpu else f"CPU, {torch.get_num_threads()} threads"
        if site.placement.devices == 1:
            return device
        return ", ".join(filter(None, [f"{site.placement.devices} x {device}", site.placement.parallel, self._link]))

    def add(self, unit: Unit) -> Report:
        self._engine.add(unit)
        return self._report(Progress({}))

    def work(self) -> Report:
        """Step until a unit is finished or a report is due."""
        deadline, work, tokens = time.monotonic() + _REPORT_SECONDS, 0, 0
        while True:
            step = self._engine.step()
            work, tokens = work + step.work, tokens + step.tokens
            own = 0 if isinstance(self._setup, LensSetup) else zlib.crc32(repr(_choices(step)).encode())
            early, lowest, highest = ranks.least(time.monotonic() < deadline, own, -own)
            if lowest != -highest:
                raise RunError(f"the ranks of a replica chose different tokens. {LINK_ADVICE}")
            if step.finished or not early:
                return self._report(replace(step, work=work, tokens=tokens))

    def _report(self, progress: Progress) -> Report:
        if self._site.placement.gpu:
            peak = max(map(torch.cuda.max_memory_allocated, range(torch.cuda.device_count())))
        else:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        engine = self._engine
        warning, kernels = (engine.warning, engine.kernels) if isinstance(engine, HookedEngine) else (None, "")
        return Report(Progress({}) if self._site.rank else progress, engine.has_room, peak, warning, kernels)

    def _forget_peak_memory(self) -> None:
        """Or a job would report an earlier one's. Of main memory, only Linux can forget it."""
        if self._site.placement.gpu:
            for card in range(torch.cuda.device_count()):
                if torch.cuda.max_memory_allocated(card):  # CUDA refuses for a card that this rank has never used.
                    torch.cuda.reset_peak_memory_stats(card)
        else:
            with suppress(OSError):
                Path("/proc/self/clear_refs").write_text("5")

    def close(self) -> None:
        if isinstance(self._engine, VllmEngine):
            self._engine.close()
        if self._site.ranks > 1:
            Path(self._site.meeting_place).unlink(missing_ok=True)


def _choices(step: Progress) -> list[Any]:
    return [step.work, *(output.token_ids for outputs in step.finished.values() for output in outputs)]
