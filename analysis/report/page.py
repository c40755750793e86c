"""The report's page: it gathers each job's tables, figures and methods, and fills in `page.html`."""

import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import duckdb
from jinja2 import Environment, StrictUndefined

from ...schemas.errors import InputError
from ...schemas.runtime.records import now
from ...schemas.runtime.tables import MAIN_TABLES
from ...schemas.runtime.trials import Key
from ...storage.sql import connect, explain_failure
from ...storage.store import Store
from ..provisional import with_provisional_results
from ..result_text import (
    EstimateTables,
    cell_table,
    describe_provisional,
    describe_registration,
    search_table,
    tests_in,
)
from . import browser_data, figures
from .methods import methods
from .reported_job import ReportedJob

# Bytes for the whole page, so that it can be mailed.
_FOR_ITEMS, _FOR_GRIDS = 7_000_000, 3_000_000
_MOST_DROPPED = 200
_FILES = ("page.html", "page.css", "page.js")


def build_page(store: Store, jobs: Sequence[str]) -> str:
    """Return the HTML report of these jobs. It tries again if a running job replaces a file under it."""
    for _ in range(3):
        records = [with_provisional_results(store, store.record(job)) for job in dict.fromkeys(jobs)]
        try:
            with connect(store, [record.job for record in records]) as connection:
                return _render([ReportedJob(connection, record) for record in records])
        except duckdb.Error as error:
            failure = error
    raise InputError(f"the results in {store.address!r} can't be read: {explain_failure(store, jobs, failure)}")


def _render(jobs: Sequence[ReportedJob]) -> str:
    page, style, script = ((files(__package__) / name).read_text("utf-8") for name in _FILES)
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.globals["zip"] = zip
    sections = [_section(job, len(jobs)) for job in jobs]
    overall = [*figures.forests(jobs), *figures.cells(jobs)]
    return environment.from_string(page).render(jobs=sections, figures=overall, made=now(), style=style, script=script)


def _section(job: ReportedJob, job_count: int) -> dict[str, Any]:
    record = job.record
    if record.state == "done" and (table := MAIN_TABLES.get(record.kind)):
        stored = f"SELECT model, {', '.join(Key._fields)} FROM {table} WHERE job = $job"
        (row,) = job.rows(f"SELECT count(*) AS lost FROM _trials($job) NATURAL ANTI JOIN ({stored})")
        if row["lost"]:
            lost = f"The store has lost {row['lost']:,} trials that the estimates count. Submit the job's spec again."
            record = record.model_copy(update={"warnings": [*record.warnings, lost]})
    dropped = job.rows(
        "SELECT model, item, coalesce(dropped, 'failed: ' || error) AS reason FROM items "
        "WHERE job = $job AND coalesce(dropped, error) IS NOT NULL AND in_spec IS NOT false"
    )
    provenance = {}
    for model in record.models:
        engines = model.model_dump(include={"engines", "agreement"}, exclude_defaults=True)
        provenance[model.model] = {key: value for key, value in model.provenance.items() if value} | engines
    return {
        "record": record,
        "registration": describe_registration(record.registration) if record.registration and record.contrasts else [],
        "tests": tests_in(record),
        "provisional": describe_provisional(record),
        "search": search_table(record),
        "estimates": EstimateTables(record),
        "cells": cell_table(record, job.cells),
        "figures": list(figures.of_one_job(job)),
        "grids": browser_data.grids(job, _FOR_GRIDS // job_count),
        "browser": browser_data.items(job, _FOR_ITEMS // job_count),
        "dropped": dropped[:_MOST_DROPPED],
        "dropped_count": len(dropped),
        "methods": methods(record),
        "provenance": json.dumps(provenance, indent=2, ensure_ascii=False),
        "spec": json.dumps(job.spec.model_dump(mode="json", exclude_defaults=True), indent=2, ensure_ascii=False),
    }
