"""One job as a report reads it, whether or not it has finished."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import duckdb

from ...schemas.runtime.records import Cell, JobRecord
from ...schemas.spec.kinds import KINDS, Spec

Rows = list[dict[str, Any]]


class ReportedJob:
    def __init__(self, connection: duckdb.DuckDBPyConnection, record: JobRecord) -> None:
        self._connection = connection
        self.spec: Spec = KINDS[record.kind].model_validate(record.spec)
        labels = {model.label for model in self.spec.chosen_models}
        self.record = record.model_copy(update={"models": [part for part in record.models if part.model in labels]})
        """Without the models that the spec no longer has."""
        self.cell_names: dict[tuple[str, str], str] = {
            cell: name for name, cell in getattr(self.spec, "cells", {}).items()
        }
        """By format and condition."""

    def rows(self, sql: str, **parameters: Any) -> Rows:
        """`$job` is the job's name."""
        return self._connection.sql(sql, params={"job": self.record.job, **parameters}).to_arrow_table().to_pylist()

    def by_cell(self, sql: str, **parameters: Any) -> Rows:
        """In the spec's order of cells, each with its `cell`. Cells that the spec no longer has are left out."""
        order = {cell: n for n, cell in enumerate(self.cell_names)}
        rows = [
            (place, row)
            for row in self.rows(sql, **parameters)
            if (place := (row["format"], row["condition"])) in order
        ]
        return [row | {"cell": self.cell_names[place]} for place, row in sorted(rows, key=lambda pair: order[pair[0]])]

    @cached_property
    def cells(self) -> Sequence[Cell]:
        """As the job's end summed them up, or else as the rows stand."""
        return self.record.cells or [Cell.model_validate(row) for row in self.by_cell("FROM cells($job)")]

    def whose(self, model: str, name: str) -> str:
        return f"{name} · {model}" if len(self.record.models) > 1 else name

    def baseline(self, form: str) -> str:
        """The condition that a format's others are compared with: its clean one, or else its first."""
        names = [name for own, name in self.cell_names if own == form]
        return next((name for name in names if not self.record.spec["conditions"][name]["edit"]), names[0])
