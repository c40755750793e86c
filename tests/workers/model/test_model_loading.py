"""Pipelines: the device map, and the engine on a model that it has split."""

import pytest
import tiny
import torch
import transformers
from accelerate.utils import check_device_map
from engines import ablation, control, engine_for, prompt, source, trial
from in_process import run_unit

from jsvc.schemas.runtime.hardware import Placement, Site
from jsvc.schemas.runtime.lens_trials import FitSetup, Passage
from jsvc.schemas.runtime.trials import Unit
from jsvc.workers.engine import start_engine
from jsvc.workers.model.model_loading import device_map, load_model


def outline(config):
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config)


@pytest.mark.parametrize("family", tiny.ALL_FAMILIES)
def test_the_map_places_every_weight_with_whole_blocks_in_order_and_the_head_on_the_first_card(family):
    model = outline(tiny.ALL_FAMILIES[family]())
    placed = device_map(model, 2)
    check_device_map(model, placed)
    blocks = [card for name, card in placed.items() if name[-1].isdigit()]
    assert blocks == sorted(blocks) and len(blocks) == tiny.DEPTH and blocks[-1] == 1
    assert {card for name, card in placed.items() if not name[-1].isdigit()} == {0}


def test_the_cards_get_about_equal_bytes_counting_the_lens():
    model, lens = outline(transformers.Qwen3Config(num_hidden_layers=64)), 9 << 30
    held = [lens, 0]
    for name, card in device_map(model, 2, lens).items():
        held[card] += sum(weight.nbytes for weight in model.get_submodule(name).parameters())
    assert held[0] == pytest.approx(held[1], rel=0.03)


@pytest.mark.parametrize("family", ["qwen3.5-wrapped", "gemma3-wrapped-tied", "gemma4", "gpt2", "gpt-oss"])
@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=pytest.mark.pair)], ids=["cpu", "cards"])
def test_a_pipeline_gives_the_single_replicas_tokens(family, gpu, model_folder):
    if gpu and torch.cuda.device_count() < 2:
        pytest.skip("needs two cards")
    edit = ablation(layers=(1, 4))
    trials = [trial(prompt(9), arm, str(n)) for n, arm in enumerate([None, edit, control(edit)])]
    split = engine_for(model_folder(family), site=Site(Placement("pipeline", 2, gpu, 0))).generate(trials)
    whole = engine_for(model_folder(family)).generate(trials)
    assert [output.token_ids for output in split] == [output.token_ids for output in whole]


def test_a_pipeline_on_a_cpu_runs_under_the_hooks_that_accelerate_uses_on_cards(model_folder):
    model = load_model(source(model_folder("llama")), Site(Placement("pipeline", 2, False, 0)))
    assert all(hasattr(block, "_hf_hook") for block in model.get_decoder().layers)


@pytest.mark.parametrize("family", ["qwen3.5", "gemma4-tied"])
def test_a_pipeline_gives_the_single_replicas_jacobians(family, model_folder):
    setup, unit = FitSetup(source(model_folder(family)), 5, 2, True), Unit("unit", (Passage("a", prompt(9), (1, 3)),))
    split, whole = (
        run_unit(start_engine(setup, None, Site(Placement(*layout, False, 0))), unit)[0]
        for layout in (("pipeline", 2), ("single", 1))
    )
    torch.testing.assert_close(split, whole)
