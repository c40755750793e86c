"""One rank of a replica, which most often is the whole replica. `ray_replica.py` makes it a Ray actor."""

import os
import resource
import sys
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..schemas.errors import RunError
from ..schemas.runtime.hardware import LINK_ADVICE, Site
from ..schemas.runtime.trials import EngineProgress, LensSetup, ReplicaReport, Setup, Unit
from .devices import ranks
from .devices.links import check_links
from .devices.memory import keep_few_kernels
from .engine import Engine, LoadedModel
from .hooked.hooked_engine import HookedEngine
from .model.model_loading import fetch
from .vllm.vllm_engine import VllmEngine

# Long enough to hide the round trip to the driver, short enough for a lively progress bar.
_REPORT_SECONDS = 0.5


class Rank:
    """One process of a replica, which holds the model and an engine.

    The driver calls `fetch`, `join` and `load` once each, on every rank, and then `add` and `work`.

    Each later stage that can use the replica begins with `change`.
    """

    def __init__(self, setup: Setup, site: Site) -> None:
        self._setup, self._site = setup, site

    def fetch(self) -> str:
        """Get the model's files onto this node, and say which cards Ray has given this rank."""
        self._setup = replace(self._setup, model=fetch(self._setup.model))
        return os.environ.get("CUDA_VISIBLE_DEVICES", "")

    def join(self, cards: list[str]) -> None:
        """Take the replica's cards and cores, meet the other ranks, and check the links between their devices."""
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

    def add(self, unit: Unit) -> ReplicaReport:
        """Give the engine a unit, and report whether it has room for another."""
        self._engine.add(unit)
        return self._report(EngineProgress({}))

    def work(self) -> ReplicaReport:
        """Step until a unit is finished or a report is due."""
        deadline, work, tokens = time.monotonic() + _REPORT_SECONDS, 0, 0
        while True:
            step = self._engine.step()
            work, tokens = work + step.work, tokens + step.tokens
            checksum = 0 if isinstance(self._setup, LensSetup) else zlib.crc32(repr(_choices(step)).encode())
            early, lowest, highest = ranks.minimum(time.monotonic() < deadline, checksum, -checksum)
            if lowest != -highest:
                raise RunError(f"the ranks of a replica chose different tokens. {LINK_ADVICE}")
            if step.finished or not early:
                return self._report(replace(step, work=work, tokens=tokens))

    def _report(self, progress: EngineProgress) -> ReplicaReport:
        if self._site.placement.gpu:
            peak = max(map(torch.cuda.max_memory_allocated, range(torch.cuda.device_count())))
        else:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        engine = self._engine
        warning, kernels = (engine.warning, engine.kernels) if isinstance(engine, HookedEngine) else (None, "")
        told = EngineProgress({}) if self._site.rank else progress  # The first rank speaks for all.
        return ReplicaReport(told, engine.has_room, peak, warning, kernels)

    def _forget_peak_memory(self) -> None:
        """Reset the peak, or a job would report an earlier one's. Of main memory, only Linux can."""
        if self._site.placement.gpu:
            for card in range(torch.cuda.device_count()):
                if torch.cuda.max_memory_allocated(card):  # CUDA refuses for a card that this rank has never used.
                    torch.cuda.reset_peak_memory_stats(card)
        else:
            with suppress(OSError):
                Path("/proc/self/clear_refs").write_text("5")

    def close(self) -> None:
        """End vLLM's processes, and delete the file in which the ranks met."""
        if isinstance(self._engine, VllmEngine):
            self._engine.close()
        if self._site.ranks > 1:
            Path(self._site.meeting_place).unlink(missing_ok=True)


def _choices(step: EngineProgress) -> list[Any]:
    return [step.work, *(output.token_ids for outputs in step.finished.values() for output in outputs)]
