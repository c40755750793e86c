"""The last checks before anything is written: each job against the store, and each model against the machines."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from ...jobs.experiment.routing import require_vllm
from ...jobs.job import Job
from ...jobs.model_run import ModelRun
from ...jobs.planning import Plan
from ...schemas.errors import InputError, about, quote
from ...schemas.runtime.hardware import Node
from ...schemas.runtime.trials import EngineName
from ...storage.store import already_running
from ...workers.devices.machine import this_machine
from ...workers.devices.sizing import capacity, cores_each, fits, place
from ..cluster.timeouts import patience_seconds


def machines() -> list[Node]:
    """Return the nodes of the Ray that this process has joined, or else the one that a private cluster will have."""
    if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
        return [this_machine()]
    from ...workers.nodes import Nodes

    if nodes := [node for node in Nodes().possible() if node.cores]:
        return nodes
    raise InputError("the cluster has no node that takes work. Join one with `jsvc up --join`.")


def preflight(job: Job[Any, Any], nodes: Sequence[Node]) -> dict[str, Any]:
    """Refuse a job that can't run, or else return what it would run, and where."""
    patience_seconds()
    with about(f"job {job.spec.name!r}"):
        record = job.reconcile_with_store()
        stages = [_stage(run, engine, n, nodes) for run in job.model_runs for engine, n in run.pending().items()]
    counts: dict[str, Any] = {"trials": record.trials, "trials_done": record.trials_done}
    if sizes := {run.label: run.activations for run in job.model_runs if run.activations}:
        counts["activations"] = sizes
    return {"job": record.job, "kind": record.kind, **counts, "stages": stages, "warnings": record.warnings}


def _stage(model_run: ModelRun[Any], engine: EngineName, trials: int, nodes: Sequence[Node]) -> dict[str, Any]:
    if engine == "vllm":
        require_vllm()
    footprint, most = model_run.footprint(engine), model_run.spec.replicas
    with about(f"model {quote(model_run.label)}"):
        placement = place(model_run.checkpoint.spec, engine, footprint, nodes)
    room = capacity(placement, cores_each(placement, nodes, most), nodes)
    return {
        "model": model_run.label,
        "dtype": model_run.checkpoint.dtype,
        "engine": engine,
        "trials": trials,
        "replicas": min(room, most or room),
        "placement": placement.describe(),
        "parallel": placement.parallel,
        "devices": placement.devices,
        "device_bytes": placement.device_bytes,
        "weight_bytes": footprint.weights,
        "lens_bytes": footprint.lens,
    }


def prepare(jobs: Sequence[Job[Any, Any]], nodes: Sequence[Node]) -> None:
    """Refuse jobs that can't run, and only then fetch the weights, which may take an hour.

    A head that runs no replica leaves the Hub's weights to the nodes.
    """
    for job in jobs:
        if job.store.is_held(job.spec.name):
            raise already_running(job.spec.name)
        preflight(job, nodes)
    for model_run in (run for job in jobs for run in job.model_runs if run.pending()):
        if model_run.checkpoint.local or any(_runs_here(model_run, engine, nodes) for engine in model_run.pending()):
            model_run.checkpoint.fetch()


def _runs_here(model_run: ModelRun[Any], engine: EngineName, nodes: Sequence[Node]) -> bool:
    placement = place(model_run.checkpoint.spec, engine, model_run.footprint(engine), nodes)
    return any(fits(placement, node) for node in nodes if not node.remote)


def in_turn(plan: Plan, nodes: Sequence[Node]) -> Iterator[Job[Any, Any]]:
    """Yield the plan's jobs in turn, and prepare each that could not be planned before its turn."""
    for job in plan.in_turn():
        if job.spec.name in plan.provisional:
            prepare([job], nodes)
        yield job
