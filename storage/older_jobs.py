"""The `trials` table for jobs that have no file in it, as the first release wrote none.

Most such jobs were never narrowed, and all their stored trials count. For the others the design is worked out from the
record. A job gets its file when it is next submitted.
"""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..schemas.errors import Damaged, quote
from ..schemas.runtime.records import JobRecord, ModelRecord
from ..schemas.runtime.tables import MAIN_TABLES
from ..schemas.runtime.trials import Key
from .store import Store

if TYPE_CHECKING:
    from ..schemas.spec.kinds.experiment_spec import ExperimentSpec


def trials_sql(records: Sequence[JobRecord], names: Sequence[str]) -> str:
    """Return a query for the trials of these jobs, whose `names` are SQL literals. It reads the table `_outdated`."""
    key = ", ".join(["job", "model", *Key._fields])
    jobs: dict[str, list[str]] = {}
    for record, name in zip(records, names, strict=True):
        jobs.setdefault(MAIN_TABLES[record.kind], []).append(name)
    stored = " UNION ALL ".join(f"SELECT {key} FROM {table} WHERE job IN ({', '.join(jobs[table])})" for table in jobs)
    return (
        f"SELECT DISTINCT {key} FROM ({stored}) LEFT JOIN items USING (job, model, item) "
        f"ANTI JOIN _outdated USING ({key}) WHERE dropped IS NULL"
    )


def outdated_trials(store: Store, record: JobRecord) -> list[dict[str, Any]]:
    """Return the keys of the job's stored trials that its spec no longer has."""
    rows = []
    for model in (model for model in record.models if model.trials_kept):
        try:
            rows += [dict(key._asdict(), job=record.job, model=model.model) for key in _outdated(store, record, model)]
        except Damaged as error:  # A query that asks for this job meets the same file, and fails.
            store.warn(str(error))
    return rows


def _outdated(store: Store, record: JobRecord, model: ModelRecord) -> set[Key]:
    from ..schemas.spec.kinds import KINDS  # Only now, so that the usual query starts at once.

    spec: Any = KINDS[record.kind].model_validate(record.spec)
    rows = store.read(spec.table, record.job, model.model, Key._fields, distinct=True)
    stored = {Key(**row) for row in rows}
    # The spec's own items come last in their file, after those that are only kept.
    items = store.read("items", record.job, model.model)[-model.items :] if model.items else []
    names = {row["item"] for row in items}
    present = _analysed(store, record, model)
    if present is None:
        present = {key for key in stored if key.item in names and _has_arm(spec, model, key)}
        dropped = {row["item"] for row in items if row["dropped"]}
        # Dropped items count as done if it was their answers that dropped them, and as kept otherwise.
        if sum(key.item not in dropped for key in present) > model.trials_done:
            store.warn(
                f"job {quote(record.job)} was narrowed by an earlier jsvc, and some trials that its spec no longer "
                "has can't be told from the others. Submit its spec again, which runs nothing that is stored."
            )
    return stored - present


def _analysed(store: Store, record: JobRecord, model: ModelRecord) -> set[Key] | None:
    """Return the trials of the job's results, if it is a finished `generate` job, which has saved them."""
    if record.state != "done" or not record.cells or not (path := store.fetch(record.job, "analysis.json")):
        return None
    try:
        runs = json.loads(path.read_bytes())["runs"]
    except ValueError:
        return None
    return {Key(*key) for run in runs if run["model"] == model.model for key in run["keys"]}


def _has_arm(spec: "ExperimentSpec", model: ModelRecord, key: Key) -> bool:
    """Return whether the spec has the trial's cell, seed, sample and window."""
    from ..schemas.spec.conditions import seeds_of, sweep_of

    if (key.format, key.condition) not in spec.cells.values():
        return False
    sampling, sweep = spec.formats[key.format].sampling, sweep_of(key.condition, spec.conditions)
    window = range(key.window_start, key.window_start + sweep.window) if sweep else ()
    seeds, samples = seeds_of(spec.conditions[key.condition]) or [0], sampling.samples if sampling else 1
    edited = (layer in model.provenance["layers"][key.condition] for layer in window)
    return key.seed in seeds and key.sample < samples and all(edited)
