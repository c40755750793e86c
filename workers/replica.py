"""One rank of a replica, which most often is the whole replica. `placement.py` makes it a Ray actor."""

from __future__ import annotations

import os
import resource
import sys
import time
import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import torch
from transformers import AutoTokenizer

from ..lens.directions import Lens
from ..schemas.errors import RunError
from ..schemas.hardware import LINK_ADVICE, Site
from ..schemas.lens_work import AssessSetup, ExpertSetup, FitSetup
from ..schemas.trials import LensSetup, Progress, Report, Setup, Unit, VllmSetup
from . import ranks
from .assessor import Assessor
from .decoder import Decoder
from .experts import ExpertEngine
from .fitter import Fitter
from .graphs import Graphs
from .hooked import HookedEngine
from .links import check_links
from .loading import fetch, load_model
from .memory import limits_for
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
    """`matrices` are the lens's, as arrays; None is the logit lens."""
    if isinstance(setup, LensSetup):
        kind = _LENS_ENGINES[type(setup)]
        return kind(Decoder(load_model(setup.model, site), setup.model.vocabulary), setup, matrices or {}, site)
    tokenizer = AutoTokenizer.from_pretrained(setup.model.folder)
    detokenise = partial(tokenizer.decode, clean_up_tokenization_spaces=False)
    if isinstance(setup, VllmSetup):
        return VllmEngine(setup, site.placement, detokenise)
    lens_bytes = sum(matrix.nbytes for matrix in (matrices or {}).values())
    decoder = Decoder(load_model(setup.model, site, lens_bytes), setup.model.vocabulary)
    tensors = None if matrices is None else _on(decoder.device, matrices)
    vectors = {name: _on(decoder.device, own) for name, own in setup.vectors.items()}
    lens = Lens(decoder.head, tensors, setup.fold_gain, setup.centre, setup.masked, vectors)
    return start_hooked(decoder, lens, detokenise, site)


def start_hooked(decoder: Decoder, lens: Lens, detokenise: Detokenise, site: Site) -> HookedEngine:
    """With CUDA graphs wherever a rank has one card: a graph can't span a pipeline's."""
    engine = HookedEngine(decoder, lens, detokenise, limits_for(decoder.model, site))
    if site.graphs and site.placement.gpu and site.placement.devices == site.ranks:
        engine.use_graphs(Graphs(decoder.device))
    return engine


def _on(device: torch.device, arrays: Mapping[int, Any]) -> dict[int, torch.Tensor]:
    return {layer: torch.tensor(array, device=device) for layer, array in arrays.items()}


class Rank:
    """The driver calls `fetch`, `join` and `load` once each, on every rank, and then `add` and `work`."""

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
        torch.set_num_threads(max(int(site.cores), 1))
        if site.ranks > 1:
            ranks.join(site)
        self._link = check_links(site, self._setup.engine)

    def load(self, matrices: Mapping[int, Any] | None) -> str:
        """Start the engine, and name the hardware."""
        site = self._site
        self._engine = start_engine(self._setup, matrices, site)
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
        warning = self._engine.warning if isinstance(self._engine, HookedEngine) else None
        return Report(Progress({}) if self._site.rank else progress, self._engine.has_room, peak, warning)

    def close(self) -> None:
        if isinstance(self._engine, VllmEngine):
            self._engine.close()
        if self._site.ranks > 1:
            Path(self._site.meeting_place).unlink(missing_ok=True)


def _choices(step: Progress) -> list[Any]:
    return [step.work, *(output.token_ids for outputs in step.finished.values() for output in outputs)]
