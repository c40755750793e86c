"""One job as a report reads it, whether or not it has finished."""

import ast
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import duckdb

from ...schemas.errors import InputError
from ...schemas.runtime.records import CellSummary, Estimate, JobRecord
from ...schemas.runtime.trials import Key
from ...schemas.spec.calibrate_spec import SEARCH
from ...schemas.spec.conditions import seeds_of, sweep_of
from ...schemas.spec.contrast_spec import ContrastSpec
from ...schemas.spec.kinds import KINDS, Spec
from ...schemas.spec.kinds.experiment_spec import ExperimentSpec
from ...storage.store import Store
from ..design import DesignItem
from ..metrics.item_columns import ItemColumns
from ..quantities import Quantities, Quantity

Rows = list[dict[str, Any]]
KEY = ", ".join(["model", *Key._fields])
"""The columns that tell one of a job's trials from the others."""


class ReportedJob:
    """A job's record and spec, with a connection for querying its rows."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, record: JobRecord, store: Store | None = None) -> None:
        """The store has the source of the job's functions."""
        self._connection, self._store = connection, store
        self.spec: Spec = KINDS[record.kind].model_validate(record.spec)
        labels = {model.label for model in self.spec.chosen_models}
        self.record = record.model_copy(update={"models": [model for model in record.models if model.model in labels]})
        """The job's record, without the models that the spec no longer has."""
        cells: dict[str, tuple[str, str]] = getattr(self.spec, "cells", {})
        self.cell_names = {cell: name for name, cell in cells.items()}
        """The name of each cell, by its format and condition."""
        self.experiment = self.spec if isinstance(self.spec, ExperimentSpec) else None
        """The spec, if it is of a kind that has cells."""
        self.contrasts: Mapping[str, ContrastSpec] = self.experiment.contrasts if self.experiment else {}
        self.meanings: Mapping[str, str] = self.experiment.meanings if self.experiment else {}
        self.names = Quantities(record.spec)
        self.quantities: dict[str, Quantity] = {name: self.names.of_contrast(of) for name, of in self.contrasts.items()}
        self.is_a_search = bool(record.search or (record.spec.get("calibrate") and record.job.endswith(SEARCH)))

    def rows(self, sql: str, **parameters: Any) -> Rows:
        """Return the rows of a query, in which `$job` is the job's name."""
        return self._connection.sql(sql, params={"job": self.record.job, **parameters}).to_arrow_table().to_pylist()

    def by_cell(self, sql: str, **parameters: Any) -> Rows:
        """Return a query's rows in the spec's order of cells, each with its `cell`, less those of former cells."""
        groups: dict[tuple[str, str], Rows] = defaultdict(list)
        for row in self.rows(sql, **parameters):
            groups[row["format"], row["condition"]].append(row)
        return [row | {"cell": name} for cell, name in self.cell_names.items() for row in groups[cell]]

    @cached_property
    def cells(self) -> Sequence[CellSummary]:
        """The summary of each cell: as the job's end made it, or else as the rows stand."""
        return self.record.cells or [CellSummary.model_validate(row) for row in self.by_cell("FROM cells($job)")]

    @cached_property
    def estimates(self) -> dict[str, list[Estimate]]:
        """The rows of each of the spec's contrasts, which has none while no item is done."""
        return {name: [row for row in self.record.contrasts if row.contrast == name] for name in self.contrasts}

    @cached_property
    def tested(self) -> dict[str, Estimate]:
        """For each contrast that has a value of no difference, an estimate that was tested against it."""
        return {row.contrast: row for row in reversed(self.record.contrasts) if row.tested_against is not None}

    @cached_property
    def kept_items(self) -> Rows:
        """The `model`, `item` and parsed `fields` of the items that were not dropped, in order."""
        rows = self.rows("FROM items WHERE job = $job AND dropped IS NULL AND in_spec IS NOT false")
        order = {name: n for n, name in enumerate(dict.fromkeys(row["item"] for row in rows))}
        kept = (row | {"fields": json.loads(row["fields"])} for row in rows if self.record.for_model(row["model"]))
        return sorted(kept, key=lambda row: order[row["item"]])

    def items_where(self, where: str) -> set[str] | None:
        """Return the names of the kept items that meet a contrast's `where`, or None if that can't be told."""
        with suppress(InputError):  # A field that only dropped items have.
            chosen = ItemColumns([DesignItem(row["item"], row["fields"]) for row in self.kept_items]).chosen(where)
            return {row["item"] for row, holds in zip(self.kept_items, chosen, strict=True) if holds}
        return None

    @cached_property
    def layers_read(self) -> dict[str, dict[str, list[int]]]:
        """The layers of the stored readouts, by format and model."""
        layers: dict[str, dict[str, list[int]]] = defaultdict(dict)
        sql = "SELECT format, model, list(DISTINCT layer) AS layers FROM readouts WHERE job = $job GROUP BY ALL"
        for row in self.rows(sql) if self.reads else ():
            layers[row["format"]][row["model"]] = row["layers"]
        return layers

    @property
    def reads(self) -> bool:
        """Whether any of its formats has a readout."""
        return bool((spec := self.experiment) and any(spec.readout or form.readout for form in spec.formats.values()))

    @property
    def has_an_edit(self) -> bool:
        """Whether any of its conditions changes the model."""
        return any(condition["edit"] for condition in self.record.spec.get("conditions", {}).values())

    @property
    def has_a_sweep(self) -> bool:
        """Whether any of its conditions runs in each window of layers."""
        return any(map(self.is_swept, self.record.spec.get("conditions", ())))

    @cached_property
    def docstrings(self) -> dict[str, str]:
        """The first paragraph of the docstring of each of the user's functions that has one, by `file.py:name`."""
        found = {}
        for function in self.record.models[0].provenance.get("functions", {}).values():
            if self._store and (path := self._store.fetch(self.record.job, f"code/{function['source']}.json")):
                found[function["function"]] = _docstring(json.loads(path.read_bytes())["code"])
        return {name: text for name, text in found.items() if text}

    @cached_property
    def dosed_contrasts(self) -> set[str]:
        """The contrasts that have estimates at several doses."""
        doses = Counter(name for name, _ in {(row.contrast, row.dose) for row in self.record.contrasts})
        return {name for name, count in doses.items() if count > 1}

    def whose(self, model: str, name: str) -> str:
        """Return a label, followed by its model where the job has several."""
        return f"{name} · {model}" if len(self.record.models) > 1 else name

    def baseline(self, form: str) -> str:
        """Return the condition that a format's others are compared with: its clean one, or else its plainest."""
        return self._baselines[form]

    @cached_property
    def _baselines(self) -> dict[str, str]:
        conditions = self.experiment.conditions if self.experiment else {}

        def plainness(name: str) -> tuple[bool, bool, bool]:
            return not conditions[name].edit, not self.is_swept(name), not seeds_of(conditions[name])

        forms = dict.fromkeys(form for form, _ in self.cell_names)
        return {form: max((name for own, name in self.cell_names if own == form), key=plainness) for form in forms}

    def metrics_of(self, contrast: str) -> tuple[str, ...]:
        """Return the metrics that a contrast uses, with those of its `given`."""
        spec = self.contrasts[contrast]
        return self.names.metrics_in(spec.metric, spec.of, spec.per, spec.given)

    def is_swept(self, condition: str) -> bool:
        """Say whether a condition runs in each window of layers."""
        return bool(self.experiment and sweep_of(condition, self.experiment.conditions))

    @property
    def outcomes(self) -> str:
        """A query of each trial's key and `correct`, by the spec's own metric of that name if it has one."""
        if "correct" not in self.record.spec["metrics"]:
            return f"SELECT {KEY}, correct::INT AS correct FROM outcomes($job)"
        return (
            f"SELECT {KEY}, value AS correct FROM metrics WHERE job = $job AND metric = 'correct' AND token_limit < 0"
        )


def _docstring(code: Mapping[str, Any]) -> str:
    """Read a stored function's docstring from its source, which is parsed and never run."""
    for *_, source in code["files"][:1]:
        with suppress(SyntaxError):  # It was written for a later Python.
            for node in reversed(ast.parse(source).body):
                if isinstance(node, ast.FunctionDef) and node.name == code["name"]:
                    return " ".join((ast.get_docstring(node) or "").split("\n\n")[0].split())
    return ""
