"""What can be proved of CUDA graphs without a card, with a tape of torch's operations in a graph's place."""

from dataclasses import replace

import pytest
import tiny
from engines import ablation, control, engine_for, every_edit, prompt, trial
from family_table import having, lacking
from tape import capture

from jsvc.schemas.errors import RunError
from jsvc.schemas.runtime.trials import Sampling
from jsvc.workers.hooked.step.editor import Editor
from jsvc.workers.hooked.step.graphs import Graphs


def with_graphs(engine, capture=capture):
    engine.use_graphs(graphs := Graphs(engine._adapter.device, lambda: capture))
    return graphs


def arms(ids, new):
    edits = {"clean": None, "ablated": ablation(), "control": control(ablation(), key=len(ids))}
    return [trial(ids, edit, name, new) for name, edit in edits.items()]


def assert_same(found, expected):
    assert [output.token_ids for output in found] == [output.token_ids for output in expected]
    assert [output.edit_share for output in found] == pytest.approx(
        [output.edit_share for output in expected], rel=1e-3
    )


@pytest.mark.parametrize("family", having("graphs"))
def test_a_few_graphs_with_no_wait_and_no_upload_carry_a_changing_batch(family, model_folder):
    engine = engine_for(model_folder(family))
    engine.limits = replace(engine.limits, trials=12)
    trials = [
        arm for length in range(2, 9 if family in tiny.FAMILIES else 4) for arm in arms(prompt(length), new=20 - length)
    ]
    expected, graphs = engine.generate(trials), with_graphs(engine)
    assert engine.warning is None
    before = graphs.replays
    assert_same(engine.generate(trials), expected)
    assert graphs.replays - before > 2 * len(graphs._graphs) > 0


@pytest.mark.parametrize("family", lacking("graphs"))
def test_a_mixture_of_experts_is_never_captured(family, model_folder):
    graphs = with_graphs(engine := engine_for(model_folder(family)))
    assert not engine.graphs and not graphs.replays


def test_every_edit_and_sampling_give_the_same_under_graphs(model_folder):
    engine = engine_for(model_folder("llama"))
    edits = [(ids, name, edit) for ids in (prompt(5), prompt(5, 1)) for name, edit in every_edit(ids).items()]
    eager = {"steer", "probe steer", "patch", "several", "several's control", "python", "python's control"}
    trials = [trial(ids, edit, name) for ids, name, edit in edits if name not in eager]
    trials += [trial(prompt(4), ablation(k=k), f"dose {k}") for k in (1, 5)]
    trials.append(trial(prompt(4), ablation(), sampling=Sampling(1.0, 1.0, None, 7)))
    expected, graphs = engine.generate(trials), with_graphs(engine)
    before = graphs.replays
    assert_same(engine.generate(trials), expected)
    assert graphs.replays > before and engine.warning is None


def test_a_model_that_waits_for_the_device_falls_back_with_a_warning(model_folder):
    engine, trials = engine_for(model_folder("qwen3.5")), arms(prompt(5), 8)
    expected = engine.generate(trials)
    engine._adapter.blocks[tiny.DEPTH - 1].register_forward_pre_hook(lambda _, inputs: float(inputs[0].sum()) and None)
    with_graphs(engine)
    assert "waits for the device" in engine.warning and not engine.graphs
    assert_same(engine.generate(trials), expected)


def test_a_graph_that_replays_wrongly_is_found_at_load(model_folder):
    def stale(compute):
        outputs = compute()
        return lambda: outputs

    with_graphs(engine := engine_for(model_folder("llama")), stale)
    assert "differs from an eager one" in engine.warning and not engine.graphs


@pytest.mark.parametrize("error", [RuntimeError, TypeError])
def test_a_replay_that_raises_at_load_gives_way_to_eager_steps(error, model_folder):
    def replay():
        raise error("the launch failed")

    engine, trials = engine_for(model_folder("llama")), arms(prompt(5), 4)
    expected = engine.generate(trials)
    with_graphs(engine, lambda compute: replay)
    assert "the launch failed" in engine.warning and not engine.graphs
    assert_same(engine.generate(trials), expected)


def test_a_graph_without_its_edits_is_an_error_and_not_a_clean_run(model_folder, monkeypatch):
    def skipping(compute):
        with monkeypatch.context() as patch:
            patch.setattr(Editor, "__call__", lambda *_: None)
            return capture(compute)

    engine = engine_for(model_folder("llama"))
    engine.graphs = Graphs(engine._adapter.device, lambda: skipping)
    with pytest.raises(RunError, match="12 edits were applied where 30 were due"):
        engine.generate([trial(prompt(3), ablation())])
