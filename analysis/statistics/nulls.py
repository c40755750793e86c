"""A contrast's null: the value that it has where there is no difference, if it has such a value.

It is found by trying numbers, so the spelling does not matter. An expression has a null if it gives one value whenever
its cells are alike, whatever they hold, and can fall on either side of that value when they differ. `a - b` has 0 and
`a / b` has 1. `a + b` has no one value, and `abs(a - b)` can't fall below its 0, so any noise would pass for an effect.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np

from ...schemas.errors import InputError
from ..design import Cell
from ..metrics.expressions import Expression
from ..metrics.metric_grids import Floats
from ..metrics.trial_metrics import Metrics, as_floats, as_table, column_of

_TRIES = 1024
_USUAL = (0.0, 0.03, 0.3, 0.7, 1.0, 2.0, 3.0, 7.0, 40.0, 600.0)
_MOST_TO_EXCHANGE = 12


class Null(NamedTuple):
    """What a contrast is tested against."""

    value: float
    lopsided: bool = False
    """Noise moves its mean off the value, as it does the mean of `a / b`."""


class Side(NamedTuple):
    """A contrast's `of` or `per`."""

    expression: Expression
    columns: Mapping[str, tuple[Cell, str]]
    """The cell and the metric that each of its columns stands for."""


class _Input(NamedTuple):
    """A number that can be set freely. Those of one `kind` are equal when there is no difference."""

    cell: Cell
    name: str
    kind: str
    boolean: bool


def find_null(of: Side, per: Side | None, metrics: Metrics) -> Null | None:
    """Return the null of `of`, or of its ratio to `per`; None where no value means "no difference".

    First the cells are made alike. Failing that, so are the candidates and concepts that its metrics are made of: one
    cell's `counterfactual.logprob - answer.logprob` is zero where the model prefers neither.
    """
    are_shares = [{metrics.by_name[name].boolean for _, name in side.columns.values()} for side in (of, per or of)]
    if are_shares[0] != are_shares[1]:
        return None  # A share is like no number, even one that it is made from.
    for inside_metrics in (False, True):
        with suppress(InputError):  # It can't be worked out on made-up numbers.
            if null := _NullSearch([of, per] if per else [of], metrics, inside_metrics).null():
                return null
    return None


class _NullSearch:
    """A contrast's sides, as functions of numbers that we choose."""

    def __init__(self, sides: Sequence[Side], metrics: Metrics, inside_metrics: bool) -> None:
        self._sides, self._inside_metrics = sides, inside_metrics
        self._generator = np.random.default_rng(0)
        self._metrics = {column_of(name): metric for name, metric in metrics.by_name.items()}
        self._constants = {number for side in sides for number in side.expression.numbers()}
        self._inputs_by_side = [
            [found for cell, metric in side.columns.values() for found in self._inputs_of(cell, column_of(metric))]
            for side in sides
        ]
        self._inputs = list(dict.fromkeys(found for inputs in self._inputs_by_side for found in inputs))

    def _terms(self, name: str) -> list[str]:
        """Return the scores, ranks and earlier metrics that a metric is made of, where it uses nothing else."""
        metric = self._metrics.get(name)
        made_of_numbers = metric and not metric.expression.tables and metric.expression.names() <= metric.numbers
        return sorted(metric.numbers) if metric and made_of_numbers and self._inside_metrics else []

    def _inputs_of(self, cell: Cell, name: str) -> list[_Input]:
        if terms := self._terms(name):
            self._constants |= self._metrics[name].expression.numbers()
            return [found for term in terms for found in self._inputs_of(cell, term)]
        if metric := self._metrics.get(name):
            return [_Input(cell, name, metric.expression.shape() if self._inside_metrics else name, metric.boolean)]
        column = name.rpartition("#")[0].rpartition(".")[2]
        return [_Input(cell, name, "rank" if column == "best" else column, False)]

    def _work_out(self, choose: Callable[[_Input], Floats]) -> list[Floats]:
        """Return each side's values, with NaN where it has none."""
        chosen = {(found.cell, found.name): choose(found) for found in self._inputs}

        def column(cell: Cell, name: str) -> Floats:
            if not (terms := self._terms(name)):
                return chosen[cell, name]
            booleans = [term for term in terms if term in self._metrics and self._metrics[term].boolean]
            table = as_table({term: column(cell, term) for term in terms}, booleans)
            return as_floats(self._metrics[name].expression.attempt(table))

        sides = []
        for expression, operands in self._sides:
            columns = {label: column(cell, column_of(metric)) for label, (cell, metric) in operands.items()}
            sides.append(as_floats(expression.attempt(as_table(columns))))
        return sides

    def _draw(self, found: _Input, signs: Sequence[int]) -> Floats:
        # An expression's own numbers are where it may change its course.
        sizes = [*_USUAL, *(abs(number + step) for number in sorted(self._constants) for step in (-0.5, 0, 0.5))]
        return self._generator.choice([0.0, 1.0] if found.boolean else np.outer(signs, sizes).ravel(), _TRIES)

    def null(self) -> Null | None:
        if len({frozenset(found.kind for found in inputs) for inputs in self._inputs_by_side}) > 1:
            return None  # A ratio of unlike things.
        # Ranks have one sign and log-probabilities the other, so `abs(a - b) / b` must not pass by mixing them.
        if (value := self._when_alike()) is None or not any(self._falls_either_side(value, sign) for sign in (1, -1)):
            return None
        exchanged = self._exchanged() if len(self._sides) == 1 else []
        return Null(value, lopsided=bool(exchanged and abs(exchanged[0].mean() - value) > 1e-6))

    def _when_alike(self) -> float | None:
        """Return the one value that it has whenever inputs of one kind are equal."""
        by_kind = {found.kind: self._draw(found, (1, -1)) for found in self._inputs}
        of, *per = self._work_out(lambda found: by_kind[found.kind])
        if not per:
            return _constant(of)
        if _constant(of) == 0 == _constant(per[0]):
            # A difference over a difference is 0/0. On one scale, 1 says that the two are equal. Otherwise 0 is left.
            return float(len({round(np.ptp(side), 9) for side in self._exchanged()}) < 2)
        with np.errstate(divide="ignore", invalid="ignore"):
            return _constant(of / per[0])

    def _falls_either_side(self, value: float, sign: int) -> bool:
        of, *per = self._work_out(lambda found: self._draw(found, [sign]))
        excess = of - value * (per[0] if per else 1)
        return bool((excess > 1e-6).any() and (excess < -1e-6).any())

    def _exchanged(self) -> list[Floats]:
        """Return each side's values under every way of giving each input one of two values, unless too many."""
        if len(self._inputs) > _MOST_TO_EXCHANGE:
            return []
        ways = dict(zip(self._inputs, np.array([*product((0.0, 1.0), repeat=len(self._inputs))]).T, strict=True))
        for offset in (2, -3):  # A logarithm takes only one sign.
            sides = self._work_out(lambda found: ways[found] + offset * (not found.boolean))  # noqa: B023
            if not np.isnan(sides).any():
                return sides
        return []


def _constant(values: Floats) -> float | None:
    """Return the one value that all have, if they do."""
    known = values[~np.isnan(values)]
    if len(known) and np.isfinite(known).all() and np.allclose(known, known[0], rtol=1e-6, atol=1e-7):
        return round(float(np.median(known)), 9) + 0.0
    return None
