"""The cache follows the tokens written, and trials that it postpones lose nothing."""

from dataclasses import replace

import pytest
import tiny
from engines import EVERYWHERE, ablation, control, engine_for, every_edit, prompt, readings_of, trial
from tape import capture

from jsvc.schemas.runtime.recordings import Readout
from jsvc.schemas.runtime.trials import Sampling, Unit
from jsvc.workers.hooked.cache.slot_cache import LayerRange
from jsvc.workers.hooked.scheduler import Scheduler
from jsvc.workers.hooked.step.graphs import Graphs

ARMS = {"clean": None, "ablated": ablation(), "control": control(ablation())}


@pytest.fixture
def short_pages_and_replies(monkeypatch):
    """So that more trials enter than the cache can see to their end, and a few tokens are enough to fill it."""
    monkeypatch.setattr("jsvc.workers.hooked.cache.slot_cache._LONGEST_PAGE", 4)
    monkeypatch.setattr("jsvc.workers.hooked.scheduler._FIRST_GUESS", 1)


@pytest.fixture(autouse=True)
def count_preemptions(monkeypatch):
    preempt = Scheduler.preempt

    def counting(scheduler, stream):
        scheduler.preempted += 1
        preempt(scheduler, stream)

    monkeypatch.setattr(Scheduler, "preempted", 0, raising=False)
    monkeypatch.setattr(Scheduler, "preempt", counting)


def overflowing(engine, trials, runs, length):
    """With a cache for this many clean runs of this length. Also the tokens and the work that were reported."""
    cache_bytes = runs * engine._caches.run_bytes(LayerRange(-1, tiny.DEPTH - 1), length)
    engine.limits = replace(engine.limits, cache_bytes=cache_bytes, step_tokens=24)
    engine.change_lens(engine._lens)
    engine.add(Unit("all", tuple(trials)))
    steps = [engine.step()]
    while not steps[-1].finished:
        steps.append(engine.step())
    assert engine._scheduler.preempted > 0
    return steps[-1].finished["all"], sum(step.tokens for step in steps), sum(step.work for step in steps)


def assert_same(found, expected):
    assert [output.token_ids for output in found] == [output.token_ids for output in expected]
    assert [output.edit_share for output in found] == pytest.approx(
        [output.edit_share for output in expected], rel=1e-3
    )


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_cache_that_overflows_gives_the_tokens_of_one_that_does_not(family, model_folder, short_pages_and_replies):
    engine, shared = engine_for(model_folder(family)), prompt(8)
    trials = [trial(shared + prompt(n), edit, name, new=12) for n in (1, 2, 3) for name, edit in ARMS.items()]
    trials += [
        trial(shared + prompt(n), ablation(), "sampled", 12, sampling=Sampling(1.0, 0.9, None, n)) for n in (4, 5)
    ]
    expected = engine.generate(trials)
    assert engine._scheduler.preempted == 0
    found, tokens, work = overflowing(engine, trials, runs=16, length=12)
    assert_same(found, expected)
    assert (tokens, work) == (12 * len(trials), sum(one.work for one in trials))


def test_every_edit_and_recording_survives_being_preempted(model_folder, short_pages_and_replies):
    engine, readout = engine_for(model_folder("llama")), Readout((1, 4), EVERYWHERE, 3, True, 2, ((1, 40),))
    trials = [
        replace(trial(prompt(5), edit, name, new=14), candidates=(5, 6), readout=readout, record_edits=True)
        for name, edit in every_edit(prompt(5)).items()
    ]
    expected = engine.generate(trials)
    found, *_ = overflowing(engine, trials, runs=20, length=6)
    assert_same(found, expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert readings_of(ours) == readings_of(theirs)
        assert edited_places(ours) == edited_places(theirs)
        assert ours.recordings.scores.logprobs == pytest.approx(theirs.recordings.scores.logprobs, abs=1e-4)


def edited_places(output):
    return sorted((changes.layer, at) for changes in output.recordings.changes for at in changes[1].tolist())


@pytest.mark.parametrize("graphs", [False, True], ids=["eager", "graphs"])
def test_arms_that_outgrow_the_cache_while_they_still_agree_go_on_by_halves(
    graphs, model_folder, short_pages_and_replies
):
    engine, late = engine_for(model_folder("llama")), ((20, 99),)
    trials = [trial(prompt(3), ablation(positions=late, k=k), str(k), new=20) for k in (1, 2, 3)]
    expected = engine.generate(trials)
    if graphs:
        engine.use_graphs(Graphs(engine._adapter.device, lambda: capture))
    assert_same(overflowing(engine, trials, runs=9, length=4)[0], expected)


def test_arms_that_part_late_make_the_cache_grow_and_are_not_preempted(model_folder, short_pages_and_replies):
    engine, late = engine_for(model_folder("llama")), ((30, 99),)
    outputs = engine.generate([trial(prompt(3), ablation(positions=late, k=k), str(k), new=36) for k in (1, 2, 4, 8)])
    assert len({output.token_ids for output in outputs}) > 2 and engine._scheduler.preempted == 0


def test_a_generous_limit_takes_no_more_steps_than_a_tight_one(model_folder):
    def run(limit):
        engine = engine_for(model_folder("llama"))
        engine.limits = replace(engine.limits, cache_bytes=40 * engine._caches.run_bytes(LayerRange(-1, 5), 72))
        stops = tuple(range(tiny.VOCABULARY // 2))
        engine.add(Unit("all", tuple(trial(prompt(4, n), ablation(), new=limit, stop_ids=stops) for n in range(16))))
        steps = 1
        while not (finished := engine.step().finished):
            steps += 1
        return [output.token_ids for output in finished["all"]], steps

    texts, steps = run(12)
    assert max(map(len, texts)) < 12 and run(4000) == (texts, steps)
