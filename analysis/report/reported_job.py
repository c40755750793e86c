"""One job as a report reads it, whether or not it has finished."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import duckdb

from ...schemas.runtime.records import CellSummary, JobRecord
from ...schemas.spec.kinds import KINDS, Spec

Rows = list[dict[str, Any]]


class ReportedJob:
    """A job's record and spec, with a connection for querying its rows."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, record: JobRecord) -> None:
        self._connection = connection
        self.spec: Spec = KINDS[record.kind].model_validate(record.spec)
        labels = {model.label for model in self.spec.chosen_models}
        self.record = record.model_copy(update={"models": [model for model in record.models if model.model in labels]})
        """The job's record, without the models that the spec no longer has."""
        cells: dict[str, tuple[str, str]] = getattr(self.spec, "cells", {})
        self.cell_names = {cell: name for name, cell in cells.items()}
        """The name of each cell, by its format and condition."""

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
    def dosed_contrasts(self) -> set[str]:
        """The contrasts that have estimates at several doses."""
        doses = Counter(name for name, _ in {(row.contrast, row.dose) for row in self.record.contrasts})
        return {name for name, count in doses.items() if count > 1}

    def whose(self, model: str, name: str) -> str:
        """Return a label, followed by its model where the job has several."""
        return f"{name} · {model}" if len(self.record.models) > 1 else name

    def baseline(self, form: str) -> str:
        """Return the condition that a format's others are compared with: its clean one, or else its first."""
        names = [name for cell_format, name in self.cell_names if cell_format == form]
        return next((name for name in names if not self.record.spec["conditions"][name]["edit"]), names[0])
