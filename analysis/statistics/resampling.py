"""Seeded intervals and tests for values that come in clusters: an item's on several models, or a template's.

A resample draws as many clusters as there are, with replacement, and one drawn twice counts twice. It is held as the
number of times that each was drawn, so a statistic made of sums is one matrix product for all resamples and windows.
Each statistic comes as an array whose row 0 is of the data itself, and whose other rows are of the resamples.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

ALPHA = 0.05
DRAWS = 10_000
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def draws_for(tests: int | None) -> int:
    """Return the number of resamples. A large family needs more, or no `p` or interval could meet its threshold."""
    return max(DRAWS, 100 * (tests or 0))


def _batches(width: int, draws: int) -> Iterator[int]:
    """Split `draws` into batches of about a million values each."""
    rows = max(1_000_000 // width, 1)
    return (min(rows, draws - done) for done in range(0, draws, rows))


def _cluster_sums(values: Floats, clusters: Integers) -> Floats:
    """Sum [value, column] by cluster. `clusters` numbers each value's cluster from 0, without gaps."""
    return np.stack([np.bincount(clusters, column) for column in values.T], axis=1)


def _kinds(sums: Floats) -> tuple[Floats, Integers]:
    """Return the different rows, in an order that the items' does not affect, and how many clusters have each.

    Accuracies have few, however many items there are. With many, each cluster is a kind by itself.
    """
    kinds, counts = np.unique(sums.round(12), axis=0, return_counts=True)
    if len(kinds) * 8 <= len(sums):
        return kinds, counts
    return np.repeat(kinds, counts, axis=0), np.ones(len(sums), np.int64)


def _times_drawn(counts: Integers, seed: int, width: int, draws: int) -> Iterator[Integers]:
    """Yield how often each kind is drawn, in batches of [resample, kind]. The first is the data itself."""
    generator, total = np.random.default_rng([seed, 0]), int(counts.sum())
    yield counts[None]
    for rows in _batches(width, draws):
        if len(counts) < total:
            yield generator.multinomial(total, counts / total, size=rows)
        else:
            drawn = generator.integers(total, size=(rows, total)) + total * np.arange(rows)[:, None]
            yield np.bincount(drawn.ravel(), minlength=rows * total).reshape(rows, total)


def means(values: Floats, clusters: Integers, seed: int, draws: int = DRAWS) -> Floats:
    """Return the mean of each column of [value, column], in the data and in each resample."""
    kinds, counts = _kinds(_cluster_sums(np.column_stack([values, np.ones(len(values))]), clusters))
    sums = np.concatenate([times.astype(float) @ kinds for times in _times_drawn(counts, seed, len(kinds), draws)])
    return _tidy(sums[:, :-1] / sums[:, -1:])


def medians(values: Floats, clusters: Integers, seed: int, draws: int = DRAWS) -> Floats:
    """Return the median of each column of [value, column], in the data and in each resample."""
    orders, result = np.argsort(values, axis=0).T, []
    for times in _times_drawn(np.ones(clusters.max() + 1, np.int64), seed, len(values), draws):
        columns = []
        for column, order in zip(values.T, orders, strict=True):
            seen = times.astype(np.int32).take(clusters[order], axis=1).cumsum(axis=1, dtype=np.int32)
            middles = ((seen > (seen[:, -1:] - less) // 2).argmax(axis=1) for less in (1, 0))
            columns.append(sum(column[order[middle]] for middle in middles) / 2)
        result.append(np.stack(columns, axis=1))
    return _tidy(np.concatenate(result))


def slopes(values: Floats, field: Floats, clusters: Integers, seed: int, draws: int = DRAWS) -> Floats:
    """Return each column's least-squares slope on `field`; NaN where all the items drawn have one value of it."""
    spread, width = field.std() or 1.0, values.shape[1]
    x = ((field - field.mean()) / spread)[:, None]
    moments = means(np.column_stack([values, x * values, x, x * x]), clusters, seed, draws)
    mean_x, mean_square = moments[:, -2:-1], moments[:, -1:]
    variance = np.where(mean_square - mean_x**2 > 1e-9, mean_square - mean_x**2, np.nan)
    return ((moments[:, width : 2 * width] - mean_x * moments[:, :width]) / variance / spread).round(9) + 0.0


def ratios(above: Floats, below: Floats) -> Floats:
    """Divide two statistics, with NaN where the denominator is zero, or has passed through it."""
    return _tidy(above / np.where(below * below[0] > 0, below, np.nan))


def onsets(curves: Floats, windows: list[int]) -> Floats:
    """Return the first window in which each curve is above zero, or infinity."""
    return np.where(curves > 0, np.array(windows, float), np.inf).min(axis=1, keepdims=True)


def _tidy(values: Floats) -> Floats:
    """Round off: a mean of thirds can miss an exact zero, and would then pass for an effect."""
    return values.round(10) + 0.0


def interval(statistic: Floats, alpha: float = ALPHA) -> tuple[float, float]:
    """Return the percentile interval of one column of a statistic. Each end is the value of a resample."""
    ordered, outside = np.sort(statistic[1:]), int((len(statistic) - 1) * alpha / 2 + 1e-9)
    return float(ordered[max(outside - 1, 0)]), float(ordered[-max(outside, 1)])


def sign_flip_p(values: Floats, clusters: Integers, seed: int, draws: int = DRAWS) -> Floats:
    """Return each column's two-sided chance of a sum this far from zero, were each cluster's sign a coin toss."""
    generator, sums = np.random.default_rng([seed, 1]), _cluster_sums(values, clusters)
    kinds, counts = _kinds(sums)
    observed = abs(counts @ kinds) - 1e-9 * (counts @ abs(kinds))  # A tie counts, though rounding may hide it.
    as_far = np.ones(len(observed))
    for rows in _batches(len(kinds), draws):
        shape, alone = (rows, len(kinds)), len(kinds) == len(sums)
        heads = generator.integers(2, size=shape, dtype=bool) if alone else generator.binomial(counts, 0.5, shape)
        as_far += (abs(2 * (heads.astype(float) @ kinds) - counts @ kinds) >= observed).sum(axis=0)
    return as_far / (1 + draws)


def varies(statistic: Floats) -> bool:
    """Whether the clusters differ in a way that the statistic can see."""
    return bool(statistic.min() < statistic.max())
