"""What a step costs the host: plans that are kept, and kernels that do not grow with the prompts."""

import subprocess
import sys
from dataclasses import replace

import pytest
import tiny
import torch
from engines import ablation, control, engine_for, prompt, trial
from hypothesis import given
from hypothesis import strategies as st
from plain import Plain
from torch.utils._python_dispatch import TorchDispatchMode

from jsvc.lens.lens import Lens
from jsvc.schemas.fields.places import Chain, Region, steps_in
from jsvc.schemas.runtime.trials import Decoding, Unit
from jsvc.workers.hooked import hooked_engine
from jsvc.workers.hooked.edited_run import EditedRun
from jsvc.workers.hooked.forward.paged_attention import BagDecode, PagedDecode
from jsvc.workers.outputs import ending


class Kernels(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += not operation.is_view
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("new", [1, 4], ids=["whole", "cached"])
@pytest.mark.parametrize("family", ["llama", "gemma3", "qwen3.5"])
def test_a_step_of_32_prompts_has_about_the_kernels_of_a_step_of_one(family, new, model_folder):
    engine, counts = engine_for(model_folder(family)), []
    engine.limits = replace(engine.limits, step_tokens=4096)
    for prompts in (1, 32):
        engine.add(Unit("", tuple(trial(prompt(40 - n, n), ablation(), new=new) for n in range(prompts))))
        with Kernels() as kernels:
            step = engine.step()
        assert step.tokens == prompts
        counts.append(kernels.count)
        while not step.finished:
            step = engine.step()
    assert counts[1] < 1.5 * counts[0]


def test_a_decode_plan_is_kept_until_an_edit_starts_or_stops(model_folder, monkeypatch):
    plans, plan = [], hooked_engine.EngineStep
    monkeypatch.setattr(hooked_engine, "EngineStep", lambda *arguments: plans.append(arguments) or plan(*arguments))
    edited, folder = trial(prompt(3), control(ablation(positions=((9, 20),))), new=30), model_folder("llama")
    expected, share = Plain(folder, tiny.random_lens(), tiny.VOCABULARY).generate(edited)
    (output,) = engine_for(folder).generate([edited])
    assert (output.token_ids, output.edit_share) == (expected, pytest.approx(share, rel=1e-3))
    assert len(plans) == 4  # The prompt, and the tokens before, under and after the edit.


BOUND = st.none() | st.integers(0, 6)
CHAINS = st.builds(Chain, st.integers(0, 5), st.just(1), st.just(2), st.booleans()) | st.builds(
    Chain, st.integers(0, 5)
)
REGIONS = st.builds(
    Region,
    CHAINS,
    st.sampled_from(["generated", "thinking", "reply"]),
    st.sampled_from([(), (), (0, 3)]),
    st.just((None, None)) | st.tuples(BOUND, BOUND),
)


@given(REGIONS | st.sampled_from([((0, 3), (5, 6)), ((4, 99),)]), st.lists(st.integers(0, 5), min_size=12, max_size=12))
def test_an_edit_that_is_looked_at_only_when_it_may_switch_acts_where_it_should(places, tokens):
    (part,) = EditedRun(ablation(positions=places)).parts
    for at, token in enumerate(tokens):
        if at not in part.valid_for or token in part.switching_tokens or token == 5:  # Any step may be planned afresh.
            part.move_to(tokens[: at + 1], at, 1)
        assert bool(part.targets) == bool(steps_in(places, tokens[: at + 1], at, at + 1))


@given(st.text("ab .\né€", min_size=1, max_size=12), st.text("ab .\né€", min_size=1, max_size=3))
def test_a_stop_string_is_found_at_the_token_that_completes_it(text, stop):
    tokenizer = tiny.tokenizer()
    ids, decoding = tokenizer.encode(text, add_special_tokens=False), Decoding(99, stop=(stop,))
    ends = [n for n in range(1, len(ids) + 1) if ending(ids[:n], decoding, tokenizer.decode)]
    assert ends[:1] == [n for n in range(1, len(ids) + 1) if stop in tokenizer.decode(ids[:n])][:1]


@pytest.mark.parametrize("fault", ["raises", "is wrong"])
def test_paged_attention_that_fails_its_check_gives_way_to_the_plain_kind(fault, model_folder, monkeypatch):
    trials = [trial(prompt(n), ablation()) for n in (3, 9)]
    expected = engine_for(model_folder("gemma3")).generate(trials)

    def broken(left, right):
        if fault == "raises":
            raise RuntimeError("no kernel image is available")
        return 2 * left @ right

    for kernel in (PagedDecode, BagDecode):
        monkeypatch.setattr(kernel, "_products", staticmethod(broken))
    engine = engine_for(model_folder("gemma3"))
    assert "paged attention is off" in engine.warning and "attention: gathered" in engine.kernels
    assert ("no kernel image" if fault == "raises" else "differ by") in engine.warning
    assert [output.token_ids for output in engine.generate(trials)] == [output.token_ids for output in expected]


def test_attention_never_takes_cudnn(model_folder):
    torch.backends.cuda.enable_cudnn_sdp(True)
    engine_for(model_folder("llama"))
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_an_engine_with_a_new_lens_keeps_nothing_of_the_old_one(model_folder):
    folder, other = model_folder("llama"), tiny.random_lens(seed=5)
    trials = [trial((*prompt(12), n), ablation()) for n in range(3)]  # Their common start is kept, with its edits.
    engine, expected = engine_for(folder), engine_for(folder, matrices=other).generate(trials)
    assert engine.generate(trials) != expected
    engine.change_lens(
        Lens(engine._adapter.head, {n: matrix.to(engine._adapter.device) for n, matrix in other.items()})
    )
    assert [output.token_ids for output in engine.generate(trials)] == [output.token_ids for output in expected]
    engine.add(Unit("", tuple(trials)))
    with pytest.raises(ValueError, match="unfinished"):
        engine.change_lens(engine._lens)


@pytest.mark.slow
def test_products_of_ever_new_sizes_do_not_pile_up_kernels():
    script = """
import psutil, sys, torch
from jsvc.lens.cpu.products import packed, product
from jsvc.workers.devices.memory import keep_few_kernels
if sys.argv[1] == "few":
    keep_few_kernels()
weight, rows, before = packed(torch.ones(576, 576)), torch.ones(600, 576), psutil.Process().memory_info().rss
for count in range(600, 0, -1):
    product(rows[:count], weight)
print(psutil.Process().memory_info().rss - before)
"""
    few, usual = (int(subprocess.check_output([sys.executable, "-c", script, way])) for way in ("few", "usual"))
    assert few < usual / 2
