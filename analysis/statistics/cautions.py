"""Warnings: the known ways in which an estimate misleads, each looked for on the very items that it rests on."""

from collections.abc import Iterator
from itertools import chain, takewhile

import numpy as np

from ...schemas.edits import EDIT_SPECS
from ...schemas.fields.layers import describe_layers
from ...schemas.runtime.records import Estimate
from ..design import WHOLE, Cell, Design
from ..metrics.metric_grids import Floats
from ..metrics.trial_metrics import CORRECT
from .contrasts import Contrast
from .estimates import Sample
from .verdicts import FEWEST_FOR_A_VERDICT

_TRUNCATION_GAP = 0.005
_FLOOR, _CEILING = 0.15, 0.95
_EDIT_SHARE_FACTOR = 1.25
_SHIFT_RATIO = 0.5
_FEW_CLUSTERS = 30
_REPETITION_GAP = 0.25


class Cautions:
    """The warnings of one estimate, as an iterable of sentences."""

    def __init__(self, design: Design, contrast: Contrast, sample: Sample, row: Estimate) -> None:
        self._design, self._contrast, self._sample, self._row = design, contrast, sample, row
        self._formats = list(dict.fromkeys(form for form, _ in contrast.cells))

    def __iter__(self) -> Iterator[str]:
        yield from chain(fragile_onset(self._row), self._random_words(), self._truncation(), self._loops())
        yield from chain(
            self._baselines(), self._controls(), self._grading(), self._clusters(), self._test(), self._engines()
        )

    def _trials(self, cell: Cell, metric: str) -> list[Floats]:
        """Return an [item, trial] array for each model that has items here, or nothing if one lacks the metric."""
        models = zip(self._sample.values, self._sample.items, strict=True)
        used = [(values.measured.grids.get(cell), items) for values, items in models if items.any()]
        if not all(grid and metric in grid.metrics for grid, _ in used):
            return []
        return [grid.by_item(metric, self._row.window_start)[items] for grid, items in used if grid]

    def _mean(self, cell: Cell, metric: str) -> float:
        """Return a cell's mean of a metric, or NaN where it is not known, so that no comparison with it holds."""
        return _mean(self._trials(cell, metric))

    def _clean(self, form: str) -> Cell | None:
        cells = [(form, name) for name in self._design.clean if (form, name) in self._design.cells.values()]
        return next((cell for cell in cells if cell in self._contrast.cells), cells[0] if cells else None)

    def _pairs(self, of_words: bool) -> Iterator[tuple[Cell, Cell]]:
        """Yield the controls that draw random words, or the others, each with its treatment."""
        cells = self._design.cells.values()
        for form in self._formats:
            for name, control in self._design.controls.items():
                if EDIT_SPECS[control.edit].draws_words == of_words and {(form, name), (form, control.of)} <= {*cells}:
                    yield (form, name), (form, control.of)

    def _truncation(self) -> Iterator[str]:
        cells = self._contrast.cells
        # Formats are meant to differ in length. They are compared only where no two arms share one.
        within = [arms for form in self._formats if len(arms := [cell for cell in cells if cell[0] == form]) > 1]
        for arms in within or [cells]:
            shares = {self._design.name(cell): self._mean(cell, "cut off") for cell in arms}
            if max(shares.values()) - min(shares.values()) >= _TRUNCATION_GAP:
                listed = ", ".join(f"{share:.1%} of {name}" for name, share in shares.items())
                remedy = " Raise max_new_tokens, and keep this limit in grade_at." * (self._row.token_limit == WHOLE)
                yield f"Truncation differs between the arms ({listed}), and may pass for an effect.{remedy}"

    def _loops(self) -> Iterator[str]:
        for cell in self._contrast.cells if CORRECT in self._contrast.metrics else ():
            if clean := self._clean(cell[0]):
                ours, before = (self._mean(arm, "text repetition") for arm in (cell, clean))
                if ours - before >= _REPETITION_GAP:
                    yield (
                        f"The texts of {self._design.name(cell)} repeat themselves (repetition {ours:.0%}, against "
                        f"{before:.0%} when clean), so the model may only be looping, and not reasoning wrongly."
                    )

    def _baselines(self) -> Iterator[str]:
        fixed = [*self._design.filtered_on, *self._contrast.given_cells]
        for form in self._formats if CORRECT in self._contrast.metrics else ():
            if (clean := self._clean(form)) and clean not in fixed:
                accuracy, name = self._mean(clean, CORRECT), self._design.name(clean)
                if accuracy <= _FLOOR:
                    yield f"The baseline {name} is at the floor ({accuracy:.1%}), so damage has little room to show."
                if accuracy >= _CEILING:
                    yield f"The baseline {name} is at the ceiling ({accuracy:.1%}), so a gain has little room to show."

    def _controls(self) -> Iterator[str]:
        for control, treatment in (*self._pairs(of_words=False), *self._pairs(of_words=True)):
            if control not in self._contrast.cells:
                continue
            ours, theirs = self._design.name(control), self._design.name(treatment)
            shares = [self._mean(cell, "edit share") for cell in (control, treatment)]
            if shares[0] > _EDIT_SHARE_FACTOR * shares[1] or shares[1] > _EDIT_SHARE_FACTOR * shares[0]:
                yield (
                    f"The edit share is {shares[0]:.3f} in {ours}, against {shares[1]:.3f} in {theirs}, "
                    "so the control and its treatment are not matched in size."
                )
            right = [self._mean(cell, CORRECT) for cell in (control, treatment)]
            unhurt = (clean := self._clean(control[0])) and right[0] >= self._mean(clean, CORRECT)
            if CORRECT in self._contrast.metrics and right[0] < right[1] - 1e-9 and not unhurt:
                yield (
                    f"The control {ours} hurts more than {theirs} (accuracy {right[0]:.1%} against {right[1]:.1%}), "
                    "so no damage is shown to be specific."
                )

    def _random_words(self) -> Iterator[str]:
        for control, treatment in self._pairs(of_words=True):
            metrics = dict.fromkeys(metric for cell, metric in self._contrast.operands if cell in (control, treatment))
            ours, theirs = self._design.name(control), self._design.name(treatment)
            if not (clean := self._clean(control[0])):
                if metrics:
                    yield f"Without a clean condition, the shift under {ours} can't be compared with that of {theirs}."
                continue
            for metric in metrics:
                random, real = (self._shift(cell, clean, metric) for cell in (control, treatment))
                if random > 0 and random >= _SHIFT_RATIO * real:
                    yield (
                        f"This result can't be interpreted: the random words of {ours} move {metric} by {random:.3g} "
                        f"from clean, against {real:.3g} in {theirs} (mean absolute shift)."
                    )

    def _shift(self, cell: Cell, clean: Cell, metric: str) -> float:
        edited, before = self._trials(cell, metric), self._trials(clean, metric)
        if not edited or not before:
            return np.nan
        # Samples are the last axis, and each pairs with the clean one of its number.
        pairs = zip(edited, before, strict=True)
        return _mean([abs(after - np.tile(base, after.shape[1] // base.shape[1])) for after, base in pairs])

    def _grading(self) -> Iterator[str]:
        for cell in self._contrast.cells if CORRECT in self._contrast.metrics else ():
            if (share := self._mean(cell, "grader failed")) > 0:
                name = self._design.name(cell)
                yield f"The grader failed on {share:.1%} of {name}, which count as wrong. See the column grade_error."

    def _clusters(self) -> Iterator[str]:
        count, grouped = self._row.clusters, any(item.cluster is not None for item in self._design.items)
        if count < (_FEW_CLUSTERS if grouped else FEWEST_FOR_A_VERDICT):
            yield f"Too few {'clusters' if grouped else 'items'} ({count}): the interval is likely to be too narrow."
        elif self._row.stat == "mean" and self._row.low is not None and self._row.low == self._row.high:
            yield (
                "All its items have the same value, so the interval has no width. Yet up to "
                f"{1 - 0.05 ** (1 / count):.1%} of such items could differ, and none be among these."
            )

    def _test(self) -> Iterator[str]:
        row, null = self._row, self._contrast.null
        if null is None:
            return
        if self._contrast.lopsided and not row.rule:
            yield (
                f"Noise alone moves the mean of this expression away from {null:g}, as it does any mean of ratios. "
                "Use 'per', a logarithm or 'stat: median'."
            )
        if row.verdict and (row.p or 0) > 0.05 and None not in (row.low, row.high) and not row.low <= null <= row.high:  # type: ignore[operator]
            yield (
                f"The interval excludes {null:g}, but the sign-flip test does not (p = {row.p:.2f}). Where few items "
                "differ, a bootstrap interval is too narrow."
            )

    def _engines(self) -> Iterator[str]:
        runs = [values.measured.run for values in self._sample.values]
        mixed = [run for run in runs if len({run.engines.get(".".join(cell)) for cell in self._contrast.cells}) > 1]
        if mixed:
            checks = [run.agreement for run in mixed if run.agreement and run.agreement.tokens]
            agreeing = ""
            if checks:
                self._row.agreement = sum(check.same_tokens for check in checks) / sum(check.tokens for check in checks)
                agreeing = f", which agree on {self._row.agreement:.1%} of tokens"
            yield f"Its cells ran on different engines{agreeing}. 'engine: hooked' keeps a job on one."


def fragile_onset(row: Estimate) -> Iterator[str]:
    """Yield a warning if an onset's curve falls back to zero, or ends, before any of its intervals is above zero."""
    if row.estimate is None or not (rest := [point for point in row.curve if point.window_start >= row.estimate]):
        return
    rise = list(takewhile(lambda point: point.estimate > 0, rest))
    if any(point.low > 0 for point in rise):
        return
    fall = [point.window_start for point in takewhile(lambda point: point.estimate <= 0, rest[len(rise) :])]
    clear = next((point.window_start for point in rest if point.low > 0), None)
    yield (
        f"The onset of {row.spell(row.estimate)} may be noise: the interval in that window includes zero"
        + f", and the curve is at or below zero again at {describe_layers(fall)}" * bool(fall)
        + (". No window is clearly above zero." if clear is None else f". It is first clearly above zero at {clear}.")
    )


def _mean(arrays: list[Floats]) -> float:
    """Return the mean of [item, trial] arrays, in which items weigh equally, as they do in the estimate."""
    by_item = np.concatenate([array.mean(axis=1) for array in arrays]) if arrays else np.zeros(0)
    known = by_item[~np.isnan(by_item)]
    return float(known.mean()) if len(known) else np.nan
