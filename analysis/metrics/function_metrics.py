"""Metrics that a user's `function(trial)` gives, and the `trial` that it gets."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import cache, partial
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError, quote
from ...schemas.functions.named_values import NamedValues
from ...schemas.runtime.trials import Key
from ...schemas.spec.metric_spec import FunctionMetric
from ..design import WHOLE, Design
from .expressions import ROW
from .stored_rows import OF_A_TRIAL, OF_THE_WHOLE_TEXT, SCORES, StoredRows, label_of


class _OfTheWholeText(BaseException):
    """A function has asked, at a `grade_at` limit, for what is known only of the text as it was generated."""


class TrialValues(NamedValues):
    """The argument `trial`. What is costly, or known only of the whole text, is found when it is first asked for."""

    def __init__(self, values: Mapping[str, Any], later: Mapping[str, Callable[[], Any]]) -> None:
        super().__init__(values)
        self._later = later

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self._later[name]())

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self or name in self._later else default


def function_values(
    metric: FunctionMetric, design: Design, rows: StoredRows, limit: int, earlier: Mapping[str, Any], boolean: bool
) -> pa.Array:
    """Return the function's value for each stored trial. `earlier` has the columns of the metrics above it."""
    code, values = metric.function.code, []
    for key, make_trial in _trials(design, rows, limit, earlier):

        def call(make_trial: Callable[[], TrialValues] = make_trial) -> Any:
            return code.function(make_trial(), **deepcopy(metric.arguments))

        try:
            value, fault = call(), None
            value = value.item() if getattr(value, "shape", None) == () else value  # A number of NumPy's or torch's.
            if value is not None and not isinstance(value, bool if boolean else Real):
                wanted = "True, False or None" if boolean else "a number, a truth value or None"
                fault = f"returned {quote(value)}, not {wanted}{code.returns_at(call)}."
        except _OfTheWholeText:
            value, fault = None, None
        except (Exception, SystemExit) as error:
            fault = code.describe(error)
        if fault:
            raise InputError(
                f"for item {quote(key.item)} in {key.cell}, the function {quote(code.name)} {fault} "
                "The trials are stored: mend it and submit again, which runs none of them."
            )
        values.append(float(value) if value is not None and math.isfinite(value) else np.nan)
    return pa.array(values, pa.float64(), from_pandas=True).cast(pa.bool_() if boolean else pa.float64())


def _trials(
    design: Design, rows: StoredRows, limit: int, earlier: Mapping[str, Any]
) -> Iterator[tuple[Key, Callable[[], TrialValues]]]:
    """Yield each stored trial's key, and what makes its `trial`."""
    fields, columns = {item.id: item.fields for item in design.items}, OF_A_TRIAL[design.table]
    above = {name: column.to_pylist() for name, column in earlier.items() if column is not None}

    @cache
    def by_trial(table: str) -> dict[Key, list[NamedValues]]:
        found = defaultdict(list)
        for row in rows.all_of(table):
            found[Key(*(row.pop(name) for name in Key._fields))].append(NamedValues(row))
        return found

    def make(at: int, key: Key, row: dict[str, Any]) -> TrialValues:
        values = key._asdict() | {name: row[name] for name in columns} | {"model": rows.model, "depth": rows.depth}
        values |= {"item": NamedValues(deepcopy(fields[key.item])), "item_id": key.item}
        values |= {name: column[at] for name, column in above.items()}
        scores = {
            name: NamedValues({column: row[label_of(name, column, design.candidates)] for column in SCORES})
            for name in design.candidates
        }
        values = {"correct": scores["answer"]["rank"] == 1} | values if "answer" in scores else values
        later: dict[str, Callable[[], Any]] = {name: partial(best_rank, name, row[ROW]) for name in design.concepts}
        later |= {table: partial(lambda table: by_trial(table)[key], table) for table in design.side_tables}
        if limit != WHOLE:
            unknown = {*earlier, *OF_THE_WHOLE_TEXT} - above.keys()
            later = dict.fromkeys([*later, *unknown], _refuse)
            values = {name: value for name, value in values.items() if name not in unknown}
        return TrialValues(scores | {"scores": NamedValues(scores)} | values if scores else values, later)

    def best_rank(concept: str, row: int) -> NamedValues:
        return NamedValues(rank=rows.best_ranks[label_of(concept, "best", design.concepts)][row].as_py())

    stored = (row for batch in rows.trials(columns, limit).to_batches(1024) for row in batch.to_pylist())
    for at, row in enumerate(stored):
        yield (key := Key(*(row[name] for name in Key._fields))), partial(make, at, key, row)


def _refuse() -> None:
    raise _OfTheWholeText
