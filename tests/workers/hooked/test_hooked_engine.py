import random
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
import torch
from engines import ablation, control, engine_for, prompt, trial
from plain import Plain
from transformers import GenerationConfig

from jsvc.schemas.edits.ablate_top import AblateTop
from jsvc.schemas.edits.interface.edit_context import Change
from jsvc.schemas.errors import RunError
from jsvc.schemas.runtime.trials import Sampling, Unit
from jsvc.workers.hooked.step.editor import Editor

ARMS = {"clean": None, "ablated": ablation(), "one": control(ablation(), key=1), "two": control(ablation(), key=2)}


@pytest.fixture
def engine(model_folder):
    return engine_for(model_folder("llama"))


def cached_tensors(engine):
    arenas = [arena for cache in engine._caches.values() for arena in cache.arenas]
    return [tensor for arena in arenas for tensor in arena.tensors.values()]


def arms(ids, new=8):
    return [trial(ids, edit, name, new) for name, edit in ARMS.items()]


def tokens_of(outputs):
    return [output.token_ids for output in outputs]


def tokens_per_block(engine, trials):
    seen = Counter()
    for layer, block in enumerate(engine._adapter.blocks):
        block.register_forward_pre_hook(lambda block, inputs, layer=layer: seen.update({layer: inputs[0].shape[1]}))
    engine.generate(trials)
    return [seen[layer] for layer in range(tiny.DEPTH)]


def test_an_items_arms_share_the_lower_blocks_the_clean_prefill_and_the_run_that_controls_follow(engine):
    assert tokens_per_block(engine, arms(prompt(10), new=1) + arms(prompt(3), new=1)) == [13, 13, 52, 52, 52, 52]


def test_a_run_that_is_only_followed_stops_at_its_last_edit(engine):
    alone = trial(prompt(10), control(ablation(guard=0)), new=1)
    assert tokens_per_block(engine, [alone]) == [10, 10, 20, 20, 10, 10]


def test_arms_share_their_decoding_until_their_tokens_part(engine):
    trials = [trial(prompt(5), None, "clean"), trial(prompt(5), ablation(positions=((8, 256),)), "late")]
    clean, late = tokens_of(engine.generate(trials))
    same = next(index for index in range(8) if clean[index] != late[index])
    assert same >= 4 and tokens_per_block(engine, trials)[0] == 5 + same + 2 * (7 - same)


def test_results_do_not_depend_on_order_batch_or_memory(engine):
    trials = [arm for length in range(2, 9) for arm in arms(prompt(length), new=length)]
    expected = {output.key: output for output in engine.generate(trials)}
    for seed, (most, cache_bytes) in enumerate([(3, 1 << 30), (11, 1 << 30), (99, 300_000), (99, 1)]):
        engine.limits = replace(engine.limits, trials=most, cache_bytes=cache_bytes, step_tokens=5 + seed)
        for output in engine.generate(random.Random(seed).sample(trials, len(trials))):
            assert output.token_ids == expected[output.key].token_ids
            assert output.edit_share == pytest.approx(expected[output.key].edit_share, rel=1e-3)


def test_the_cache_stays_within_its_limit_however_many_items_follow(engine):
    engine.limits = replace(engine.limits, cache_bytes=400_000)
    engine.add(Unit("all", tuple(arm for seed in range(30) for arm in arms(prompt(3 + seed % 11, seed), new=4))))
    sizes = []
    while not engine.step().finished:
        sizes.append(sum(tensor.nbytes for tensor in cached_tensors(engine)))
    assert 200_000 < max(sizes) <= 400_000


def test_a_short_unit_overtakes_a_long_one_and_progress_adds_up(engine):
    engine.limits = replace(engine.limits, trials=2)
    for name, new in (("long", 20), ("first", 2), ("second", 2)):
        engine.add(Unit(name, (trial(prompt(4, name), new=new),)))
    steps = [engine.step() for _ in range(30)]
    assert [name for step in steps for name in step.finished] == ["first", "second", "long"]
    assert (sum(step.tokens for step in steps), sum(step.work for step in steps)) == (24, 24 + 3 * 4)


def test_an_applied_control_has_the_ablations_size_and_an_own_control_has_not(engine):
    edits = {"ablated": ablation(), "applied": control(ablation()), "own": control(ablation(), "own")}
    ablated, applied, own_change = engine.generate(
        [trial(prompt(60), edit, name, new=1) for name, edit in edits.items()]
    )
    assert applied.edit_share == pytest.approx(ablated.edit_share, rel=0.15)
    assert own_change.edit_share != pytest.approx(applied.edit_share, rel=0.01)


def test_centred_directions_give_the_plain_implementations_tokens(model_folder):
    edited, folder = trial(prompt(9), ablation()), model_folder("llama")
    expected, share = Plain(folder, tiny.random_lens(), tiny.VOCABULARY, centre=True).generate(edited)
    (output,) = engine_for(folder, centre=True).generate([edited])
    assert (output.token_ids, output.edit_share) == (expected, pytest.approx(share, rel=1e-4))


def test_a_stop_token_is_kept_in_the_ids_but_not_in_the_text(engine):
    (free,) = engine.generate([trial(prompt(5))])
    (stopped,) = engine.generate([trial(prompt(5), stop_ids=(free.token_ids[2],))])
    assert (free.finish_reason, len(free.token_ids)) == ("length", 8)
    assert (stopped.finish_reason, stopped.token_ids) == ("stop", free.token_ids[:3])
    assert stopped.text == tiny.tokenizer().decode(free.token_ids[:2])


def test_a_stop_string_may_span_tokens_and_is_cut_from_the_text(engine):
    (free,) = engine.generate([trial(prompt(5), new=60)])
    at = next(index for index in range(3, 50) if free.text[index : index + 2].isascii())
    stop = free.text[at : at + 2]
    (stopped,) = engine.generate([trial(prompt(5), new=60, stop=("never", stop))])
    assert (stopped.finish_reason, stopped.text) == ("stop", free.text.partition(stop)[0])
    assert tiny.tokenizer().decode(stopped.token_ids) == stopped.text + stop


def test_nothing_leaks_in_from_the_checkpoints_generation_config(tmp_path):
    folder = tiny.save_model(tmp_path, tiny.FAMILIES["llama"]())
    GenerationConfig(do_sample=True, temperature=5.0, repetition_penalty=9.0, max_new_tokens=2).save_pretrained(folder)
    clean = trial(prompt(6), new=40)
    expected, _ = Plain(folder, None, tiny.VOCABULARY).generate(clean)
    assert len(set(expected)) < len(expected), "a penalty must have something to act on"
    assert engine_for(folder).generate([clean])[0].token_ids == expected


def test_edits_act_when_hidden_states_are_captured_and_blocks_return_tuples(model_folder, tmp_path):
    expected = tokens_of(engine_for(model_folder("qwen3")).generate(arms(prompt(6))))
    config = tiny.FAMILIES["qwen3"]()
    config.output_hidden_states = True  # transformers then puts hooks of its own on the blocks.
    engine = engine_for(tiny.save_model(tmp_path, config))
    for block in engine._adapter.blocks:
        block.register_forward_hook(lambda block, arguments, output: (output, None))
    assert tokens_of(engine.generate(arms(prompt(6)))) == expected and expected[0] != expected[1]


def test_the_edit_share_is_measured_after_the_cast_to_bfloat16(model_folder, monkeypatch):
    monkeypatch.setattr(AblateTop, "change", lambda _, at: Change(1e-4 * at.hidden))  # Below bfloat16's resolution.
    edited = [trial(prompt(6), ablation())]
    exact, rounded = (engine_for(model_folder("llama"), dtype).generate(edited)[0] for dtype in ("float32", "bfloat16"))
    assert (exact.edit_share, rounded.edit_share) == (pytest.approx(1e-4, rel=0.01), 0)


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize("layer", [0, tiny.DEPTH - 1])
def test_a_state_that_is_not_finite_is_an_error_that_names_the_item(engine, arm, layer):
    engine._adapter.blocks[layer].register_forward_hook(lambda block, arguments, output: output * torch.nan)
    with pytest.raises(RunError, match=rf"item '\(.*raw\.{arm}.*not finite"):
        engine.generate([trial(prompt(3), ARMS[arm], arm)])


def test_what_a_slots_last_run_left_does_not_reach_the_next(engine):
    trials = arms(prompt(3)) + arms(prompt(9))
    expected = tokens_of(engine.generate(trials))
    with torch.inference_mode():
        for tensor in cached_tensors(engine):
            tensor.fill_(torch.nan)
    assert tokens_of(engine.generate(trials)) == expected


def test_an_edit_that_is_skipped_is_an_error_and_not_a_clean_run(engine, monkeypatch):
    monkeypatch.setattr(Editor, "__call__", lambda *_: None)
    with pytest.raises(RunError, match="0 edits were applied where 30 were due"):
        engine.generate([trial(prompt(3), ablation())])


def test_out_of_memory_halves_the_batch_and_changes_no_token(engine):
    trials = [arm for length in range(2, 6) for arm in arms(prompt(length))]
    expected = tokens_of(engine.generate(trials))
    most = 6

    def fail_when_large(block, arguments):
        if arguments[0].shape[1] > most:
            raise torch.OutOfMemoryError

    engine._adapter.blocks[3].register_forward_pre_hook(fail_when_large)
    assert tokens_of(engine.generate(trials)) == expected and engine.limits.trials < len(trials)
    most = 0
    with pytest.raises(RunError, match="does not fit in memory even alone"):
        engine.generate(trials)


def test_the_engine_and_the_gpu_benchmark_need_neither_ray_nor_the_stores_libraries():
    absent = "import sys; sys.modules.update(dict.fromkeys(['ray', 'duckdb', 'pyarrow', 'jaxtyping', 'psutil']))"
    imports = "import gpu, jsvc.workers.engine; from jsvc.workers.replica import Rank"  # The last is a released path.
    benchmarks = Path(__file__).parents[3] / "benchmarks"
    result = subprocess.run([sys.executable, "-c", f"{absent}; {imports}"], capture_output=True, cwd=benchmarks)
    assert result.returncode == 0, result.stderr


def test_a_sampled_text_is_a_function_of_its_key_whatever_else_is_in_the_batch(engine):
    trials = [
        trial(prompt(5), edit, f"{name}{key}", sampling=Sampling(1.0, 0.95, None, key))
        for name, edit in ARMS.items()
        for key in range(3)
    ]
    together = tokens_of(engine.generate(trials))
    assert together == [engine.generate([one])[0].token_ids for one in trials] and len(set(together[:3])) == 3
    narrow = trial(prompt(5), sampling=Sampling(1.0, 1.0, 1, 0))
    assert tokens_of(engine.generate([narrow])) == tokens_of(engine.generate([trial(prompt(5))]))


def test_forced_tokens_are_fed_back_while_the_engines_own_choices_are_reported(engine, model_folder):
    forced, plain = prompt(6, "forced"), Plain(model_folder("llama"), None, tiny.VOCABULARY)
    (output,) = engine.generate([replace(trial(prompt(4), new=6), forced=forced)])
    assert list(output.token_ids) == plain.forward(prompt(4) + forced[:-1], None).logits[3:].argmax(1).tolist()


def test_an_item_that_fails_leaves_the_others_of_its_batch_untouched(engine):
    good, bad = arms(prompt(6)), arms((1, 2, 260))
    expected = engine.generate(good)
    engine._adapter.text.get_input_embeddings().weight[260] = torch.nan
    engine.add(Unit("unit", tuple(bad + good)))
    while not (step := engine.step()).finished:
        pass
    assert tokens_of(step.finished["unit"]) == tokens_of(expected) and list(step.failed["unit"]) == [bad[0].item]


def test_prompts_read_their_common_start_once_unless_an_edit_there_is_the_items_own(engine):
    prompts = [prompt(20) + (n,) * 3 for n in range(4)]
    assert tokens_per_block(engine, [trial(ids, ablation(), new=2) for ids in prompts])[0] == 20 + 4 * 4
    controls = [trial(ids, control(ablation(), key=n), new=2) for n, ids in enumerate(prompts)]
    assert tokens_per_block(engine, controls)[0] == 4 * 24


@pytest.mark.parametrize("family", ["llama", "qwen3.5", "gemma4", "gpt2"])
def test_a_shared_start_and_packed_weights_give_the_plain_implementations_tokens(family, model_folder, monkeypatch):
    monkeypatch.setattr("jsvc.lens.cpu.products.FEWEST_WEIGHTS", 1)
    monkeypatch.setattr("jsvc.lens.cpu.products._onednn_is_quicker", lambda pieces: True)
    monkeypatch.setattr("jsvc.lens.lm_head.gains_from_a_screen", lambda weight: True)
    prompts = [prompt(2 * tiny.WINDOW + 1) + prompt(n) for n in (1, 2, 5)]
    edits = {"clean": None, "ablated": ablation(), "late": ablation((2, 4), ((9, 256),))}
    trials = [trial(ids, edit, name, new=3) for ids in prompts for name, edit in edits.items()]
    plain, engine = Plain(model_folder(family), tiny.random_lens(), tiny.VOCABULARY), engine_for(model_folder(family))
    engine.limits = replace(engine.limits, step_tokens=16)
    for asked, output in zip(trials, engine.generate(trials), strict=True):
        assert (output.token_ids, pytest.approx(output.edit_share, rel=1e-3)) == plain.generate(asked)
    assert len(engine._prefixes._kept) == 1


def test_texts_that_are_only_read_take_no_more_slots_than_a_step_can_use(engine):
    engine.limits = replace(engine.limits, step_tokens=30)
    engine.generate([replace(trial(prompt(50, seed), new=0), candidates=(1,)) for seed in range(12)])
    assert [cache.capacity for cache in engine._caches.values()] == [2]
