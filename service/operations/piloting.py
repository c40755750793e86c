"""Estimates how long a spec will take, from a run of its first few items in a store that is then thrown away."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...jobs.job import Job
from ...jobs.planning import Plan
from ...schemas.errors import RunError
from ...schemas.runtime.hardware import Node
from ...schemas.runtime.records import JobRecord
from ...schemas.spec.kinds import Spec
from ...schemas.spec.kinds.fit_spec import FitSpec
from ...storage.store import Store
from ..driver.job_driver import run
from ..driver.preflight import in_turn, preflight, prepare

# A fit takes one passage at a time, so more of them tell nothing new.
_PASSAGES = 2


class _PilotStore(Store):
    """A throwaway store that also has the real one's lenses and probes, but for those of the jobs in `remade`."""

    def __init__(self, folder: str, real: Store, remade: Sequence[str]) -> None:
        super().__init__(folder)
        self._real = real
        lenders = (record for record in real.records() if record.kind in ("fit", "probe"))
        self._lent = {record.job: record for record in lenders if record.job not in remade}

    def records(self) -> list[JobRecord]:
        return [*self._lent.values(), *super().records()]

    def fetch(self, job: str, name: str) -> Path | None:
        return self._real.fetch(job, name) if job in self._lent else super().fetch(job, name)


def estimate(plan: Plan, nodes: Sequence[Node], count: int) -> list[dict[str, Any]]:
    """Return the trials left of each job that can be planned now, and their seconds with start-up."""
    jobs = plan.settled
    stages = {job.spec.name: preflight(job, nodes)["stages"] for job in jobs}
    with tempfile.TemporaryDirectory(prefix="jsvc-pilot-") as folder:
        scratch = _PilotStore(folder, jobs[0].store, list(stages))
        small = Plan([_shortened(job, count) for job in jobs], scratch, any(node.cards for node in nodes))
        prepare(small.settled, nodes)
        try:
            records = run(in_turn(small, nodes), None)
        except RunError as error:
            raise RunError(f"the pilot of {count} items failed: {error}") from None
    estimates = []
    unspent: dict[str, float] = {}  # By model: start-up that the pilot paid in a job which has nothing left to run.
    for job, record in zip(jobs, records, strict=True):
        seconds = 0.0
        piloted = small.jobs[record.job].model_runs
        for model_run, tried, timed in zip(job.model_runs, piloted, record.models, strict=True):
            startup = max(timed.startup_seconds, unspent.pop(model_run.checkpoint.spec.id, 0.0))
            if pending := [stage for stage in stages[record.job] if stage["model"] == model_run.label]:
                shares = sum(stage["trials"] / max(stage["replicas"], 1) for stage in pending)
                seconds += startup + timed.seconds * shares / max(tried.trial_count, 1)
            else:
                unspent[model_run.checkpoint.spec.id] = startup
        left = sum(stage["trials"] for stage in stages[record.job])
        estimates.append({"job": record.job, "pilot_trials": record.trials, "trials": left, "seconds": seconds})
    return estimates


def _shortened(job: Job[Any, Any], count: int) -> Spec:
    """Return the job's spec with few items. But a probe needs all to learn from, and an assessment has no one list."""
    spec = job.spec
    limit = {"fit": min(count, _PASSAGES), "probe": None, "assess": None}.get(spec.kind, count)
    if isinstance(spec, FitSpec) and spec.method == "template":  # Later jobs need a text of every phrase.
        firsts = {
            item.fields["phrase"]: n
            for n, item in reversed(list(enumerate(job.items)))
            if item.id not in job.model_runs[0].dropped
        }
        limit = max(count, 1 + max(firsts.values()))
    items = spec.items.model_copy(update={"limit": min(limit, len(job.items))}) if limit else spec.items
    return spec.model_copy(update={"items": items, "replicas": 1} | ({"output": None} if spec.kind == "fit" else {}))
