"""Where a unit is committed: its output goes to the store, and its counts, times and hardware to the job's record."""

import platform
import time
from contextlib import AbstractContextManager
from functools import cache
from importlib.metadata import version
from typing import Any

from ...jobs.model_run import ModelRun, Stage
from ...schemas.runtime.records import JobRecord
from .job_log import JobLog
from .progress import ProgressBar
from .runner import RunnerEvent

_SAVE_SECONDS = 1


class UnitCommitter(AbstractContextManager["UnitCommitter"]):
    """Takes the events of one stage from its runner. The stage's start-up time counts from when this is made."""

    def __init__(self, model_run: ModelRun[Any], stage: Stage, record: JobRecord, job_log: JobLog) -> None:
        self._store, self._model, self._stage = model_run.store, model_run.record, stage
        self._record, self._log = record, job_log
        self._bar = ProgressBar(record, sum(unit.work for unit in stage.units), job_log.note)
        self._hardware: list[str] = []
        self._warned: set[str] = set()
        self._timed, self._saved = time.monotonic(), 0.0
        versions = self._model.provenance.get("versions", {}) | _versions()
        self._model.provenance |= {"versions": versions, "platform": platform.platform()}

    def commit(self, event: RunnerEvent) -> None:
        """Commit the event's finished units and record the rest of it. Then stop the job, if someone has asked."""
        self._tell(event)
        self._note_provenance(event)
        for unit, output in event.finished:
            self._stage.commit(unit, output)
        self._model.set_aside |= event.set_aside
        self._model.tokens += event.tokens
        self._model.peak_memory = max(self._model.peak_memory, event.peak_memory)
        if self._hardware:
            self._model.seconds += self._lap()
            self._bar.advance(event.work, event.tokens)
        if event.finished and time.monotonic() - self._saved > _SAVE_SECONDS:
            self._store.save_record(self._record)
            self._saved = time.monotonic()
        self._log.heed_stop()

    def __exit__(self, *_: object) -> None:
        self._bar.__exit__()

    def _tell(self, event: RunnerEvent) -> None:
        if event.message:
            self._log.say(event.message)
        if event.warning and event.warning not in self._warned:
            self._warned.add(event.warning)
            self._log.say(f"Warning: {event.warning}")
        if event.fallback and event.fallback not in self._record.warnings:
            self._record.warnings.append(event.fallback)
            self._log.say(f"Warning: {event.fallback}")

    def _note_provenance(self, event: RunnerEvent) -> None:
        """Record how the stage runs. A fallback stays there when a later submission has replaced the warnings."""
        provenance = self._model.provenance
        if event.fallback:
            provenance["fallbacks"] = list(dict.fromkeys([*provenance.get("fallbacks", ()), event.fallback]))
            self._model.startup_seconds += self._lap()
        if event.hardware:
            if not self._hardware:
                self._model.startup_seconds += self._lap()
                self._bar.begin()
            self._hardware.append(event.hardware)
            provenance["replicas"] = provenance.get("replicas", {}) | {self._stage.setup.engine: self._hardware}
        if event.kernels:
            provenance["kernels"] = sorted({*provenance.get("kernels", ()), event.kernels})

    def _lap(self) -> float:
        """Return the seconds that have not been counted yet."""
        before, self._timed = self._timed, time.monotonic()
        return self._timed - before


@cache
def _versions() -> dict[str, str]:
    return {package: version(package) for package in ("jsvc", "torch", "transformers", "ray")}
