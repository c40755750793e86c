"""The columns of each table's files. `job` and `model` are not among them: they are the names of the folders."""

import json
from typing import Any

import pyarrow as pa

from .records import FORMAT_VERSION, JobRecord

_TEXT, _INT, _FLOAT, _BOOL = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_IDS, _TEXTS, _TIME = pa.list_(pa.int32()), pa.list_(pa.string()), pa.timestamp("us")


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns, metadata={"jsvc.format_version": str(FORMAT_VERSION)})


_KEY = {"item": _TEXT, "format": _TEXT, "condition": _TEXT, "seed": _INT, "sample": _INT, "window_start": _INT}
_PLACE = {**_KEY, "position": _INT, "layer": _INT}
_PREFIX = _schema(token_limit=_INT, text=_TEXT, finish_reason=_TEXT, answer=_TEXT, correct=_BOOL, grade_error=_TEXT)

MAIN_TABLES = {"generate": "generations", "score": "scores", "read": "readouts"}
"""For each kind of job, the table whose files are its commits."""

TABLES = {
    "generations": _schema(
        **_KEY,
        engine=_TEXT,
        prompt_ids=_IDS,
        token_ids=_IDS,
        text=_TEXT,
        finish_reason=_TEXT,
        answer=_TEXT,
        gold=_TEXT,
        correct=_BOOL,
        grade_error=_TEXT,
        prefixes=pa.list_(pa.struct(_PREFIX)),
        opening=_TEXT,
        edit_share=_FLOAT,
        fingerprint=_TEXT,
        grade_fingerprint=_TEXT,
        kl=_FLOAT,
    ),
    "scores": _schema(
        **_KEY,
        candidate=_TEXT,
        token_id=_INT,
        logprob=_FLOAT,
        log_odds=_FLOAT,
        rank=_INT,
        top_id=_INT,
        top_token=_TEXT,
        edit_share=_FLOAT,
        prompt_ids=_IDS,
        fingerprint=_TEXT,
        tokens=_INT,
        kl=_FLOAT,
    ),
    "readouts": _schema(
        **_KEY,
        position=_INT,
        token_id=_INT,
        token=_TEXT,
        layer=_INT,
        top_ids=_IDS,
        top_tokens=_TEXTS,
        edit_share=_FLOAT,
        fingerprint=_TEXT,
    ),
    "ranks": _schema(
        **_PLACE, concept=_TEXT, rank=_INT, projection=_FLOAT, content=_BOOL, progress=_FLOAT, written=_BOOL
    ),
    "edits": _schema(**_PLACE, share=_FLOAT, selected_ids=_IDS, selected_tokens=_TEXTS),
    "activations": _schema(**_PLACE, token=_TEXT, state=pa.list_(pa.float32()), fingerprint=_TEXT),
    "states": _schema(item=_TEXT, layer=_INT, state=pa.list_(pa.float32()), fingerprint=_TEXT),
    "assessments": _schema(lens=_TEXT, measure=_TEXT, task=_TEXT, layer=_INT, value=_FLOAT, n=_INT),
    "items": _schema(item=_TEXT, fields=pa.json_(), dropped=_TEXT, error=_TEXT, in_spec=_BOOL),
    "trials": _schema(**_KEY),
    "metrics": _schema(**_KEY, token_limit=_INT, metric=_TEXT, value=_FLOAT, arm=_TEXT, setting=_TEXT, dose=_FLOAT),
    "contrasts": _schema(
        contrast=_TEXT,
        subgroup=_TEXT,
        window_start=_INT,
        token_limit=_INT,
        metric=_TEXT,
        stat=_TEXT,
        unit=_TEXT,
        estimate=_FLOAT,
        low=_FLOAT,
        high=_FLOAT,
        p=_FLOAT,
        depth_share=_FLOAT,
        curve=pa.list_(pa.struct({"window_start": _INT, "estimate": _FLOAT, "low": _FLOAT, "high": _FLOAT})),
        n=_INT,
        clusters=_INT,
        left_out=_INT,
        left_out_why=_TEXT,
        rule=_TEXT,
        verdict=_TEXT,
        note=_TEXT,
        threshold=_FLOAT,
        agreement=_FLOAT,
        fresh_n=_INT,
        fresh_estimate=_FLOAT,
        fresh_low=_FLOAT,
        fresh_high=_FLOAT,
        warnings=_TEXTS,
        registration=_TEXT,
        tested_against=_FLOAT,
        tests=_INT,
        setting=_TEXT,
        dose=_FLOAT,
    ),
    "jobs": _schema(
        kind=_TEXT,
        state=_TEXT,
        error=_TEXT,
        items=_INT,
        trials=_INT,
        trials_done=_INT,
        created=_TIME,
        updated=_TIME,
        tokens=_INT,
        seconds=_FLOAT,
        tokens_per_second=_FLOAT,
        startup_seconds=_FLOAT,
        peak_memory=_INT,
        spec=pa.json_(),
        provenance=pa.json_(),
    ),
}


def job_rows(record: JobRecord) -> dict[str, list[dict[str, Any]]]:
    """Return a job's rows of the `jobs` table, by model."""
    rows = {}
    for model in record.models:
        row = {name: getattr(model if hasattr(model, name) else record, name) for name in TABLES["jobs"].names}
        rows[model.model] = [row | {name: json.dumps(row[name]) for name in ("spec", "provenance")}]
    return rows
