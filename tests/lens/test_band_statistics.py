import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from jsvc.lens import band_statistics


@settings(max_examples=20)
@given(st.integers(0, 1000), st.sampled_from([1e-12, 1.0, 1e12]))
def test_cka_and_dimensions_are_those_of_all_tokens_directions_at_any_scale(seed, scale):
    torch.manual_seed(seed)
    rows, matrices = torch.randn(80, 16) * torch.rand(16) + 2, torch.randn(2, 16, 16)
    directions = ((rows - rows.mean(0)) @ matrices).double()
    grams = directions @ directions.mT
    a, b = (band_statistics.similarities(band_statistics.covariance_root(rows), scale * matrix) for matrix in matrices)
    assert abs((a * b).sum() - torch.cosine_similarity(*grams.flatten(1), dim=0)) < 1e-4
    variances = torch.linalg.svdvals(directions[0]).square()
    needed = next(n for n in range(17) if variances[:n].sum() >= 0.9 * variances.sum())
    assert band_statistics.dimension_share(a) == needed / 16


def test_excess_kurtosis_of_known_distributions():
    spike, coin = torch.eye(100)[0], torch.arange(100.0) % 2
    expected = [(1 - 6 * 0.01 * 0.99) / (0.01 * 0.99), -2]
    assert band_statistics.excess_kurtosis(torch.stack([3 * spike + 7, coin])).tolist() == pytest.approx(expected, 1e-4)


def test_autocorrelation_is_against_every_shuffle_and_a_stuck_lens_has_none():
    tokens = (1, 1, 1, 2, 2, 3)
    repeats = [sum(a == b for a, b in itertools.pairwise(order)) for order in itertools.permutations(tokens)]
    assert band_statistics.autocorrelation([tokens]) == pytest.approx(
        math.log((1 + 3) / (1 + sum(repeats) / len(repeats)))
    )
    assert band_statistics.autocorrelation([[7] * 50, [8] * 20]) == 0
