"""Every edit, score and readout, against the plain implementation."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from engines import EVERYWHERE, MASKED, PROBES, ablation, engine_for, every_edit, prompt, readings_of, trial
from plain import Plain

from jsvc.schemas.edits.ablate import Ablate
from jsvc.schemas.edits.component import Component
from jsvc.schemas.edits.interface.edit import Several
from jsvc.schemas.edits.redirect import Redirect
from jsvc.schemas.edits.swap import Swap
from jsvc.schemas.fields.places import Chain, Region
from jsvc.schemas.runtime.recordings import Readout

CANDIDATES = (5, 77, 200)
READOUT = Readout((0, 2, 3, 5), EVERYWHERE, 4, True, 2, ((1, 40), (90,)), ("probe",))


@pytest.fixture
def engine(model_folder):
    return engine_for(model_folder("llama"))


def plain_for(folder):
    return Plain(folder, tiny.random_lens(), tiny.VOCABULARY, vectors=PROBES)


def scored(ids, edit, name="arm"):
    return replace(trial(ids, edit, name, new=0), candidates=CANDIDATES, record_edits=True)


@pytest.mark.parametrize("family", tiny.ALL_FAMILIES)
def test_every_edit_gives_the_plain_implementations_scores_and_tokens(family, model_folder):
    plain, engine = plain_for(model_folder(family)), engine_for(model_folder(family))
    prompts = [prompt(2), prompt(tiny.WINDOW + 3), prompt(tiny.WINDOW + 3, seed=1)]
    asked_of = prompts if family in tiny.FAMILIES else prompts[1:2]
    trials = [scored(ids, edit, name) for ids in asked_of for name, edit in {"clean": None, **every_edit(ids)}.items()]
    written = [trial(prompts[1], edit, f"{name}, written", new=3) for name, edit in every_edit(prompts[1]).items()]
    together = engine.generate(trials + written)
    for asked, output in zip(written, together[len(trials) :], strict=True):
        assert (output.token_ids, pytest.approx(output.edit_share, rel=2e-3)) == plain.generate(asked), asked.key

    engine.limits = replace(engine.limits, step_tokens=7, trials=9)  # The longer prompts now go through the cache.
    pieces = engine.generate(trials[: len(trials) * 2 // 3]) if family in ("qwen3.5", "gemma4", "gpt-oss") else []
    for asked, output in [*zip(trials, together, strict=False), *zip(trials, pieces, strict=False)]:
        logits, scores = plain.forward(asked.prompt_ids, asked.edit).logits[-1], output.recordings.scores
        # Log-probabilities, not ranks: a soft cap applied twice, or not at all, would leave the ranks.
        assert scores.logprobs == pytest.approx(logits.log_softmax(0)[list(CANDIDATES)].tolist(), abs=2e-3), asked.key
        assert scores.top_id == logits.argmax()
        assert scores.ranks == pytest.approx([1 + int((logits > logits[token]).sum()) for token in CANDIDATES], abs=1)


def test_the_record_of_edits_has_each_changes_size_and_the_tokens_removed(engine, model_folder):
    ids, plain = prompt(7), plain_for(model_folder("llama"))
    for edit in (ablation(positions=((2, 9),)), every_edit(ids)["guarded"], every_edit(ids)["several"]):
        (output,) = engine.generate([replace(trial(ids, edit, new=4), record_edits=True)])
        run = plain.forward(ids + output.token_ids[:-1], edit)
        found = {
            (changes.layer, at): rest
            for changes in output.recordings.changes
            for at, *rest in zip(*changes[1:], strict=True)
        }
        assert found.keys() == run.changes.keys()
        for at, (size, share, selected) in found.items():
            assert (size, share) == pytest.approx((run.changes[at].norm().item(), run.shares[at].item()), rel=1e-3)
            assert selected[selected >= 0].tolist() == run.selected.get(at, [])
        assert edit.edit != "ablate" or len({len(ids) for ids in run.selected.values()}) > 1, "the guard must act"


@pytest.mark.parametrize("seed", range(5))
def test_both_components_make_the_swap_twice_is_once_and_a_redirect_has_its_norm(engine, seed):
    ids = prompt(6, seed)
    swap = every_edit(ids)["swap"]
    parts = tuple(Component(swap, (3, 4), inside) for inside in (True, False))
    arms = [swap, Several(parts), Several((swap, swap)), Redirect(swap, (3, 4)), None]
    whole, summed, twice, redirected, clean = (
        output.recordings for output in engine.generate([scored(ids, edit, str(n)) for n, edit in enumerate(arms)])
    )
    assert whole.scores.logprobs == pytest.approx(summed.scores.logprobs, abs=1e-4)
    assert whole.scores.logprobs == pytest.approx(twice.scores.logprobs, abs=1e-4)
    assert whole.scores.logprobs != pytest.approx(clean.scores.logprobs, abs=1e-3)
    np.testing.assert_allclose(
        *([changes.sizes for changes in recordings.changes] for recordings in (whole, redirected)), rtol=1e-4
    )


def test_on_identity_blocks_a_swap_gives_one_result_whatever_the_bands_width(model_folder):
    engine = engine_for(model_folder("llama"), matrices=dict.fromkeys(range(6), tiny.random_lens()[0]))
    for block in engine._adapter.blocks[2:]:
        block.register_forward_hook(lambda block, arguments, output: arguments[0])
    arms = [None, *(Swap(tuple(range(1, 1 + width)), EVERYWHERE, CANDIDATES[:2]) for width in (1, 2, 3, 4))]
    outputs = engine.generate([scored(prompt(5), edit, str(n)) for n, edit in enumerate(arms)])
    clean, first, *wider = (output.recordings.scores.logprobs for output in outputs)
    assert wider == [pytest.approx(first, abs=1e-4)] * 3 and first != pytest.approx(clean, abs=1e-2)


def test_a_swap_of_no_strength_is_the_clean_run(engine):
    arms = [None, Swap((1, 2, 3), EVERYWHERE, (1, 2), strength=0.0)]
    clean, idle = engine.generate([trial(prompt(6), edit, str(n), new=20) for n, edit in enumerate(arms)])
    assert idle.token_ids == clean.token_ids and idle.edit_share < 1e-5


def test_parallel_directions_are_a_reason_to_drop_the_item_and_not_a_number(engine):
    engine._lens.head.weight[8] = -3 * engine._lens.head.weight[9]
    bad, good = engine.generate([scored(prompt(3), Swap((2,), EVERYWHERE, (8, n)), str(n)) for n in (9, 10)])
    assert "parallel at layer 2" in bad.unusable and not good.unusable and good.edit_share > 0


def test_a_window_starts_from_the_clean_state_at_its_first_layer(engine):
    seen = []
    engine._adapter.blocks[3].register_forward_pre_hook(lambda block, inputs: seen.append(inputs[0].shape[1]))
    engine.generate([scored(prompt(10), Ablate((n, n + 1), EVERYWHERE, (7,)), str(n)) for n in range(5)])
    assert seen == [10, 30]  # The clean pass, then the three windows that start below this block, together.


def test_an_edit_of_the_thinking_ends_where_the_model_closes_it(engine):
    ids = prompt(5)
    (free,) = engine.generate([trial(ids, ablation(positions=((5, 256),)), new=9)])
    closer = free.token_ids[3]
    assert closer not in free.token_ids[:3]
    thinking = Region(Chain(5, 260, closer, open_at_start=True), "thinking")
    found, expected = engine.generate(
        [trial(ids, ablation(positions=places), str(n), new=9) for n, places in enumerate([thinking, ((5, 8),)])]
    )
    assert (found.token_ids, found.edit_share) == (expected.token_ids, pytest.approx(expected.edit_share))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_chain_read_in_one_pass_reads_as_it_did_step_by_step_and_reading_changes_no_token(family, model_folder):
    engine, plain, ids = engine_for(model_folder(family)), plain_for(model_folder(family)), prompt(4)
    for edit in (None, ablation(layers=(2, 3))):
        unread = trial(ids, edit, new=tiny.WINDOW + 2)
        (expected,), (live,) = (engine.generate([one]) for one in (unread, replace(unread, readout=READOUT)))
        assert live.token_ids == expected.token_ids
        text = ids + live.token_ids[:-1]
        (once,) = engine.generate([replace(trial(text, edit, new=0), readout=READOUT)])
        found, run = readings_of(once), plain.forward(text, edit)
        assert {at: reading[:2] for at, reading in readings_of(live).items()} == {
            at: reading[:2] for at, reading in found.items()
        }
        assert len(found) == len(text) * len(READOUT.layers)
        for (layer, position), (top_ids, ranks, projections) in found.items():
            scores = plain.lens_scores(layer, run.states[layer][position]).detach()
            scores[[token for token in MASKED if token not in (1, 40)]] = -torch.inf  # A tracked token is spared.
            scores[plain.forward(text, None).logits[position].topk(2).indices] = -torch.inf
            assert top_ids == scores.topk(4).indices.tolist()
            assert ranks == [1 + int((scores > scores[list(spellings)].max()).sum()) for spellings in READOUT.tracked]
            assert projections == pytest.approx([float(run.states[layer][position] @ PROBES["probe"][layer])], abs=2e-3)


def test_a_read_stops_at_its_last_layer_and_a_state_that_is_not_finite_gets_no_rank(engine):
    engine._adapter.blocks[3].register_forward_hook(lambda block, arguments, output: output * torch.nan)
    low, high = (
        replace(trial(prompt(3), new=0), readout=Readout((n,), EVERYWHERE, 0, tracked=((1,),))) for n in (2, 3)
    )
    assert len(readings_of(engine.generate([low])[0])) == 3
    with pytest.raises(RuntimeError, match="readout at layer 3 is not finite"):
        engine.generate([high])
