"""Stores whose rows are written down, not run, so that every result is known beforehand."""

from collections import defaultdict

from jsvc.analysis.design import Design, DesignItem, ModelTrials
from jsvc.analysis.results import analyse
from jsvc.schemas.runtime.trials import Key
from jsvc.schemas.spec.contrast_spec import ContrastSpec
from jsvc.storage.store import Store


def key_of(cell, item, **more):
    form, _, condition = cell.rpartition(".")
    return Key(str(item), form or "f", condition, **more)._asdict()


def text_row(cell, item, correct, seed=0, sample=0, window_start=-1, **columns):
    usual = {"answer": "x", "finish_reason": "stop", "edit_share": 0.0, "correct": bool(correct)}
    return key_of(cell, item, seed=seed, sample=sample, window_start=window_start) | usual | columns


def graded(cells, **columns):
    """Rows of `generations`. Each cell is one string a seed, with one digit an item."""
    return [
        text_row(cell, item, digit == "1", seed, **columns)
        for cell, seeds in cells.items()
        for seed, digits in enumerate(seeds.split())
        for item, digit in enumerate(digits)
    ]


def scored(cell, item, seed=0, window_start=-1, **candidates):
    """One trial's rows of `scores`. Each candidate is its columns, or its log-probability."""
    key = key_of(cell, item, seed=seed, window_start=window_start) | {"edit_share": 0.0}
    columns = {name: own if isinstance(own, dict) else {"logprob": own} for name, own in candidates.items()}
    return [key | {"candidate": name} | own for name, own in columns.items()]


def contrasts(**written):
    return {name: ContrastSpec(**({"of": own} if isinstance(own, str) else own)) for name, own in written.items()}


def keys(rows):
    return list(dict.fromkeys(Key(*(row[name] for name in Key._fields)) for row in rows))


def design_of(rows, fields=lambda item: {}, cluster=lambda item: None, **given):
    """The design that has just these rows. `fields` and `cluster` take an item's number."""
    own = keys(rows)
    one_format = len({key.format for key in own}) == 1
    seeds = defaultdict(set)
    for key in own:
        seeds[key.condition].add(key.seed)
    table = "scores" if "candidate" in rows[0] else "readouts" if "layer" in rows[0] else "generations"
    found = {
        "table": table,
        "cells": {key.condition if one_format else key.cell: (key.format, key.condition) for key in own},
        "items": [
            DesignItem(name, fields(int(name)), cluster(int(name))) for name in dict.fromkeys(key.item for key in own)
        ],
        "seeds": {name: sorted(each) for name, each in seeds.items() if each != {0}},
        "sweeps": sorted({key.condition for key in own if key.window_start >= 0}),
        "graded": table == "generations",
        "candidates": sorted({row["candidate"] for row in rows if "candidate" in row}),
    }
    return Design(**found | given)


def analysed(folder, rows, *, sides=None, runs=None, **design):
    """`rows` is one model's, or a mapping by model. `sides` has the rows of other tables, by table."""
    store, by_model = Store(folder), rows if isinstance(rows, dict) else {"m": rows}
    design = design_of([row for rows in by_model.values() for row in rows], side_tables=list(sides or ()), **design)
    for model, own in by_model.items():
        for table, table_rows in {design.table: own, **(sides or {})}.items():
            store.commit(table, "job", model, "unit", table_rows)
    return analyse(store, "job", design, runs or [ModelTrials(model, 11, keys(own)) for model, own in by_model.items()])


def estimated(folder, rows, contrast, **design):
    """The estimate of a contrast that has only one."""
    (estimate,) = analysed(folder, rows, contrasts=contrasts(x=contrast), **design).estimates
    return estimate
