import pytest
import tiny
import torch
from engines import SITE
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from jsvc.lens.lm_head import LMHead
from jsvc.schemas.runtime.trials import ModelSource
from jsvc.workers.model.model_adapter import ModelAdapter
from jsvc.workers.model.model_loading import load_model

pytestmark = pytest.mark.usefixtures("no_grad")


def head_of(weight, vocabulary=None):
    linear = nn.Linear(*weight.shape[::-1], bias=False)
    linear.weight = nn.Parameter(weight)
    return LMHead(nn.RMSNorm(weight.shape[1], dtype=weight.dtype), linear, vocabulary or len(weight))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_last_blocks_readout_is_the_models_output_and_the_gain_is_its_norms(family, model_folder):
    model = load_model(ModelSource(family, str(model_folder(family)), "float32", tiny.VOCABULARY), SITE)
    adapter, raw = ModelAdapter(model, tiny.VOCABULARY), []
    with adapter.blocks[-1].register_forward_hook(lambda block, arguments, output: raw.append(output[0])):
        expected = model(torch.arange(9)[None]).logits[0, :, : tiny.VOCABULARY]
    torch.testing.assert_close(adapter.logits(raw[0]), expected, atol=1e-4, rtol=1e-4)
    one_plus = family.startswith(("gemma2", "gemma3", "qwen3.5"))
    torch.testing.assert_close(adapter.head.gain, adapter.head.norm.weight + one_plus)


@given(
    st.integers(0, 999),
    st.sampled_from([70, 2048, 3001]),
    st.integers(1, 40),
    st.sampled_from([torch.float32, torch.bfloat16]),
)
def test_top_is_a_stable_sort_of_the_logits_so_a_tie_goes_to_the_lower_id(seed, size, k, dtype):
    torch.manual_seed(seed)
    head = head_of(torch.randn(size // 2, 8).repeat(3, 1)[:size].to(dtype))  # Every token has a twin.
    hidden, spared = torch.randn(5, 8), torch.randint(size, (5, 3))
    expected = head.logits(hidden).scatter(1, spared, -torch.inf).sort(descending=True, stable=True).indices[:, :k]
    ids, finite = head.top(hidden, k, without=spared)
    assert torch.equal(ids, expected) and finite.all()


def test_rows_are_scored_a_few_at_a_time_with_their_own_guards():
    torch.manual_seed(0)
    head, hidden, sizes = head_of(torch.randn(100_000, 8)), torch.randn(200, 8), []
    best = head.logits(hidden).topk(2).indices
    with head.norm.register_forward_hook(lambda norm, arguments, output: sizes.append(len(output))):
        assert torch.equal(head.top(hidden, 1, without=best[:, :1])[0], best[:, 1:])
    assert max(sizes) < 100


def test_padding_rows_are_neither_ranked_nor_in_the_mean():
    torch.manual_seed(0)
    weight = torch.cat([torch.randn(100, 8), 1e6 * torch.randn(28, 8)])
    head = head_of(weight, vocabulary=100)
    assert head.top(torch.randn(50, 8), 10)[0].max() < 100
    torch.testing.assert_close(head.mean_row, weight[:100].mean(0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_state_beyond_float16_ranks_properly_and_one_that_is_not_finite_is_flagged(dtype):
    torch.manual_seed(0)
    head, hidden = head_of(torch.randn(2000, 8).to(dtype)), torch.randn(8).repeat(5, 1)
    hidden[1] *= 2**19
    hidden[2, 3], hidden[3, 3], hidden[4, 3] = torch.nan, torch.inf, 1e30
    ids, finite = head.top(hidden, 5)
    assert torch.equal(ids[0], ids[1]) and finite.tolist() == [True, True, False, False, False]
