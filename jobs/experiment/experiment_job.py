"""`kind: generate`, `score` and `read`: every item in every format under every condition, and their contrasts."""

from dataclasses import replace
from functools import cached_property

from ...analysis.design import ControlPair, Design, DesignItem, Family, ModelTrials
from ...analysis.provisional import save_design
from ...analysis.results import check_design, plan_tests
from ...schemas.functions.function_spec import calls_in
from ...schemas.runtime.records import JobRecord
from ...schemas.spec.conditions import seeds_of, sweep_of
from ...schemas.spec.kinds.experiment_spec import ExperimentSpec, GenerateSpec
from ...schemas.spec.kinds.score_spec import ScoreSpec
from ...storage.store import Store
from ..job import Job
from ..registration import Registrable
from ..resources.checkpoint import Checkpoint
from ..resources.earlier_jobs import Jobs
from ..resources.known_models import KnownModels
from .conclusions import conclude
from .experiment_run import ExperimentRun
from .labels import check_labels, read_labels
from .regrade import regrade_stored_text
from .remeasure import describe_metrics, functions_among
from .stored_functions import check_calls, note_functions, save_functions


class ExperimentJob(Job[ExperimentSpec, ExperimentRun]):
    """A job that runs trials on each model, and concludes with the contrasts between its cells."""

    def __init__(
        self,
        spec: ExperimentSpec,
        store: Store,
        gpu: bool,
        earlier: Jobs,
        confirmatory: int,
        known: KnownModels | None = None,
    ) -> None:
        """`earlier` has the jobs before it in the spec file, and `confirmatory` counts such contrasts in all."""
        self._gpu, self._earlier, self._confirmatory = gpu, earlier, confirmatory
        super().__init__(spec, store, gpu, known)
        self.tests, self.untested = plan_tests(self._design, self._model_trials())
        check_labels(self._design.labels, self._model_trials())

    def _model_trials(self) -> list[ModelTrials]:
        """Return what the analysis must know of each model that has an item left."""
        found = []
        for model_run in self.model_runs:
            if keys := model_run.keys:
                depth, record = model_run.checkpoint.depth, model_run.record
                found.append(ModelTrials(model_run.label, depth, keys, record.engines, record.agreement))
        return found

    def join_family(self, family: Family) -> None:
        """Share a Bonferroni threshold with the confirmatory tests of the whole spec file."""
        self._design = replace(self._design, family=family)

    @cached_property
    def _design(self) -> Design:
        """What the analysis must know of the spec and its items."""
        spec, conditions = self.spec, self.spec.conditions
        readouts = list(filter(None, map(spec.readout_of, spec.formats)))
        concepts = list(dict.fromkeys(name for readout in readouts for name in readout.track))
        sides = {"readouts": readouts, "ranks": concepts, "edits": "edits" in spec.record}
        controls = {name: condition for name, condition in conditions.items() if condition.control_seeds}
        grade = spec.grade if isinstance(spec, GenerateSpec) else None
        options = max(len(item.fields["letters"]) for item in self.items) if spec.items.options else 0
        return Design(
            table=spec.table,
            cells=spec.cells,
            items=[DesignItem(item.id, item.fields, item.cluster) for item in self.items],
            **describe_metrics(spec.metrics),
            labels=read_labels(spec.metrics, self.store, spec.name),
            contrasts=spec.contrasts,
            clean=[name for name, condition in conditions.items() if not condition.edit],
            seeds={name: seeds for name, condition in conditions.items() if (seeds := seeds_of(condition))},
            sweeps=[name for name in conditions if sweep_of(name, conditions)],
            controls={name: ControlPair(str(arm.edit), str(arm.treatment)) for name, arm in controls.items()},
            filtered_on=[spec.cell(rule.cell) for rule in spec.filters.values() if rule.cell],
            graded=grade is not None,
            finds_answers=not (grade and grade.function),
            grade_at={name: form.grade_at for name, form in spec.formats.items()},
            candidates=spec.scored_names(options) if isinstance(spec, ScoreSpec) else [],
            records_kl="kl" in spec.record,
            concepts=concepts,
            side_tables=[name for name, written in sides.items() if written],
            confirmatory=self._confirmatory,
            seed=spec.seed,
        )

    def _check(self) -> None:
        check_calls(calls_in(self.spec))
        self._on_one_engine = {}
        for name, cells in check_design(self._design).items():
            if self.spec.contrasts[name].confirmatory:
                self._on_one_engine[name] = list(map(".".join, cells))

    def _plan_model_run(self, checkpoint: Checkpoint) -> ExperimentRun:
        spec, items = self.spec, self.items
        return ExperimentRun(spec, self.store, items, checkpoint, self._earlier, self._on_one_engine, self._gpu)

    def registrable(self) -> Registrable | None:
        makers = [job.spec for job in self._earlier.values()]
        tests = self._design.family.size if self._design.family else None
        vectors = [name for model_run in self.model_runs for name in model_run.vectors_from_files]
        return Registrable.of(self.spec.registration, self.spec, self.items, self._confirmatory, makers, tests, vectors)

    def reconcile_with_store(self) -> JobRecord:
        record = super().reconcile_with_store()
        record.warnings += self._warnings_of_calibrate()
        note_functions(record, calls_in(self.spec))
        for model in record.models:
            if model.trials_kept:  # Their items are read from this file once the job is held.
                self.store.check_files("items", record.job, model.model)
        if count := sum(model_run.outdated_grades for model_run in self.model_runs):
            record.warnings.append(
                f"{count:,} stored trials were graded by an earlier version of the graders. Submitting regrades them."
            )
        return record

    def _warnings_of_calibrate(self) -> list[str]:
        ignored = (
            "`jsvc submit` ignores 'calibrate', and runs every setting on all items. `jsvc calibrate` holds some out."
        )
        return [ignored] if self.spec.calibrate else []

    def save_items(self, record: JobRecord) -> None:
        super().save_items(record)
        save_functions(self.store, record.job, calls_in(self.spec))
        rows = {model_run.label: model_run.counted_trials() for model_run in self.model_runs}
        self.store.replace("trials", record.job, rows)
        save_design(self.store, record, self._design)

    def update_grades(self, record: JobRecord) -> str | None:
        if not any(model_run.outdated_grades for model_run in self.model_runs):
            return None
        trials, changed = regrade_stored_text(self.store, record, getattr(self.spec, "grade", None))
        return (
            f"The graders have changed since this job's text was graded, so all {trials:,} stored trials were "
            f"regraded, and {changed:,} changed."
        )

    def conclude(self, record: JobRecord) -> None:
        empty = [f"On {model_run.label}, {why}." for model_run in self.model_runs if (why := model_run.emptiness)]
        if runs := self._model_trials():
            conclude(self.store, record, self._design, runs, functions_among(self.spec.metrics))
            record.warnings += empty
        else:
            self.store.clear_results(record.job)
            record.error = f"no item is left. {' '.join(empty)} The `items` table has each one's reason."
