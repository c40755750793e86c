import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from jsvc.lens.cpu import products
from jsvc.lens.cpu.screen import Screen
from jsvc.lens.lm_head import LMHead


def crowded(seed, closeness):
    """Rows with a common part and uneven norms, and a crowd at the top that rounded numbers can't order."""
    generator = torch.Generator().manual_seed(seed)
    weight = torch.randn(3001, 48, generator=generator) * torch.rand(3001, 1, generator=generator) + 2
    crowd = torch.randperm(3001, generator=generator)[:40]
    weight[crowd] = weight[crowd[0]] + 3 * weight[0].sin() + closeness * torch.randn(40, 48, generator=generator)
    states = torch.randn(5, 48, generator=generator) * torch.logspace(-1, 0.5, 48) + weight[crowd[0]] - 2
    return weight, states


@given(st.integers(0, 9999), st.sampled_from([1e-4, 1e-3, 1e-2, 1.0]), st.integers(1, 12), st.integers(1, 5))
def test_the_screen_keeps_every_token_of_the_exact_top_k(seed, closeness, k, rows):
    weight, states = crowded(seed, closeness)
    states = states[:rows]
    exact = states.double() @ weight.double().T
    without = exact.topk(3).indices
    ids, scores = Screen(weight).candidates(states, k, without)
    best = exact.scatter(1, without, -torch.inf).topk(k).indices
    for row, (kept, found) in enumerate(zip(ids, scores, strict=True)):
        kept = kept[found.isfinite()]
        assert (
            {*best[row].tolist()} <= {*kept.tolist()} and len(kept) < 300 and not torch.isin(kept, without[row]).any()
        )
        torch.testing.assert_close(found[found.isfinite()].double(), exact[row, kept], atol=1e-3, rtol=1e-5)


def test_a_head_with_the_screen_selects_what_bfloat16_alone_would_miss(monkeypatch):
    monkeypatch.setattr("jsvc.lens.lm_head.gains_from_a_screen", lambda weight: True)
    weight, states = crowded(0, 1e-2)
    (linear := nn.Linear(48, 3001, bias=False)).weight = nn.Parameter(weight, requires_grad=False)
    exact = (states.double() @ weight.double().T).topk(10).indices
    assert torch.equal(LMHead(nn.Identity(), linear, 3001).top(states, 10)[0], exact)
    assert not torch.equal((states.bfloat16() @ weight.bfloat16().T).topk(10).indices, exact)


@pytest.mark.parametrize("value", [0.0, torch.nan, torch.inf])
def test_a_state_that_the_screen_cannot_bound_goes_to_the_full_product(value):
    weight, states = crowded(0, 1.0)
    states[2] = value
    assert Screen(weight).candidates(states, 5, None) is None


@given(st.integers(0, 9999), st.integers(1, 12))
def test_the_screen_keeps_the_top_k_among_coordinates_and_tokens_of_very_uneven_size(seed, k):
    generator = torch.Generator().manual_seed(seed)
    weight = torch.randn(900, 8, generator=generator) * torch.logspace(-1, 1, 8)
    weight *= torch.randn(900, 1, generator=generator).exp()
    weight[:300] = 9 * weight[0] + 0.05 * torch.randn(300, 8, generator=generator)
    states = weight[0] * torch.randn(9, 1, generator=generator) + torch.randn(9, 8, generator=generator)
    ids, scores = Screen(weight).candidates(states, k, None)
    best = (states.double() @ weight.double().T).topk(k).indices
    assert all(
        torch.isin(top, found[kept]).all() for top, found, kept in zip(best, ids, scores.isfinite(), strict=True)
    )


@pytest.mark.parametrize("caps", [{}, {"ONEDNN_MAX_CPU_ISA": "AVX2"}], ids=["native", "avx2"])
def test_integer_products_are_exact_at_the_ends_of_their_range(caps):
    script = """
import torch
from jsvc.lens.cpu.products import LARGEST_SIGNED, integer_product
signed = torch.tensor([[LARGEST_SIGNED], [-LARGEST_SIGNED], [1]], dtype=torch.int8).repeat(1, 70)
unsigned = torch.tensor([[255], [0], [129]], dtype=torch.uint8).repeat(11, 70)
found = integer_product(unsigned, signed, torch.full([3], 0.5))[:, :3]
assert torch.equal(found, (unsigned - 128.0) @ signed.T.float() / 2)
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | caps, check=True)


@pytest.mark.parametrize("fault", ["missing", "wrong"])
def test_integers_that_fail_their_check_are_not_used(fault, monkeypatch):
    def broken(unsigned, signed, steps):
        if fault == "missing":
            raise RuntimeError("could not create a primitive")
        return torch.zeros(len(unsigned), len(signed))

    monkeypatch.setattr(products, "integer_product", broken)
    assert not products.integers_are_quicker.__wrapped__()
