"""Estimates of a job that has not ended, worked out from its stored rows whenever someone asks.

The driver only saves the design. Items run in a seeded random order, so those that are done are a fair sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from ..schemas.errors import InputError, first_line
from ..schemas.runtime.records import POOLED, Estimate, JobRecord
from ..schemas.runtime.trials import Key
from ..storage.store import Store
from .design import Design, ModelTrials
from .results import analyse

_FILE = "design.json"


@dataclass(frozen=True)
class _SavedDesign:
    hashes: list[str | None]
    design: Design


def save_design(store: Store, record: JobRecord, design: Design) -> None:
    """Save what lets a reader estimate the job's contrasts without its spec, its model or its code."""
    with store.writing(record.job, _FILE) as path:
        path.write_bytes(TypeAdapter(_SavedDesign).dump_json(_SavedDesign(record.input_hashes, design)))


def with_provisional_results(store: Store, record: JobRecord) -> JobRecord:
    """Return a job's record, with the summaries and estimates of its items so far if it has trials left to run."""
    if not record.awaits_results:
        return record
    try:
        path = store.fetch(record.job, _FILE)
        saved = TypeAdapter(_SavedDesign).validate_json(path.read_bytes()) if path else None
        if not saved or saved.hashes != record.input_hashes or not (runs := _runs(store, record)):
            return record
        results = analyse(store, record.job, saved.design, runs)
    except (InputError, OSError, ValidationError) as error:  # The job's state is worth showing all the same.
        return record.model_copy(update={"result_warnings": [f"There are no estimates so far: {first_line(error)}"]})
    # Models run one after another, so an estimate over all of them would be of the first.
    rows = [_marked(row, saved.design, record) for row in results.estimates if row.n and row.model != POOLED]
    later = ["Metrics that are Python functions are worked out at the job's end."] * bool(saved.design.functions)
    found = {"cells": results.cells, "contrasts": rows, "result_warnings": later, "provisional": True}
    return record.model_copy(update=found)


def _runs(store: Store, record: JobRecord) -> Sequence[ModelTrials]:
    """Return the trials that count of each model that has begun."""
    runs = []
    for model in (model for model in record.models if model.trials_done):
        if keys := [Key(**row) for row in store.read("trials", record.job, model.model)]:
            runs.append(ModelTrials(model.model, model.provenance["depth"], keys, model.engines, model.agreement))
    return runs


def _marked(row: Estimate, design: Design, record: JobRecord) -> Estimate:
    """Mark an estimate as provisional. A confirmatory test that was looked at again and again would pass by chance."""
    row.provisional, row.registration = True, record.standing_of(row.contrast)
    if design.contrasts[row.contrast].confirmatory:
        row.verdict, row.p, row.note = None, None, "a confirmatory contrast is judged at the job's end"
    return row
