"""The runner without Ray: one replica in the caller's own process, which stays loaded from one job to the next."""

import gc
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from ...jobs.model_run import ModelRun, Stage
from ...schemas.errors import InputError, RunError
from ...schemas.runtime.hardware import Node, Placement, Site
from ...schemas.runtime.trials import Setup, Unit
from ...workers.devices.links import check_links
from ...workers.devices.machine import this_machine
from ...workers.engine import Engine
from ...workers.hooked.hooked_engine import HookedEngine
from ...workers.rank import Rank
from ...workers.replica_config import LoadSettings, ReplicaConfig
from .runner import RunnerEvent, RunnerEvents, fall_back_from_vllm, loading_event, report_event


class _LocalRank(Rank):
    """A replica's only rank. It never calls `join`, which would change the caller's threads and environment."""

    def __init__(self, setup: Setup, site: Site) -> None:
        super().__init__(setup, site)
        self._link = check_links(site, setup.engine)

    @property
    def engine(self) -> Engine:
        return self._engine


class InProcessRunner:
    """A `Runner` on all the cards that this process sees, as a pipeline if there are several, or else on the CPU.

    A spec's `replicas`, `devices` and `parallel` have no say. An error or an interrupt may leave an engine half way
    through a step. The hooked engine then starts afresh on the same weights, and any other loads them again.
    """

    def __init__(self) -> None:
        self._machine = this_machine()
        cards = self._machine.cards
        self._site = Site(Placement("pipeline" if cards > 1 else "single", max(cards, 1), bool(cards), 0))
        self._rank: _LocalRank | None = None
        self._loaded: LoadSettings | None = None

    @property
    def engine(self) -> Engine | None:
        """The engine that `load` has made ready, if any."""
        return self._rank.engine if self._rank else None

    def nodes(self) -> list[Node]:
        return [self._machine]

    def load(self, setup: Setup, matrices: Mapping[int, Any] | None, revision: str) -> str:
        """Make `engine` ready for a setup, on the loaded weights if they serve, and name the hardware.

        `revision` is the commit or hash of the model's files, which a folder's name does not pin.
        """
        settings = self._settings(setup, matrices, revision)
        if self._rank and self._can_reuse(settings):
            rank, self._rank = self._rank, None  # It is not kept if the change fails.
            hardware = rank.change(setup, matrices)
        else:
            self.close()
            rank = _LocalRank(setup, self._site)
            rank.fetch()
            hardware, self._loaded = rank.load(matrices), settings
        self._rank = rank
        return hardware

    def run(self, model_run: ModelRun[Any], stage: Stage) -> RunnerEvents:
        wanted = stage.setup, stage.matrices, model_run.checkpoint.weights_identity
        yield loading_event(model_run, stage, self._site.placement, self._can_reuse(self._settings(*wanted)))
        try:
            hardware = self.load(*wanted)
        except (InputError, RunError) as failure:
            yield fall_back_from_vllm(model_run, stage, failure)
            return
        yield RunnerEvent(hardware=hardware)
        yield from self.work_through(stage.units)

    def work_through(self, units: Iterable[Unit]) -> RunnerEvents:
        """Run units on the engine that `load` has made ready."""
        try:
            yield from self._feed(units)
        except BaseException:
            rank, self._rank = self._rank, None  # It is not kept if another interrupt comes.
            if rank and isinstance(rank.engine, HookedEngine):
                rank.engine.abandon()
                self._rank = rank
            elif rank:
                rank.close()
            raise

    def close(self) -> None:
        if self._rank:
            self._rank.close()
            self._rank = None
        gc.collect()  # The next model needs the memory, also that of one which failed.
        torch.cuda.empty_cache()

    def _feed(self, units: Iterable[Unit]) -> RunnerEvents:
        """Give the engine a unit whenever it has room, and otherwise let it work."""
        assert self._rank
        waiting, held = deque(units), dict[str, Unit]()
        while waiting or held:
            if waiting and (not held or self._rank.engine.has_room):
                unit = waiting.popleft()
                held[unit.name] = unit
                yield report_event([self._rank.add(unit)], held)
            else:
                yield report_event([self._rank.work()], held)

    def _settings(self, setup: Setup, matrices: Mapping[int, Any] | None, revision: str) -> LoadSettings:
        return ReplicaConfig(setup, matrices, self._site.placement, cores=0, revision=revision).loading

    def _can_reuse(self, settings: LoadSettings) -> bool:
        return bool(self._rank and self._loaded and self._loaded.covers(settings))
