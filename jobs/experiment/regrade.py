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
from ...analysis.results import check
from ...prompts.items import Item
from ...prompts.templates import ItemFields, field_text
from ...schemas.errors import InputError, quote
from ...schemas.runtime.records import JobRecord, ModelRecord
from ...schemas.runtime.tables import TABLES
from ...schemas.runtime.trials import digest
from ...schemas.spec.contrast_spec import GradeSpec
from ...schemas.spec.format_spec import FormatSpec
from ...storage.store import Rows, Store, owners
from ..registration import differences
from .commit.field_changes import altered_settings, differ, filled_in, readout_name, with_former_names
from .commit.grades import Grades
from .conclusions import conclude, last_analysed, remember

_PROMPT = ("system", "messages", "template", "prefill")
_STALE_FILTERS = (
    "The items were chosen before this job was regraded, and its filters might now keep others. "
    "Submit its spec again to apply them anew."
)


@dataclass(frozen=True)
class Regraded:
    record: JobRecord
    trials: int
    changed: int
    """Trials whose `correct` is not what it was."""


def regrade(
    store: Store,
    job: str,
    grade: GradeSpec | None = None,
    items: Sequence[Item] = (),
    formats: Mapping[str, FormatSpec] | None = None,
) -> Regraded:
    """Grade a job's stored text again, under its own `grade` unless another is given.

    `items` bring mended gold answers, and `formats` are those of the spec that they come from.
    """
    store.record(job)
    with store.hold(job):
        record = store.record(job)
        if record.kind != "generate":
            raise InputError(f"job {quote(job)} is of kind {quote(record.kind)}, which stores no text to grade.")
        if not (grade or record.spec["grade"]):
            raise InputError(f"job {quote(job)} has no 'grade'. Add one to its spec, and name the spec with --spec.")
        grade = grade or GradeSpec(**record.spec["grade"])
        rows = {part.model: store.read("items", job, part.model) for part in record.models}
        stored = {model: _stored_trials(store, job, model) for model in rows}
        _check_nothing_is_lost(record, rows, stored)
        if items and {item.id for item in items}.isdisjoint(row["item"] for own in rows.values() for row in own):
            raise InputError(f"no item of the spec has an id that job {quote(job)} has. Check its 'items.id'.")
        _keep_the_questions(record, rows, grade, items, formats or {})
        mended = {name for part in record.models for name in _mend(part, rows[part.model], stored[part.model], items)}
        grades = {model: _grades(grade, rows[model], stored[model]) for model in rows}
        if analysed := last_analysed(store, record):
            check(design := _with_items(analysed[0], record, rows[analysed[1][0].model]))

        _note(record, grade, len(mended))
        if analysed:
            for part in record.models:
                part.provenance["items_hash"] = digest([(each.id, each.fields) for each in design.items])
            remember(store, record, design, analysed[1])
        store.save_record(record)
        store.replace("contrasts", job, {})
        store.replace("items", job, rows)
        trials, changed = _rewrite(store, job, grades)
        if _choice_of_items_may_differ(record, changed, len(mended)) and _STALE_FILTERS not in record.warnings:
            record.warnings.append(_STALE_FILTERS)
        if analysed:
            conclude(store, record, design, analysed[1])
        elif record.state == "done":
            record.result_warnings.append("The job has no estimates until its spec is submitted again.")
        store.save_record(record)
    return Regraded(record, trials, changed)


def regrade_stored_text(store: Store, record: JobRecord) -> tuple[int, int]:
    """Grade a held job's text by its own spec and items. Returns the number of trials, and of those that changed."""
    job, grade = record.job, GradeSpec(**record.spec["grade"])
    grades = {
        part.model: _grades(grade, store.read("items", job, part.model), _stored_trials(store, job, part.model))
        for part in record.models
    }
    return _rewrite(store, job, grades)


def _stored_trials(store: Store, job: str, model: str) -> Rows:
    return store.read("generations", job, model, ["item", "format", "condition"])


def _check_nothing_is_lost(record: JobRecord, rows: Mapping[str, Rows], stored: Mapping[str, Rows]) -> None:
    """Refuse a job that has lost a file, whose new results would pass for those of all its trials."""
    for part in record.models:
        count = len(stored[part.model])
        if (count and not rows[part.model]) or (part.items and count < part.trials_done + part.trials_kept):
            raise InputError(f"job {quote(record.job)} has lost a file. Submit its spec again first, to redo it.")


def _keep_the_questions(
    record: JobRecord,
    rows: Mapping[str, Rows],
    grade: GradeSpec,
    items: Sequence[Item],
    formats: Mapping[str, FormatSpec],
) -> None:
    """Refuse a new gold answer that comes with another prompt, whether the fields changed or the template did."""
    old = {row["item"]: json.loads(row["fields"]) for row in rows[record.models[0].model]}
    gold = (record.spec["grade"] or {}).get("gold")
    for name in formats.keys() & record.spec["formats"].keys():
        before, after = (
            [form[key] for key in _PROMPT] for form in (record.spec["formats"][name], formats[name].model_dump())
        )
        for item in items if before != after else ():
            if item.id not in old or filled_in(gold, old[item.id]) == filled_in(grade.gold, item.fields):
                continue
            if filled_in(before, old[item.id]) != filled_in(after, item.fields):
                raise InputError(
                    f"formats.{name} now gives item {quote(item.id)} another prompt, and the stored text answers the "
                    "old one. Undo the change, or give the job a new name."
                )


def _mend(part: ModelRecord, rows: Sequence[dict[str, Any]], stored: Rows, items: Sequence[Item]) -> Iterator[str]:
    """Put the new fields of `items` in one model's `rows` of the table `items`, and name those that change.

    Only grades may depend on the change, or the text for one question would be graded against the answer to another.
    """
    cells: dict[str, set[str]] = defaultdict(set)
    for row in stored:
        cells[row["item"]] |= {f"{row['format']}.{row['condition']}", readout_name(row["format"])}
    new = {item.id: item for item in items}
    for row in rows:
        if not (item := new.get(row["item"])):
            continue
        settings = [part.decisions[cell] for cell in sorted(cells[item.id]) if cell in part.decisions]
        settings = [{path: value for path, value in cell.items() if path != "grade.gold"} for cell in settings]
        old = json.loads(row["fields"])
        if not differ(old, mended := with_former_names(settings, old, item.fields)):
            continue
        fields = list(altered_settings(settings, old, mended).values())
        if fields and part.items:
            raise InputError(
                f"the field {quote(fields[0])} of item {quote(item.id)} has changed, but the stored text depends on "
                "it. Undo the change, or give the job a new name."
            )
        if not fields:  # Otherwise the spec has lost this model, which keeps the item that it had.
            row["fields"] = Item(item.id, mended).row()["fields"]
            yield item.id


def _grades(grade: GradeSpec, rows: Rows, stored: Rows) -> Grades:
    """The gold answers of one model's items that have text. `rows` are its rows of the table `items`."""
    with_text = {row["item"] for row in stored}
    fields = {row["item"]: json.loads(row["fields"]) for row in rows if row["item"] in with_text}
    names = {name for of_an_item in fields.values() for name in of_an_item}
    items: dict[bool, list[Item]] = {True: [], False: []}
    for row in (row for row in rows if row["item"] in fields):
        items[row["in_spec"] is not False].append(Item(row["item"], ItemFields(fields[row["item"]], names)))
    lost = [Item(name, {}) for name in with_text - fields.keys()]  # Their rows then say that the gold has no field.
    return Grades(grade, items[True], former=items[False] + lost)


def _with_items(design: Design, record: JobRecord, rows: Sequence[Mapping[str, Any]]) -> Design:
    """The design, graded, with the fields and clusters that its items have in `rows`."""
    fields, cluster = {row["item"]: json.loads(row["fields"]) for row in rows}, record.spec["items"]["cluster"]
    items = [
        item._replace(fields=fields[item.id], cluster=field_text(fields[item.id], cluster) if cluster else None)
        if differ(item.fields, fields[item.id])
        else item
        for item in design.items
    ]
    return replace(design, graded=True, items=items)


def _choice_of_items_may_differ(record: JobRecord, changed: int, mended: int) -> bool:
    """Whether the job's filters might now keep other items. Only a submission, with the tokenizer, can apply them."""
    filters, formats = record.spec["filters"].values(), record.spec["formats"].values()
    by_answer = any(rule["correct"] or rule["incorrect"] for rule in filters)
    by_field = bool(filters or record.spec["items"]["where"] or any(form["where"] for form in formats))
    return bool((changed and by_answer) or (mended and by_field))


def _note(record: JobRecord, grade: GradeSpec, mended: int) -> None:
    """So that the spec with this grade resumes the job, and a registered job is known to have changed."""
    changes = list(differences(record.spec["grade"], grade.model_dump(), ("grade",)).values())
    changes += [f"the fields of {mended} items changed"] if mended else []
    record.spec["grade"] = grade.model_dump()
    record.cells, record.contrasts, record.result_warnings = [], [], []
    for part in record.models:
        part.provenance["spec_hash"] = digest(record.spec)
        part.provenance["grader_version"] = GRADER_VERSION
        for settings in part.decisions.values():
            settings |= {f"grade.{name}": value for name, value in grade.model_dump().items()}
    if changes and (own := record.registration) and own.registered:
        own.standing, own.changes, own.amended = "amended", own.changes + changes, None
        own.contrasts = {name: "amended" if old == "registered" else old for name, old in own.contrasts.items()}


def _rewrite(store: Store, job: str, grades: Mapping[str, Grades]) -> tuple[int, int]:
    trials = changed = 0
    for file in store.files(f"generations/job={job}"):
        model = owners(file)[1]
        before = store.read_file(file, lambda rows: rows.to_table(TABLES["generations"])).to_pylist()
        after = list(map(grades[model].graded, before))
        trials += len(before)
        changed += sum(old["correct"] != new["correct"] for old, new in zip(before, after, strict=True))
        if after != before:
            store.commit("generations", job, model, PurePosixPath(file.path).stem, after)
    return trials, changed
