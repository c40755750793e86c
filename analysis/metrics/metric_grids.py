"""One model's metrics, laid out for pairing: for each cell, an array over items, windows, seeds and samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..design import NO_WINDOW, WHOLE, Cell, Design, ModelTrials
from .expressions import ROW
from .stored_rows import StoredRows
from .trial_metrics import Metrics, as_floats, column_of

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class MetricGrid:
    """One cell's metrics on one model."""

    windows: list[int]
    seeds: list[int]
    samples: int
    planned: Mask
    """By item: the spec has trials of it in this cell."""
    complete: Mask
    """By item: all of them are stored."""
    metrics: Mapping[str, Floats]
    """[item, window, seed, sample], with NaN where a trial has no value or its item is not complete."""

    def at(self, metric: str, windows: Sequence[int]) -> Floats:
        """Return a metric's values in these windows. A cell without a sweep pairs with every window."""
        places = [0 if self.windows == [NO_WINDOW] else self.windows.index(window) for window in windows]
        return self.metrics[metric][:, places]

    def by_item(self, metric: str, window: int) -> Floats:
        """Return a metric by [item, trial]: the trials of one window, or all where the cell has no such window."""
        values = self.metrics[metric]
        return (values[:, self.windows.index(window)] if window in self.windows else values).reshape(len(values), -1)


@dataclass(frozen=True)
class Measured:
    """One model's grids at one token limit. A cell whose format is not graded at that limit is there whole."""

    run: ModelTrials
    limit: int
    grids: Mapping[Cell, MetricGrid]
    kept: Mask
    """By item: no filter has dropped it."""
    by_trial: pa.Table | None = None
    """The same values as `Metrics.measure` gave them."""


def measure(design: Design, metrics: Metrics, run: ModelTrials, rows: StoredRows) -> dict[int, Measured]:
    """Work out one model's metrics from its rows, and return their grids by token limit."""
    items = pc.index_in(rows.keys["item"], pa.array([item.id for item in design.items], pa.string())).to_numpy()
    kept = np.bincount(items, minlength=len(design.items)) > 0
    measured: dict[int, Measured] = {}
    for limit in (WHOLE, *sorted({limit for limits in design.grade_at.values() for limit in limits})):
        table = metrics.measure(rows, limit)
        stored = np.zeros(len(items), bool)
        stored[table[ROW].to_numpy()] = True
        names = [name for name in metrics.by_name if column_of(name) in table.schema.names]
        columns = {name: np.full(len(items), np.nan) for name in names}
        for name, column in columns.items():
            column[stored] = as_floats(table[column_of(name)])
        grids = dict(measured[WHOLE].grids) if measured else {}
        for form, condition in design.cells.values():
            if limit == WHOLE or limit in design.grade_at.get(form, ()):
                in_cell = pc.and_(pc.equal(rows.keys["format"], form), pc.equal(rows.keys["condition"], condition))
                if (mask := in_cell.to_numpy()).any():
                    keys, values = rows.keys.filter(in_cell), {name: column[mask] for name, column in columns.items()}
                    grids[form, condition] = _grid(keys, items[mask], len(kept), stored[mask], values)
        measured[limit] = Measured(run, limit, grids, kept, table)
    return measured


def _grid(keys: pa.Table, items: NDArray[np.int32], count: int, stored: Mask, values: dict[str, Floats]) -> MetricGrid:
    axes = [np.unique(keys[name].to_numpy(), return_inverse=True) for name in ("window_start", "seed", "sample")]
    windows, seeds, samples = (labels.tolist() for labels, _ in axes)
    shape = (count, len(windows), len(seeds), len(samples))
    complete = np.bincount(items[stored], minlength=count) == np.prod(shape[1:])
    metrics = {name: np.full(shape, np.nan) for name in values}
    for name, grid in metrics.items():
        grid[items, axes[0][1], axes[1][1], axes[2][1]] = values[name]
        grid[~complete] = np.nan
    return MetricGrid(windows, seeds, len(samples), np.bincount(items, minlength=count) > 0, complete, metrics)
