import json
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
import transformers
from in_process import TEXTS, fit_spec, without_replicas, write_json
from plain import Plain
from studies import changed, jsvc, save

from jsvc.jobs.resources.stored_sums import StoredSums
from jsvc.lens.files.lens_file import read_lens
from jsvc.schemas.errors import InputError, RunError
from jsvc.schemas.runtime.hardware import Node
from jsvc.service import connect, submit
from jsvc.storage.store import Store


@pytest.fixture(autouse=True)
def units(monkeypatch, tmp_path):
    monkeypatch.setenv("JSVC_STORE", str(tmp_path / "results"))
    return without_replicas(monkeypatch)


@pytest.fixture
def spec_for(tmp_path, model_folder):
    return lambda method, passages=4: fit_spec(tmp_path, model_folder("llama"), method, passages)


def fitted(spec, **changes):
    (record,) = submit(changed(spec, changes))
    lens = read_lens(record.models[0].lens)
    return torch.stack([lens.matrix(layer) for layer in lens.matrices]), lens.recipe


def alike(one, other):
    torch.testing.assert_close(one, other, atol=1e-5, rtol=0)


@pytest.mark.parametrize("method", ["j", "r", "jpp"])
def test_groups_units_and_a_death_between_two_layers_files_change_nothing(method, spec_for, units, monkeypatch):
    spec = spec_for(method) | {"layers": "1-3"}
    expected, _ = fitted(spec, name="whole", unit_size=4)
    writing, names = Store.writing, []

    def die_at_the_fifth(store, job, name):
        names.extend([name] if name.startswith("sums") else [])
        if len(names) == 5:
            raise KeyboardInterrupt
        return writing(store, job, name)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "writing", die_at_the_fifth)
        submit(spec)
    for path in Path(Store().address, "_jobs", method).glob("*.safetensors"):
        with pytest.raises(InputError, match="not a lens"):
            read_lens(path)
    units.clear()
    alike(fitted(spec, group_size=2)[0], expected)
    again = [(unit.items, unit.trials[0].layers) for unit in units if hasattr(unit.trials[0], "layers")]
    assert sorted(again) == [
        (["1"], (2,)),
        (["1"], (3,)),
        (["2"], (1, 2)),
        (["2"], (3,)),
        (["3"], (1, 2)),
        (["3"], (3,)),
    ]
    units.clear()
    alike(fitted(spec)[0], expected)
    assert not units


def test_more_passages_extend_a_fit_whose_standard_error_is_that_of_their_mean(spec_for):
    spec = spec_for("r", 3)
    singles = torch.stack([fitted(spec, name=f"s{n}", **{"items.limit": 1, "items.offset": n})[0] for n in range(3)])
    fitted(spec, **{"items.limit": 2})
    whole, recipe = fitted(spec)
    alike(whole, singles.mean(0))
    errors = (singles.var(0).sum((1, 2)) / 3).sqrt() / whole.norm(dim=(1, 2))
    assert list(recipe["standard_errors"].values()) == pytest.approx(errors.tolist(), abs=1e-4)


@pytest.mark.parametrize(("target", "layer"), [("last", 5), ("penultimate", 4), (3, 3)])
def test_all_is_the_layers_below_the_target(target, layer, spec_for):
    matrices, recipe = fitted(spec_for("j", 1), target=target, layers="all")
    assert (len(matrices), recipe["target"]) == (layer, layer)


def test_a_fit_stops_at_the_first_look_that_meets_its_tolerance_however_it_is_cut_up(spec_for, units):
    spec = spec_for("j", 30)
    eight, twelve = (fitted(spec, name=f"n{n}", **{"items.limit": n}) for n in (8, 12))
    errors = [max(recipe["standard_errors"].values()) for _, recipe in (eight, twelve)]
    matrices, recipe = fitted(spec, tolerance=sum(errors) / 2, unit_size=5)
    assert errors[0] > errors[1] and recipe["n_prompts"] == 12
    alike(matrices, twelve[0])
    assert connect().sql("SELECT count(*) FROM items WHERE job = 'j' AND dropped LIKE '%after 12%'").fetchall() == [
        (18,)
    ]
    units.clear()
    (record,) = submit(spec | {"tolerance": sum(errors) / 2})
    assert (record.trials, record.trials_done, units) == (12, 12, [])
    (record,) = submit(changed(spec, {"tolerance": 0.001, "items.limit": 14}))
    assert record.trials_done == 14 and "has not converged" in record.models[0].findings[1]


def test_the_experts_pool_to_the_r_lens_weighted_by_positions_and_the_lens_is_their_mixture(spec_for):
    spec, counts = spec_for("jpp"), [len(text) - 4 for text in TEXTS[:4]]
    matrices, recipe = fitted(spec, **{"experts.clusters.min_positions": 30})
    singles = [fitted(spec_for("r", 1), name=f"s{n}", **{"items.offset": n})[0] for n in range(4)]
    weighted = sum(count * matrix for count, matrix in zip(counts, singles, strict=True)) / sum(counts)
    sums, small = StoredSums(Store(), "jpp", "tiny", [2, 3]), 0
    for index, layer in enumerate([2, 3]):
        totals, positions = sums.totals(layer)
        assert positions.sum() == sum(counts) and len(set(counts)) > 1
        alike(totals.sum(0) / positions.sum(), weighted[index])
        experts = [total / n if n >= 30 else weighted[index] for total, n in zip(totals, positions, strict=True)]
        mixture, small = recipe["weights"][str(layer)], small + int((positions < 30).sum())
        alike(matrices[index], sum(w * matrix for w, matrix in zip(mixture["weights"], experts, strict=True)))
        assert mixture["hit_rate"] >= max(mixture["start_hit_rates"])
    assert 0 < small < 6


def test_the_split_is_the_authors_and_the_recorded_hit_rate_is_the_lenss_own(spec_for):
    spec = changed(spec_for("jpp"), {"experts.recall": {"k": 30, "vocabulary": "all"}})
    matrices, recipe = fitted(spec)
    plain, tokenizer = Plain(spec["model"]["id"], None, tiny.VOCABULARY), tiny.tokenizer()
    generator, rates = np.random.default_rng(0), []
    for _, path in sorted(spec["experts"]["tasks"].items()):
        items, hits = json.loads(Path(path).read_text())["items"], []
        for index in generator.permutation(len(items))[: len(items) // 2]:
            ids, (word,) = torch.tensor([tokenizer(items[index]["prompt"]).input_ids]), items[index]["intermediates"]
            state = plain.model(ids, output_hidden_states=True).hidden_states[3][0, -1]
            logits = plain.model.lm_head(plain.norm(matrices[0] @ state))[: tiny.VOCABULARY]
            hits.append(bool((logits > logits[tokenizer.convert_tokens_to_ids([word, word.upper()])].max()).sum() < 30))
        rates.append(np.mean(hits))
    assert len(recipe["learnt_from"]) == 15 and 0 < np.mean(rates) < 1
    assert recipe["weights"]["2"]["hit_rate"] == pytest.approx(np.mean(rates), abs=1e-5)


def test_a_jpp_fit_grows_under_its_clusters_and_learns_new_weights_from_the_same_sums(spec_for, units):
    spec = spec_for("jpp")
    pinned = {"experts.clusters.items": spec["items"] | {"limit": 3}}
    fitted(spec, **{"items.limit": 3})
    grown, recipe = fitted(spec)
    alike(grown, fitted(spec, name="pinned", **pinned)[0])
    assert (recipe["n_prompts"], recipe["clusters"]["passages"]) == (4, 3)
    units.clear()
    assert len(fitted(spec, **{"experts.held_out": 0.8})[1]["learnt_from"]) == 6
    assert {type(unit.trials[0]).__name__ for unit in units} == {"LabelledPrompt", "MixingTrial"}
    with pytest.raises(InputError, match=r"experts\.clusters\.count changed from 3 to 4"):
        fitted(spec, **{"experts.clusters.count": 4})


def test_a_jpp_fit_with_nothing_to_learn_from_ends_before_its_first_backward_pass(spec_for, tmp_path, units):
    task = write_json(tmp_path / "hard.json", [{"prompt": "a", "intermediates": ["b"], "target": "\N{SNOWMAN}"}])
    with pytest.raises(InputError, match="gets every item wrong"):
        fitted(spec_for("jpp"), **{"experts.tasks": {"hard": task}})
    assert [unit.name for unit in units] == ["clusters", "items-0"]


def test_a_passage_that_is_set_aside_leaves_no_lens(tmp_path):
    folder = tiny.save_model(tmp_path / "model", tiny.FAMILIES["llama"]())
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model.model.embed_tokens.weight.data[tiny.tokenizer().convert_tokens_to_ids("3")] = torch.nan
    model.save_pretrained(folder)
    with pytest.raises(RunError, match="not finite"):
        submit(fit_spec(tmp_path, folder) | {"output": str(tmp_path / "lens.safetensors")})
    assert not list(tmp_path.rglob("lens*.safetensors")) and Store().record("j").trials_done == 2


def outline(folder, config):
    """A model without weights, which is enough to plan with."""
    config.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


def test_a_jpp_fit_of_31b_parameters_is_planned_on_a_pair_of_48_gb_cards(spec_for, tmp_path, monkeypatch):
    config = transformers.Gemma4TextConfig(
        **{"vocab_size": 262144, "hidden_size": 5376, "intermediate_size": 21504, "num_hidden_layers": 60},
        **{"num_attention_heads": 32, "num_key_value_heads": 16, "head_dim": 256, "global_head_dim": 512},
        **{"num_global_key_value_heads": 4, "attention_k_eq_v": True, "hidden_size_per_layer_input": 0},
    )
    node = Node("", "a6000s", 32, 128 * 10**9, cards=4, card_memory=48 * 10**9)
    monkeypatch.setattr("jsvc.service.driver.preflight.this_machine", lambda: node)
    changes = {"model": outline(tmp_path / "31b", config), "layers": "all", "experts.clusters": ...}
    result = jsvc("submit", save(tmp_path, changed(spec_for("jpp"), changes)), "--dry-run", "--json")
    (plan,) = json.loads(result.stdout)
    (stage,) = plan["stages"]
    assert 60e9 < stage["weight_bytes"] < 63e9 and stage["device_bytes"] < 0.9 * 48e9
    assert (stage["parallel"], stage["devices"], stage["replicas"]) == ("tensor", 2, 2)
    assert "in 8 groups (0-7; 8-15;" in plan["warnings"][0] and "7.4 GB of main memory" in plan["warnings"][0]


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        ("j", {"skip_first": 60}, "items: no text has the 62 tokens that skip_first 60 needs"),
        ("r", {"model": "gpt2"}, "method: the family 'gpt2' has no published R rule"),
        ("jpp", {"model": "mixtral", "rules": "extended"}, "method: the family 'mixtral' has no R rule"),
        ("jpp", {"experts": ...}, "J++ learns its experts' weights from labelled items"),
        ("jpp", {"method": "r"}, "'experts' is only for `method: jpp`"),
        ("jpp", {"experts.tasks.one": "gone.json"}, "experts: tasks: one: can't read"),
        ("jpp", {"experts.tasks.one": "texts.json"}, "item 'one/0': there is no field 'prompt'"),
        (
            "jpp",
            {"experts.clusters.count": 64, "items.limit": 1},
            "clusters.count is 64, and the text has 16 positions",
        ),
        ("jpp", {"experts.recall": {"k": 500}}, "every token would be a hit"),
    ],
)
def test_bad_input_exits_2_before_anything_is_written(method, changes, message, spec_for, tmp_path):
    if family := changes.get("model"):
        config = tiny.FAMILIES["gpt2"]() if family == "gpt2" else transformers.MixtralConfig(**tiny.COMMON)
        changes = changes | {"model": outline(tmp_path / family, config)}
    result = jsvc("submit", save(tmp_path, changed(spec_for(method), changes)))
    assert result.exit_code == 2 and message in result.stderr and not (tmp_path / "results").exists()


def test_gpt2_is_fitted_under_our_extension_of_the_rules_on_request(tmp_path, model_folder):
    _, recipe = fitted(fit_spec(tmp_path, model_folder("gpt2"), "jpp"), rules="extended")
    assert recipe["rules"] == "extended" and len(recipe["weights"]["3"]["weights"]) == 3
