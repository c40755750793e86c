"""`kind: assess`: a job that measures whether lenses can be trusted on a model."""

from functools import partial

from ...schemas.errors import about
from ...schemas.runtime.records import JobRecord
from ...schemas.spec.kinds.assess_spec import AssessSpec
from ...storage.sql import select
from ...storage.store import Store
from ..job import Job
from ..resources.checkpoint import Checkpoint
from ..resources.earlier_jobs import Jobs
from ..resources.known_models import KnownModels
from ..resources.task_items import read_tasks
from .assess_run import AssessRun


class AssessJob(Job[AssessSpec, AssessRun]):
    """A job that scores lenses on the same items, and stores the tables `assessments` and `ranks`."""

    def __init__(self, spec: AssessSpec, store: Store, gpu: bool, fits: Jobs, known: KnownModels | None = None) -> None:
        """`fits` are the earlier jobs of the spec file."""
        self._fits = fits
        with about("tasks" if spec.tasks else "items"):
            from_store = partial(select, store, but=spec.name)
            self._tasks = read_tasks(spec.chosen_tasks, from_store) if "recall" in spec.measures else {}
        super().__init__(spec, store, gpu, known)
        self.items = list(self.model_runs[0].items)

    def _plan_model_run(self, checkpoint: Checkpoint) -> AssessRun:
        return AssessRun(self.spec, self.store, self._tasks, checkpoint, self._fits)

    def conclude(self, record: JobRecord) -> None:
        """A model with a trial set aside gets no results: a mean of what happened to work would pass for the whole."""
        complete = [model_run for model_run in self.model_runs if not model_run.record.set_aside]
        results = {model_run.label: model_run.results() for model_run in complete}
        gone = {model.model for model in record.models} - {model_run.label for model_run in self.model_runs}
        for index, table in enumerate(("assessments", "ranks")):
            kept = {label: self.store.read(table, record.job, label) for label in gone}
            self.store.replace(table, record.job, kept | {label: tables[index] for label, tables in results.items()})
        self.save_items(record)
