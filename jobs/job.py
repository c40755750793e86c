"""What every kind of job offers the driver. Building one checks its spec and reads, but writes nothing."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Generic, TypeVar

from ..lens.files.model_names import NAMES_NO_MODEL
from ..prompts.items import Item, pin, read_items
from ..schemas.errors import about, quote, suggest
from ..schemas.fields.template_syntax import python_formats, stray_paths, without_grader_options
from ..schemas.runtime.records import JobRecord, ModelRecord
from ..schemas.runtime.trials import digest
from ..schemas.spec.kinds.experiment_spec import FOR_READERS
from ..schemas.spec.model_spec import ModelSpec
from ..storage.sql import select
from ..storage.store import Store
from .model_run import ModelRun, SpecOfKind, changed
from .registration import Registrable
from .resources.checkpoint import Checkpoint
from .resources.known_models import KnownModels

RunOfKind = TypeVar("RunOfKind", bound=ModelRun[Any])


class Job(ABC, Generic[SpecOfKind, RunOfKind]):
    """One spec's items, and a `ModelRun` for each of its models."""

    tests = 0
    """The number of confirmatory tests that it plans."""
    untested: Sequence[str] = ()
    """A warning for each confirmatory contrast that makes no test."""

    def __init__(self, spec: SpecOfKind, store: Store, gpu: bool, known: KnownModels | None = None) -> None:
        """`known` has the models that other jobs of the spec file have read."""
        self.store, known = store, known or KnownModels()
        earlier = store.find_record(spec.name)
        with about("items"):
            self.spec = spec.model_copy(update={"items": pin(spec.items, earlier.spec["items"] if earlier else None)})
            self.items = self._chosen(read_items(self.spec.items, partial(select, store, but=spec.name)))
        self._check()
        self.model_runs: list[RunOfKind] = []
        for model in spec.chosen_models:
            with about("model" if spec.model else f"model {quote(model.label)}"):
                checkpoint = known.get(model, earlier.for_model(model.label) if earlier else None, gpu)
            with self._naming(model):
                self.model_runs.append(self._plan_model_run(checkpoint))
        self.model_runs[0].warnings += self._stray_path_warnings()
        self._warn_once_of_unnamed_lenses()

    def _warn_once_of_unnamed_lenses(self) -> None:
        """Warn once, and last, of a lens file that names no model, though several models or lenses share it."""
        said: set[str] = set()
        for model_run in self.model_runs:
            unnamed = [warning for warning in model_run.warnings if warning.endswith(NAMES_NO_MODEL)]
            model_run.warnings = [warning for warning in model_run.warnings if warning not in unnamed]
            for warning in unnamed:
                if (sentence := warning.rpartition(": ")[2]) not in said:  # A lens's name may stand before it.
                    said.add(sentence)
                    model_run.warnings.append(warning)

    def _stray_path_warnings(self) -> list[str]:
        """Warn of each path that stays text. A misspelt `{question.stem}` is no error, as text may look like that."""
        names = dict.fromkeys(name for item in self.items for name in item.fields)
        sections = without_grader_options(self.spec.model_dump(mode="json", exclude={"items", *FOR_READERS}))
        for key in ("formats", "filters"):  # An optional one is skipped, with a warning of its own.
            sections[key] = [section for section in sections.get(key, {}).values() if not section["optional"]]
        return [
            f"{quote(f'{{{path}}}')} starts at no field of the items, so it stays as that text. "
            f"{suggest(path, names)} If text is meant, double its braces."
            for path in stray_paths(sections, names)
        ] + [
            f"{quote(text)} stays as that text: a template takes a field's name alone, with no space or format. "
            "Shape the value with items.derive. If text is meant, double its braces."
            for text in python_formats(sections, names)
        ]

    def _chosen(self, items: list[Item]) -> list[Item]:
        """Return those of the spec's items that the job runs."""
        return items

    def _check(self) -> None:
        """Refuse what the spec and its items show to be wrong, before any model's files are fetched."""

    @abstractmethod
    def _plan_model_run(self, checkpoint: Checkpoint) -> RunOfKind: ...

    @abstractmethod
    def conclude(self, record: JobRecord) -> None:
        """Store the job's results and put them in its record, once all trials are done or set aside."""

    def registrable(self) -> Registrable | None:
        """Return what `jsvc register` freezes of an experiment, or None for another kind of job."""
        return None

    def _naming(self, model: ModelSpec) -> AbstractContextManager[None]:
        return about(f"model {quote(model.label)}") if len(self.spec.chosen_models) > 1 else nullcontext()

    def reconcile_with_store(self) -> JobRecord:
        """Compare the plan with the store, refuse what would alter stored results, and return the record."""
        spec, earlier = self.spec, self.store.find_record(self.spec.name)
        models = earlier.models if earlier else []
        stored = {model.model: model for model in models if model.trials_done + model.trials_kept}
        labels = [model_run.label for model_run in self.model_runs]
        if earlier and stored and earlier.kind != spec.kind:
            raise changed(spec.name, f"kind changed from {quote(earlier.kind)} to {quote(spec.kind)}")
        if stored and stored.keys().isdisjoint(labels):
            raise changed(spec.name, f"model changed from {quote(next(iter(stored)))} to {quote(labels[0])}")

        resolved = spec.model_dump(mode="json")
        record = JobRecord(job=spec.name, kind=spec.kind, spec=resolved)
        if earlier and stored:
            record.created = earlier.created
        for model_run, model in zip(self.model_runs, resolved["models"] or [resolved["model"]], strict=True):
            checkpoint = model_run.checkpoint
            model |= {"dtype": checkpoint.dtype, "revision": None if checkpoint.local else checkpoint.revision}
            with self._naming(checkpoint.spec):
                model_run.reconcile_with_store(earlier.for_model(model_run.label) if earlier else None)
            record.models.append(model_run.record)
            prefix = f"{model_run.label}: " if len(labels) > 1 else ""
            record.warnings += [prefix + warning for warning in model_run.warnings]
        hashes = {"spec_hash": digest(resolved), "items_hash": digest([(item.id, item.fields) for item in self.items])}
        for model in record.models:
            model.provenance |= hashes | {"items_revision": spec.items.revision}
        record.models += [_kept(model) for label, model in stored.items() if label not in labels]
        if others := sum(model.trials_kept for model in record.models):
            record.warnings.append(
                f"The store keeps {others} trials of this job that the spec no longer has. These results omit them."
            )
        if earlier and record.trials_done == record.trials:
            record.extended = earlier.extended
        if design := self.registrable():
            record.registration = design.standing(record.created if stored else None)
        return record

    def save_items(self, record: JobRecord) -> None:
        """Store the job's present design: its items, and of an experiment the trials that count."""
        rows = {model_run.label: model_run.item_rows() for model_run in self.model_runs}
        gone = [model.model for model in record.models if model.model not in rows]
        for label in gone:
            rows[label] = [row | {"in_spec": False} for row in self.store.read("items", record.job, label)]
        self.store.replace("items", record.job, rows)

    def update_grades(self, record: JobRecord) -> str | None:
        """Grade again what an earlier version of the graders has graded. Return what to tell the user, if it did."""
        return None


def _kept(earlier: ModelRecord) -> ModelRecord:
    """Return the record of a model that has results, and that the spec no longer lists."""
    counts = {"trials": 0, "trials_done": 0, "trials_kept": earlier.trials_done + earlier.trials_kept}
    return earlier.model_copy(update=counts | {"items": 0, "set_aside": {}})
