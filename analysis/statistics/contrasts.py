"""A contrast, checked against the design, and its value for each item and window."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...schemas.errors import InputError, about, quote, suggest
from ...schemas.fields.doses import Setting, as_written, paired, with_settings_quoted
from ...schemas.spec.contrast_spec import ContrastSpec
from ..design import NO_WINDOW, WHOLE, Cell, Design
from ..metrics.expressions import Expression, is_number
from ..metrics.item_columns import ItemColumns
from ..metrics.metric_grids import Floats, Mask, Measured
from ..metrics.trial_metrics import CORRECT, Metrics, as_floats, as_table
from .nulls import Null, Side, find_null
from .resampling import ALPHA

Doses = dict[Cell, tuple[Setting, Cell]]
"""For each varied cell that a contrast names, one of its settings and the cell that it is there."""


class Operand(NamedTuple):
    """One metric of one cell, as an expression names it."""

    cell: Cell
    metric: str


class CellExpression:
    """An expression of cells: a contrast's `of`, `per` or `given`."""

    def __init__(
        self, text: str, metric: str, place: str, design: Design, metrics: Metrics, doses: Doses | None = None
    ) -> None:
        """A varied cell stands for its entry in `doses`. One that has none is added, at its first setting."""
        self._design, self._metrics, self._metric, self._place = design, metrics, metric, place
        cells = {".".join(cell): cell for cell in design.cells.values()} | dict(design.cells)
        self._cells = {as_written(name): (form, as_written(arm)) for name, (form, arm) in cells.items()} | cells
        self._doses = {} if doses is None else doses
        self.operands: dict[Operand, str] = {}
        """The SQL column that stands for each operand."""
        with about(place):
            names = {name for cell in self._cells.values() for name in cell} | {*design.metrics}
            self._expression = expression = Expression(with_settings_quoted(text), names)
            expression.bind(self._resolve)
            if not self.operands:
                raise InputError(f"{quote(text)} names no cell. The cells: {', '.join(design.cells)}.")
            for name in (name for name in self._cells if f"'{name}'" in text and name == as_written(name)):
                raise InputError(f"in single quotes, {quote(name)} is text and not a cell. Drop them.")
            kind = expression.check(as_table(dict.fromkeys(self.operands.values(), np.zeros(0))))
            if kind != pa.bool_() and not is_number(kind):
                raise InputError(f"{quote(text)} gives {kind}, not a number or true or false.")
            of_booleans = all(metrics.by_name[name].boolean for _, name in self.operands)
            self.boolean = kind == pa.bool_() or (expression.is_a_name and of_booleans)
            seeded = {cell[1]: {*design.seeds[cell[1]]} for cell, _ in self.operands if cell[1] in design.seeds}
            self._seeds = sorted(set.intersection(*seeded.values())) if seeded else [0]
            if not self._seeds:
                raise InputError(f"{quote(text)} pairs controls by seed, but {' and '.join(seeded)} share none.")
        self.swept = any(cell[1] in design.sweeps for cell, _ in self.operands)
        self.side = Side(expression, {column: operand for operand, column in self.operands.items()})

    def _resolve(self, parts: list[str]) -> list[str]:
        for length in (2, 1):
            if cell := self._cells.get(".".join(parts[:length])):
                if cell not in self._design.cells.values():
                    cell = self._doses.setdefault(cell, self._design.doses_of(cell)[0])[1]
                metric = self._metrics.named(".".join(parts[length:]) or self._metric, self._place)
                # The number keeps apart names that differ only in case.
                return [self.operands.setdefault(Operand(cell, metric), f"{'.'.join(parts)}#{len(self.operands)}")]
        cells = dict.fromkeys(map(as_written, self._design.cells))
        name = ".".join(parts[: 2 if "." in "".join(cells) or parts[0] == "item" else 1])
        if name not in cells and as_written(name) in cells:
            settings = [other for other in self._design.cells if as_written(other) == as_written(name)]
            raise InputError(f"{quote(name)} is not a cell. Choose from: {', '.join(settings[:30])}.")
        hint = ' Put a name with "-" in double quotes.' if "-" in "".join(cells) else ""
        raise InputError(f"{quote(name)} is not a cell. {suggest(name, cells)}{hint}")

    def with_equal_cells(self) -> Floats:
        """Return the expression's value if every cell were 0.25, and if every one were 0.75."""
        return self._work_out(dict.fromkeys(self.operands.values(), np.array([0.25, 0.75])))

    def _work_out(self, columns: Mapping[str, Floats]) -> Floats:
        with about(self._place):
            values = as_floats(self._expression.values(as_table(columns)))
        if not self._expression.handles_null:  # `greatest` and `CASE` would make a number of what is missing.
            values[np.isnan(list(columns.values())).any(axis=0)] = np.nan
        return values

    def values(self, measured: Measured, windows: Sequence[int], items: Mask) -> Floats:
        """Return the expression by [item, window], with NaN outside `items`.

        It is worked out for each seed and sample, and then averaged over them.
        """
        means = np.full((len(items), len(windows)), np.nan)
        if not items.any():
            return means
        # Cells with as many samples pair by the sample's number. Otherwise each sample meets every other.
        counts = sorted({measured.grids[cell].samples for cell, _ in self.operands})
        arrays = []
        for cell, metric in self.operands:
            grid = measured.grids[cell]
            array = grid.at(metric, windows)[items]
            if cell[1] in self._design.seeds:
                array = array[:, :, [grid.seeds.index(seed) for seed in self._seeds]]
            arrays.append(array.reshape(*array.shape[:3], *(n if n == grid.samples else 1 for n in counts)))
        paired = zip(self.operands.values(), np.broadcast_arrays(*arrays), strict=True)
        values = self._work_out({column: array.ravel() for column, array in paired})
        means[items] = values.reshape(int(items.sum()), len(windows), -1).mean(axis=2)
        return means


@dataclass(frozen=True)
class ContrastValues:
    """A contrast's values on one model. The arrays are [item, window]."""

    measured: Measured
    windows: list[int]
    of: Floats
    per: Floats | None
    used: Mask
    left_out: dict[str, Mask]
    """The items that are not used, by the reason: words that follow a count of items."""


NO_VALUE = "without a value (NULL or not finite)"


class Contrast:
    """One of a spec's contrasts, parsed and checked against the job's design. `written` is its spec."""

    def __init__(
        self,
        name: str,
        spec: ContrastSpec,
        design: Design,
        metrics: Metrics,
        fields: ItemColumns,
        doses: Doses | None = None,
    ) -> None:
        """It is at the settings in `doses`. See `at_each_setting` for one that names a varied cell."""
        self._doses, self._fields = dict(doses or {}), fields
        self._like: Contrast | None = None  # One with the same null, which takes long to find.
        self.name, self.written, self._design, self._metrics = name, spec, design, metrics
        place = f"contrasts.{name}"
        parse = partial(CellExpression, metric=spec.metric, design=design, metrics=metrics, doses=self._doses)
        if spec.metric != CORRECT:
            with about(f"{place}.metric"):
                metrics.named(spec.metric, f"{place}.metric")
        self._of = parse(spec.of, place=place)
        self._per = parse(spec.per, place=f"{place}.per") if spec.per else None
        self._given = parse(spec.given, place=f"{place}.given") if spec.given else None
        self.operands = list(self._of.operands | (self._per.operands if self._per else {}))
        """What it compares. Those of `given` only choose items."""
        self.given_cells = [cell for cell, _ in self._given.operands] if self._given else []
        self.cells = list(dict.fromkeys(cell for cell, _ in self.operands))
        self.metrics = list(dict.fromkeys(metric for _, metric in self.operands))
        with about(f"{place}.where"):
            chosen = fields.chosen(spec.where)
        with about(f"{place}.by"):
            self.subgroups = {"": chosen} | (fields.groups(spec.by, chosen) if spec.by else {})
        with about(f"{place}.trend"):
            self.trend = fields.numbers(spec.trend, chosen) if spec.trend else None
        with about(place):
            self._check_it_can_be_answered()

        everything = [*self.operands, *(self._given.operands if self._given else ())]
        limits = {limit for (form, _), _ in self.operands for limit in design.grade_at.get(form, ())}
        whole_text = any(metrics.by_name[metric].whole_text for _, metric in everything)
        self.limits = [WHOLE, *([] if whole_text else sorted(limits))]
        self.setting = Setting.joined([setting for setting, _ in self._doses.values()])
        self.unpaired: list[str] = []
        """The doses that it leaves out, as its other cells lack them. Its first setting has them all."""
        self.tests: int | None = None
        """The size of its family, where it is a confirmatory test. The analysis sets it."""

    def at_each_setting(self) -> list["Contrast"]:
        """Return the contrast at each setting that its varied cells share, or itself alone if it names none."""
        if not self._doses:
            return [self]
        if not (ways := paired(map(self._design.doses_of, self._doses))):
            names = " and ".join(condition for _, condition in self._doses)
            raise InputError(f"contrasts.{self.name}: {names} have no dose in common. Vary them over the same values.")
        common = self.name, self.written, self._design, self._metrics, self._fields
        contrasts = [Contrast(*common, dict(zip(self._doses, way, strict=True))) for way in ways]
        used = {cell for way in ways for _, cell in way}
        every = (cell for varied in self._doses for _, cell in self._design.doses_of(varied))
        contrasts[0].unpaired = [self._design.name(cell) for cell in every if cell not in used]
        for contrast in contrasts[1:]:
            if len(contrast.operands) == len(contrasts[0].operands):  # Not where it also names its own dose outright.
                contrast._like = contrasts[0]
        return contrasts

    @property
    def threshold(self) -> float | None:
        """The Bonferroni threshold of a confirmatory test."""
        return ALPHA / self.tests if self.tests else None

    @cached_property
    def _null(self) -> Null | None:
        if self._like:
            return self._like._null
        if self.written.trend:
            return Null(0.0)
        if self.written.stat == "onset":
            return None
        return find_null(self._of.side, self._per.side if self._per else None, self._metrics)

    @property
    def null(self) -> float | None:
        """The value with no difference: 0 for `a - b` or a slope, 1 for retention, None for `a`."""
        return self._null.value if self._null else None

    @property
    def lopsided(self) -> bool:
        """Whether noise alone moves its estimate off the null."""
        return bool(self._null and self._null.lopsided and self.written.stat == "mean")

    @cached_property
    def margin_centre(self) -> float:
        """The value that a `margin` lies round: the null, or else 0, or 1 for a ratio of one thing to another."""
        if self.null is not None or not self.written.margin:
            return self.null or 0.0
        return float(bool(self._per and np.allclose(self._of.with_equal_cells(), self._per.with_equal_cells())))

    @property
    def is_a_confirmatory_test(self) -> bool:
        """Whether it is marked confirmatory, and has a rule or a null that can give it a verdict."""
        return self.written.confirmatory and (bool(self.written.expect or self.written.margin) or self.null is not None)

    def _check_it_can_be_answered(self) -> None:
        spec = self.written
        if self._given and not self._given.boolean:
            raise InputError(f"given: {quote(spec.given)} is a number, not true or false. Add a comparison.")
        if spec.stat == "onset" and not self._of.swept:
            raise InputError("'stat: onset' needs a cell that is a sweep, such as one with 'layers: {window: 4}'.")
        if spec.stat == "onset" and self._given and self._given.swept:
            raise InputError("an onset is of the same items in every window, so 'given' can't name a sweep.")
        if self.metrics == [CORRECT] and not spec.per and (margin := spec.margin) and margin >= 1:
            raise InputError(f"accuracy is a fraction, so a margin of {margin:g} points is written {margin / 100:g}.")

    def values(self, measured: Measured) -> ContrastValues:
        """Return the contrast's values on one model, with the items that are left out and why."""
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

        def work_out(expression: CellExpression) -> Floats:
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
        return ContrastValues(measured, windows, of, per, left, left_out)
