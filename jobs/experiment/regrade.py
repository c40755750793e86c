"""Grading a job's stored text again. It needs no model, tokenizer or Ray.

The record and the items are changed first, and then one file at a time, so one that is cut short is finished by
repeating it. Until then the job has no estimates.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from ...analysis.design import Design
from ...analysis.grading import GRADER_VERSION
from ...analysis.results import check_design
from ...prompts.items import Item
from ...schemas.errors import InputError, quote
from ...schemas.fields.field_types import IDENTITY, settings_under
from ...schemas.fields.templates import ItemFields, field_text
from ...schemas.functions.function_spec import calls_in
from ...schemas.runtime.records import JobRecord, ModelRecord
from ...schemas.runtime.tables import TABLES
from ...schemas.runtime.trials import digest
from ...schemas.spec.format_spec import FormatSpec
from ...schemas.spec.grade_spec import GradeSpec
from ...schemas.spec.kinds.experiment_spec import ExperimentSpec
from ...storage.store import Rows, Store, owners
from ..registration import differences
from .commit.field_changes import altered_settings, differ, filled_in, readout_name, with_former_names
from .commit.grades import Grades, first_fault
from .conclusions import conclude, last_analysed, remember
from .labels import check_labels, check_what_was_labelled
from .remeasure import functions_among, stored_metrics, with_metrics
from .stored_functions import Calls, check_calls, note_functions, save_functions, with_its_function

ByModel = Mapping[str, Sequence[dict[str, Any]]]
Formats = Mapping[str, FormatSpec]

_PROMPT = ("system", "messages", "template", "prefill")
_STALE_FILTERS = (
    "The items were chosen before this job was regraded, and its filters might now keep others. "
    "Submit its spec again to apply them anew."
)


@dataclass(frozen=True)
class Regraded:
    """The outcome of regrading a job: its new record, and how many trials were graded and changed."""

    record: JobRecord
    trials: int
    changed: int
    """Trials whose `correct` is not what it was."""


def regrade(
    store: Store,
    job: str,
    grade: GradeSpec | None = None,
    items: Sequence[Item] = (),
    formats: Formats | None = None,
    measures: ExperimentSpec | None = None,
    trust_code: bool = False,
) -> Regraded:
    """Grade a job's stored text again, under its own `grade` unless another is given.

    `items` bring mended gold answers, and `formats` are those of the spec that they come from. `measures` is a spec
    whose metrics and contrasts the job takes. Without `trust_code`, a function that the job has stored is refused.
    """
    store.record(job)  # Refuses an unknown job before it is held.
    with store.hold(job):
        record = store.record(job)
        if record.kind != "generate":
            raise InputError(f"job {quote(job)} is of kind {quote(record.kind)}, which stores no text to grade.")
        if not grade and (written := record.spec["grade"]):
            grade = GradeSpec(**with_its_function(store, record, "grade", written, trust_code))
        metrics = measures.metrics if measures else stored_metrics(store, record, trust_code)
        if not grade and all(isinstance(metric, str) for metric in metrics.values()):
            raise InputError(f"job {quote(job)} has no 'grade'. Add one to its spec, and name the spec with --spec.")
        check_calls(calls := list(calls_in({"grade": grade, "metrics": metrics})))
        rows, stored = _read_items_and_trials(store, record)
        _check_nothing_is_lost(record, rows, stored)
        if items and {item.id for item in items}.isdisjoint(row["item"] for model in rows for row in rows[model]):
            raise InputError(f"no item of the spec has an id that job {quote(job)} has. Check its 'items.id'.")
        if grade:
            _check_prompts(record, rows[record.models[0].model], grade, items, formats or {})
        mended = {name for model in record.models for name in _mend(model, rows, stored, items)}
        grades = {model: _grades(grade, rows[model], stored[model], items) for model in rows}
        if analysed := last_analysed(store, record):
            design = _with_items(analysed[0], record, rows[analysed[1][0].model], grade)
            check_design(design := with_metrics(design, store, job, metrics, measures))
            check_labels(design.labels, analysed[1])
            check_what_was_labelled(store, job, design, analysed[1])
        tried = (row for *_, after in _graded(store, job, grades) for row in after) if grade and grade.function else ()
        if fault := first_fault(tried):
            raise InputError(f"grade: {fault} Nothing was changed.")

        _record_the_change(record, grade, len(mended), calls, measures)
        save_functions(store, job, calls)
        if analysed:
            for model in record.models:
                model.provenance["items_hash"] = digest([(item.id, item.fields) for item in design.items])
            remember(store, record, design, analysed[1])
        store.save_record(record)
        store.clear_results(job)
        store.replace("items", job, rows)
        trials, changed = _rewrite(store, job, grades)
        if _choice_of_items_may_differ(record, changed, len(mended)) and _STALE_FILTERS not in record.warnings:
            record.warnings.append(_STALE_FILTERS)
        if analysed:
            if record.state == "failed" and not any(model.set_aside for model in record.models):
                record.state, record.error = "done", None  # All its trials ran, so a grader or a metric had failed.
            try:
                conclude(store, record, design, analysed[1], functions_among(metrics))
            except InputError as error:
                record.state, record.error = "failed", str(error)
                store.save_record(record)
                raise
        elif record.state == "done":
            record.result_warnings.append("The job has no estimates until its spec is submitted again.")
        store.save_record(record)
    return Regraded(record, trials, changed)


def regrade_stored_text(store: Store, record: JobRecord, grade: GradeSpec | None = None) -> tuple[int, int]:
    """Grade a held job's text by its stored spec and items; return the number of trials, and of those that changed."""
    grade = grade or GradeSpec(**record.spec["grade"])
    rows, stored = _read_items_and_trials(store, record)
    return _rewrite(store, record.job, {model: _grades(grade, rows[model], stored[model]) for model in rows})


def _read_items_and_trials(store: Store, record: JobRecord) -> tuple[ByModel, ByModel]:
    """Return each model's rows of the table `items`, and the item and cell of each of its stored trials."""
    rows = {model.model: store.read("items", record.job, model.model) for model in record.models}
    columns = ["item", "format", "condition"]
    return rows, {model: store.read("generations", record.job, model, columns) for model in rows}


def _check_nothing_is_lost(record: JobRecord, rows: ByModel, stored: ByModel) -> None:
    """Refuse a job that has lost a file, whose new results would pass for those of all its trials."""
    for model in record.models:
        count = len(stored[model.model])
        if (count and not rows[model.model]) or (model.items and count < model.trials_done + model.trials_kept):
            raise InputError(f"job {quote(record.job)} has lost a file. Submit its spec again first, to redo it.")


def _check_prompts(record: JobRecord, rows: Rows, grade: GradeSpec, items: Sequence[Item], formats: Formats) -> None:
    """Refuse a new gold answer that comes with another prompt, whether the fields changed or the template did."""
    old = {row["item"]: json.loads(row["fields"]) for row in rows}
    gold = (record.spec["grade"] or {}).get("gold")
    for name in formats.keys() & record.spec["formats"].keys():
        forms = record.spec["formats"][name], formats[name].model_dump()
        before, after = ([form[key] for key in _PROMPT] for form in forms)
        for item in items if before != after else ():
            if item.id not in old or filled_in(gold, old[item.id]) == filled_in(grade.gold, item.fields):
                continue
            if filled_in(before, old[item.id]) != filled_in(after, item.fields):
                raise InputError(
                    f"formats.{name} now gives item {quote(item.id)} another prompt, and the stored text answers the "
                    "old one. Undo the change, or give the job a new name."
                )


def _mend(model: ModelRecord, rows: ByModel, stored: ByModel, items: Sequence[Item]) -> Iterator[str]:
    """Put the new fields of `items` in one model's `rows` of the table `items`, and name those that change.

    Only grades may depend on the change, or the text for one question would be graded against the answer to another.
    """
    cells: dict[str, set[str]] = defaultdict(set)
    for row in stored[model.model]:
        cells[row["item"]] |= {f"{row['format']}.{row['condition']}", readout_name(row["format"])}
    new = {item.id: item for item in items}
    for row in rows[model.model]:
        if not (item := new.get(row["item"])):
            continue
        settings = [_without_grade(model.decisions.get(cell, {})) for cell in sorted(cells[item.id])]
        old = json.loads(row["fields"])
        if not differ(old, mended := with_former_names(settings, old, item.fields)):
            continue
        fields = list(altered_settings(settings, old, mended).values())
        if fields and model.items:
            raise InputError(
                f"the field {quote(fields[0])} of item {quote(item.id)} has changed, but the stored text depends on "
                "it. Undo the change, or give the job a new name."
            )
        if not fields:  # Otherwise the spec has lost this model, which keeps the item that it had.
            row["fields"] = Item(item.id, mended).row()["fields"]
            yield item.id


def _without_grade(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {path: value for path, value in settings.items() if not path.startswith("grade.")}


def _grades(grade: GradeSpec | None, rows: Rows, stored: Rows, given: Sequence[Item] = ()) -> Grades:
    """Return the grades of one model's items that have text. `rows` are its rows of the table `items`."""
    with_text = {row["item"] for row in stored}
    fields = {row["item"]: json.loads(row["fields"]) for row in rows if row["item"] in with_text}
    if grade and grade.function:  # It gets the fields as a submission would give them, without their former names.
        fields |= {item.id: item.fields for item in given if item.id in fields}
    names = {name for of_an_item in fields.values() for name in of_an_item}
    items: dict[bool, list[Item]] = {True: [], False: []}
    for row in (row for row in rows if row["item"] in fields):
        items[row["in_spec"] is not False].append(Item(row["item"], ItemFields(fields[row["item"]], names)))
    lost = [Item(name, {}) for name in with_text - fields.keys()]  # Their rows then say that the gold has no field.
    return Grades(grade, items[True], former=items[False] + lost)


def _with_items(design: Design, record: JobRecord, rows: Rows, grade: GradeSpec | None) -> Design:
    """Return the design under this grade, with the fields and clusters that its items have in `rows`."""
    fields, cluster = {row["item"]: json.loads(row["fields"]) for row in rows}, record.spec["items"]["cluster"]
    items = list(design.items)
    for at, item in enumerate(items):
        if differ(item.fields, new := fields[item.id]):
            items[at] = item._replace(fields=new, cluster=field_text(new, cluster) if cluster else None)
    return replace(design, graded=bool(grade), finds_answers=not (grade and grade.function), items=items)


def _choice_of_items_may_differ(record: JobRecord, changed: int, mended: int) -> bool:
    """Whether the job's filters might now keep other items. Only a submission, with the tokenizer, can apply them."""
    filters, formats = record.spec["filters"].values(), record.spec["formats"].values()
    by_answer = any(rule["correct"] or rule["incorrect"] for rule in filters)
    by_field = bool(filters or record.spec["items"]["where"] or any(form["where"] for form in formats))
    return bool((changed and by_answer) or (mended and by_field))


def _record_the_change(
    record: JobRecord, grade: GradeSpec | None, mended: int, calls: Calls, measures: ExperimentSpec | None
) -> None:
    """Put the grade in the record, so that a spec with it resumes the job, and mark a registered job as amended."""
    new = {"grade": grade.model_dump() if grade else None}
    new |= measures.model_dump(mode="json", include={"metrics", "contrasts"}) if measures else {}
    sources = record.models[0].provenance.get("functions", {})
    changes = [
        f"the source of {place} changed"
        for place, call in calls
        if place in sources and sources[place]["source"] != call.function.code.identity
    ]
    changes += differences({key: record.spec[key] for key in new}, new).values()
    note_functions(record, calls)
    changes += [f"the fields of {mended} items changed"] if mended else []
    record.spec |= new
    record.cells, record.contrasts, record.result_warnings = [], [], []
    if record.search or record.confirmed is not None:
        record.search = record.confirmed = None
        record.warnings.append("The job was regraded. Run `jsvc calibrate` again to decide by the new grades.")
    settings = settings_under("grade", grade.model_dump(context=IDENTITY) if grade else {"by": None})
    for model in record.models:
        model.provenance["spec_hash"], model.findings = digest(record.spec), []
        model.provenance["grader_version"] = GRADER_VERSION
        model.decisions = {cell: _without_grade(old) | settings for cell, old in model.decisions.items()}
    if changes and (registration := record.registration) and registration.registered:
        registration.standing, registration.amended = "amended", None
        registration.changes += changes
        standings = registration.contrasts
        standings |= {name: "amended" for name in standings if standings[name] == "registered"}


def _graded(store: Store, job: str, grades: Mapping[str, Grades]) -> Iterator[tuple[Any, Rows, Rows]]:
    """Yield each file of `generations`, with its rows as they are and with new grades."""
    for file in store.files(f"generations/job={job}"):
        before = store.read_file(file, lambda rows: rows.to_table(TABLES["generations"])).to_pylist()
        yield file, before, list(map(grades[owners(file)[1]].graded, before))


def _rewrite(store: Store, job: str, grades: Mapping[str, Grades]) -> tuple[int, int]:
    """Grade each file of `generations` anew; return the number of trials, and of those that changed."""
    trials = changed = 0
    for file, before, after in _graded(store, job, grades):
        trials += len(before)
        changed += sum(old["correct"] != new["correct"] for old, new in zip(before, after, strict=True))
        if after != before:
            store.commit("generations", job, owners(file)[1], PurePosixPath(file.path).stem, after)
    return trials, changed
