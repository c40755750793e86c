"""Every family gives the tokens of the plain implementation."""

from dataclasses import replace

import pytest
import tiny
import torch
import transformers as hf
from engines import ablation, control, engine_for, prompt, trial
from plain import Plain

from jsvc.schemas.errors import InputError

ARMS = {
    "clean": None,
    "ablated": ablation(),
    "control": control(ablation()),
    "own": control(ablation(), "own"),
    # Gemma 4 shares the keys of layers 2 and 3 with 4 and 5: these branch off above and between them.
    "protected": ablation(layers=(3, 5), protect=True),
    "unguarded": ablation(layers=(2, 4), positions=((1, 3), (7, 256)), guard=0),
}


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_tokens_equal_the_plain_implementations_alone_and_in_a_ragged_batch(family, model_folder):
    prompts = [prompt(length) for length in (1, 4, 2 * tiny.WINDOW + 1)]
    trials = [trial(ids, edit, name, new=tiny.WINDOW + 1) for ids in prompts for name, edit in ARMS.items()]
    plain = Plain(model_folder(family), tiny.random_lens(), tiny.VOCABULARY)
    tokens, shares = zip(*(plain.generate(one) for one in trials), strict=True)
    assert len(set(tokens)) > 2 * len(prompts), "the edits must change the text, or this proves little"

    engine = engine_for(model_folder(family))
    together = engine.generate(trials)
    alone = [engine.generate([one])[0] for one in trials]
    # Slots are reused, trials enter while others decode, and prompts are read in pieces that wrap round the window.
    engine.limits = replace(engine.limits, trials=8, step_tokens=20)
    queued = engine.generate(trials[::-1])[::-1]
    for outputs in (together, alone, queued):
        assert tuple(output.token_ids for output in outputs) == tokens
        assert [output.edit_share for output in outputs] == pytest.approx(shares, rel=1e-3)


@pytest.mark.parametrize("family", tiny.TIED)
def test_tokens_equal_the_plain_implementations_where_the_embedding_is_the_head(family, model_folder):
    model = hf.AutoModelForCausalLM.from_pretrained(model_folder(family))
    assert model.get_output_embeddings().weight is model.get_input_embeddings().weight
    trials = [trial(prompt(length), ARMS[name], name, new=3) for length in (2, 9) for name in ("clean", "control")]
    plain = Plain(model_folder(family), tiny.random_lens(), tiny.VOCABULARY)
    tokens, shares = zip(*(plain.generate(one) for one in trials), strict=True)
    outputs = engine_for(model_folder(family)).generate(trials)
    assert tuple(output.token_ids for output in outputs) == tokens
    assert [output.edit_share for output in outputs] == pytest.approx(shares, rel=1e-3) and any(shares)


@pytest.mark.parametrize("family", tiny.ALL_FAMILIES)
def test_bfloat16_passes_the_check_and_edits_about_as_much_as_float32(family, model_folder):
    trials = [trial(prompt(40), edit, name, new=1) for name, edit in ARMS.items()]
    exact, rounded = (engine_for(model_folder(family), dtype).generate(trials) for dtype in ("float32", "bfloat16"))
    assert [output.edit_share for output in rounded] == pytest.approx([output.edit_share for output in exact], rel=0.1)


@pytest.mark.parametrize("family", ["gpt-oss", "qwen3-moe"])
def test_rounding_that_sends_tokens_to_other_experts_does_not_fail_the_check(family, tmp_path):
    config = tiny.config_of(family)
    config.num_local_experts = config.num_experts = 32
    for seed in range(3):
        engine = engine_for(tiny.save_model(tmp_path, config, seed), "bfloat16")
        assert not any(module._forward_pre_hooks for module in engine._adapter.blocks.modules())


@pytest.mark.parametrize(
    "config",
    [
        hf.OlmoConfig(**tiny.COMMON),
        hf.MixtralConfig(**tiny.COMMON, num_local_experts=4),
        hf.LlamaConfig(**tiny.COMMON, rope_parameters={"rope_type": "dynamic", "factor": 2.0}),
    ],
    ids=lambda c: c.model_type,
)
def test_another_family_works_if_it_passes_the_check(config, tmp_path):
    folder = tiny.save_model(tmp_path, config)
    edited = trial(prompt(15), ablation())
    expected, _ = Plain(folder, tiny.random_lens(), tiny.VOCABULARY).generate(edited)
    assert engine_for(folder).generate([edited])[0].token_ids == expected


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (hf.GraniteConfig(**tiny.COMMON, embedding_multiplier=4.0), "'granite'.*logits differ"),
        (hf.BloomConfig(vocab_size=tiny.HEAD, hidden_size=32, n_layer=2, n_head=2), "'bloom'.*don't run"),
    ],
    ids=["other arithmetic", "other blocks"],
)
def test_a_family_that_fails_the_check_is_refused_by_name(config, reason, tmp_path):
    with pytest.raises(InputError, match=reason):
        engine_for(tiny.save_model(tmp_path, config))


def test_a_checkpoint_with_weights_missing_is_refused(tmp_path):
    folder = tiny.save_model(tmp_path, tiny.FAMILIES["llama"]())
    model = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.save_pretrained(folder, state_dict={k: v for k, v in model.state_dict().items() if k != "model.norm.weight"})
    with pytest.raises(InputError, match=r"no weights for.*model\.norm\.weight"):
        engine_for(folder)
