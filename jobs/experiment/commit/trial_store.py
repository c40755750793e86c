"""Where a unit is committed: one model's rows of an experiment, written to the store and read back."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from functools import cache
from typing import Any

import pyarrow as pa

from ....prompts.items import Item
from ....schemas.errors import quote
from ....schemas.runtime.trials import Generation, Key, Trial, digest
from ....schemas.spec.kinds.experiment_spec import ExperimentSpec, GenerateSpec
from ....schemas.spec.kinds.score_spec import ScoreSpec
from ....storage.store import Store
from ...model_run import changed
from ..plan.model_resources import ModelResources
from ..plan.trial_plan import TrialPlan
from .field_changes import altered_settings
from .grades import Grades
from .table_rows import activation_rows, among_options, edit_rows, rank_rows, readout_rows, score_rows

Stored = dict[Key, dict[str, Any]]


class TrialStore:
    """One model's trials in the store: commits new ones, and says which are there and what they were made from."""

    def __init__(self, spec: ExperimentSpec, store: Store, items: Sequence[Item], resources: ModelResources) -> None:
        self._spec, self._store, self._resources = spec, store, resources
        self._place = spec.name, resources.checkpoint.spec.label
        self._grades = Grades(spec.grade if isinstance(spec, GenerateSpec) else None, items)
        self.fields = {item.id: item.fields for item in items}
        """Each item's fields, as the spec has them now."""
        self.stored_fields = cache(self._read_fields)
        self._with_states: set[Key] = set()

    def stored_activations(self) -> Stored:
        """Return the fingerprints of the trials whose states are stored."""
        self._with_states = set(rows := self.stored("activations", "fingerprint"))
        return rows

    def commit_activations(self, unit: str, done: Sequence[tuple[Trial, Generation]]) -> None:
        """Write the states that these trials have read. Their file is a commit of its own, so none is written twice."""
        new = [pair for pair in done if (r := pair[0].readout) and r.states and pair[0].key not in self._with_states]
        if new:
            tables = (activation_rows(*pair, self.fingerprint(pair[0]), self._resources.words) for pair in new)
            name = f"{unit}-{digest([trial.key for trial, _ in new])[:8]}"  # It may come again, with other trials left.
            self._store.commit("activations", *self._place, name, pa.concat_tables(tables))
            self._with_states |= {trial.key for trial, _ in new}

    def commit(self, unit: str, done: Sequence[tuple[Trial, Generation]], plan: TrialPlan) -> None:
        """Write a unit's rows. The side tables go first, since the main table's file is the commit."""
        words, lens_words, ranks = self._resources.words, self._resources.lens_words, list[pa.Table]()
        edits = [table for _, output in done for table in edit_rows(output, lens_words)]
        main: Any
        if done[0][0].readout:
            for trial, output in done:
                ranks += rank_rows(trial, output, plan.readouts[trial.item, trial.key.format], words)
            main = pa.concat_tables(readout_rows(*pair, self.fingerprint(pair[0]), words, lens_words) for pair in done)
        else:
            main = [row for trial, output in done for row in self._rows(trial, output, plan)]
        for side, tables in (("edits", edits), ("ranks", ranks)):
            if tables:
                self._store.commit(side, *self._place, unit, pa.concat_tables(tables))
        self._store.commit("readouts" if done[0][0].readout else self._spec.table, *self._place, unit, main)

    def _rows(self, trial: Trial, output: Generation, plan: TrialPlan) -> list[dict[str, Any]]:
        key, spec, stamp = trial.key, self._spec, dict[str, Any](fingerprint=self.fingerprint(trial))
        if "kl" in spec.record:
            stamp["kl"] = output.recordings.kl if trial.edit and output.recordings else 0.0
        if isinstance(spec, ScoreSpec):
            return [row | stamp for row in self._score_rows(spec, trial, output)]
        row = key._asdict() | asdict(replace(output, recordings=None)) | {"prompt_ids": trial.prompt_ids}
        opening, limits = plan.prompts[key.item, key.format].opening, spec.formats[key.format].grade_at
        return [row | self._grades.columns(output, opening, limits, self._resources.checkpoint.tokenizer) | stamp]

    def _score_rows(self, spec: ScoreSpec, trial: Trial, output: Generation) -> list[dict[str, Any]]:
        choice = spec.multiple_choice
        names = spec.scored_names(len(self.fields[trial.item]["letters"]) if choice else 0)
        rows = list(score_rows(trial, output, names, self._resources.words))
        if choice:
            options = trial.continuations[len(spec.continuations) :]
            among_options(rows[-len(options) :], options, choice.by == "per_token")
        return rows

    def stored(self, table: str, *columns: str, items: Collection[str] | None = None) -> Stored:
        """Return one row for each trial in a table, of columns that are the same in all the trial's rows."""
        rows = self._store.read(table, *self._place, [*Key._fields, *columns], items, distinct=table != "generations")
        return {Key(*(row[name] for name in Key._fields)): row for row in rows}

    def main_rows(self) -> Stored:
        """Return the fingerprints of the trials in the job's main table; of text, its engine and gold answer too."""
        self.stored_fields.cache_clear()  # Another driver may have written since they were read.
        more = ("engine", "gold", "grade_fingerprint") if self._spec.table == "generations" else ()
        return self.stored(self._spec.table, "fingerprint", *more)

    def correct(self) -> dict[Key, bool]:
        """Return whether each stored trial gave the right answer."""
        if self._spec.table == "generations":
            return {key: bool(row["correct"]) for key, row in self.stored("generations", "correct").items()}
        rows = self._store.read("scores", *self._place, [*Key._fields, "candidate", "rank"])
        answers = (row for row in rows if row["candidate"] == "answer")
        return {Key(*(row[name] for name in Key._fields)): row["rank"] == 1 for row in answers}

    def fingerprint(self, trial: Trial) -> str:
        """Return a hash of all that decides the trial's output."""
        model, used = self._resources.checkpoint, self._resources.decisions([(trial.edit, trial.readout)])
        return digest(model.weights_identity, model.dtype, used, replace(trial, key=Key("", "", "")))

    def confirm(self, trial: Trial, row: dict[str, Any]) -> None:
        """Refuse a stored row whose item has changed. What the spec decides has been compared already."""
        if row["fingerprint"] != self.fingerprint(trial):
            raise changed(self._spec.name, self._what_changed(trial))
        if "grade_fingerprint" not in row or row["grade_fingerprint"] == self._grades.fingerprint(trial.item):
            return
        if not (self._grades.is_outdated(row) and self._has_its_gold(trial.item, row["gold"])):
            others = ", or another field that the grader gets," * self._grades.read_fields
            raise changed(self._spec.name, f"items: the gold answer of item {quote(trial.item)}{others} has changed")

    def _what_changed(self, trial: Trial) -> str:
        """Say what may have changed a trial's fingerprint, though the spec's settings are as they were."""
        needs = [single.needs for single in trial.edit.evaluated()] if trial.edit else []
        names = {need.probe for need in needs} | {*(trial.readout.vectors if trial.readout else ())}
        item = f"items: the prompt or a word of item {quote(trial.item)}"
        if trial.continuations:
            item = f"items: the prompt, a word, a continuation or the options of item {quote(trial.item)}"
        if any(need.function and need.function.item for need in needs):
            item = f"items: a field of item {quote(trial.item)}, whose fields a function reads,"
        if not names.isdisjoint(self._resources.from_files):
            return f"the vectors that {trial.key.cell} takes from a file have changed (or else, {item.rstrip(',')})"
        return f"{item} has changed"

    def _has_its_gold(self, item: str, stored_gold: str | None) -> bool:
        """Say whether the gold answer is the one that an earlier grader had, which may have read it otherwise."""
        if stored_gold in (None, self._grades.gold(item)):
            return True
        old = self.stored_fields().get(item)
        return old is not None and not altered_settings([{"grade.gold": self._spec.answer}], old, self.fields[item])

    def _read_fields(self) -> dict[str, dict[str, Any]]:
        """Return each item's fields, as the last submission stored them."""
        return {row["item"]: json.loads(row["fields"]) for row in self._store.read("items", *self._place)}

    def count_outdated_grades(self, rows: Stored) -> int:
        """Count the rows that an earlier version of the graders has graded."""
        return sum("gold" in row and self._grades.is_outdated(row) for row in rows.values())
