"""A job's results: worked out from its rows, put in its record and in the tables `contrasts` and `metrics`."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from ...analysis.design import Design, ModelTrials
from ...analysis.results import Functions, analyse
from ...schemas.errors import Damaged
from ...schemas.runtime.records import JobRecord
from ...schemas.runtime.trials import digest
from ...storage.store import Store
from .commit.grades import first_fault
from .labels import check_labels, check_what_was_labelled

_FILE = "analysis.json"
_GRADED = ("item", "format", "condition", "gold", "grade_error", "prefixes")


@dataclass(frozen=True)
class _Saved:
    """What lets a job be analysed again with no model or tokenizer, which planning its trials would need."""

    hashes: list[str | None]
    design: Design
    runs: Sequence[ModelTrials]


def remember(store: Store, record: JobRecord, design: Design, runs: Sequence[ModelTrials]) -> None:
    """Save the design and the trials' keys, so that a regrade can analyse the job again."""
    with store.writing(record.job, _FILE) as path:
        path.write_bytes(TypeAdapter(_Saved).dump_json(_Saved(record.input_hashes, design, runs)))


def conclude(
    store: Store, record: JobRecord, design: Design, runs: Sequence[ModelTrials], functions: Functions = None
) -> None:
    """Analyse a job's rows, and store the contrasts. The caller holds the job, and saves its record."""
    if design.table == "generations":  # Only text can be graded again.
        remember(store, record, design, runs)
    store.clear_results(record.job)  # Should the analysis fail, older estimates must not pass for its own.
    if fault := _fault_of_the_grader(store, record, design, runs):
        record.error = (
            f"grade: {fault} The text is stored. Mend the function, and grade it anew with "
            f"`jsvc regrade {record.job} --trust-code`."
        )
        return
    check_what_was_labelled(store, record.job, design, runs)
    for model in record.models if design.labels else ():
        model.provenance["labels"] = {name: digest(labels.values) for name, labels in design.labels.items()}
    results = analyse(store, record.job, design, runs, functions)
    record.cells, record.contrasts = results.cells, results.estimates
    record.result_warnings = [*results.warnings, *check_labels(design.labels, runs)]
    rows: dict[str, list[dict[str, object]]] = {}
    for row in results.estimates:
        row.registration = record.standing_of(row.contrast)
        rows.setdefault(row.model, []).append(row.model_dump())
    store.replace("metrics", record.job, results.metrics)
    store.replace("contrasts", record.job, rows)


def _fault_of_the_grader(store: Store, record: JobRecord, design: Design, runs: Sequence[ModelTrials]) -> str | None:
    """Say where a user's grader has failed, if it has. Estimates that left those texts out would be biased."""
    for run in () if design.finds_answers else runs:
        if fault := first_fault(store.read("generations", record.job, run.model, _GRADED)):
            return fault
    return None


def last_analysed(store: Store, record: JobRecord) -> tuple[Design, Sequence[ModelTrials]] | None:
    """Return what `remember` saved, or None unless the record's spec has run to its end."""
    if not (path := store.fetch(record.job, _FILE)):
        return None
    try:
        saved = TypeAdapter(_Saved).validate_json(path.read_bytes())
    except ValidationError:
        raise Damaged(f"{store.locate(record.job, _FILE)!r} is damaged. Submit the job again to mend it.") from None
    return (saved.design, saved.runs) if saved.hashes == record.input_hashes else None
