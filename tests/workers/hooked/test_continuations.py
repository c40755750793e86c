"""Continuations and the divergence from clean, against the plain implementation."""

from dataclasses import replace

import pytest
import tiny
import torch
from engines import PROBES, ablation, control, engine_for, every_edit, prompt, trial
from in_process import run_unit
from plain import Plain

from jsvc.schemas.edits.interface.edit import Several
from jsvc.schemas.edits.steer import Steer
from jsvc.schemas.runtime.trials import Unit

TEXTS = ((5,), (5, 9, 30), (77, 3), (5, 9, 30), prompt(tiny.WINDOW + 2, seed=4))


def plain_for(folder):
    return Plain(folder, tiny.random_lens(), tiny.VOCABULARY, vectors=PROBES)


def continued(ids, edit, name="arm", texts=TEXTS):
    return replace(trial(ids, edit, name, new=0), candidates=(200,), continuations=texts, kl=True)


def divergences(plain, ids, edit):
    clean, edited = (plain.forward(ids, one).logits.log_softmax(1) for one in (None, edit))
    return (clean.exp() * (clean - edited)).sum(1)


def check(plain, asked, output):
    ids, scores, shares = asked.prompt_ids, output.recordings.scores, {}
    for n, tokens in enumerate([(200,), *asked.continuations]):
        run = plain.forward(ids + tokens[:-1], asked.edit)
        logprobs = run.logits[len(ids) - 1 :].log_softmax(1)
        chosen = logprobs.gather(1, torch.tensor(tokens)[:, None])
        assert scores.logprobs[n] == pytest.approx(chosen.sum().item(), abs=2e-3), (asked.key, tokens)
        assert scores.log_odds[n] == pytest.approx(chosen.double().sum().exp().logit().item(), abs=2e-3)
        assert scores.ranks[n] == pytest.approx(1 + (logprobs > chosen).sum(1).max().item(), abs=1)
        shares |= {(at, at[1] >= len(ids) and tokens): float(share) for at, share in run.shares.items()}
    assert output.recordings.kl == pytest.approx(divergences(plain, ids, asked.edit)[-1].item(), abs=2e-3), asked.key
    assert output.edit_share == pytest.approx(sum(shares.values()) / max(len(shares), 1), rel=2e-3), asked.key


def test_under_every_edit_a_continuation_and_the_divergence_are_the_plain_ones(model_folder):
    plain, ids = plain_for(model_folder("llama")), prompt(5)
    edits = {"clean": None, "top": ablation(), "generated": ablation(positions=((5, 99),)), **every_edit(ids)}
    trials = [continued(ids, edit, name) for name, edit in edits.items()]
    written = [replace(trial(ids, edit, f"{name}, written", new=4), kl=True) for name, edit in edits.items()]
    outputs = engine_for(model_folder("llama")).generate(trials + written)
    for asked, output in zip(trials, outputs, strict=False):
        check(plain, asked, output)
    for asked, output in zip(written, outputs[len(trials) :], strict=True):
        expected = divergences(plain, ids + output.token_ids[:-1], asked.edit)[len(ids) - 1 :].mean().item()
        assert output.recordings.kl == pytest.approx(expected, abs=2e-3), asked.key
    assert outputs[0].recordings.kl == outputs[len(trials)].recordings.kl == 0 < 0.01 < outputs[1].recordings.kl


@pytest.mark.parametrize("family", ["llama", "qwen3.5", "gemma4", "gpt2"])
def test_continuations_do_not_depend_on_the_room_that_the_engine_has(family, model_folder):
    plain, engine = plain_for(model_folder(family)), engine_for(model_folder(family))
    start = prompt(9)
    trials = [continued(start + prompt(n), edit, str(bool(edit))) for n in (1, 2, 3) for edit in (None, ablation())]
    roomy = engine.limits
    for limits in ({}, {"step_tokens": 3, "trials": 2}, {"cache_bytes": 1}):
        engine.limits = replace(roomy, **limits)
        for asked, output in zip(trials, engine.generate(trials), strict=True):
            check(plain, asked, output)


def test_doses_that_share_a_ranking_of_the_vocabulary_are_the_plain_ones(model_folder, monkeypatch):
    plain, engine = plain_for(model_folder("llama")), engine_for(model_folder("llama"))
    monkeypatch.setattr(
        "jsvc.lens.lm_head._SCORES", dict.fromkeys(("cpu", "cuda"), 7 * tiny.HEAD)
    )  # Seven rows at once.
    edits = [ablation(k=1), ablation(k=5), ablation((2, 4), ((2, 7),), k=2), ablation(k=3, guard=1)]
    edits += [control(edits[1], "own"), control(edits[0]), Several((edits[2], edits[1]))]
    trials = [continued(prompt(n), edit, str(at), TEXTS[:2]) for n in (4, 6) for at, edit in enumerate(edits)]
    written = [trial(prompt(5), edit, str(at), new=4) for at, edit in enumerate(edits)]
    for asked, output in zip(trials, engine.generate(trials), strict=True):
        check(plain, asked, output)
    assert [output.token_ids for output in engine.generate(written)] == [plain.generate(one)[0] for one in written]


def test_continuations_share_their_prompts_pass_and_report_their_work(model_folder):
    engine, read = engine_for(model_folder("llama")), []
    engine._adapter.blocks[0].register_forward_pre_hook(lambda _, arguments: read.append(arguments[0].shape[1]))
    engine.add(unit := Unit("unit", (continued(prompt(100), None, texts=((1,), (1, 2, 3), (4, 5, 6), (7, 8))),)))
    steps = [engine.step()]
    while not steps[-1].finished:
        steps.append(engine.step())
    assert read == [100, 5] and sum(step.work for step in steps) == unit.work


def test_an_item_whose_continuation_overflows_fails_alone(model_folder):
    ruin = Steer((2,), ((4, 9),), (), 1e38, (), "probe", raw=True)
    good, bad = continued(prompt(3), None), continued(prompt(4), ruin)
    outputs, failed = run_unit(engine_for(model_folder("llama")), Unit("unit", (bad, good)))
    assert [output.key for output in outputs] == [good.key] and "not finite" in failed[bad.item]
