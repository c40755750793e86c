import pytest
import tiny
import torch
import transformers
from engines import prompt
from family_table import having
from torch.autograd.functional import jacobian

from jsvc.lens.fitting.relevance import EXTENDED_NORMS, PUBLISHED_NORMS, RelevanceRules

CONFIGS = {family: tiny.ALL_FAMILIES[family] for family in having("rules")}


def build(family):
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(CONFIGS[family](), attn_implementation="eager").eval()
    for name, parameter in model.requires_grad_(False).named_parameters():
        parameter.zero_() if name.endswith("bias") else parameter.normal_(std=0.3)
    blocks = model.h if family == "gpt2" else model.layers
    return model, blocks, RelevanceRules(blocks, model.config.model_type)


def test_every_family_with_rules_is_tested():
    assert {config().model_type for config in CONFIGS.values()} == {*PUBLISHED_NORMS, *EXTENDED_NORMS}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", CONFIGS)
def test_no_forward_value_changes_by_a_bit(family, dtype):
    model, blocks, _ = build(family)
    embedded = model.to(dtype).get_input_embeddings()(torch.tensor([prompt(12)]))
    with model.get_input_embeddings().register_forward_hook(lambda *_: embedded.clone().requires_grad_()):
        expected = model(torch.tensor([prompt(12)]), use_cache=False).last_hidden_state
        with RelevanceRules(blocks, model.config.model_type).applied():
            found = model(torch.tensor([prompt(12)]), use_cache=False).last_hidden_state
    assert found.requires_grad and torch.equal(found, expected)


@pytest.mark.parametrize("family", CONFIGS)
def test_for_each_norm_and_mlp_of_a_block_the_modified_jacobian_takes_the_input_to_the_output(family):
    _, blocks, rules = build(family)
    names = [name for name, _ in blocks[0].named_children() if name.endswith("layernorm") or name.startswith("ln_")]
    assert len(names) == (4 if "gemma" in family else 1 if family == "phi2" else 2)
    for module in [getattr(block, name) for block in blocks for name in (*names, "mlp")]:
        x = torch.randn(tiny.WIDTH)
        with rules.applied():
            modified = jacobian(module, x, vectorize=True)
        torch.testing.assert_close(modified @ x, module(x), atol=1e-4, rtol=1e-4)
        assert not torch.allclose(jacobian(module, x, vectorize=True) @ x, module(x), atol=1e-2), "the rules must end"


def test_the_mlp_follows_the_published_formula_even_where_its_gate_is_zero():
    _, blocks, rules = build("qwen3")
    mlp, x = blocks[0].mlp, torch.randn(tiny.WIDTH)
    mlp.gate_proj.weight[0] = torch.eye(tiny.WIDTH)[0]
    x[0] = 0
    z, u = mlp.gate_proj(x), mlp.up_proj(x)
    inner = (z.sigmoid() * u)[:, None] * mlp.gate_proj.weight + (z * z.sigmoid())[:, None] * mlp.up_proj.weight
    with rules.applied():
        torch.testing.assert_close(jacobian(mlp, x), mlp.down_proj.weight @ inner / 2)


def test_the_norms_of_queries_and_keys_keep_their_gradients():
    _, blocks, rules = build("qwen3")
    norm, x = blocks[0].self_attn.q_norm, torch.randn(16)
    expected = jacobian(norm, x)
    with rules.applied():
        assert torch.equal(jacobian(norm, x), expected)
