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
from .contrasts import Contrast, ContrastValues
from .resampling import Integers


@dataclass(frozen=True)
class Sample:
    """What one estimate rests on: for each of its models, the values and the items used."""

    values: Sequence[ContrastValues]
    items: Sequence[Mask]
    windows: list[int]

    def gather(self, arrays: Sequence[Floats]) -> Floats:
        """Join one [item, …] array for each model into one array over the used pairs of an item and a model."""
        return np.concatenate([array[items] for array, items in zip(arrays, self.items, strict=True)])

    def within(self, items: Mask) -> "Sample":
        """Return the sample with only these items."""
        return Sample(self.values, [used & items for used in self.items], self.windows)


def samples(values: Sequence[ContrastValues], subgroup: Mask) -> list[Sample]:
    """Group the windows that all the models have by the items that they can use: nearly always the same ones."""
    groups: dict[bytes, Sample] = {}
    for window in sorted(set.intersection(*({*model.windows} for model in values))):
        items = [model.used[:, model.windows.index(window)] & subgroup for model in values]
        groups.setdefault(np.packbits(items).tobytes(), Sample(values, items, [])).windows.append(window)
    return list(groups.values())


def estimate(contrast: Contrast, sample: Sample, clusters: Integers, seed: int) -> list[Estimate]:
    """Return a contrast's estimates on a sample, each with its interval, `p` and verdict.

    `clusters` has the number of each item's cluster. An item is resampled with all its models.
    """
    spec, measured = contrast.written, sample.values[0].measured
    labels, clusters = np.unique(np.concatenate([clusters[items] for items in sample.items]), return_inverse=True)
    rows = [
        Estimate(
            model=measured.run.model,
            contrast=contrast.name,
            setting=str(contrast.setting),
            dose=contrast.setting.dose,
            window_start=window,
            token_limit=measured.limit,
            metric=", ".join(contrast.metrics),
            stat="slope" if spec.trend else spec.stat,
            unit=_unit(contrast),
            depth_share=None if window == NO_WINDOW else _share(window, measured.run.depth),
            n=len(clusters),
            clusters=len(labels),
            rule=verdicts.describe(spec, contrast.margin_centre),
            tested_against=contrast.null,
            threshold=contrast.threshold,
            tests=contrast.tests,
            note=None if len(clusters) else "no item has a value",
        )
        for window in ([NO_WINDOW] if spec.stat == "onset" else sample.windows)
    ]
    if not len(clusters):
        return rows
    draws = resampling.draws_for(contrast.tests)
    statistic, tested = _resample(contrast, sample, clusters, seed, draws)
    if spec.stat == "onset":
        for window, column in zip(sample.windows, statistic.T, strict=True):
            low, high = resampling.interval(column)
            rows[0].curve.append(CurvePoint(window_start=window, estimate=float(column[0]), low=low, high=high))
        statistic = resampling.onsets(statistic, sample.windows)
    ps = [None] * len(rows) if contrast.null is None else resampling.sign_flip_p(tested, clusters, seed, draws).tolist()
    for row, column, p in zip(rows, statistic.T, ps, strict=True):
        _fill_in(row, contrast, column, p, tested)
        if spec.stat == "onset" and row.estimate is not None:
            row.depth_share = _share(row.estimate, measured.run.depth)
            if row.estimate == sample.windows[0] > 0 and not row.note:
                row.note = "this is the first window, so the onset may lie earlier"
    return rows


def _share(layer: float, depth: int) -> float:
    """Return a layer's share of the depth, as in a band's percentages, where the last layer is 100%."""
    return layer / max(depth - 1, 1)


def _unit(contrast: Contrast) -> Literal["accuracy", "ratio", "layer", "metric"]:
    if contrast.written.stat == "onset":
        return "layer"
    return "ratio" if contrast.written.per else "accuracy" if contrast.metrics == [CORRECT] else "metric"


def _resample(contrast: Contrast, sample: Sample, clusters: Integers, seed: int, draws: int) -> tuple[Floats, Floats]:
    """Return the statistic in each resample, and the values whose signs the test flips."""

    def in_windows(name: str) -> Floats:
        places = ([model.windows.index(window) for window in sample.windows] for model in sample.values)
        return sample.gather([getattr(model, name)[:, at] for model, at in zip(sample.values, places, strict=True)])

    spec, of = contrast.written, in_windows("of")
    centre = resampling.medians if spec.stat == "median" else resampling.means
    if contrast.trend is not None:
        field = sample.gather([contrast.trend] * len(sample.values))
        scaled = (field - field.mean()) / (field.std() or 1)
        return resampling.slopes(of, field, clusters, seed, draws), scaled[:, None] * (of - of.mean(axis=0))
    if spec.per:
        per = in_windows("per")
        statistic = resampling.ratios(*np.hsplit(centre(np.hstack([of, per]), clusters, seed, draws), 2))
        of = of - (contrast.null or 0) * per
    else:
        statistic, of = centre(of, clusters, seed, draws), of - (contrast.null or 0)
    # Without a null the signs say nothing, and the values only show whether the items differ.
    return statistic, np.sign(of.round(10)) if spec.stat == "median" and contrast.null is not None else of


def _fill_in(row: Estimate, contrast: Contrast, statistic: Floats, p: float | None, tested: Floats) -> None:
    """Give a row its estimate, interval and verdict, or else a note on why it has no estimate."""
    if undefined := int(np.isnan(statistic[1:]).sum()) or np.isnan(statistic[0]):
        trend = contrast.written.trend
        cause = f"{trend} has one value" if trend else "the denominator is zero or changes sign"
        row.note = f"{cause} in {int(undefined):,} of {len(statistic) - 1:,} resamples"
    elif math.isinf(statistic[0]):
        row.note = "the curve is above zero in no window" if row.stat == "onset" else "its values are too large to sum"
    else:
        row.estimate, row.p = float(statistic[0]), p
        row.low, row.high = (end if math.isfinite(end) else None for end in resampling.interval(statistic))
        verdicts.decide(row, contrast, statistic, tested)
        if row.high is None and not row.note:
            row.note = f"in {np.isinf(statistic[1:]).mean():.0%} of resamples the curve is above zero in no window"
