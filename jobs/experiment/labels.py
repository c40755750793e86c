"""Reads labels from outside, such as a person's or a judge's, and refuses any that could belong to several trials."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

from ...analysis.design import Design, Labels, ModelTrials
from ...prompts.items import pin
from ...prompts.items import read_items as read_table
from ...schemas.errors import InputError, NoItemsYet, about, quote, suggest
from ...schemas.fields.field_paths import field_name
from ...schemas.fields.templates import as_text
from ...schemas.runtime.tables import TABLES
from ...schemas.runtime.trials import Key, digest
from ...schemas.spec.metric_spec import LabelMetric
from ...storage.sql import select
from ...storage.store import Store

_KEYS = ("model", *Key._fields)
_NUMBERS = ("seed", "sample", "window_start")
_OF_WHAT = ("fingerprint", "text")
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


def read_labels(metrics: Mapping[str, Any], store: Store, job: str) -> dict[str, Labels]:
    """Return the labels of each metric that has some, by its name."""
    found = {}
    for name, metric in metrics.items():
        if isinstance(metric, LabelMetric):
            with about(f"metrics.{name}.labels"):
                found[name] = _read(name, metric, store, job)
    return found


def _read(name: str, metric: LabelMetric, store: Store, job: str) -> Labels:
    try:
        if metric.labels.path and not metric.labels.path.exists():
            raise NoItemsYet(f"there is no file {str(metric.labels.path)!r}.")
        rows = [item.fields for item in read_table(pin(metric.labels, None), partial(select, store))]
    except NoItemsYet as error:
        if metric.optional:
            return Labels(["item"], [], True, {})
        raise InputError(f"{error} If the labels come after the run, add 'optional: true'.") from None
    columns = list(dict.fromkeys(column for row in rows for column in row))
    if "item" not in columns:
        raise InputError(f"it has no column 'item' with each trial's item id, only {quote(columns)}.")
    others = [column for column in columns if column not in (*_KEYS, *_OF_WHAT, "job")]
    column = field_name(metric.column or (others[0] if len(others) == 1 else name), others)
    if column not in others:
        raise InputError(f"it has no column {quote(column)}. Name the values in 'column'. {suggest(column, others)}")
    numbered = {number: row for number, row in enumerate(rows, 1) if row.get("job", job) in (job, None)}
    if not numbered:
        raise InputError(f"its column 'job' never has {quote(job)}.")
    keys = [key for key in _KEYS if key in columns]
    values: dict[tuple[str, ...], Any] = {}
    for number, row in numbered.items():
        with about(f"row {number} of its data"):
            key = tuple(_key_text(row.get(part), part) for part in keys)
        if key in values:
            raise InputError(f"two rows are for {_describe(keys, key)}. Remove one, or add what tells them apart.")
        with about(_describe(keys, key)):
            values[key] = _value(row.get(column))
    boolean = {type(value) for value in values.values() if value is not None} == {bool}
    of_what = {part: [_mark(part, row.get(part)) for row in numbered.values()] for part in _OF_WHAT if part in columns}
    return Labels(
        keys, [(key, None if value is None else float(value)) for key, value in values.items()], boolean, of_what
    )


def _key_text(value: Any, part: str) -> str:
    """Return a part of a key as the store has it. pandas writes 0 as 0.0, and our own CSV a quote before a formula."""
    text = as_text(value, part)
    return text.removesuffix(".0") if part in _NUMBERS else re.sub(r"\A'(?=\s*[-+=@])", "", text)


def _mark(part: str, value: Any) -> str | None:
    """Return what stands for a fingerprint or a text. Of a text only its letters count, which spreadsheets keep."""
    if value is None:
        return None
    return str(value) if part == "fingerprint" else digest("".join(filter(str.isalpha, str(value))).lower())[:12]


def _value(label: Any) -> float | None:
    if label is None or isinstance(label, bool):
        return label
    if (text := str(label).strip().lower()) in _TRUTHS or not text:
        return _TRUTHS.get(text)
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        raise InputError(f"the label {quote(label)} is no number, true, false, yes or no, and is not empty.") from None


def _describe(keys: Sequence[str], key: Sequence[str]) -> str:
    return ", ".join(f"{name} {quote(value)}" for name, value in zip(keys, key, strict=True))


def check_labels(labels: Mapping[str, Labels], runs: Collection[ModelTrials]) -> list[str]:
    """Refuse labels that fit several of these trials each, or none at all. Return a warning if some fit none."""
    warnings = []
    for name, given in labels.items() if runs else ():
        labelled, trials = dict(given.values), dict[tuple[str, ...], tuple[Any, ...]]()
        for trial in ((run.model, *key) for run in runs for key in run.keys):
            if (key := given.key_of(trial[0], Key(*trial[1:]))) in labelled and trials.setdefault(key, trial) != trial:
                lacking = next(part for part, a, b in zip(_KEYS, trial, trials[key], strict=True) if a != b)
                raise InputError(
                    f"metrics.{name}.labels: the row for {_describe(given.columns, key)} fits several trials. "
                    f"Add the column {quote(lacking)}."
                )
        if not labelled:
            warnings.append(f"The labels of {quote(name)} do not exist yet. Submit the spec again when they do.")
        if stray := [key for key in labelled if key not in trials]:
            example = _describe(given.columns, stray[0])
            if not trials:
                raise InputError(f"metrics.{name}.labels: no row is for a trial of this job. The first has {example}.")
            warnings.append(f"{len(stray):,} labels of {quote(name)} are for no trial of this job, as is {example}.")
    return warnings


def check_what_was_labelled(store: Store, job: str, design: Design, runs: Collection[ModelTrials]) -> None:
    """Refuse labels whose `fingerprint` or `text` is not their trial's, as when the job has been run anew since."""
    for (name, given), run in product(design.labels.items(), runs):
        places, planned = {key: n for n, (key, _) in enumerate(given.values)}, set(run.keys)
        for part in given.of_what.keys() & TABLES[design.table].names:
            for row in store.read(design.table, job, run.model, [*Key._fields, part], distinct=True):
                key = Key(*(row[field] for field in Key._fields))
                place = places.get(labelled := given.key_of(run.model, key)) if key in planned else None
                if place is not None and given.of_what[part][place] not in (None, _mark(part, row[part])):
                    raise InputError(
                        f"metrics.{name}.labels: the {part} in the row for {_describe(given.columns, labelled)} is "
                        f"not that of the stored trial, so the label is of another run. Label this job's trials."
                    )
