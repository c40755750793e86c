"""A workbench gives a job's numbers at once, and stays usable."""

import random
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas
import pytest
import tiny
import torch
from experiments import ITEMS, token
from own_code import RESTATED, write
from plain import Plain
from studies import jsvc, plain_rows, save

from jsvc.schemas.edits.swap import Swap
from jsvc.service import InputError, Reader, RunError, Workbench, connect, submit
from jsvc.workers import engine

pytestmark = pytest.mark.filterwarnings("ignore:.*prompts end in a space")

MATRICES = tiny.random_lens(layers=range(1, 5))
SWAP = {"edit": "swap", "source": "a", "target": "b", "layers": "2-3"}
PROMPT = "a far cry"
IDS = tuple(tiny.tokenizer()(PROMPT).input_ids)


@pytest.fixture(scope="module")
def setting(tmp_path_factory, model_folder):
    folder, model = tmp_path_factory.mktemp("bench"), model_folder("llama")
    return str(model), str(tiny.save_lens(folder / "lens.pt", MATRICES, model=str(model)))


@pytest.fixture(scope="module")
def loaded(setting):
    return Workbench(*setting, chat=False, max_new_tokens=5)


@pytest.fixture
def bench(loaded, monkeypatch, without_ray):
    monkeypatch.setattr(engine, "load_model", lambda *_: pytest.fail("the model was loaded again"))
    return loaded


def python(function, **fields):
    return {"edit": "python", "function": function, "layers": "2-3"} | fields


def test_scores_divergence_and_states_are_those_of_plain_hooks(bench, setting):
    plain = Plain(setting[0], MATRICES, tiny.VOCABULARY)
    clean, edited = (plain.forward(IDS, e) for e in (None, Swap((2, 3), ((0, 99),), (token("a"), token("b")))))
    p, q = (run.logits[-1].log_softmax(0) for run in (clean, edited))
    scores = bench.score(PROMPT, ["x", "?"], SWAP, top=3)
    assert scores.logprob == pytest.approx({word: q[token(word)].item() for word in "x?"}, abs=1e-4)
    assert scores.kl == pytest.approx((p.exp() * (p - q)).sum().item(), abs=1e-4) and scores.kl > 1e-3
    assert [value for _, value in scores.top] == pytest.approx(q.topk(3).values.tolist(), abs=1e-4)
    assert bench.score(PROMPT, ["x"]).kl == 0
    states = bench.activations(PROMPT, [0, 3, 5], SWAP)
    assert list(states) == [0, 3, 5] and states.tokens[-3:] == list("cry")
    for layer, found in states.items():
        torch.testing.assert_close(found, edited.states[layer], atol=1e-4, rtol=1e-4)


def test_a_readout_is_a_readers(loaded, setting):
    assert (
        loaded.read(PROMPT, track=["a", "!"])
        == Reader(*setting)(PROMPT, ["a", "!"])
        != loaded.read(PROMPT, SWAP, ["a", "!"])
    )
    vector = torch.randn(tiny.WIDTH)
    grid = loaded.read(PROMPT, track={"mine": {"vectors": vector}}, layers=2)
    expected = loaded.activations(PROMPT, 2)[2] @ vector / vector.norm()
    assert grid.projections["mine"][2] == pytest.approx(expected.tolist(), abs=1e-4)


def test_many_prompts_and_edits_come_in_order_each_as_it_would_alone(bench):
    prompts = [f"{n} {{braces}}" for n in range(12)]
    arms = {
        "control": {"edit": "matched_random", "of": SWAP, "seeds": 2, "match": "layer_mean"},
        "swap": SWAP,
        "no": None,
    }
    results = bench.generate(prompts, arms)
    assert [result.arm for result in results[:5]] == ["control", "control, seed 1", "swap", "no", "control"]
    assert results["swap"][11].token_ids == bench.generate(prompts[11], SWAP).token_ids
    assert [result.text for result in results["no"]] == [bench.generate(prompt).text for prompt in prompts]
    frame = results.to_pandas()
    assert frame.shape[0] == 48 and list(frame.prompt[::4]) == prompts and frame.text[2] == results[2].text
    items = bench.score(ITEMS[:2], {"answer": "{answer}"}, SWAP | {"layers": {"window": 3}}, template="{prompt}")
    assert [result.arm for result in items[:2]] == ["edited, from layer 1", "edited, from layer 2"] and len(items) == 4
    assert len(bench.score(PROMPT, "x", {"edit": "matched_random", "of": SWAP}).logprob) == 1


def test_a_users_text_stays_text_in_a_notebook(bench):
    prompt, name, tags = "<b>a</b> & $x$", "a", []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    arms = {"clean": {}, "swap": SWAP}
    for result in (bench.generate(prompt, arms), bench.read(prompt, arms, name), bench.activations(prompt, 1)):
        parser.feed(page := result._repr_html_())
        assert "&lt;b&gt;a&lt;/b&gt; &amp;" in page and len(result.to_pandas())
    assert set(tags) <= {"table", "tr", "th", "td", "p", "br", "small"}
    assert "background" in bench.read(prompt)._repr_html_() and "<b>&lt;</b>" in bench.score("a", "<")._repr_html_()


def test_a_function_gets_its_positions_item_clean_states_and_seeded_numbers(bench):
    seen, clean = {}, bench.activations(PROMPT, [2, 3])

    def spy(h, at, by):
        seen[at.layer] = at.positions.tolist(), at.item, at.clean
        h *= by  # In place, which must not reach the engine's own copy.
        return h

    states = bench.activations(PROMPT, [2], python(spy, positions="4:7", **{"with": {"by": torch.tensor(2.0)}}))
    assert seen[3][:2] == ([4, 5, 6], {"text": PROMPT}) and torch.allclose(seen[3][2], clean[3][4:7], atol=1e-5)
    assert torch.allclose(states[2] / clean[2], torch.tensor([1.0] * 4 + [2] * 3 + [1] * 3)[:, None], atol=1e-4)

    def noisy(h, at):
        return h + at.randn(tiny.WIDTH) * at.rand(1) + torch.randn(tiny.WIDTH, generator=at.generator)

    first, other = (bench.activations([PROMPT, PROMPT], 2, python(noisy), seed=seed) for seed in (0, 1))
    assert torch.allclose(first[0][2], bench.activations(PROMPT + " more", 2, python(noisy))[2][:10], atol=1e-4)
    assert not torch.allclose(first[0][2], first[1][2], atol=0.1) and not torch.allclose(
        first[0][2], other[0][2], atol=0.1
    )
    assert len({round(row, 3) for row in (first[0][2] - clean[2])[:, 0].tolist()}) == 10


def test_a_function_sees_what_its_scope_holds_now(bench):
    scale = [1.0]
    edit, shares = python(lambda h, at: scale[0] * h), []
    for scale[0] in (1.0, 2.0, 3.0):
        shares.append(bench.generate([PROMPT * 2] * 2, edit)[1].edit_share)
    assert shares == pytest.approx([0, 1, 2])


def last_row(h, at):
    h[-1] = 0
    return h


def narrow(h, at):
    if at.layer:
        return h[:, 1:]
    return h


@pytest.mark.parametrize(
    "function, error, said",
    [
        (lambda h, at: h - 0.01 * h.mean(0), InputError, "mixes positions"),
        (lambda h, at: h / h.norm(), InputError, "mixes positions"),
        (lambda h, at: h + at.clean.flip(0), InputError, "mixes positions"),
        (lambda h, at: torch.cat([h[:9], 2 * h[9:]]), InputError, "mixes positions"),
        (lambda h, at: h + random.random() * (at.positions == 7)[:, None], InputError, "is not repeatable"),
        (torch.relu, InputError, "is built in"),
        (last_row, InputError, "'last_row' mixes positions"),
        (lambda h, at: h + torch.randn(h.shape, generator=at.generator), InputError, "mixes positions.*at.randn"),
        (lambda h, at: h + random.random(), InputError, "is not repeatable"),
        (lambda h: h, InputError, r"called as function\(h, at\)"),
        (
            narrow,
            RunError,
            r"item '0'.*'narrow' returned the shape \[16, 31\], where h has \[16, 32\], at line .*: return h\[:, 1:\]",
        ),
        (lambda h, at: h.numpy(), RunError, "returned a ndarray"),
        (lambda h, at: h / (at.positions[:, None] != 5), RunError, "item '0'.*at layer 2.*not finite, at line"),
        (lambda h, at: at.item["no"], RunError, "raised KeyError: 'no', at line"),
        (lambda h, at: h + at.direction("no token"), InputError, "prompt 0 can't be used.*no single token"),
        ("own.py:f", InputError, "trust_code=True"),
    ],
)
def test_a_bad_function_is_explained_and_the_next_try_is_unharmed(bench, function, error, said):
    before = bench.generate(PROMPT, SWAP)
    with pytest.raises(error, match=said):
        bench.generate(PROMPT, python(function))
    assert bench.generate(PROMPT, SWAP) == before


@pytest.mark.parametrize(
    "call, said",
    [
        (lambda bench: bench.score(["a", "b"], ["no token"]), "prompt 0 can't be used: candidates"),
        (lambda bench: bench.generate("a", max_tokens=3), "Did you mean 'max_new_tokens'"),
        (lambda bench: bench.generate("a", {"source": "a", "target": "b"}), "the key 'edit' is missing"),
        (lambda bench: bench.score("a", narrow), "Is an argument out of place"),
        (lambda bench: bench.generate("a", temperature=1), "Write sampling="),
        (lambda bench: bench.generate([{"role": "user", "content": "a"}]), "messages="),
        (lambda bench: bench.generate([]), "no prompt"),
        (lambda bench: bench.generate([1, 2]), "a prompt is a text"),
        (lambda bench: bench.activations("a", 9), "layers 0-5"),
        (lambda bench: bench.activations("a", 1, positions="generated"), "nothing is generated here"),
    ],
)
def test_bad_arguments(bench, call, said):
    with pytest.raises(InputError, match=said):
        call(bench)


def test_without_a_lens_vectors_and_functions_work_and_words_do_not(setting):
    bench = Workbench(setting[0], chat=False)
    states = bench.activations(PROMPT, "all", positions="last")
    steer = {"edit": "steer", "vectors": states, "strength": 2.0, "scale": "raw", "layers": 5, "positions": "last"}
    assert torch.allclose(bench.activations(PROMPT, 5, steer)[5][-1], 3 * states[5][0], atol=1e-4)
    with pytest.raises(InputError, match="needs a lens"):
        bench.read(PROMPT)
    with pytest.raises(RunError, match=r"at.direction needs a lens"):
        bench.score(PROMPT, "a", python(lambda h, at: h + at.direction("a")))


def test_an_interrupt_at_any_line_leaves_it_usable(bench):
    arms = {
        "swap": SWAP,
        "own": python(lambda h, at: h / 2),
        "steer": {"edit": "steer", "vectors": torch.ones(32), "strength": 1.0},
    }

    def tried(stop_at):
        lines = 0

        def trace(frame, event, _):
            nonlocal lines
            if "/workers/" not in frame.f_code.co_filename or frame.f_code.co_name == "<genexpr>":
                return None
            if (lines := lines + 1) == stop_at:
                raise KeyboardInterrupt
            return trace

        sys.settrace(trace)
        try:
            return [result.token_ids for result in bench.generate([PROMPT, "b"], arms, max_new_tokens=2)], lines
        finally:
            sys.settrace(None)

    expected, lines = tried(None)
    for stop_at in random.Random(0).sample(range(1, lines - 100), 20):
        with pytest.raises(KeyboardInterrupt):
            tried(stop_at)
        assert [result.token_ids for result in bench.generate([PROMPT, "b"], arms, max_new_tokens=2)] == expected


def test_a_try_written_as_a_spec_gives_its_numbers_anywhere(loaded, tmp_path, monkeypatch, units):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, RESTATED)
    vector = torch.randn(tiny.WIDTH)

    def push(h, at, by, name):
        return h + by * vector * at.rand(1) * len(name)

    arms = {
        "push": python(push, **{"with": {"by": 1e-1, "name": "1e-6"}}),
        "file": python("own.py:project_out", **{"with": {"field": "middle"}}),
        "steer": {"edit": "steer", "vectors": vector, "strength": 1e-5, "layers": 2},
        "control": {"edit": "matched_random", "of": "push"},
    }
    results = loaded.score(ITEMS[:2], {"answer": "{answer}"}, arms, template="{prompt}", trust_code=True)
    path = results.write_spec("study/idea.yaml", metrics={"p": lambda trial: trial.answer.logprob})
    assert results.write_spec(path, metrics={"p": lambda trial: trial.answer.logprob}) == path
    with pytest.raises(InputError, match="overwrite=True"):
        results.write_spec(path)
    monkeypatch.chdir("/")
    (record,) = submit(path, tmp_path / "results", trust_code=True)
    rows = connect(tmp_path / "results").sql("SELECT item, condition, logprob FROM scores WHERE condition != 'clean'")
    expected = {(result.origin.key.item, result.condition): result.logprob["answer"] for result in results}
    assert {row[:2]: row[2] for row in rows.fetchall()} == pytest.approx(expected, abs=1e-4)
    assert record.job == "idea" and record.cells[0].metrics["p"] < 0


def test_a_spec_has_the_values_of_its_try_and_takes_numpys_and_pandass(loaded, tmp_path, units):
    frame, tries = pandas.DataFrame({"text": ["a", "b"], "flip": [False, True]}), []
    for by in np.linspace(1, 3, 3):

        def own(h, at):
            return -h if at.item.flip else by * h  # noqa: B023

        steer = {"edit": "steer", "words": "a", "strength": by, "layers": np.arange(2, 4)}
        tries.append(loaded.score(frame, "x", {"own": [python(own, layers=range(2, 3)), steer]}))
    control = {"control": {"edit": "matched_random", "of": "own"}}
    submit(tries[0].write_spec(tmp_path / "first.yaml", items=frame, conditions=control), tmp_path, trust_code=True)
    rows = connect(tmp_path).sql("SELECT logprob FROM scores WHERE condition = 'own' ORDER BY item").fetchall()
    assert [row[0] for row in rows] == pytest.approx([result.logprob["x"] for result in tries[0]], abs=1e-4)
    assert loaded.score(frame.iloc[1], "x").logprob == pytest.approx(loaded.score(frame.text, "x")[1].logprob, abs=1e-4)


def test_states_can_be_zeroed_over_a_band_and_saved(bench, tmp_path):
    states = bench.activations(PROMPT, [1, 3], python(lambda h, at: 0 * h))
    torch.save(states, tmp_path / "states.pt")
    assert [bool(saved.any()) for saved in torch.load(tmp_path / "states.pt").values()] == [True, False]


def test_a_lens_that_is_replaced_under_it_is_taken_up_with_a_warning(setting, tmp_path):
    path = tiny.save_lens(tmp_path / "lens.pt", MATRICES, model=setting[0])
    bench = Workbench(setting[0], path, chat=False)
    before = bench.score(PROMPT, "x", SWAP)
    tiny.save_lens(path, tiny.random_lens(seed=1), model=setting[0])
    bench.close()
    with pytest.warns(UserWarning, match="The lens has changed"):
        assert bench.score(PROMPT, "x", SWAP) != before


def test_a_job_begun_here_is_finished_on_ray_with_the_rows_of_either_alone(loaded, finished, tmp_path):
    spec, columns = save(tmp_path, finished.spec), "item, format, condition, seed, token_ids, fingerprint"
    before = loaded.generate(PROMPT, SWAP)
    jobs = loaded.submit(spec, store=tmp_path / "results", limit=3)
    assert "specific" in jobs._repr_html_() and list(jobs.to_pandas().n) == [3]
    assert loaded.generate(PROMPT, SWAP) == before  # With its own lens again.
    result = jsvc("submit", spec, "--store", tmp_path / "results")
    assert "24 of 96 trials are already stored" in result.stderr
    assert plain_rows(tmp_path / "results", columns) == plain_rows(finished.store, columns)


def test_submit_takes_the_workbenchs_model_and_values_from_memory_and_imports_no_ray(setting, tmp_path):
    script = f"""
        import sys, torch
        sys.modules["ray"] = None
        from jsvc.service import Workbench

        BY = 2
        def double(h, at):
            return BY * h

        bench = Workbench(*{setting!r}, {str(tmp_path / "results")!r})
        conditions = {{"own": {{"edit": "python", "function": double, "layers": 2}}}}
        conditions["ablate"] = {{"edit": "ablate", "vectors": torch.ones(32)}}
        spec = {{"name": "a", "kind": "score", "items": ["x", "y"], "candidates": {{"answer": "z"}}}}
        (record,) = bench.submit(spec | {{"formats": {{"f": {{"template": "{{text}}"}}}}, "conditions": conditions}})
        assert record.trials_done == 4 and abs(record.cells[0].edit_share - 1) < 1e-5
    """
    subprocess.run([sys.executable, write(tmp_path, script)], check=True)
    (stored,) = (tmp_path / "results/_jobs/a/code").rglob("*.py")
    assert stored.read_text() == "BY = 2\n\n\ndef double(h, at):\n    return BY * h\n"
