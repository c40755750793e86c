"""A rank that is changed for another stage gives what a new one gives."""

import shutil
import sys
from dataclasses import replace

import pytest
import tiny
import torch
import transformers
from engines import EVERYWHERE, SITE, ablation, prompt, readings_of, setup_for, source, trial

from jsvc.schemas.runtime.lens_trials import ExpertSetup, FitSetup, MixingTrial, Passage
from jsvc.schemas.runtime.recordings import Readout
from jsvc.schemas.runtime.trials import Unit
from jsvc.workers.hooked.forward import kernels
from jsvc.workers.rank import Rank

# With a common start, which an engine keeps between units.
TRIALS = [trial((*prompt(12), n), ablation(), new=3) for n in range(3)]
READING = replace(trial(prompt(5), new=0), readout=Readout((1, 4), EVERYWHERE, 3, True, 2, ((1, 40),)))


def arrays(seed):
    return {layer: matrix.numpy() for layer, matrix in tiny.random_lens(seed).items()}


def loaded(setup, matrices):
    rank = Rank(setup, SITE)
    rank.load(matrices)
    return rank


def run(rank, trials):
    rank.add(Unit("unit", tuple(trials)))
    while not (report := rank.work()).progress.finished:
        pass
    return report.progress.finished["unit"]


def texts(rank):
    *written, read = run(rank, [*TRIALS, READING])
    return [(output.token_ids, output.edit_share) for output in written], readings_of(read)


def test_another_lens_leaves_no_trace_of_the_last(model_folder, tmp_path):
    folder = shutil.copytree(model_folder("llama"), tmp_path / "model")
    first, second = setup_for(folder), replace(setup_for(folder, fold_gain=True, centre=True), masked=())
    rank, stages = loaded(first, arrays(0)), [(first, arrays(1)), (second, arrays(1)), (first, None)]
    expected = [texts(loaded(*stage)) for stage in stages]
    assert all(a != b for a, b in zip([texts(rank), *expected], expected, strict=False))
    shutil.rmtree(folder)  # So that nothing can be loaded again.
    for stage, of_stage in zip(stages, expected, strict=True):
        rank.change(*stage)
        assert texts(rank) == of_stage


def test_a_later_engine_keeps_the_attention_kernel_whichever_would_win_a_new_race(model_folder, monkeypatch):
    rank = loaded(setup := setup_for(model_folder("llama")), arrays(0))
    first, written = rank._engine._kernel, texts(rank)
    monkeypatch.setattr(kernels, "quickest", lambda ways: next(way for way in ways if way is not first))
    again = loaded(setup, arrays(0))
    assert (again._engine._kernel, texts(again)) == (first, written)


def test_a_batch_that_was_halved_for_one_stage_is_whole_in_the_next(model_folder):
    rank = loaded(setup := setup_for(model_folder("llama")), arrays(0))
    whole, faults = rank._engine.limits, [torch.OutOfMemoryError()]

    def run_out_once(*_):
        if faults:
            raise faults.pop()

    rank._engine._adapter.blocks[0].register_forward_hook(run_out_once)
    run(rank, [trial(prompt(length)) for length in (3, 4)])
    assert rank._engine.limits.step_tokens < whole.step_tokens
    rank.change(setup, arrays(1))
    assert rank._engine.limits == whole


@pytest.mark.parametrize("family", ["wide", "qwen3.5", "gemma4"])
def test_one_model_writes_then_fits_then_writes_again(family, model_folder, tmp_path):
    if family == "wide":  # Enough weights in a layer for the engine to pack them.
        folder = tiny.save_model(tmp_path / "m", transformers.LlamaConfig(**tiny.COMMON | {"intermediate_size": 2048}))
    else:
        folder = shutil.copytree(model_folder(family), tmp_path / "m")
    writing, fitting = setup_for(folder, fold_gain=True, centre=True), FitSetup(source(folder), 5, 2, relevance=True)
    passages, mixing = [Passage("a", prompt(9), (1, 3))], [MixingTrial("a", 1, ((0, (2, 3), 1.0),), 2)]
    experts = ExpertSetup(source(folder), (1,), ()), {1: tiny.random_lens()[1][None, :3].numpy()}
    rank = loaded(writing, arrays(0))
    written, sums, weights = texts(rank), run(loaded(fitting, None), passages), run(loaded(*experts), mixing)
    shutil.rmtree(folder)

    rank.change(fitting, None)
    torch.testing.assert_close(run(rank, passages), sums, atol=0, rtol=0)
    rank.change(*experts)
    assert run(rank, mixing) == weights
    rank.change(writing, arrays(0))
    assert texts(rank) == written


@pytest.mark.skipif(sys.platform != "linux" and not SITE.placement.gpu, reason="only Linux forgets a process's peak")
def test_a_stage_reports_its_own_peak_of_memory(model_folder):
    rank = loaded(setup := setup_for(model_folder("llama")), None)
    torch.ones(1 << 27, device=SITE.device)  # Half a gigabyte, for a moment.
    earlier = rank.work().peak_memory
    rank.change(setup, None)
    assert rank.work().peak_memory < earlier - (1 << 28)
