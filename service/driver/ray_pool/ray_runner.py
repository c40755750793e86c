"""Runs a command's stages, one after another, on replicas that they share.

Where the spec leaves the choice open, a fast path that does not start gives way to a slower one: tensor parallelism to
a pipeline, and then vLLM to the hooked engine.
"""

import platform
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import cache
from importlib.metadata import version
from typing import Any

from ....jobs.model_run import ModelRun, Stage
from ....schemas.errors import InputError, RunError
from ....schemas.runtime.hardware import Placement
from ....schemas.runtime.records import JobRecord
from ....workers.devices.sizing import cores_each, place
from ....workers.nodes import Nodes
from ....workers.replica import LoadSettings, ReplicaConfig
from ..job_log import JobLog
from ..progress import ProgressBar
from .feeder import Feeder
from .idle_replicas import IdleReplicas
from .pool import Pool, PoolEvent

_SAVE_SECONDS = 1

Failure = InputError | RunError


class RayRunner:
    def __init__(self) -> None:
        self._survey_nodes()
        self._failures: list[tuple[type, LoadSettings, Failure]] = []
        self._idle = IdleReplicas()

    def close(self) -> None:
        """End all replicas."""
        self._idle.close()

    def _survey_nodes(self) -> None:
        """Asking a node for its cards' memory takes seconds, so this is repeated only when one has joined."""
        self._nodes = Nodes()
        self._surveyed = {node.id for node in self._nodes.present()}

    def run(self, part: ModelRun[Any], stage: Stage, record: JobRecord, job_log: JobLog, began: float) -> None:
        """Run the stage's units and commit them. Its start-up time counts from `began`."""
        if any(node.id not in self._surveyed for node in self._nodes.present()):
            self._survey_nodes()
        model, engine, nodes = part.checkpoint.spec, stage.setup.engine, self._nodes.possible()
        footprint = part.footprint(engine)
        placement = place(model, engine, footprint, nodes)
        failure = self._attempt(part, stage, placement, record, job_log, began)

        if failure and placement.parallel == "tensor" and model.parallel == "auto":
            pipeline = None
            with suppress(InputError):  # If none fits, the failure is what the user must hear of.
                pipeline = place(model.model_copy(update={"parallel": "pipeline"}), engine, footprint, nodes)
            if pipeline:
                what = f"Tensor parallelism did not start{_in(engine)}, so {part.label} falls back to a pipeline"
                _tell_of_fallback(part, record, job_log, what, failure)
                failure = self._attempt(part, stage, pipeline, record, job_log, began)

        if failure and engine == "vllm" and _hand_over(part, failure):
            what = f"vLLM did not start, so the hooked engine writes the clean text of {part.label}"
            _tell_of_fallback(part, record, job_log, what, failure)
            part.record.startup_seconds += time.monotonic() - began
        elif failure:
            raise failure

    def _attempt(
        self, part: ModelRun[Any], stage: Stage, placement: Placement, record: JobRecord, job_log: JobLog, began: float
    ) -> Failure | None:
        """Run the stage with this placement, or return why no replica loads in that way, now or earlier."""
        cores = cores_each(placement, self._nodes.possible(), part.spec.replicas)
        config = ReplicaConfig(stage.setup, stage.matrices, placement, cores, revision=part.checkpoint.revision)
        for kind, loading, failure in self._failures:  # Each kind of stage has checks of its own.
            if kind is type(stage.setup) and config.loading.covers(loading):
                return failure
        verb = "reusing" if self._idle.holds(config.loading) else "loading"
        job_log.say(f"{verb} {part.label} on {placement.describe()}{_in(stage.setup.engine)}")
        feeder = Feeder(job_log.say)
        pool = Pool(config, self._nodes, stage.units, part.spec.replicas, feeder.say, self._idle)
        try:
            with closing(feeder.run(pool.run())) as stream:
                _commit_news(stream, part, stage, record, job_log, began)
        except (InputError, RunError) as error:
            if not pool.could_not_load:
                raise
            self._failures.append((type(stage.setup), config.loading, error.with_traceback(None)))
            return error
        return None


def _commit_news(
    stream: Iterable[PoolEvent], part: ModelRun[Any], stage: Stage, record: JobRecord, job_log: JobLog, began: float
) -> None:
    own, hardware = part.record, list[str]()
    own.provenance |= {"versions": own.provenance.get("versions", {}) | _versions(), "platform": platform.platform()}
    zero = saved = 0.0
    with ProgressBar(record, sum(unit.work for unit in stage.units), job_log.note) as bar:
        for news in stream:
            now = time.monotonic()
            if news.hardware and not hardware:
                own.provenance["replicas"] = own.provenance.get("replicas", {}) | {stage.setup.engine: hardware}
                own.startup_seconds += now - began
                zero = now - own.seconds
                bar.begin()
            hardware += [news.hardware] if news.hardware else []
            if news.kernels:
                own.provenance["kernels"] = sorted({*own.provenance.get("kernels", ()), news.kernels})
            for unit, output in news.finished:
                stage.commit(unit, output)
            own.set_aside |= news.set_aside
            own.tokens += news.tokens
            own.peak_memory = max(own.peak_memory, news.peak_memory)
            if hardware:
                own.seconds = time.monotonic() - zero
                bar.advance(news.work, news.tokens)
            if news.finished and now - saved > _SAVE_SECONDS:
                part.store.save_record(record)
                saved = time.monotonic()
            job_log.heed_stop()


def _hand_over(part: ModelRun[Any], failure: Failure) -> bool:
    """Whether the hooked engine takes over from vLLM."""
    try:
        return part.do_without_vllm()
    except InputError as refusal:
        raise type(failure)(f"{str(failure).rstrip('.')}. {refusal}") from None


def _tell_of_fallback(part: ModelRun[Any], record: JobRecord, job_log: JobLog, what: str, failure: Failure) -> None:
    """Once for each job. The provenance keeps it when a later submission has replaced the warnings."""
    warning = f"{what}, which is slower. The cause: {str(failure).rstrip('.')}."
    if warning not in record.warnings:
        record.warnings.append(warning)
        job_log.say(f"Warning: {warning}")
    if warning not in (earlier := part.record.provenance.get("fallbacks", [])):
        part.record.provenance["fallbacks"] = [*earlier, warning]


def _in(engine: str) -> str:
    return " in vLLM" if engine == "vllm" else ""


@cache
def _versions() -> dict[str, str]:
    return {package: version(package) for package in ("jsvc", "torch", "transformers", "ray")}
