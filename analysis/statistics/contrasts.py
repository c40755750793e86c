"""A contrast, checked against the design, and its value for each item and window."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError, about, quote, suggest
from ...schemas.spec.contrast_spec import ContrastSpec as Written
from ..design import NO_WINDOW, WHOLE, Cell, Design
from ..metrics.expressions import ROW, Expression, is_number
from ..metrics.item_columns import ItemColumns
from ..metrics.metric_grids import Floats, Mask, Measured
from ..metrics.trial_metrics import CORRECT, Metrics, as_floats
from .nulls import Null, Side, find_null
from .resampling import ALPHA


class Operand(NamedTuple):
    cell: Cell
    metric: str


class OverCells:
    """An expression of cells: `of`, `per` or `given`."""

    def __init__(self, text: str, metric: str, place: str, design: Design, metrics: Metrics) -> None:
        self._design, self._metrics, self._metric, self._place = design, metrics, metric, place
        self._cells = {".".join(cell): cell for cell in design.cells.values()} | dict(design.cells)
        self.operands: dict[Operand, str] = {}
        """The column of each."""
        with about(place):
            names = {part for cell in design.cells.values() for part in cell} | {*design.metrics}
            self._expression = expression = Expression(text, names)
            expression.bind(self._resolve)
            if not self.operands:
                raise InputError(f"{quote(text)} names no cell. The cells: {', '.join(design.cells)}.")
            kind = expression.check(_table(dict.fromkeys(self.operands.values(), np.zeros(0))))
            if kind != pa.bool_() and not is_number(kind):
                raise InputError(f"{quote(text)} gives {kind}, not a number or true or false.")
            of_booleans = all(metrics.by_name[each.metric].boolean for each in self.operands)
            self.boolean = kind == pa.bool_() or (expression.is_a_name and of_booleans)
            seeded = {cell[1]: {*design.seeds[cell[1]]} for cell, _ in self.operands if cell[1] in design.seeds}
            self._seeds = sorted(set.intersection(*seeded.values())) if seeded else [0]
            if not self._seeds:
                raise InputError(f"{quote(text)} pairs controls by seed, but {' and '.join(seeded)} share none.")
        self.swept = any(cell[1] in design.sweeps for cell, _ in self.operands)

    def _resolve(self, parts: list[str]) -> list[str]:
        for length in (2, 1):
            if cell := self._cells.get(".".join(parts[:length])):
                metric = self._metrics.named(".".join(parts[length:]) or self._metric, self._place)
                # The number keeps apart names that differ only in case.
                return [self.operands.setdefault(Operand(cell, metric), f"{'.'.join(parts)}#{len(self.operands)}")]
        cells = self._design.cells
        name = ".".join(parts[: 2 if any("." in each for each in cells) or parts[0] == "item" else 1])
        hint = ' Put a name with "-" in double quotes.' if any("-" in each for each in cells) else ""
        raise InputError(f"{quote(name)} is not a cell. {suggest(name, cells)}{hint}")

    @property
    def side(self) -> Side:
        """The expression, with what each of its columns stands for."""
        return Side(self._expression, {column: operand for operand, column in self.operands.items()})

    def with_equal_cells(self) -> Floats:
        """Its value if every cell were 0.25, and if every one were 0.75."""
        return self._work_out(dict.fromkeys(self.operands.values(), np.array([0.25, 0.75])))

    def _work_out(self, columns: Mapping[str, Floats]) -> Floats:
        with about(self._place):
            values = as_floats(self._expression.values(_table(columns)))
        if not self._expression.handles_null:  # `greatest` and `CASE` would make a number of what is missing.
            values[np.isnan(list(columns.values())).any(axis=0)] = np.nan
        return values

    def values(self, measured: Measured, windows: Sequence[int], items: Mask) -> Floats:
        """[item, window]: worked out for each seed and sample, and averaged over them. NaN but for `items`."""
        means = np.full((len(items), len(windows)), np.nan)
        if not items.any():
            return means
        # Cells with as many samples pair by the sample's number. Otherwise each sample meets every other.
        counts = sorted({measured.grids[cell].samples for cell, _ in self.operands})
        arrays = []
        for cell, metric in self.operands:
            grid = measured.grids[cell]
            own = grid.at(metric, windows)[items]
            if cell[1] in self._design.seeds:
                own = own[:, :, [grid.seeds.index(seed) for seed in self._seeds]]
            arrays.append(own.reshape(*own.shape[:3], *(each if each == grid.samples else 1 for each in counts)))
        paired = zip(self.operands.values(), np.broadcast_arrays(*arrays), strict=True)
        values = self._work_out({column: array.ravel() for column, array in paired})
        means[items] = values.reshape(int(items.sum()), len(windows), -1).mean(axis=2)
        return means


def _table(columns: Mapping[str, Floats]) -> pa.Table:
    count = len(next(iter(columns.values())))
    return pa.table({ROW: np.arange(count)} | {name: pa.array(own, from_pandas=True) for name, own in columns.items()})


@dataclass(frozen=True)
class Values:
    """A contrast on one model. The arrays are [item, window]."""

    measured: Measured
    windows: list[int]
    of: Floats
    per: Floats | None
    used: Mask
    left_out: dict[str, Mask]
    """By the reason, which follows a count of items."""


NO_VALUE = "without a value (NULL or not finite)"


class Contrast:
    def __init__(self, name: str, written: Written, design: Design, metrics: Metrics, fields: ItemColumns) -> None:
        self.name, self.written, self._design, self._metrics = name, written, design, metrics
        place = f"contrasts.{name}"

        def over_cells(text: str, key: str = "") -> OverCells:
            return OverCells(text, written.metric, place + key, design, metrics)

        if written.metric != CORRECT:
            with about(f"{place}.metric"):
                metrics.named(written.metric, f"{place}.metric")
        self._of = over_cells(written.of)
        self._per = over_cells(written.per, ".per") if written.per else None
        self._given = over_cells(written.given, ".given") if written.given else None
        self.operands = list(self._of.operands | (self._per.operands if self._per else {}))
        """What it compares. Those of `given` only choose items."""
        self.given_cells = [cell for cell, _ in self._given.operands] if self._given else []
        self.cells = list(dict.fromkeys(cell for cell, _ in self.operands))
        self.metrics = list(dict.fromkeys(metric for _, metric in self.operands))
        with about(f"{place}.where"):
            chosen = fields.chosen(written.where)
        with about(f"{place}.by"):
            self.subgroups = {"": chosen} | (fields.groups(written.by, chosen) if written.by else {})
        with about(f"{place}.trend"):
            self.trend = fields.numbers(written.trend, chosen) if written.trend else None
        with about(place):
            self._check_it_can_be_answered()

        everything = [*self.operands, *(self._given.operands if self._given else ())]
        limits = {limit for (form, _), _ in self.operands for limit in design.grade_at.get(form, ())}
        whole_text = any(metrics.by_name[metric].whole_text for _, metric in everything)
        self.limits = [WHOLE, *([] if whole_text else sorted(limits))]
        self.tests: int | None = None
        """The size of its family, where it is a confirmatory test. The analysis sets it."""

    @property
    def threshold(self) -> float | None:
        """The Bonferroni threshold of a confirmatory test."""
        return ALPHA / self.tests if self.tests else None

    @cached_property
    def _null(self) -> Null | None:
        if self.written.trend:
            return Null(0.0)
        if self.written.stat == "onset":
            return None
        return find_null(self._of.side, self._per.side if self._per else None, self._metrics)

    @property
    def null(self) -> float | None:
        """What it would be if there were no difference: 0 for `a - b` or a slope, 1 for retention, None for `a`."""
        return self._null.value if self._null else None

    @property
    def lopsided(self) -> bool:
        """Whether noise alone moves its estimate off the null."""
        return bool(self._null and self._null.lopsided and self.written.stat == "mean")

    @cached_property
    def margin_centre(self) -> float:
        """What a `margin` lies round: the null. Without one it is 0, or 1 for a ratio of one thing to another."""
        if self.null is not None or not self.written.margin:
            return self.null or 0.0
        return float(bool(self._per and np.allclose(self._of.with_equal_cells(), self._per.with_equal_cells())))

    @property
    def is_a_confirmatory_test(self) -> bool:
        """Whether it is marked so, and has a rule or a null that can give it a verdict."""
        written = self.written
        return written.confirmatory and (bool(written.expect or written.margin) or self.null is not None)

    def _check_it_can_be_answered(self) -> None:
        written = self.written
        if self._given and not self._given.boolean:
            raise InputError(f"given: {quote(written.given)} is a number, not true or false. Add a comparison.")
        if written.stat == "onset" and not self._of.swept:
            raise InputError("'stat: onset' needs a cell that is a sweep, such as one with 'layers: {window: 4}'.")
        if written.stat == "onset" and self._given and self._given.swept:
            raise InputError("an onset is of the same items in every window, so 'given' can't name a sweep.")
        if self.metrics == [CORRECT] and not written.per and written.margin and written.margin >= 1:
            margin = written.margin
            raise InputError(f"accuracy is a fraction, so a margin of {margin:g} points is written {margin / 100:g}.")

    def values(self, measured: Measured) -> Values:
        count, cells = len(measured.kept), [*self.cells, *self.given_cells]
        grids = [measured.grids[cell] for cell in cells if cell in measured.grids]
        sweeps = [{*grid.windows} for grid in grids if grid.windows != [NO_WINDOW]]
        if not (windows := sorted(set.intersection(*sweeps)) if sweeps else [NO_WINDOW]):
            raise InputError(f"contrasts.{self.name}: its sweeps have no window in common on {measured.run.model}.")
        left = np.broadcast_to((measured.kept & self.subgroups[""])[:, None], (count, len(windows)))
        left_out: dict[str, Mask] = {}

        def require(condition: Mask, reason: str) -> None:
            nonlocal left
            condition = condition.reshape(count, -1)
            left_out[reason] = left_out.get(reason, False) | (left & ~condition)
            left = left & condition

        def work_out(expression: OverCells) -> Floats:
            for cell, _ in expression.operands:
                grid, name = measured.grids.get(cell), self._design.name(cell)
                require(grid.planned if grid else np.zeros(count, bool), f"not run in {name}")
                require(grid.complete if grid else np.zeros(count, bool), f"with trials missing in {name}")
            values = expression.values(measured, windows, np.asarray(left.any(axis=1)))
            known = ~np.isnan(values)
            require(np.asarray(known.all(axis=1)) if self.written.stat == "onset" else known, NO_VALUE)
            return values

        if self._given:
            holds = work_out(self._given) == 1  # Under every seed, and in every sample.
            left = left & holds
        of = work_out(self._of)
        per = work_out(self._per) if self._per else None
        return Values(measured, windows, of, per, left, left_out)
