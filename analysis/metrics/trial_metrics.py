"""Metrics: one number, or true or false, for each trial. Where there is no finite one, the trial has no value."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.errors import InputError, about, quote, suggest
from ...schemas.runtime.tables import TABLES
from ...schemas.runtime.trials import Key
from ...schemas.spec.metric_spec import FunctionMetric
from ..design import WHOLE, Design
from .expressions import ROW, Expression, identifier, is_number
from .function_metrics import function_values
from .item_columns import ItemColumns
from .stored_rows import NAMES_THAT_YIELD, OF_A_TRIAL, OF_THE_WHOLE_TEXT, SCORES, StoredRows, label_of, subquery_tables

CORRECT = "correct"
BUILT_IN = {
    "edit share": "edit_share",
    "cut off": "truncated",
    "no answer": "unparsed",
    "grader failed": None,
    "kl from clean": "kl",
    "text length": "length",
    "text repetition": "repetition",
}
"""The metrics that the summaries and warnings use, under names that no spec can take, and their names in `metrics`."""
_DEPTH = "depth"
"""The name by which a metric reads the model's number of layers."""


@dataclass
class Metric:
    """One metric's expression, and what it is made of."""

    expression: Expression
    place: str
    """Its path in the spec, for messages."""
    columns: set[str] = field(default_factory=set)
    """The columns of the main table that it uses."""
    numbers: set[str] = field(default_factory=set)
    """The scores, ranks and earlier metrics that it names."""
    whole_text: bool = False
    """It uses what is known only of the text as it was generated, and so has no value at a `grade_at` limit."""
    boolean: bool = False


def column_of(metric: str) -> str:
    """Return the name of the SQL column that holds a metric."""
    return f"={metric}"


class Metrics:
    """A job's metrics, checked. Beside the spec's there are `correct`, and what the summaries and warnings need."""

    def __init__(
        self, design: Design, fields: ItemColumns, functions: Mapping[str, FunctionMetric] | None = None
    ) -> None:
        """`functions` are those that the design names. Only `measure` needs them."""
        self._design, self._fields, self._functions = design, fields, functions or {}
        self._item_columns: dict[str, pa.Array] = {}
        self._ranks: set[str] = set()
        self._no_rows = StoredRows(design)
        self._no_trials = self._no_rows.trials(OF_A_TRIAL[design.table])
        self.by_name: dict[str, Metric] = {}
        self._columns = [*Key._fields, *OF_A_TRIAL[design.table]]
        for name in design.metrics:
            if name.lower() in (*self._columns, _DEPTH) and name != CORRECT and name.lower() not in NAMES_THAT_YIELD:
                raise InputError(f"metrics.{name}: a trial has a column of that name. Rename the metric.")
        if CORRECT not in design.metrics and design.graded:
            self.add(CORRECT, CORRECT)
        elif CORRECT not in design.metrics and "answer" in design.candidates:
            self.add(CORRECT, "answer.rank = 1")
        self.add("edit share", "edit_share")
        if design.table == "generations":
            self.add("cut off", "finish_reason = 'length'")
            self.add("text length", "length")
            self.add("text repetition", "repetition")
        if design.records_kl:
            self.add("kl from clean", "kl")
        if design.graded and design.finds_answers:
            self.add("no answer", "answer IS NULL")
        if design.graded:
            self.add("grader failed", "grade_error IS NOT NULL")
        for name, text in design.metrics.items():
            with about(place := f"metrics.{name}"):
                self.add(name, text, place)
                if name == CORRECT and not self.by_name[name].boolean:
                    raise InputError("'correct' is accuracy, so it must be true or false. Rename the metric.")

    def named(self, text: str, place: str) -> str:
        """Return the metric that a contrast names, adding it if it is spelt out, such as `answer.logprob`."""
        if text == CORRECT and text not in self.by_name:
            remedy = {"generations": "Add a 'grade'", "scores": "Name a candidate 'answer'"}.get(self._design.table)
            raise InputError(f"this job has no metric 'correct'. {f'{remedy}, or n' if remedy else 'N'}ame a 'metric'.")
        if text not in self.by_name:
            self.add(text, text, place)
        return text

    def add(self, name: str, text: str, place: str = "metrics") -> None:
        """Check a metric's SQL and add it under `name`. `place` is its path in the spec."""
        design = self._design
        if clash := [other for other in self.by_name if other.lower() == name.lower()]:
            raise InputError(f"SQL can't tell {quote(name)} from {quote(clash[0])}. Rename one.")
        if name in design.functions or name in design.labels:  # It is a column of its own, which nothing looks into.
            labels = design.labels.get(name)
            boolean = labels.boolean if labels else name == CORRECT
            expression = Expression(identifier(column_of(name)))
            self.by_name[name] = Metric(expression, place, whole_text=bool(labels), boolean=boolean)
            return
        names = [*self.by_name, *design.candidates, *design.concepts]
        metric = Metric(Expression(text, names, subquery_tables(design)), place)
        metric.expression.bind(partial(self._resolve, metric))
        metric.whole_text |= bool(metric.expression.tables) or not metric.columns.isdisjoint(OF_THE_WHOLE_TEXT)
        for column, known in (("concept", design.concepts), ("candidate", design.candidates)):
            for given in metric.expression.compared_with(column):
                if given not in known:
                    raise InputError(f"there is no {column} {quote(given)}. {suggest(given, known)}")
        rows = self._inputs(self._no_rows, self._no_trials)
        for label, earlier in self.by_name.items():
            rows = rows.append_column(column_of(label), pa.array([], pa.bool_() if earlier.boolean else pa.float64()))
        kind = metric.expression.check(rows, self._no_rows.readable(metric.expression.tables))
        metric.boolean = kind == pa.bool_()
        if not metric.boolean and not is_number(kind):
            raise InputError(f"{quote(text)} gives {kind}, not a number or true or false. Add a comparison.")
        self.by_name[name] = metric

    def _resolve(self, metric: Metric, parts: list[str]) -> list[str]:
        design, (first, *rest), name = self._design, parts, ".".join(parts)
        if first == "item" and rest:
            column = self._fields.column(rest[0])
            self._item_columns[label := f"item.{rest[0]}#{self._fields.names.index(rest[0])}"] = column
            return [label, *rest[1:]]
        candidates, concepts = design.candidates, design.concepts
        scores = {f"{word}.{column}": label_of(word, column, candidates) for word in candidates for column in SCORES}
        ranks = {f"{word}.rank": label_of(word, "best", concepts) for word in concepts}
        if name in scores and name in ranks and rest:
            raise InputError(f"{quote(first)} is both a candidate and a tracked concept. Rename the concept.")
        if name in scores:
            metric.numbers.add(scores[name])
            return [scores[name]]
        if name in ranks:
            self._ranks.add(label := ranks[name])
            metric.numbers.add(label)
            metric.whole_text = True
            return [label]
        if name in self.by_name:
            if name in NAMES_THAT_YIELD or all(name not in TABLES[table].names for table in metric.expression.tables):
                metric.numbers.add(column_of(name))
                metric.whole_text |= self.by_name[name].whole_text
                return [column_of(name)]
            raise InputError(f"{quote(name)} is both a metric and a column of a subquery's table. Rename the metric.")
        if name == "kl" and name in self._columns and not design.records_kl:
            raise InputError("a trial has no 'kl'. Add 'record: [kl]'.")
        if first in self._columns and not rest and (design.graded or first not in ("correct", "answer", "gold")):
            metric.columns |= {first} - {*Key._fields}
            return parts
        if name == _DEPTH:
            return parts
        if name in design.metrics:
            raise InputError(f"the metric {quote(name)} is not defined yet. A metric may use those above it.")
        earlier = [other for other in self.by_name if other in (CORRECT, *design.metrics)]
        known = [*earlier, *scores, *ranks, *self._columns, _DEPTH, *(f"item.{key}" for key in self._fields.names)]
        hint = "It needs a 'grade'." if name in self._columns else suggest(name, known)
        raise InputError(f"a trial has no {quote(name)}. {hint}")

    def _inputs(self, rows: StoredRows, trials: pa.Table) -> pa.Table:
        """Return a result of `rows.trials` with the other columns that the metrics use."""
        table = trials.append_column(_DEPTH, pa.repeat(rows.depth, len(trials)))
        for at, name in enumerate(table.column_names):
            if pa.types.is_floating(table[name].type):
                table = table.set_column(at, name, finite_or_null(table[name]))
        places = pc.index_in(table["item"], pa.array([item.id for item in self._design.items], pa.string()))
        for label, column in self._item_columns.items():
            table = table.append_column(label, column.take(places))
        for label in self._ranks:
            table = table.append_column(label, rows.best_ranks[label].take(table[ROW]))
        return table

    def measure(self, rows: StoredRows, limit: int) -> pa.Table:
        """Return a row for each stored trial, with `ROW`, and each metric under `column_of` its name."""
        metrics = {name: metric for name, metric in self.by_name.items() if limit == WHOLE or not metric.whole_text}
        columns = {column for metric in metrics.values() for column in metric.columns}
        table = self._inputs(rows, rows.trials(columns, limit))
        read = {table for metric in metrics.values() for table in metric.expression.tables} - {"edits"}
        present = {name: rows.has_rows(name).take(table[ROW]) for name in read}
        for name, metric in metrics.items():
            expression = metric.expression
            with about(metric.place):
                values = self._from_outside(name, table, rows, limit)
                values = expression.values(table, rows.readable(expression.tables)) if values is None else values
            values = values if metric.boolean else finite_or_null(values)
            # `greatest`, `CASE` and `count` would each make a number of what is missing.
            needs = [present[side] for side in expression.tables & read]
            needs += [] if expression.handles_null else [table[number].is_valid() for number in metric.numbers]
            for there in needs:
                values = pc.if_else(there, values, None)
            table = table.append_column(column_of(name), values)
        return table.select([ROW, *map(column_of, metrics)])

    def _from_outside(self, name: str, table: pa.Table, rows: StoredRows, limit: int) -> pa.ChunkedArray | None:
        """Return a metric's values for the trials of `table`, unless it is SQL."""
        design, boolean = self._design, self.by_name[name].boolean
        if labels := design.labels.get(name):
            keys, given = zip(*(table[part].to_pylist() for part in Key._fields), strict=True), dict(labels.values)
            values = pa.array([given.get(labels.key_of(rows.model, Key(*key))) for key in keys], pa.float64())
            return pa.chunked_array([values.cast(pa.bool_()) if boolean else values])
        if name not in design.functions:
            return None
        if name not in self._functions:  # As for provisional estimates, which run no user's code.
            return pa.chunked_array([pa.nulls(len(table), pa.bool_() if boolean else pa.float64())])
        above = list(design.metrics)[: list(design.metrics).index(name)]
        earlier = {one: table[column_of(one)] if column_of(one) in table.column_names else None for one in above}
        return pa.chunked_array([function_values(self._functions[name], design, rows, limit, earlier, boolean)])


def as_table(columns: Mapping[str, np.typing.NDArray[np.float64]], booleans: Collection[str] = ()) -> pa.Table:
    """Return rows for an `Expression` from columns of floats, with NULL for NaN. Those in `booleans` hold 0 and 1."""
    arrays = {name: pa.array(values, from_pandas=True) for name, values in columns.items()}
    arrays |= {name: arrays[name].cast(pa.bool_()) for name in booleans}
    return pa.table({ROW: np.arange(len(next(iter(columns.values()))))} | arrays)


def as_floats(values: pa.ChunkedArray) -> np.typing.NDArray[np.float64]:
    """Return a column as floats, with NaN wherever there is no finite number."""
    floats = pc.cast(values, pa.float64(), safe=False).to_numpy()
    return np.where(np.isfinite(floats), floats, np.nan)


def finite_or_null(values: pa.ChunkedArray) -> pa.Array:
    """Return a column with NULL for what is not finite. To DuckDB a NaN is greater than every number, and no gap."""
    return pa.array(as_floats(values), from_pandas=True)
