import pytest
import tiny
import torch
import transformers
from engines import SITE, prompt
from in_process import run_unit
from plain import Plain

from jsvc.lens.fitting.relevance import RelevanceRules
from jsvc.schemas.runtime.lens_trials import FitSetup, Passage
from jsvc.schemas.runtime.trials import ModelSource, Unit
from jsvc.workers.engine import start_engine

SKIP, TARGET, LAYERS = 8, 4, (1, 2)  # More is skipped than a sliding window holds.


def brute_force(plain, ids, layer):
    """By valid source position, the Jacobian of the targets' sum with respect to a nudge of block `layer`'s output."""

    def targets(nudge):
        found = []
        with (
            plain.blocks[layer].register_forward_hook(lambda block, arguments, output: output + nudge),
            plain.blocks[TARGET].register_forward_hook(lambda block, arguments, output: found.append(output)),
        ):
            plain.model(torch.tensor([ids]), use_cache=False)
        return found[0][0, SKIP:-1].sum(0)

    return torch.autograd.functional.jacobian(targets, torch.zeros(len(ids), tiny.WIDTH))[:, SKIP:-1].swapaxes(0, 1)


def fitter_for(folder, relevance=False, routers=None, dtype="float32"):
    setup = FitSetup(ModelSource("tiny", str(folder), dtype, tiny.VOCABULARY), TARGET, SKIP, relevance)
    return start_engine(setup, routers, SITE)


def sums_of(fitter, *passages):
    return run_unit(fitter, Unit("unit", tuple(Passage(str(n), ids, LAYERS) for n, ids in enumerate(passages))))


def fit(fitter, *passages):
    return {layer: torch.tensor(sums.jacobians[0]) for layer, sums in sums_of(fitter, *passages)[0].items()}


@pytest.mark.parametrize("family", [*tiny.FAMILIES, "qwen3-moe", "gpt-oss", "gpt-neox"])
def test_layer_l_is_the_jacobian_from_the_output_of_block_l(family, model_folder):
    plain, passages = Plain(model_folder(family), None, tiny.VOCABULARY), [prompt(SKIP + 2), prompt(20)]
    expected = {layer: sum(brute_force(plain, ids, layer).mean(0) for ids in passages) for layer in LAYERS}
    torch.testing.assert_close(fit(fitter_for(model_folder(family)), *passages), expected, atol=1e-4, rtol=1e-4)
    assert (expected[1] - expected[2]).abs().max() > 0.05, "a shift by one layer must show"


@pytest.mark.parametrize("family", ["llama", "qwen3.5-wrapped", "gemma4", "gpt2"])
def test_the_r_lens_is_the_same_estimator_under_the_rules(family, model_folder):
    plain, ids = Plain(model_folder(family), None, tiny.VOCABULARY), prompt(20)
    ordinary = brute_force(plain, ids, 2).mean(0)
    with RelevanceRules(plain.blocks, plain.model.config.get_text_config().model_type).applied():
        expected = brute_force(plain, ids, 2).mean(0)
    torch.testing.assert_close(fit(fitter_for(model_folder(family), True), ids)[2], expected, atol=1e-4, rtol=1e-4)
    assert (expected - ordinary).abs().max() > 0.05


def test_an_expert_sums_the_positions_that_its_own_layer_routes_to_it(model_folder):
    plain, passages = Plain(model_folder("llama"), None, tiny.VOCABULARY), [prompt(14), prompt(30)]
    generator, scale = torch.Generator().manual_seed(0), torch.tensor([1.0] * tiny.WIDTH + [0.1])
    routers = {layer: scale * torch.randn(3, len(scale), generator=generator) for layer in LAYERS}
    fitter = fitter_for(model_folder("llama"), True, {layer: router.numpy() for layer, router in routers.items()})
    found, _ = sums_of(fitter, *passages)
    for layer, router in routers.items():
        with RelevanceRules(plain.blocks, "llama").applied():
            jacobians = [brute_force(plain, ids, layer) for ids in passages]
        outputs = (plain.model(torch.tensor([ids]), output_hidden_states=True) for ids in passages)
        states = torch.cat([output.hidden_states[layer + 1][0, SKIP:-1] for output in outputs])
        clusters = (states / states.norm(dim=1, keepdim=True) @ router[:, :-1].T + router[:, -1]).argmax(1)
        sums, by_position = found[layer], torch.cat(jacobians)
        experts = torch.stack([by_position[clusters == cluster].sum(0) for cluster in range(3)])
        assert sums.weights == clusters.bincount(minlength=3).tolist() and len(clusters.unique()) > 1
        torch.testing.assert_close(torch.tensor(sums.jacobians), experts, atol=1e-3, rtol=1e-4)
        assert sums.squares == pytest.approx(sum(len(g) * g.mean(0).square().sum().item() for g in jacobians), 1e-4)


@pytest.mark.parametrize("family", ["llama", "gemma3"])
def test_bfloat16_gives_nearly_the_same_r_lens(family, model_folder):
    exact, rounded = (
        fit(fitter_for(model_folder(family), True, dtype=dtype), prompt(30))[2] for dtype in ("float32", "bfloat16")
    )
    assert 0 < (rounded - exact).norm() / exact.norm() < 0.1


def test_out_of_memory_in_the_middle_of_a_passage_halves_the_copies_and_changes_nothing(model_folder):
    fitter, passes = fitter_for(model_folder("llama")), []
    expected = fit(fitter, prompt(50))

    def fail_when_large(gradient):
        passes.append(len(gradient))
        if len(passes) > 1 and len(gradient) > 5:
            raise torch.OutOfMemoryError

    def watch(block, arguments):
        if arguments[0].requires_grad:
            arguments[0].register_hook(fail_when_large)

    with fitter._adapter.blocks[3].register_forward_pre_hook(watch):
        torch.testing.assert_close(fit(fitter, prompt(50)), expected, atol=1e-5, rtol=1e-4)
    assert 5 < passes[0] < tiny.WIDTH and passes[-1] <= 5


def test_a_passage_whose_jacobian_is_not_finite_leaves_no_trace_in_the_sums(tmp_path):
    fitter = fitter_for(tiny.save_model(tmp_path, transformers.LlamaConfig(**tiny.COMMON)))
    good = [prompt(12), prompt(15)]
    expected = fit(fitter, *good)
    fitter._adapter.text.embed_tokens.weight[260] = torch.nan
    sums, errors = sums_of(fitter, good[0], (*prompt(10), 260, 1), good[1])
    assert list(errors) == ["1"] and "not finite" in errors["1"] and sums[1].weights == [2]
    torch.testing.assert_close(torch.tensor(sums[1].jacobians[0]), expected[1])
