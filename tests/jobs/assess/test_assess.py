import json
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from in_process import TEXTS, fit_spec, without_replicas, write_json, write_task
from plain import Plain
from studies import changed, jsvc, save

from jsvc.jobs.assess.lens_advice import suggest_band
from jsvc.lens.band_statistics import autocorrelation
from jsvc.lens.decomposition import Dictionary, decompose
from jsvc.schemas.errors import InputError, RunError
from jsvc.schemas.runtime.lens_trials import AssessmentRow
from jsvc.service import connect, submit, validate

LAYERS, TOKENIZER = (1, 2, 3, 4), tiny.tokenizer()
LENS = tiny.random_lens(layers=LAYERS)


@pytest.fixture(autouse=True)
def units(monkeypatch, tmp_path):
    monkeypatch.setenv("JSVC_STORE", str(tmp_path / "results"))
    return without_replicas(monkeypatch)


@pytest.fixture
def spec(tmp_path, model_folder):
    return {
        "name": "check",
        "kind": "assess",
        "model": {"id": str(model_folder("llama")), "label": "tiny", "dtype": "float32"},
        "lens": str(tiny.save_lens(tmp_path / "lens.pt", LENS)),
        "items": write_task(tmp_path / "lens-eval-one.json", 16),
        "text": {"path": write_json(tmp_path / "texts.json", TEXTS), "limit": 3},
        "skip_first": 4,
        "measures": ["recall"],
    }


@pytest.fixture
def plain(spec):
    return Plain(spec["model"]["id"], None, tiny.VOCABULARY)


@torch.no_grad()
def run(plain, text):
    """The model's logits, and each block's output but the last's."""
    output = plain.model(torch.tensor([TOKENIZER(text).input_ids]), output_hidden_states=True)
    return output.logits[0, :, : tiny.VOCABULARY], [entry[0] for entry in output.hidden_states[1:-1]]


@torch.no_grad()
def readout(plain, states, matrix):
    return plain.model.lm_head(plain.norm(states @ matrix.T))[..., : tiny.VOCABULARY]


def values(measure, lens="lens"):
    rows = connect().execute(
        "SELECT task, layer, value FROM assessments WHERE lens = ? AND measure = ?", [lens, measure]
    )
    return {(task, layer): value for task, layer, value in rows.fetchall()}


def dropped():
    return dict(connect().sql("SELECT item, dropped FROM items WHERE job = 'check' AND dropped NOTNULL").fetchall())


@pytest.mark.parametrize("family", ["llama", "qwen3.5-wrapped", "gemma4", "gpt2"])
def test_ranks_are_those_of_the_models_own_head_on_the_output_of_block_l(family, spec, model_folder):
    submit(changed(spec, {"model.id": str(model_folder(family)), "items": {"path": spec["items"], "limit": 3}}))
    plain, expected = Plain(model_folder(family), None, tiny.VOCABULARY), {}
    words = [n for n in range(256) if TOKENIZER.decode([n]).isalnum()]
    for index, item in enumerate(json.loads(Path(spec["items"]).read_text())["items"][:3]):
        states, (word,) = run(plain, item["prompt"])[1], item["intermediates"]
        for lens, layer in ((lens, layer) for lens in ("lens", "logit") for layer in LAYERS):
            logits = readout(plain, states[layer][-1], LENS[layer] if lens == "lens" else torch.eye(tiny.WIDTH))
            best = logits[TOKENIZER.convert_tokens_to_ids([word, word.upper()])].max()
            expected[f"one/{index}", lens, layer] = 1 + int((logits[words] > best).sum())
    rows = connect().sql("SELECT item, condition, layer, rank FROM ranks").fetchall()
    assert {tuple(row[:3]): row[3] for row in rows} == expected


def test_recall_is_the_mean_of_tasks_of_items_of_words_at_the_layers_fixed_beforehand(spec, tmp_path):
    many = [{"prompt": f"{n} and", "intermediates": [*"abcd"[: 1 + n % 4], "too long"]} for n in range(9)]
    tasks = {"one": spec["items"], "many": write_json(tmp_path / "many.json", many)}
    submit(changed(spec, {"items": ..., "tasks": tasks, "recall": {"layers": [2, 4], "k": 12}}))
    by_hand = """SELECT format, avg(share) FROM (SELECT format, item, avg((best <= 12)::INT) AS share FROM (
        SELECT format, item, concept, min(rank) AS best FROM ranks WHERE condition = 'lens' AND layer IN {} GROUP BY ALL
    ) GROUP BY ALL) GROUP BY ALL"""
    found = values("recall")
    for layer, layers in ((-1, "(2, 4)"), (3, "(3)")):
        expected = dict(connect().sql(by_hand.format(layers)).fetchall())
        expected["*"] = np.mean([*expected.values()])
        assert {task: found[task, layer] for task in expected} == pytest.approx(expected) and 0 < expected["*"] < 1


def seeing_lens(plain, path, layer=2):
    """A lens that is solved for, to show each item's word."""
    items = json.loads(Path(path).read_text())["items"]
    states = torch.stack([run(plain, item["prompt"])[1][layer][-1] for item in items])
    rows = plain.rows[TOKENIZER.convert_tokens_to_ids([item["intermediates"][0] for item in items])]
    return {layer: (states.pinverse() @ (rows / plain.norm.weight.detach())).T}


def test_a_lens_that_sees_passes_and_one_that_always_shows_the_tasks_words_does_not(spec, plain, tmp_path):
    seeing = seeing_lens(plain, spec["items"])
    letters = plain.rows[TOKENIZER.convert_tokens_to_ids([*"bdfhkmpw"])]
    states = torch.stack(
        [run(plain, entry["prompt"])[1][2][-1] for entry in json.loads(Path(spec["items"]).read_text())["items"]]
    )
    constant = torch.outer(letters.pinverse().sum(1) / plain.norm.weight.detach(), states.pinverse().sum(1))
    lenses = {
        name: str(tiny.save_lens(tmp_path / f"{name}.pt", values))
        for name, values in (("sees", seeing), ("stuck", {2: constant}))
    }
    (record,) = submit(changed(spec, {"lens": ..., "lenses": lenses, "recall": {"k": 12}}))
    findings = record.models[0].findings
    assert (
        values("recall", "sees")["*", -1] == 1
        and values("recall", "stuck")["*", -1] > values("recall", "logit")["*", -1]
    )
    assert "sees: it sees these tasks." in findings
    assert any(line.startswith("stuck: take care") and "other items' words" in line for line in findings)


def test_the_best_of_many_layers_flatters_unrelated_words_too_and_the_verdict_is_not_fooled(spec, tmp_path):
    noise = {layer: matrix - torch.eye(tiny.WIDTH) for layer, matrix in LENS.items()}
    changes = {
        "lens": str(tiny.save_lens(tmp_path / "noise.pt", noise)),
        "items": write_task(tmp_path / "long.json", 40),
    }
    (record,) = submit(changed(spec, changes | {"recall": {"layers": "all"}}))
    real, unrelated = values("recall"), values("recall_unrelated")
    assert real["*", -1] > 0.3 and unrelated["*", -1] > max(0.3, 1.5 * max(unrelated["*", layer] for layer in LAYERS))
    assert any(line.startswith("lens: take care: its recall") for line in record.models[0].findings)


def test_items_are_read_and_dropped_by_the_papers_rules(spec, plain, tmp_path):
    prompts = [f"is {letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
    says = {prompt: TOKENIZER.decode([run(plain, prompt)[0][-1].argmax()]) for prompt in prompts}
    prompt, letter = next(pair for pair in says.items() if pair[1].isalpha() and pair[1].isascii())
    labels = [(["a"], letter + "nd"), (["a"], letter.swapcase()), (["a"], None), (["too long"], None)]
    tasks = {
        "facts": write_json(
            tmp_path / "f.json", [{"prompt": prompt, "intermediates": w, "target": t} for w, t in labels]
        ),
        "poetry": write_json(tmp_path / "p.json", [{"prompt": "a:\nb,\nc ", "intermediates": ["\N{SNOWMAN}", "d"]}]),
        "order-ops": write_json(tmp_path / "o.json", [{"prompt": "2 * 3 ", "intermediates": ["multiplication", 6]}]),
    }
    spec = changed(spec, {"items": ..., "tasks": tasks})
    (record,) = submit(spec)
    assert set(dropped()) == {"facts/1", "facts/3", "poetry/0"} and "not '\N{SNOWMAN}'" in dropped()["poetry/0"]
    assert any("no verdict" in line for line in record.models[0].findings)
    submit(spec | {"name": "all", "recall": {"correct_only": False, "trailing_space": "strip"}})
    read = "SELECT DISTINCT format, position, concept FROM ranks WHERE job = 'all' AND format != 'facts' ORDER BY ALL"
    assert connect().sql(read).fetchall() == [
        ("order-ops", 5, "6"),
        ("order-ops", 5, "multiplication"),
        ("poetry", 6, "d"),
    ]


def test_a_lens_that_overflows_gives_an_error_and_no_rank(spec, tmp_path):
    huge = tiny.save_lens(tmp_path / "huge.pt", {1: 1e30 * LENS[1]})
    with pytest.raises(RunError, match="beyond float32"):
        submit(spec | {"lens": str(huge), "items": {"path": spec["items"], "limit": 2}})
    assert not values("recall")


def test_the_curves_and_the_decomposition_are_those_of_the_valid_positions(spec, plain):
    submit(spec | {"measures": ["curves", "decomposition"], "decomposition": {"k": 4, "positions": 1000}})
    runs = [run(plain, text) for text in TEXTS[:3]]
    tokens, states = torch.cat([values[4:-1].argmax(1) for values, _ in runs]), [values[3][4:-1] for _, values in runs]
    logits = readout(plain, torch.cat(states), LENS[3])
    standard = (logits - logits.mean(1, keepdim=True)) / logits.std(1, correction=0, keepdim=True)
    expected = {
        "next_token": (logits.topk(10).indices == tokens[:, None]).any(1).float().mean(),
        "kurtosis": standard.pow(4).mean() - 3,
        "autocorrelation": autocorrelation(readout(plain, values, LENS[3]).argmax(1).tolist() for values in states),
        "variance_explained": decompose(torch.cat(states), Dictionary(plain.rows, LENS[3]), 4).explained[:, -1].mean(),
    }
    assert {name: values(name)["", 3] for name in expected} == pytest.approx(
        {k: float(v) for k, v in expected.items()}, abs=1e-4
    )
    a, b = ((plain.rows - plain.rows.mean(0)) @ LENS[layer] for layer in (1, 3))
    assert values("cka")["1", 3] == pytest.approx(
        float((a.T @ b).norm() ** 2 / (a.T @ a).norm() / (b.T @ b).norm()), 1e-4
    )
    for name in ("dimensions", "band", "occupancy", "variance_explained_random", "variance_excess"):
        assert set(values(name)) == {("", layer) for layer in LAYERS}


@pytest.mark.parametrize("option", [{}, {"centre": True, "fold_gain": True}])
def test_damage_is_how_far_deleting_the_drawn_words_moves_the_output(option, spec, plain, monkeypatch):
    monkeypatch.setattr("jsvc.prompts.words.Words.pool", (70, 71, 72))
    lens = {"source": spec["lens"], **option}
    (record,) = submit(spec | {"lens": lens, "measures": ["damage"], "damage": {"words": 3, "layers": [2]}})
    rows = (plain.rows - plain.rows.mean(0)) * plain.norm.weight.detach() if option else plain.rows
    span = (rows[70:73] @ LENS[2]).T
    clean = torch.cat([run(plain, text)[0][4:-1] for text in TEXTS[:3]]).log_softmax(1)
    with plain.blocks[2].register_forward_hook(lambda block, arguments, h: h - h @ span @ span.pinverse()):
        edited = torch.cat([run(plain, text)[0][4:-1] for text in TEXTS[:3]]).log_softmax(1)
    assert values("damage_kl")["", -1] == pytest.approx(float((clean.exp() * (clean - edited)).sum(1).mean()), 1e-3)
    assert values("damage_top1")["", -1] == pytest.approx(float((clean.argmax(1) != edited.argmax(1)).float().mean()))
    assert any("take care: deleting even random words" in line for line in record.models[0].findings)


def test_the_band_is_the_run_round_the_peak_before_the_output_takes_over():
    def band(autocorrelations, next_tokens):
        curves = {"autocorrelation": autocorrelations, "next_token": next_tokens}
        return suggest_band(
            [AssessmentRow(name, "", n, entry, 1) for name, values in curves.items() for n, entry in enumerate(values)]
        )

    assert band([0.6, 0.1, 0.5, 1.0, 0.7, 0.6, 2.0], [0, 0, 0, 0.1, 0.2, 0.6, 0.4]) == [2, 3, 4]
    assert band([0, -0.1], [0, 0]) == band([1, 1], [0.9, 0.9]) == []


def test_an_assessment_resumes_grows_and_refuses_to_be_altered(spec, tmp_path, units):
    spec = changed(spec, {"lens": ..., "lenses": {"a": spec["lens"]}})
    submit(spec)
    first = values("recall", "a")
    units.clear()
    submit(spec)
    assert not units
    submit(spec | {"measures": ["recall", "damage"]})
    assert [unit.items for unit in units] == [["the damage of a", "the damage of logit"]]
    other = str(tiny.save_lens(tmp_path / "other.pt", tiny.random_lens(1, LAYERS)))
    submit(changed(spec, {"lenses.b": other}))
    assert values("recall", "a") == first != values("recall", "b")
    for changes, message in (({"recall": {"k": 3}}, "recall.k changed"), ({"lenses.a": other}, "lenses.a .its matrix")):
        with pytest.raises(InputError, match=message):
            submit(changed(spec, changes))


def test_what_a_jpp_lens_learnt_from_is_left_out_for_every_lens(spec, tmp_path):
    fit = fit_spec(tmp_path, spec["model"]["id"], "jpp", passages=2)
    lenses, task = {"old": spec["lens"], "new": "job:jpp"}, fit["experts"]["tasks"]["one"]
    submit([fit, changed(spec, {"lens": ..., "lenses": lenses, "items": ..., "tasks": {"renamed": task}})])
    fitting = np.random.default_rng(0).permutation(20)[:10]
    assert dropped() == {f"renamed/{n}": "the lens 'new' learnt from it" for n in fitting}
    counts = "SELECT DISTINCT lens, n FROM assessments ORDER BY ALL"
    assert connect().sql(counts).fetchall() == [("logit", 10), ("new", 10), ("old", 10)]


def test_a_model_and_a_lens_are_enough(spec, monkeypatch):
    monkeypatch.setattr("jsvc.prompts.words.Words.spellings", lambda self, word, **_: (sum(word.encode()) % 256,))
    (plan,) = validate({key: spec[key] for key in ("name", "kind", "model", "lens")})
    assert plan["items"] == 48 and plan["prompts"]["two_hop_small"]["text"].endswith("for France)")
    assert plan["layers"] == {"assessed": [1, 2, 3, 4], "recall": [1, 2, 3, 4], "damage": [3, 4]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lens": ...}, "give either 'lens', or 'lenses'"),
        ({"lens": ..., "lenses": {"logit": "lens.pt"}}, "'logit' is the baseline"),
        ({"lens": ..., "lenses": {"r": "published:r"}}, "lenses.r: no published 'r' lens is known"),
        ({"tasks": {"a": "lens-eval-one.json"}}, "give either 'items', which is one task, or 'tasks'"),
        ({"recall": {"layers": [0]}}, "recall.layers: [0] needs layer 0, but the assessment has 1-4"),
        ({"items": {"bundled": "two_hop_small"}}, "no field 'intermediates'. Did you mean 'intermediate'?"),
        ({"items": ...}, "no item has an intermediate that is one token"),
        (
            {"items": {"path": "lens-eval-one.json", "position": "newline"}},
            "item 'one/0': it is read at its last newline",
        ),
        ({"measures": ["damage"], "skip_first": 99}, "text: no text has the 101 tokens"),
    ],
)
def test_bad_input_exits_2_before_anything_is_written(changes, message, spec, tmp_path):
    result = jsvc("submit", save(tmp_path, changed(spec, changes)))
    assert result.exit_code == 2 and message in result.stderr and not (tmp_path / "results").exists()
