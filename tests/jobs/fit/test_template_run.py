"""A fitted template lens equals its formula, however the work is cut up."""

from pathlib import Path

import pytest
import tiny
import torch
from in_process import without_replicas, write_json
from phrases import PHRASES, plain_templates, template_spec, texts
from plain import Plain
from safetensors import safe_open
from studies import changed

from jsvc.lens.files.lens_file import read_lens
from jsvc.schemas.errors import InputError, RunError
from jsvc.service import connect, submit
from jsvc.storage.store import Store


@pytest.fixture(autouse=True)
def units(monkeypatch, tmp_path):
    monkeypatch.setenv("JSVC_STORE", str(tmp_path / "results"))
    return without_replicas(monkeypatch)


@pytest.fixture
def spec(tmp_path, model_folder):
    return template_spec(tmp_path, model_folder("llama"))


def fitted(spec, **changes):
    (record,) = submit(changed(spec, changes))
    return torch.stack(list(read_lens(record.models[0].lens).matrices.values()))


def alike(found, expected):
    assert ((found - expected).norm(dim=-1) / expected.norm(dim=-1)).max() < 1e-3


@pytest.mark.parametrize("family", ["llama", "qwen3.5", "gpt2", "gpt-oss"])
def test_templates_equal_the_formula_worked_plainly(family, tmp_path, model_folder):
    items = texts(33)  # The phrases have unequal counts.
    spec = template_spec(tmp_path, model_folder(family), items, ridge=0.03)
    alike(fitted(spec), plain_templates(model_folder(family), items, 0.03))


def test_a_death_between_two_layers_files_more_texts_and_a_new_phrase_change_nothing(spec, units, monkeypatch):
    items = [*texts(), *({"text": f"{n} q", "phrase": "La Paz"} for n in range(4))]
    writing, names = Store.writing, []

    def die_at_the_fifth(store, job, name):
        names.extend([name] if name.startswith("states") else [])
        if len(names) == 5:
            raise KeyboardInterrupt
        return writing(store, job, name)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "writing", die_at_the_fifth)
        submit(spec | {"layers": "1-3", "unit_size": 20})
    write_json(Path(spec["items"]), items)
    units.clear()
    alike(fitted(spec, layers="1-3", group_size=2), plain_templates(spec["model"]["id"], items, layers=[1, 2, 3]))
    assert sum(len(trial.layers) for unit in units for trial in unit.trials) == 3 * len(items) - 4 * 20


def test_another_ridge_reads_no_text_again_and_a_changed_text_or_method_is_refused(spec, units):
    fitted(spec)
    units.clear()
    alike(fitted(spec, ridge=2.0), plain_templates(spec["model"]["id"], texts(), 2.0))
    assert not units
    with pytest.raises(InputError, match="method changed from 'template' to 'j'"):
        submit(spec | {"method": "j", "skip_first": 0})
    write_json(Path(spec["items"]), [texts()[0] | {"phrase": "Rome"}, *texts()[1:]])
    with pytest.raises(InputError, match="1 of the texts or their phrases have changed"):
        submit(spec)


def test_the_end_of_a_long_text_is_read_after_the_start_token_and_without_its_last_space(spec):
    write_json(Path(spec["items"]), [item | {"text": item["text"] + " "} for item in texts()])
    ends = [item | {"text": item["text"][-4:]} for item in texts()]
    alike(fitted(spec, max_tokens=5), plain_templates(spec["model"]["id"], ends))


def test_the_output_is_in_the_published_layout(spec, tmp_path):
    submit(spec | {"layers": [1, 4], "output": str(tmp_path / "out" / "templates.safetensors")})
    with safe_open(tmp_path / "out" / "templates.safetensors", "pt") as file:
        assert file.get_slice("templates").get_shape() == [2, 5, tiny.WIDTH] and file.metadata()["space"] == "raw"
        assert (file.get_tensor("layers").tolist(), file.get_tensor("word_ids").tolist()) == ([1, 4], [*range(5)])
    lines = (tmp_path / "out" / "template_words.txt").read_text(encoding="utf-8").splitlines()
    assert lines == [f"{row}\t{phrase}" for row, phrase in enumerate(PHRASES)]


def test_a_file_of_the_users_own_is_not_replaced_by_the_list_of_phrases(spec, tmp_path):
    (tmp_path / "cities_words.txt").write_text("Rome\n")
    with pytest.raises(InputError, match="won't be replaced"):
        submit(spec | {"output": str(tmp_path / "cities.safetensors")})


def test_texts_that_are_all_the_same_give_no_lens_of_rounding_errors(spec):
    write_json(Path(spec["items"]), [item | {"text": "abc"} for item in texts(15)])
    with pytest.raises(RunError, match="all texts have the same last state"):
        submit(spec)


def test_a_phrase_that_its_own_rows_never_mention_is_warned_of(spec):
    rows = [{"about": phrase, "text": "In Rome or New York"} for phrase in PHRASES]
    items = {"path": write_json(Path(spec["items"]), rows), "occurrences": {"of": ["{about}"]}}
    assert "3 phrases have no text" in submit(spec | {"items": items, "layers": 2})[0].warnings[0]


def test_texts_are_found_in_a_corpus_and_too_few_are_warned_of(spec):
    corpus = [{"text": f"{n} went to New York, {n} ate ice cream in Rome."} for n in range(52)]
    items = {"path": write_json(Path(spec["items"]), [*corpus, {"text": "To São Paulo"}])}
    (record,) = submit(spec | {"items": items | {"occurrences": {"of": PHRASES}}, "layers": 2})
    assert read_lens(record.models[0].lens).phrases == ("New York", "ice cream", "Rome", "São Paulo")
    absent, few = record.warnings
    assert "get no template: ['New Delhi']" in absent and "1 of 4 phrases have under 50" in few and "Paulo (1)" in few


@pytest.mark.parametrize(
    ("changes", "items", "message"),
    [
        ({"skip_first": 2}, None, "'skip_first' has no use"),
        ({"method": "j", "ridge": 1.0}, None, "'ridge' is only for"),
        ({}, [{"text": "a"}], "no field 'phrase'.*occurrences"),
        ({}, [{"text": "a", "phrase": " "}], "phrase is empty"),
        ({}, [{"text": "a", "phrase": "x"}, {"text": "", "phrase": "y"}], r"only \['x'\] has texts"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(changes, items, message, tmp_path, model_folder):
    with pytest.raises(InputError, match=message):
        submit(template_spec(tmp_path, model_folder("llama"), items, **changes))
    assert not (tmp_path / "results").exists()


def test_an_assessment_ranks_the_same_phrases_under_every_lens_and_leaves_out_the_texts_of_the_fit(spec, tmp_path):
    lens, held_out = tiny.save_lens(tmp_path / "j.pt", tiny.random_lens()), texts(20, seed=1)
    assessment = {"name": "check", "kind": "assess", "model": spec["model"], "layers": [2, 3], "recall": {"k": 1}}
    assessment |= {"lenses": {"templates": "job:phrases", "j": str(lens)}, "measures": ["recall", "damage"]}
    _, record = submit([spec, assessment | {"items": write_json(tmp_path / "new.json", held_out + texts(3))}])
    assert any("3 of 23 items are left out" in line for line in record.models[0].findings)
    ranks = connect().sql("SELECT condition, item, rank FROM ranks WHERE layer = 2").fetchall()
    plain, tokenizer = Plain(spec["model"]["id"], tiny.random_lens(), tiny.VOCABULARY), tiny.tokenizer()
    (templates,) = plain_templates(spec["model"]["id"], texts(), layers=[2])
    firsts = [tokenizer(phrase[0], add_special_tokens=False).input_ids[0] for phrase in PHRASES]
    for n, item in enumerate(held_out):
        state, row = plain.forward(tuple(tokenizer(item["text"]).input_ids), None).states[2][-1], n % 5
        scores = {"templates": torch.cosine_similarity(state, templates), "j": plain.lens_scores(2, state)[firsts]}
        for name, score in scores.items():
            tied_and_listed_before = name == "j" and item["phrase"] == "New Delhi"
            assert (name, f"new/{n}", 1 + int((score > score[row]).sum()) + tied_and_listed_before) in ranks
    assert len(ranks) == 3 * len(held_out)
