"""One model's rows of an experiment: which trials the store has, and how an engine's outputs are added to it."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, replace
from functools import cache
from typing import Any

import pyarrow as pa

from ....prompts.items import Item
from ....schemas.errors import Damaged, quote
from ....schemas.runtime.trials import Generation, Key, Trial, digest
from ....schemas.spec.kinds.experiment_spec import ExperimentSpec, GenerateSpec, ScoreSpec
from ....storage.store import Store, owners
from ...model_run import Decisions, changed
from ..plan.model_resources import ModelResources
from ..plan.trial_plan import TrialPlan
from .field_changes import altered_settings, with_former_names
from .grades import Grades
from .table_rows import edit_rows, rank_rows, readout_rows, score_rows

Stored = dict[Key, dict[str, Any]]


class TrialStore:
    def __init__(self, spec: ExperimentSpec, store: Store, items: Sequence[Item], resources: ModelResources) -> None:
        self._spec, self._store, self._resources = spec, store, resources
        self._place = spec.name, resources.checkpoint.spec.label
        self._grades = Grades(spec.grade if isinstance(spec, GenerateSpec) else None, items)
        self._fields = {item.id: item.fields for item in items}
        self._stored_fields = cache(self._read_fields)
        self.fields_to_store: dict[str, dict[str, Any]] = {}
        """By each item with rows outside the present spec: its fields, with those that were renamed since."""

    def stored(self, table: str, *columns: str, items: Collection[str] | None = None) -> Stored:
        """One row for each trial, of columns that are the same in all its rows."""
        rows = self._store.read(table, *self._place, [*Key._fields, *columns], items, distinct=table != "generations")
        return {Key(*(row[name] for name in Key._fields)): row for row in rows}

    def main_rows(self) -> Stored:
        self._stored_fields.cache_clear()  # Another driver may have written since the last survey.
        more = ("engine", "gold", "grade_fingerprint") if self._spec.table == "generations" else ()
        return self.stored(self._spec.table, "fingerprint", *more)

    def correct(self) -> dict[Key, bool]:
        if self._spec.table == "generations":
            return {key: bool(row["correct"]) for key, row in self.stored("generations", "correct").items()}
        rows = self._store.read("scores", *self._place, [*Key._fields, "candidate", "rank"])
        answers = (row for row in rows if row["candidate"] == "answer")
        return {Key(*(row[name] for name in Key._fields)): row["rank"] == 1 for row in answers}

    def fingerprint(self, trial: Trial) -> str:
        """Of all that decides the trial's output."""
        model, used = self._resources.checkpoint, self._resources.decisions([(trial.edit, trial.readout)])
        return digest(model.revision, model.dtype, used, replace(trial, key=Key("", "", "")))

    def confirm(self, trial: Trial, row: dict[str, Any]) -> None:
        """That a stored row is this trial's. What the spec decides has been compared already."""
        if row["fingerprint"] != self.fingerprint(trial):
            raise changed(self._spec.name, f"items: the prompt or a word of item {quote(trial.item)} has changed")
        if "grade_fingerprint" not in row or row["grade_fingerprint"] == self._grades.fingerprint(trial.item):
            return
        if not (self._grades.is_outdated(row) and self._has_its_gold(trial.item, row["gold"])):
            raise changed(self._spec.name, f"items: the gold answer of item {quote(trial.item)} has changed")

    def _has_its_gold(self, item: str, stored_gold: str | None) -> bool:
        """Whether the gold answer is the one that an earlier grader had, which may have read it otherwise."""
        if stored_gold in (None, self._grades.gold(item)):
            return True
        old = self._stored_fields().get(item)
        return old is not None and not altered_settings([{"grade.gold": self._spec.answer}], old, self._fields[item])

    def confirm_fields(self, lost: Collection[tuple[str, str]], decisions: Decisions) -> list[str]:
        """Refuse an item whose fields no longer fit its rows in a cell that the spec has lost.

        `lost` has pairs of an item and a cell. Returns a warning if some can't be checked.
        """
        cells: dict[str, list[dict[str, Any]]] = {}
        for item, cell in sorted(lost):
            if item in self._fields and cell in decisions:
                cells.setdefault(item, []).append(decisions[cell])
        self.fields_to_store = {}
        for item, settings in cells.items():
            old, new = self._stored_fields().get(item, {}), self._fields[item]
            altered = altered_settings(settings, old, new)
            for path in altered.keys() - {"grade.gold"}:
                what = f"items: the field {quote(altered[path])} of item {quote(item)} has changed ({path} had it)"
                raise changed(self._spec.name, what)
            if altered:
                raise changed(self._spec.name, f"items: the gold answer of item {quote(item)} has changed")
            self.fields_to_store[item] = with_former_names(settings, old, new)
        if unknown := [item for item in cells if item not in self._stored_fields()]:
            return [
                f"The job's file in `items` was lost, so it is not known whether {len(unknown)} items are those that "
                "the rows outside its present spec were made from."
            ]
        return []

    def check_side_files(self) -> None:
        """Refuse a job whose `ranks` or `edits` are damaged or missing, before it runs: nothing would redo them."""
        spec = self._spec
        tracking = {form for form in spec.formats if (readout := spec.readout_of(form)) and readout.track}
        if tracking:
            self._check_twins("ranks", "readouts", lambda row: row["format"] in tracking)
        if spec.record:
            cells = set(spec.cells.values())
            self._check_twins(
                "edits", spec.table, lambda row: (row["format"], row["condition"]) in cells and row["edit_share"] > 0
            )

    def _check_twins(self, side: str, main: str, has_side_rows: Callable[[dict[str, Any]], bool]) -> None:
        (job, model), store = self._place, self._store
        store.check_files(side, job, model)
        twins = {file.base_name for file in store.files(f"{side}/job={job}") if owners(file)[1] == model}
        for file in store.files(f"{main}/job={job}"):
            if owners(file)[1] == model and file.base_name not in twins:
                rows = store.read_file(file, lambda rows: rows.to_table(columns=["format", "condition", "edit_share"]))
                if any(map(has_side_rows, rows.to_pylist())):
                    raise Damaged(
                        f"{file.path!r} has lost its file of the same name in `{side}`. "
                        "Restore that, or delete this one too, and submit again to redo its part."
                    )

    def _read_fields(self) -> dict[str, dict[str, Any]]:
        """Each item's fields, as the last submission stored them."""
        return {row["item"]: json.loads(row["fields"]) for row in self._store.read("items", *self._place)}

    def count_outdated_grades(self, rows: Stored) -> int:
        """How many of these rows an earlier version of the graders has graded."""
        return sum("gold" in row and self._grades.is_outdated(row) for row in rows.values())

    def commit(self, unit: str, done: Sequence[tuple[Trial, Generation]], plan: TrialPlan) -> None:
        """The side tables first: the main table's file is the commit."""
        words = self._resources.words
        sides = {"edits": [table for _, output in done for table in edit_rows(output, words)]}
        main: Any
        if done[0][0].readout:
            planned = (plan.readouts[trial.item, trial.key.format] for trial, _ in done)
            sides["ranks"] = [t for pair, own in zip(done, planned, strict=True) for t in rank_rows(*pair, own, words)]
            table = "readouts"
            main = pa.concat_tables(readout_rows(*pair, self.fingerprint(pair[0]), words) for pair in done)
        else:
            table = self._spec.table
            main = [
                row | {"fingerprint": self.fingerprint(pair[0])} for pair in done for row in self._rows(*pair, plan)
            ]
        for side, tables in sides.items():
            if tables:
                self._store.commit(side, *self._place, unit, pa.concat_tables(tables))
        self._store.commit(table, *self._place, unit, main)

    def _rows(self, trial: Trial, output: Generation, plan: TrialPlan) -> list[dict[str, Any]]:
        key, spec = trial.key, self._spec
        if isinstance(spec, ScoreSpec):
            return list(score_rows(trial, output, spec.candidates, self._resources.words))
        row = key._asdict() | asdict(replace(output, recordings=None)) | {"prompt_ids": trial.prompt_ids}
        opening, limits = plan.prompts[key.item, key.format].opening, spec.formats[key.format].grade_at
        return [row | self._grades.columns(output, opening, limits, self._resources.checkpoint.tokenizer)]
