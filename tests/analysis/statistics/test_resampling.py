import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jsvc.analysis.statistics import resampling
from jsvc.analysis.statistics.resampling import interval, means, medians, sign_flip_p, slopes

POINTS = st.lists(st.tuples(st.integers(-9, 9), st.integers(0, 4), st.integers(0, 3)), min_size=1, max_size=9)
"""A value, a field and a cluster."""


def unzipped(points):
    values, field, clusters = np.array(points).T
    return values[:, None].astype(float), field.astype(float), np.unique(clusters, return_inverse=True)[1]


def plain_slope(field, values):
    return np.polyfit(field, values, 1)[0] if np.ptp(field) else np.nan


@settings(max_examples=25)
@given(POINTS)
def test_each_resample_is_of_whole_clusters_and_each_possible_one_is_as_frequent_as_it_should_be(points):
    values, field, clusters = unzipped(points)
    members = [np.flatnonzero(clusters == n) for n in range(clusters.max() + 1)]
    resamples = [np.arange(len(values)), *map(np.concatenate, itertools.product(members, repeat=len(members)))]
    for ours, plain in (
        (means(values, clusters, 0), lambda at: values[at].mean()),
        (medians(values, clusters, 0), lambda at: np.median(values[at])),
        (slopes(values, field, clusters, 0), lambda at: plain_slope(field[at], values[at, 0])),
    ):
        found, expected = (np.nan_to_num(column, nan=99) for column in (ours[:, 0], list(map(plain, resamples))))
        assert found[0] == pytest.approx(expected[0], abs=1e-6)
        for cut in np.unique(expected) + 1e-5:
            assert (found[1:] < cut).mean() == pytest.approx((expected[1:] < cut).mean(), abs=0.025)


@settings(max_examples=25)
@given(POINTS)
def test_p_is_the_share_of_the_clusters_sign_patterns_that_are_as_far_from_zero(points):
    values, _, clusters = unzipped(points)
    sums = np.bincount(clusters, values[:, 0])
    exact = np.mean([abs(sums @ signs) >= abs(sums.sum()) for signs in itertools.product((1, -1), repeat=len(sums))])
    assert sign_flip_p(values / 3, clusters, 0)[0] == pytest.approx(exact, abs=0.02)


def test_an_item_drawn_twice_counts_twice():
    # The one is drawn three times or more in 7% of resamples. Counted once, it would give at most 1/4 nearly always.
    assert interval(means(np.eye(10)[:, :1], np.arange(10), 0)[:, 0]) == (0.0, 0.3)


def test_drawing_equal_items_together_gives_the_same_distribution():
    values, clusters = np.repeat([-1.0, 0, 1], [40, 300, 60])[:, None], np.arange(400)
    apart = values + (clusters[:, None] - 200) * 2e-12
    assert [len(resampling._kinds(column)[0]) for column in (values, apart)] == [3, 400]
    assert interval(means(values, clusters, 0)[:, 0]) == pytest.approx(
        interval(means(apart, clusters, 0)[:, 0]), abs=0.004
    )
    exact = 2 * sum(math.comb(100, heads) for heads in range(60, 101)) / 2**100
    assert [sign_flip_p(column, clusters, 0)[0] for column in (values, apart)] == pytest.approx([exact] * 2, abs=0.008)


@pytest.mark.slow
def test_intervals_cover_the_truth_and_p_keeps_its_level_only_with_clusters():
    """Each of 100 templates has 10 items and an effect of its own, and the effects average zero."""
    generator, clusters = np.random.default_rng(0), np.repeat(np.arange(100), 10)
    covered, rejected = np.zeros(2), np.zeros(2)
    for study in range(1000):
        effect = generator.uniform(-0.4, 0.4, 100)[clusters]
        edited, clean = (generator.random(1000) < 0.5 + sign * effect for sign in (1, -1))
        values = (edited.astype(float) - clean)[:, None]
        for at, units in enumerate((clusters, np.arange(1000))):
            low, high = interval(means(values, units, study)[:, 0])
            covered[at] += low <= 0 <= high
            rejected[at] += sign_flip_p(values, units, study)[0] <= 0.05
    print(f"of 1,000, by cluster and by item: covered {covered}, rejected {rejected}")
    assert 920 <= covered[0] <= 970 and rejected[0] <= 70
    assert covered[1] < 920 and rejected[1] > 70
