"""From jobs in a store to the page."""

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
from ..wording import Estimates, cell_table, describe_registration, tests_in
from . import browsing, figures
from .methods import methods
from .reported_job import ReportedJob

# Bytes for the whole page, so that it can be mailed.
_FOR_ITEMS, _FOR_GRIDS = 7_000_000, 3_000_000
_MOST_DROPPED = 200


def build_page(store: Store, jobs: Sequence[str]) -> str:
    """Again if a running job replaces a file under it."""
    for _ in range(3):
        records = [store.record(job) for job in dict.fromkeys(jobs)]
        try:
            with connect(store, [record.job for record in records]) as connection:
                return _render([ReportedJob(connection, record) for record in records])
        except duckdb.Error as error:
            failure = error
    raise InputError(f"the results in {store.address!r} can't be read: {explain_failure(store, jobs, failure)}")


def _render(sources: Sequence[ReportedJob]) -> str:
    def own(name: str) -> str:
        return files(__package__).joinpath(name).read_text(encoding="utf-8")

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.globals["zip"] = zip
    return environment.from_string(own("page.html")).render(
        jobs=[_section(source, len(sources)) for source in sources],
        figures=[*figures.forests(sources), *figures.cells(sources)],
        made=now(),
        style=own("page.css"),
        script=own("page.js"),
    )


def _section(source: ReportedJob, shares: int) -> dict[str, Any]:
    record = source.record
    if record.state == "done" and (table := MAIN_TABLES.get(record.kind)):
        stored = f"SELECT model, {', '.join(Key._fields)} FROM {table} WHERE job = $job"
        (row,) = source.rows(f"SELECT count(*) AS lost FROM _trials($job) NATURAL ANTI JOIN ({stored})")
        if row["lost"]:
            lost = f"The store has lost {row['lost']:,} trials that the estimates count. Submit the job's spec again."
            record = record.model_copy(update={"warnings": [*record.warnings, lost]})
    dropped = source.rows(
        "SELECT model, item, coalesce(dropped, 'failed: ' || error) AS reason FROM items "
        "WHERE job = $job AND coalesce(dropped, error) IS NOT NULL AND in_spec IS NOT false"
    )
    provenance = {
        part.model: {key: value for key, value in part.provenance.items() if value}
        | part.model_dump(include={"engines", "agreement"}, exclude_defaults=True)
        for part in record.models
    }
    return {
        "record": record,
        "registration": describe_registration(record.registration) if record.registration and record.contrasts else [],
        "tests": tests_in(record),
        "estimates": Estimates(record),
        "cells": cell_table(record, source.cells),
        "figures": list(figures.of_one_job(source)),
        "grids": browsing.grids(source, _FOR_GRIDS // shares),
        "browser": browsing.items(source, _FOR_ITEMS // shares),
        "dropped": dropped[:_MOST_DROPPED],
        "dropped_count": len(dropped),
        "methods": methods(record),
        "provenance": json.dumps(provenance, indent=2, ensure_ascii=False),
        "spec": json.dumps(source.spec.model_dump(mode="json", exclude_defaults=True), indent=2, ensure_ascii=False),
    }
