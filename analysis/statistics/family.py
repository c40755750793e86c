"""The family of confirmatory tests: how many there are to share a Bonferroni threshold.

A test is a row that can get a verdict. They are counted from the trials that are planned, never from their results.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ..design import NO_WINDOW, Cell, Design, ModelTrials
from ..metrics.metric_grids import Mask
from .contrasts import Contrast
from .verdicts import FEWEST_FOR_A_VERDICT


def count_tests(design: Design, contrasts: Sequence[Contrast], runs: Sequence[ModelTrials]) -> int:
    """Count the rows of one job's confirmatory contrasts that can get a verdict.

    Each dose, subgroup, window, token limit and model has one, and so have the models together. A row with too few
    items is no test. One that loses its items in the run, or whose items turn out not to vary, still counts.
    """
    if not (tested := [contrast for contrast in contrasts if contrast.is_a_confirmatory_test]):
        return 0
    plans, clusters = [_PlannedCells(design, run) for run in runs], design.cluster_numbers()
    return sum(
        len(contrast.limits) * (1 if contrast.written.stat == "onset" else len(windows))
        for contrast in tested
        for items, windows in _by_model_and_pooled(contrast, plans)
        for members in contrast.subgroups.values()
        if windows and len(np.unique(clusters[items & members])) >= FEWEST_FOR_A_VERDICT
    )


def family_size(design: Design, contrasts: Sequence[Contrast], runs: Sequence[ModelTrials]) -> int:
    """Return the Bonferroni divisor: the job's tests and those of its file, or more if more were fixed beforehand."""
    # Where the other jobs' tests were never counted, each of their confirmatory contrasts is taken for one.
    others = max(design.confirmatory - len({one.name for one in contrasts if one.written.confirmatory}), 0)
    size, elsewhere = design.family or (0, others)
    return max(size, elsewhere + count_tests(design, contrasts, runs))


def untested(contrasts: Sequence[Contrast]) -> list[str]:
    """Return a warning for each confirmatory contrast that has neither a null nor a rule."""
    return [
        f"contrasts.{name} is confirmatory, but no value of it means 'no difference'. It gets an estimate "
        "and no verdict, and is not counted as a test. Give it a rule with 'expect', or compare two cells."
        for name, contrast in {contrast.name: contrast for contrast in contrasts}.items()
        if contrast.written.confirmatory and not contrast.is_a_confirmatory_test
    ]


class _PlannedCells:
    """The items and the windows that one model has in each cell."""

    def __init__(self, design: Design, run: ModelTrials) -> None:
        self.depth, places = run.depth, {item.id: at for at, item in enumerate(design.items)}
        self.items: dict[Cell, Mask] = defaultdict(lambda: np.zeros(len(places), bool))
        self.windows: dict[Cell, set[int]] = defaultdict(set)
        for key in run.keys:
            self.items[key.format, key.condition][places[key.item]] = True
            self.windows[key.format, key.condition].add(key.window_start)

    def of(self, contrast: Contrast) -> tuple[Mask, set[int]]:
        """Return the items and the windows that all of a contrast's cells have."""
        cells = [*contrast.cells, *contrast.given_cells]
        sweeps = [self.windows[cell] for cell in cells if self.windows[cell] - {NO_WINDOW}]
        items = np.logical_and.reduce([self.items[cell] for cell in cells])
        return items, set.intersection(*sweeps) if sweeps else {NO_WINDOW}


def _by_model_and_pooled(contrast: Contrast, plans: Sequence[_PlannedCells]) -> Iterator[tuple[Mask, set[int]]]:
    by_model = [plan.of(contrast) for plan in plans]
    yield from by_model
    if len(plans) > 1:
        shared = set.intersection(*(windows for _, windows in by_model))
        if shared == {NO_WINDOW} or len({plan.depth for plan in plans}) == 1:
            yield np.logical_or.reduce([items for items, _ in by_model]), shared
