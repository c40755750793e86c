"""What a family can't do is refused by name, from a folder that has no weights. The manual says the same."""

import re
from pathlib import Path

import family_table
import pytest
import tiny
import transformers as hf
from experiments import Lab
from family_table import FEATURES
from in_process import fit_spec

from jsvc.jobs.resources.checkpoint import Checkpoint
from jsvc.jobs.resources.footprint import generation_footprint
from jsvc.schemas.errors import InputError
from jsvc.schemas.runtime.families import TESTED
from jsvc.schemas.spec.model_spec import ModelSpec
from jsvc.service import submit

NO_WEIGHTS = "has no weights in safetensors"


def outline(folder, config):
    config.save_pretrained(folder / "model")
    tiny.tokenizer().save_pretrained(folder / "model")
    return Lab(folder, folder / "model")


def test_the_manual_prints_the_table_that_the_tests_follow():
    assert {tiny.ALL_FAMILIES[family]().model_type for family in FEATURES} == set(TESTED)
    assert family_table.markdown() in Path(__file__).parents[3].joinpath("docs/models.md").read_text()


@pytest.mark.parametrize("family", FEATURES)
def test_each_feature_gets_as_far_as_the_weights_or_is_refused(family, tmp_path):
    lab, has = outline(tmp_path, config := tiny.ALL_FAMILIES[family]()), FEATURES[family]
    with pytest.raises(InputError, match=NO_WEIGHTS if has.ranks else "can't shard this family"):
        lab.run("score", model={"id": str(lab.model), "devices": 2})
    for rules in ("published", "extended"):
        accepted = has.rules in ("published", rules)
        with pytest.raises(InputError, match=NO_WEIGHTS if accepted else f"'{config.model_type}' has no .*R rule"):
            submit(fit_spec(tmp_path, lab.model, "r") | {"rules": rules}, lab.store)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (hf.BloomConfig(vocab_size=tiny.HEAD, hidden_size=32, n_layer=6, n_head=2), "'bloom'.*replace its attention"),
        (hf.Llama4TextConfig(**tiny.COMMON), "'llama4_text'.*'chunked_attention'"),
    ],
)
def test_a_family_that_the_engine_cannot_run_is_refused_by_name(config, reason, tmp_path):
    with pytest.raises(InputError, match=reason):
        outline(tmp_path, config).run("score")


def test_longrope_is_held_to_the_length_within_which_its_angles_stay_the_same(tmp_path):
    lab = outline(tmp_path, tiny.ALL_FAMILIES["phi3"]())
    with pytest.raises(InputError, match="exceed the model's 64 positions"):
        lab.run("generate", formats={"raw": {"template": "{prompt}", "chat": False, "max_new_tokens": 60}})


@pytest.mark.parametrize(
    ("family", "whole", "copied_cache"),
    [("qwen3-moe", "norm|gate.weight", False), ("gpt-oss", "norm|router|self_attn", True)],
)
def test_the_estimate_counts_what_every_rank_holds_whole(family, whole, copied_cache, tmp_path):
    lab = outline(tmp_path, tiny.ALL_FAMILIES[family]())
    footprint = generation_footprint(Checkpoint(ModelSpec(id=str(lab.model)), None, False), 16, 0, True)
    weights = hf.AutoModel.from_config(tiny.ALL_FAMILIES[family]()).layers.named_parameters()
    assert footprint.unsharded == sum(weight.nbytes for name, weight in weights if re.search(whole, name))
    assert footprint.unsharded_cache == copied_cache
