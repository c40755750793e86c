"""`kind: generate`, `score` and `read`: every item in every format under every condition, and their contrasts."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...analysis.design import ControlPair, Design, DesignItem, Family, ModelTrials
from ...analysis.results import check, plan_tests
from ...schemas.runtime.records import JobRecord
from ...schemas.spec.conditions import seeds_of, sweep_of
from ...schemas.spec.kinds.experiment_spec import ExperimentSpec, GenerateSpec, ScoreSpec
from ...storage.store import Store
from ..job import Job
from ..registration import Registrable
from ..resources.checkpoint import Checkpoint
from ..resources.known_models import KnownModels
from .conclusions import conclude
from .experiment_run import ExperimentRun
from .regrade import regrade_stored_text


class ExperimentJob(Job[ExperimentSpec, ExperimentRun]):
    def __init__(
        self,
        spec: ExperimentSpec,
        store: Store,
        gpu: bool,
        earlier: Mapping[str, Any],
        confirmatory: int,
        known: KnownModels | None = None,
    ) -> None:
        """`earlier` has the jobs before it in the spec file, and `confirmatory` counts such contrasts in all."""
        self._gpu, self._earlier, self._confirmatory = gpu, earlier, confirmatory
        super().__init__(spec, store, gpu, known)
        planned = [
            ModelTrials(part.label, part.checkpoint.depth, keys) for part in self.model_runs if (keys := part.keys)
        ]
        self.tests, self.untested = plan_tests(self._design, planned)

    def join_family(self, family: Family) -> None:
        """Share a Bonferroni threshold with the confirmatory tests of the whole spec file."""
        self._design = replace(self._design, family=family)

    @cached_property
    def _design(self) -> Design:
        spec, conditions = self.spec, self.spec.conditions
        readouts = list(filter(None, map(spec.readout_of, spec.formats)))
        concepts = list(dict.fromkeys(name for each in readouts for name in each.track))
        sides = {"readouts": readouts, "ranks": concepts, "edits": spec.record}
        controls = {name: each for name, each in conditions.items() if each.control_seeds}
        return Design(
            table=spec.table,
            cells=spec.cells,
            items=[DesignItem(item.id, item.fields, item.cluster) for item in self.items],
            metrics=spec.metrics,
            contrasts=spec.contrasts,
            clean=[name for name, each in conditions.items() if not each.edit],
            seeds={name: seeds for name, each in conditions.items() if (seeds := seeds_of(each))},
            sweeps=[name for name in conditions if sweep_of(name, conditions)],
            controls={name: ControlPair(str(each.edit), str(each.treatment)) for name, each in controls.items()},
            filtered_on=[spec.cell(rule.cell) for rule in spec.filters.values() if rule.cell],
            graded=isinstance(spec, GenerateSpec) and spec.grade is not None,
            grade_at={name: form.grade_at for name, form in spec.formats.items()},
            candidates=list(spec.candidates) if isinstance(spec, ScoreSpec) else [],
            concepts=concepts,
            side_tables=[name for name, written in sides.items() if written],
            confirmatory=self._confirmatory,
            seed=spec.seed,
        )

    def _check(self) -> None:
        self._on_one_engine = {
            name: list(map(".".join, cells))
            for name, cells in check(self._design).items()
            if self.spec.contrasts[name].confirmatory
        }

    def _plan_model_run(self, checkpoint: Checkpoint) -> ExperimentRun:
        spec, items = self.spec, self.items
        return ExperimentRun(spec, self.store, items, checkpoint, self._earlier, self._on_one_engine, self._gpu)

    def registrable(self) -> Registrable:
        makers = [each.spec for each in self._earlier.values()]
        tests = self._design.family.size if self._design.family else None
        return Registrable.of(self.spec.registration, self.spec, self.items, self._confirmatory, makers, tests)

    def reconcile_with_store(self) -> JobRecord:
        record = super().reconcile_with_store()
        for part in record.models:
            if part.trials_kept:  # Their items are read from this file once the job is held.
                self.store.check_files("items", record.job, part.model)
        if count := sum(part.outdated_grades for part in self.model_runs):
            record.warnings.append(
                f"{count:,} stored trials were graded by an earlier version of the graders. Submitting regrades them."
            )
        return record

    def save_items(self, record: JobRecord) -> None:
        super().save_items(record)
        self.store.replace("trials", record.job, {part.label: part.counted_trials() for part in self.model_runs})

    def update_grades(self, record: JobRecord) -> str | None:
        if not any(part.outdated_grades for part in self.model_runs):
            return None
        trials, changed = regrade_stored_text(self.store, record)
        return (
            f"The graders have changed since this job's text was graded, so all {trials:,} stored trials were "
            f"regraded, and {changed:,} changed."
        )

    def conclude(self, record: JobRecord) -> None:
        runs = [
            ModelTrials(part.label, part.checkpoint.depth, keys, part.record.engines, part.record.agreement)
            for part in self.model_runs
            if (keys := part.keys)
        ]
        empty = [f"On {part.label}, {part.emptiness}." for part in self.model_runs if part.emptiness]
        if runs:
            conclude(self.store, record, self._design, runs)
            record.warnings += empty
        else:
            self.store.replace("contrasts", record.job, {})
            record.error = f"no item is left. {' '.join(empty)} The `items` table has each one's reason."
