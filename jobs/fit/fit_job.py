"""`kind: fit`: a job that makes one lens for each model."""

from ...schemas.runtime.records import JobRecord
from ...schemas.spec.kinds.fit_spec import FitSpec
from ..job import Job
from ..resources.checkpoint import Checkpoint
from .fit_run import FitRun
from .lens_run import LensRun
from .template_run import TemplateRun


class FitJob(Job[FitSpec, LensRun]):
    """A job that fits a J-lens, an R-lens, a J++ lens or a template lens, and stores it."""

    def _plan_model_run(self, checkpoint: Checkpoint) -> LensRun:
        return (TemplateRun if self.spec.method == "template" else FitRun)(
            self.spec, self.store, self.items, checkpoint
        )

    def conclude(self, record: JobRecord) -> None:
        for model_run in self.model_runs:
            if not model_run.record.set_aside:  # A lens that lacks a passage would change on resumption.
                model_run.write_lens()
        if self.spec.tolerance:
            self.save_items(record)
