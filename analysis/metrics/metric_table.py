"""The table `metrics`: every metric of every trial, as the contrasts and the summaries use it."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.fields.doses import as_written, setting_of
from ...schemas.runtime.tables import TABLES
from .expressions import ROW
from .trial_metrics import BUILT_IN, Metrics, column_of, finite_or_null


def metric_rows(metrics: Metrics, keys: pa.Table, by_limit: Mapping[int, pa.Table]) -> pa.Table:
    """Return a row for each trial, token limit and metric. `by_limit` has the results of `Metrics.measure`."""
    # A metric that the spec names takes its name from a built-in one.
    names = {public: name for name, public in BUILT_IN.items() if public}
    names |= {name: name for name in metrics.by_name if name not in BUILT_IN}
    schema, pieces = TABLES["metrics"], []
    for limit, measured in by_limit.items():
        trials = _with_doses(keys.take(measured[ROW]))
        for public, name in names.items():
            if column_of(name) in measured.column_names:
                values = finite_or_null(measured[column_of(name)])
                same = {"token_limit": pa.array(np.full(len(values), limit)), "metric": pa.repeat(public, len(values))}
                pieces.append(pa.table(trials | same | {"value": values}, schema=schema))
    return pa.concat_tables(pieces)


def _with_doses(keys: pa.Table) -> dict[str, pa.ChunkedArray]:
    conditions = keys["condition"].unique()
    places, settings = pc.index_in(keys["condition"], conditions), list(map(setting_of, conditions.to_pylist()))
    more = {
        "arm": pa.array(map(as_written, conditions.to_pylist()), pa.string()),
        "setting": pa.array(map(str, settings), pa.string()),
        "dose": pa.array([setting.dose for setting in settings], pa.float64()),
    }
    return {name: keys[name] for name in keys.column_names} | {name: of.take(places) for name, of in more.items()}
