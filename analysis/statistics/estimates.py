"""From a contrast's values on some items to its estimates: one for each window, or one onset for them all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...schemas.runtime.records import CurvePoint, Estimate
from ..design import NO_WINDOW
from ..metrics.metric_grids import Floats, Mask
from ..metrics.trial_metrics import CORRECT
from . import resampling, verdicts
from .contrasts import Contrast, Values
from .resampling import Integers

FEWEST_FOR_A_VERDICT = 10
NO_NULL = "nothing to test against"


@dataclass(frozen=True)
class Sample:
    """What one estimate rests on: for each of its models, the values and the items used."""

    values: Sequence[Values]
    items: Sequence[Mask]
    windows: list[int]

    def gather(self, arrays: Sequence[Floats]) -> Floats:
        """From an [item, …] array for each model to one over all the pairs of an item and a model."""
        return np.concatenate([array[items] for array, items in zip(arrays, self.items, strict=True)])

    def within(self, items: Mask) -> "Sample":
        return Sample(self.values, [own & items for own in self.items], self.windows)


def samples(values: Sequence[Values], subgroup: Mask) -> list[Sample]:
    """The windows that all the models have, grouped by the items that they can use: nearly always the same ones."""
    groups: dict[bytes, Sample] = {}
    for window in sorted(set.intersection(*({*each.windows} for each in values))):
        items = [each.used[:, each.windows.index(window)] & subgroup for each in values]
        groups.setdefault(np.packbits(items).tobytes(), Sample(values, items, [])).windows.append(window)
    return list(groups.values())


def estimate(contrast: Contrast, sample: Sample, clusters: Integers, seed: int) -> list[Estimate]:
    """`clusters` numbers each item's. An item is resampled with all its models."""
    written, depth = contrast.written, sample.values[0].measured.run.depth
    labels, units = np.unique(np.concatenate([clusters[items] for items in sample.items]), return_inverse=True)
    rows = [
        Estimate(
            model=sample.values[0].measured.run.model,
            contrast=contrast.name,
            window_start=window,
            token_limit=sample.values[0].measured.limit,
            metric=", ".join(contrast.metrics),
            stat="slope" if written.trend else written.stat,
            unit=_unit(contrast),
            depth_share=None if window == NO_WINDOW else _share(window, depth),
            n=len(units),
            clusters=len(labels),
            rule=verdicts.describe(written, contrast.margin_centre),
            tested_against=contrast.null,
            threshold=contrast.threshold,
            tests=contrast.tests,
            note=None if len(units) else "no item has a value",
        )
        for window in ([NO_WINDOW] if written.stat == "onset" else sample.windows)
    ]
    if len(units):
        draws = resampling.draws_for(contrast.tests)
        statistic, tested = _resample(contrast, sample, units, seed, draws)
        if written.stat == "onset":
            rows[0].curve = [_point(*each) for each in zip(sample.windows, statistic.T, strict=True)]
            statistic = resampling.onsets(statistic, sample.windows)
        has_null = contrast.null is not None
        ps = resampling.sign_flip_p(tested, units, seed, draws).tolist() if has_null else [None] * len(rows)
        for at, (row, p) in enumerate(zip(rows, ps, strict=True)):
            # A median or an onset can be the same in every resample though the items differ.
            alike = not resampling.varies(statistic[:, at]) and (written.stat == "mean" or _all_alike(tested))
            _conclude(row, contrast, statistic[:, at], p, alike)
            if written.stat == "onset" and row.estimate is not None:
                row.depth_share = _share(row.estimate, depth)
                if row.estimate == sample.windows[0] > 0 and not row.note:
                    row.note = "this is the first window, so the onset may lie earlier"
    return rows


def _point(window: int, statistic: Floats) -> CurvePoint:
    low, high = resampling.interval(statistic)
    return CurvePoint(window_start=window, estimate=float(statistic[0]), low=low, high=high)


def _all_alike(values: Floats) -> bool:
    return bool((values == values[0]).all())


def _share(layer: float, depth: int) -> float:
    """As in a band's percentages, where the last layer is 100%."""
    return layer / max(depth - 1, 1)


def _unit(contrast: Contrast) -> Literal["accuracy", "ratio", "layer", "metric"]:
    if contrast.written.stat == "onset":
        return "layer"
    return "ratio" if contrast.written.per else "accuracy" if contrast.metrics == [CORRECT] else "metric"


def _resample(contrast: Contrast, sample: Sample, units: Integers, seed: int, draws: int) -> tuple[Floats, Floats]:
    """The statistic in each resample, and the values whose signs the test flips."""

    def in_windows(name: str) -> Floats:
        places = ([each.windows.index(window) for window in sample.windows] for each in sample.values)
        return sample.gather([getattr(each, name)[:, own] for each, own in zip(sample.values, places, strict=True)])

    written, of = contrast.written, in_windows("of")
    centre = resampling.medians if written.stat == "median" else resampling.means
    if contrast.trend is not None:
        field = sample.gather([contrast.trend] * len(sample.values))
        scaled = (field - field.mean()) / (field.std() or 1)
        return resampling.slopes(of, field, units, seed, draws), scaled[:, None] * (of - of.mean(axis=0))
    if written.per:
        per = in_windows("per")
        statistic = resampling.ratios(*np.hsplit(centre(np.hstack([of, per]), units, seed, draws), 2))
        of = of - (contrast.null or 0) * per
    else:
        statistic = centre(of, units, seed, draws)
        of = of - (contrast.null or 0)
    # Without a null the signs say nothing, and the values only show whether the items differ.
    return statistic, np.sign(of.round(10)) if written.stat == "median" and contrast.null is not None else of


def _conclude(row: Estimate, contrast: Contrast, statistic: Floats, p: float | None, alike: bool) -> None:
    written, what = contrast.written, "items" if row.n == row.clusters else "clusters"
    if undefined := int(np.isnan(statistic[1:]).sum()) or np.isnan(statistic[0]):
        cause = f"{written.trend} has one value" if written.trend else "the denominator is zero or changes sign"
        row.note = f"{cause} in {int(undefined):,} of {len(statistic) - 1:,} resamples"
        return
    if math.isinf(statistic[0]):
        row.note = "the curve is above zero in no window"
        return
    low, high = resampling.interval(statistic)
    row.estimate, row.p = float(statistic[0]), p
    row.low, row.high = (end if math.isfinite(end) else None for end in (low, high))
    if contrast.null is None and not row.rule and written.stat != "onset":
        row.note = NO_NULL
    elif row.clusters < FEWEST_FOR_A_VERDICT:
        row.note = f"fewer than {FEWEST_FOR_A_VERDICT} {what}"
    elif alike:
        row.note = f"no variation among the {what}"
    elif row.rule:
        row.verdict = verdicts.by_rules(written, contrast.margin_centre, low, high)
        # The threshold is for `p`, which tests no rule. A rule is held to it through a wider interval.
        wider = resampling.interval(statistic, contrast.threshold) if contrast.threshold else (low, high)
        if (strict := verdicts.by_rules(written, contrast.margin_centre, *wider)) != row.verdict:
            row.verdict, row.note = strict, f"{row.verdict} at 95%, but not at the Bonferroni threshold"
    elif p is not None and contrast.null is not None:
        row.verdict = verdicts.by_sign(contrast.null, low, high)
        if contrast.threshold and p > contrast.threshold and row.verdict != "undecided":
            row.verdict, row.note = "undecided", "p misses the Bonferroni threshold"
    if math.isinf(high) and not row.note:
        row.note = f"in {np.isinf(statistic[1:]).mean():.0%} of resamples the curve is above zero in no window"
