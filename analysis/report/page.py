"""The report's page: it gathers each job's sentences, tables and figures, and fills in `assets/page.html`."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from importlib.resources import files
from itertools import groupby
from typing import Any

import duckdb
from jinja2 import Environment, StrictUndefined

from ...schemas.errors import InputError
from ...schemas.runtime.records import now
from ...schemas.runtime.tables import MAIN_TABLES
from ...storage.sql import connect, explain_failure
from ...storage.store import Store
from ..provisional import with_provisional_results
from ..result_text import cell_table, describe_registration, search_table
from . import browser_data, figures, readout_grids
from .methods import describe_readouts, methods
from .prose import definitions, opening
from .prose.contrast_text import card
from .prose.terms import Glossary
from .reported_job import KEY, ReportedJob

_MOST_BYTES = 10_000_000
"""The size of the whole page, so that it can be mailed. Items and readouts fill what the rest leaves."""
_MOST_DROPPED = 200
_SCRIPTS = ("elements.js", "link.js", "points.js", "save.js", "items.js", "grid.js")


def build_page(store: Store, jobs: Sequence[str]) -> str:
    """Return the HTML report of these jobs. It tries again if a running job replaces a file under it."""
    for _ in range(3):
        records = [with_provisional_results(store, store.record(job)) for job in dict.fromkeys(jobs)]
        try:
            with connect(store, [record.job for record in records]) as connection:
                connection.execute("SET parquet_metadata_cache = true")  # A job's files are read many times.
                return _render([ReportedJob(connection, record, store) for record in records])
        except duckdb.Error as error:
            failure = error
    raise InputError(f"the results in {store.address!r} can't be read: {explain_failure(store, jobs, failure)}")


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text("utf-8")


def _render(jobs: Sequence[ReportedJob]) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.globals |= {"zip": zip, "glossary": Glossary(), "is_tabular": opening.is_tabular}
    anchors = _Anchors()
    # A search's estimates are too large, so they never share a figure with another job's.
    compared = [job for job in jobs if not job.is_a_search]
    compared *= len(compared) > 1
    page = environment.from_string(_asset("page.html")).render(
        jobs=[_section(job, job not in compared, anchors) for job in jobs],
        side_by_side=_figures(compared, [*figures.forests(compared), *figures.cells(compared)], anchors),
        made=now(),
        style=_asset("page.css"),
    )
    script = "\n".join(map(_asset, _SCRIPTS))
    parts = {f"{job.record.job}/items": partial(browser_data.items, job) for job in jobs if job.experiment}
    parts |= {f"{job.record.job}/readout": partial(readout_grids.grids, job) for job in jobs if job.reads}
    data = _share_out(max(_MOST_BYTES - len(f"{page}{script}".encode()) - 200 * (1 + len(parts)), 0), parts)
    blocks = (f'<script type="application/json" id="{name}/data">{text}</script>' for name, text in data.items())
    return "\n".join([page, *blocks, f"<script>{script}</script>", "</body>", "</html>\n"])


def _share_out(budget: int, parts: Mapping[str, Callable[[int], dict[str, Any] | None]]) -> dict[str, str]:
    """Return each part's JSON. Each gets an equal share of the bytes, and then those that were cut get what is left."""
    texts: dict[str, bytes] = {}
    shares, waiting = dict.fromkeys(parts, -math.inf), list(parts)
    for _ in range(2):
        cut = []
        for n, name in enumerate(waiting):
            others = sum(len(text) for other, text in texts.items() if other not in waiting[n:])
            if (share := (budget - others) // (len(waiting) - n)) > shares[name] + budget / 100:
                data, shares[name] = parts[name](share), share
                texts[name] = browser_data.as_json(data).encode()
                is_cut = data and (len(data["entries"]) < data["total"] or data.get("top") != data.get("stored_top"))
                cut += [name] * bool(is_cut)
        waiting = cut
    return {name: text.decode() for name, text in texts.items()}


class _Anchors:
    """Gives each part of a page an id of its own, by which a link names it."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def of(self, owner: str, title: str) -> str:
        anchor = first = f"{owner}/{'-'.join(re.findall(r'[a-z0-9_]+', title.lower()))[:80]}"
        for number in range(2, len(self._taken) + 2):
            anchor = f"{first}-{number}" if anchor in self._taken else anchor
        self._taken.add(anchor)
        return anchor


def _figures(jobs: Sequence[ReportedJob], charts: Iterable[figures.Figure], anchors: _Anchors) -> list[dict[str, Any]]:
    """Return the figures, each with its panels, and with what a saved copy must say of its jobs."""
    about = " ".join(map(_about, jobs))
    owner = "+".join(job.record.job for job in jobs)[:100]
    return [
        {"id": anchors.of(f"{owner}/figure", title), "title": title, "caption": caption.split("\n"), "about": about}
        | {"panels": [chart.svg for chart in panels]}
        for (title, caption), panels in groupby(charts, lambda chart: chart[:2])
    ]


def _about(job: ReportedJob) -> str:
    """Return what a saved figure says of a job."""
    glosses = (f"{name}: {text.striptags().rstrip('.')}." for name, text in opening.glosses(job).items())
    done = opening.what_was_done(job).striptags()
    return " ".join([f"Job {job.record.job}:", done, *glosses, *opening.state_of(job)])


def _warnings(job: ReportedJob) -> list[str]:
    """Return the warnings that belong to no one estimate."""
    record, lost = job.record, 0
    if record.state == "done" and (table := MAIN_TABLES.get(record.kind)):
        stored = f"SELECT {KEY} FROM {table} WHERE job = $job"
        lost = job.rows(f"SELECT count(*) AS lost FROM _trials($job) NATURAL ANTI JOIN ({stored})")[0]["lost"]
    of_the_store = f"The store has lost {lost:,} trials that the estimates count. Submit the job's spec again."
    return [*record.result_warnings, *record.warnings, *[of_the_store] * bool(lost)]


def _section(job: ReportedJob, is_alone: bool, anchors: _Anchors) -> dict[str, Any]:
    record = job.record
    dropped = job.rows(
        "SELECT model, item, coalesce(dropped, 'failed: ' || error) AS reason FROM items "
        "WHERE job = $job AND coalesce(dropped, error) IS NOT NULL AND in_spec IS NOT false"
    )
    provenance = {}
    for model in record.models:
        engines = model.model_dump(include={"engines", "agreement"}, exclude_defaults=True)
        provenance[model.model] = {key: value for key, value in model.provenance.items() if value} | engines
    overall = [*figures.forests([job]), *figures.cells([job])] if is_alone else []
    cells = cell_table(record, job.cells)
    metrics = [name for name in record.spec.get("metrics", ()) if f"mean {name}" in cells]
    return {
        "record": record,
        "name": record.job,
        "role": "search" if job.is_a_search else "confirmation" if record.confirmed is not None else "",
        "has_items": bool(job.experiment),
        "state": opening.state_of(job),
        "question": job.experiment and job.experiment.question,
        "done": opening.what_was_done(job),
        "glosses": opening.glosses(job),
        "about": _about(job),
        "meanings": {name: definitions.meaning_of(job, name) for name in job.meanings},
        "found": opening.what_was_found(job),
        "metrics": opening.metrics_named(job),
        "sure": list(opening.how_sure(job)),
        "warnings": _warnings(job),
        "names": {
            "Conditions": definitions.with_meanings(job, definitions.of_conditions(job)),
            "Formats": definitions.with_meanings(job, definitions.of_formats(job)),
            "Words": definitions.with_meanings(job, definitions.of_words(job)),
            "Fields of the first item": definitions.example_fields(job),
        },
        "readouts": list(describe_readouts(record, job.layers_read)) if job.reads else [],
        "amendments": describe_registration(record.registration)[1:] if record.registration else [],
        "search": search_table(record),
        "contrasts": {
            name: card(job, name) | {"id": anchors.of(f"{record.job}/contrast", name)} for name in job.contrasts
        },
        "cells": cells,
        "has_a_sweep": job.has_a_sweep,
        "cell_metrics": definitions.of_metrics(job, ["correct"] * ("accuracy" in cells) + metrics),
        "figures": _figures([job], figures.of_one_job(job, overall), anchors),
        "filters": definitions.with_meanings(job, dict(definitions.of_filters(job))),
        "dropped": dropped[:_MOST_DROPPED],
        "dropped_count": len(dropped),
        "methods": methods(record, job.layers_read),
        "provenance": json.dumps(provenance, indent=2, ensure_ascii=False),
        "spec": json.dumps(job.spec.model_dump(mode="json", exclude_defaults=True), indent=2, ensure_ascii=False),
    }
