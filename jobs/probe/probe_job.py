"""`kind: probe`: a job that learns one probe for each model."""

from ...schemas.runtime.records import JobRecord
from ...schemas.spec.kinds.probe_spec import ProbeSpec
from ..job import Job
from ..resources.checkpoint import Checkpoint
from .probe_run import ProbeRun


class ProbeJob(Job[ProbeSpec, ProbeRun]):
    """A job that stores probe vectors, and their accuracy on held-out items."""

    def _plan_model_run(self, checkpoint: Checkpoint) -> ProbeRun:
        return ProbeRun(self.spec, self.store, self.items, checkpoint)

    def conclude(self, record: JobRecord) -> None:
        rows = {model_run.label: model_run.learn() for model_run in self.model_runs if not model_run.record.set_aside}
        self.store.replace("assessments", record.job, rows)
