"""`calibrate`, from a spec to its two jobs. Most scores are simulated, so that the truth is known."""

import json

import pytest
from simulated import PLANTED, SimulatedRunner, spec_of
from studies import jsvc, save

from jsvc.service import InputError, calibrate, regrade, report, status, submit

FEW = {"clusters": 48, "k": (3, 4), "layers": (1, 2)}


def run(lab, runner, confirm=True, **fields):
    return calibrate(spec_of(lab, **FEW | fields), lab.store, runner=runner, confirm=confirm)


def groups(lab, job):
    return {item[:-1] for (item,) in lab.rows(f"SELECT DISTINCT item FROM scores WHERE job = '{job}'")}


def test_the_best_setting_within_the_limit_is_registered_and_confirmed_on_other_clusters(lab):
    runner = SimulatedRunner({PLANTED: -1.5, "k=6 layers=4": -4}, kl={"k=6 layers=4": 0.9})
    result = calibrate(spec_of(lab), lab.store, runner=runner)
    search, confirmation = result.search, result.confirmation
    assert (result.chosen, result.confirmed) == (PLANTED, True)
    searched, held_out = groups(lab, "job-search"), groups(lab, "job-confirm")
    assert len(searched) == len(held_out) == 48 and searched.isdisjoint(held_out)

    fates = {one.effect.setting: one.fate for one in search.search.settings}
    assert len(fates) == 30 and fates["k=6 layers=4"] == "dropped early: harm is over its limit"
    assert search.trials == search.trials_done < 0.5 * 30 * 2 * 96
    assert {(row.registration, row.threshold) for row in search.contrasts} == {("exploratory", None)}
    in_the_table = {row.setting: row for row in search.contrasts if row.contrast == "specific"}
    for effect in (one.effect for one in search.search.settings):
        assert (effect.n, effect.low) == (in_the_table[effect.setting].n, in_the_table[effect.setting].low)

    effect, harm = confirmation.contrasts
    assert (effect.setting, effect.dose, effect.rule, effect.verdict, effect.n) == (PLANTED, 3, "< 0", "met", 96)
    assert (effect.registration, effect.threshold, effect.fresh_n, harm.rule) == ("registered", 0.05, None, "< 0.5")
    (version,) = json.loads((lab.folder / "job-confirm.registration.json").read_text())["versions"]
    assert version["trials_stored"] == 0 and len(version["design"]["conditions"]) == 2
    assert search.search.items_needed == 20  # So large an effect needs only the ten clusters of any verdict.

    page = report(["job-search", "job-confirm"], lab.store).read_text()
    assert all(words in page for words in ("Exploratory: a search of 30", "Confirmed:", "Doses: ", "dropped early"))


def test_no_setting_qualifies_is_a_result_and_leaves_the_held_out_items_unused(lab):
    everywhere = dict.fromkeys((f"k={k} layers={layer}" for k in (3, 4) for layer in (1, 2)), 2.0)
    contrasts = spec_of(lab)["contrasts"] | {
        "specific": {"of": "ablated - control", "metric": "answer.logprob", "expect": "< 0"}
    }
    result = run(lab, SimulatedRunner(everywhere), contrasts=contrasts)
    assert (result.chosen, result.confirmation, result.search.state) == (None, None, "done")
    assert "No setting qualifies." in result.search.models[0].findings and len(groups(lab, "job-search")) == 12
    assert not list(lab.folder.glob("*.registration.json"))


def test_an_effect_that_the_held_out_items_lack_is_not_confirmed(lab):
    assert run(lab, SimulatedRunner({PLANTED: -3}), confirm=False).confirmation is None
    result = run(lab, SimulatedRunner())
    assert (result.chosen, result.confirmed) == (PLANTED, False)
    assert result.confirmation.models[0].findings[0].startswith("Not confirmed: 'specific' at k=3 layers=2 is ")


def test_an_interrupted_calibration_runs_each_trial_once_and_decides_as_a_whole_one_does(lab, tmp_path):
    effects, first = (
        {PLANTED: -1.2, "k=4 layers=1": -1},
        SimulatedRunner({PLANTED: -1.2, "k=4 layers=1": -1}, stop_after=220),
    )
    with pytest.raises(KeyboardInterrupt):
        run(lab, first, unit_size=4)
    assert status("job-search", lab.store).provisional
    resumed = run(lab, second := SimulatedRunner(effects), unit_size=4)
    assert run(lab, third := SimulatedRunner(), unit_size=4).search.search == resumed.search.search and not third.keys
    lab.store = tmp_path / "whole"
    whole = run(lab, alone := SimulatedRunner(effects), unit_size=4)
    assert sorted(first.keys + second.keys) == sorted(alone.keys) and whole.search.search == resumed.search.search


def test_the_held_out_items_are_tested_once_and_never_searched_on(lab):
    run(lab, SimulatedRunner({PLANTED: -2}))
    held_out = groups(lab, "job-confirm")
    with pytest.raises(InputError, match=r"now chooses k=5 layers=2, .* another test of the held-out items"):
        run(lab, SimulatedRunner({"k=5 layers=2": -9}), k=(3, 4, 5))
    (lab.folder / "job-confirm.registration.json").unlink()
    with pytest.raises(InputError, match=r"have been used, and their registration .* is missing"):
        run(lab, SimulatedRunner(), k=(3, 4, 5))
    run(lab, SimulatedRunner(), confirm=False, clusters=60, calibrate={"share": 0.9})
    assert len(groups(lab, "job-search") - held_out) == len(groups(lab, "job-search")) > 24


def test_only_the_chosen_settings_damage_counts_and_all_that_is_doubtful_is_told(lab):
    usual, reference = spec_of(lab)["contrasts"], "ablated[k=4 layers=2]"
    contrasts = usual | {
        "specific": usual["specific"] | {"of": f"ablated - {reference}"},
        "lost": {"of": "ablated - control", "metric": "answer.logprob"},
        "fixed": "ablated[k=4 layers=1] - control",
    }
    fields = {"contrasts": contrasts, "filters": {"hard": {"incorrect": "ablated[k=3 layers=1]"}}, "clusters": 60}
    fields["calibrate"] = {"effect": "specific", "damage": {"harm": "< 0.5", "lost": "< 1"}}
    submit(spec_of(lab, clusters=60, k=[3], layers=[1]), lab.store, runner=SimulatedRunner())
    result = run(lab, SimulatedRunner({PLANTED: -3}, kl={"k=4 layers=2": 9}), **fields)
    assert (result.chosen, result.confirmed) == (PLANTED, True)
    assert "its rule '< 1' does not limit" in result.search.warnings[-1]
    assert "contrasts.fixed is left out" in result.confirmation.warnings[-1]
    assert "But an earlier job used" in result.confirmation.models[0].findings[1]


def test_a_condition_that_pairs_with_no_setting_is_refused(lab):
    conditions = spec_of(lab)["conditions"] | {"other": {"edit": "steer", "words": "b", "strength": {"vary": [0.5]}}}
    with pytest.raises(InputError, match=r"'other\[strength=0.5\]' goes with no setting of 'specific'"):
        run(lab, SimulatedRunner(), conditions=conditions)


def test_a_search_of_text_is_regraded_under_its_spec_and_then_decided_anew(lab):
    formats = {"raw": {"template": "{prompt}", "chat": False, "max_new_tokens": 2}}
    spec = spec_of(
        lab, clusters=20, k=[1, 2], layers=[2], formats=formats, contrasts={"x": "ablated - control"}, calibrate=None
    )
    spec |= {"kind": "generate", "grade": {"gold": "{answer}", "by": "text"}}
    del spec["candidates"]
    calibrate(spec, lab.store, confirm=False)
    spec["grade"]["gold"] = "{other_answer}"
    assert "calibrate` again" in regrade("job-search", lab.store, spec).record.warnings[-1]
    assert calibrate(spec, lab.store, confirm=False).search.search.settings


def test_the_command_searches_the_windows_of_a_sweep_on_a_real_engine_after_the_jobs_above_it(lab):
    conditions = {
        "clean": {},
        "pushed": {"edit": "steer", "words": "{answer}", "strength": {"vary": [0, 2]}, "layers": {"window": 2}},
        "control": [{"edit": "matched_random", "of": "pushed"}],
    }
    contrasts = {
        "gain": {"of": "pushed - control", "metric": "answer.logprob", "expect": "> 0"},
        "onset": {"of": "pushed - clean", "metric": "answer.logprob", "stat": "onset"},
    }
    spec = spec_of(lab, clusters=20, conditions=conditions, contrasts=contrasts, calibrate=None, lens="job:lens")
    fit = {"name": "lens", "kind": "fit", "model": spec["model"], "items": {"bundled": "passages", "limit": 1}}
    path = lab.folder / "two.yaml"
    path.write_text("\n---\n".join(map(json.dumps, [fit | {"layers": "2-4", "max_tokens": 24}, spec])))
    shown = jsvc("calibrate", path, "--store", lab.store)
    assert shown.exit_code == 0, shown.output
    for words in ("strength=0 layers=2-3", "no clear effect", "It chose strength=2 layers=", "Confirmed:", "no limit"):
        assert words in shown.stdout
    as_json = json.loads(jsvc("calibrate", path, "--store", lab.store, "--json").stdout)
    assert as_json["confirmed"] and [row["setting"] for row in as_json["confirmation"]["contrasts"]] == [
        as_json["chosen"]
    ]
    assert "The setting was chosen on other items" in report("job-confirm", lab.store).read_text()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"conditions": {"ablated": {"edit": "ablate_top"}, "control": {}}}, "nothing to search"),
        (
            {"contrasts": {"specific": {"of": "ablated - control", "expect": "< 0.5"}}, "calibrate": None},
            "no difference at all",
        ),
        (
            {"contrasts": {"a": "ablated - control", "b": "ablated"}, "calibrate": {"damage": {"b": "> 60"}}},
            "points are 0.6",
        ),
        ({"clusters": 18}, "18 clusters of items give 9 to search on and 9 to hold out"),
        ({"calibrate": {"damage": {"harn": "< 1"}}}, "calibrate: 'harn' is not a contrast. Did you mean 'harm'"),
        ({"calibrate": {"damage": {"harm": "0.5"}}}, "calibrate.damage.harm: '0.5' is not a rule"),
        ({"calibrate": {"effect": "harm"}}, "no value of 'harm' means 'no difference'"),
        ({"calibrate": None, "contrasts": {"a": "ablated - control", "b": "control - ablated"}}, "Choose from: a, b"),
        ({"calibrate": {"damage": {"specific": "< 1"}}}, "both the effect and damage"),
    ],
)
def test_a_calibration_that_cannot_be_made_is_refused_before_anything_runs(lab, fields, message):
    refused = jsvc("calibrate", save(lab.folder, spec_of(lab, **FEW | fields)), "--store", lab.store)
    assert refused.exit_code == 2 and message in refused.output and not lab.store.exists()


def test_init_names_the_command_that_its_example_needs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert " calibrate calibrate.yaml" in jsvc("init", "calibrate").stderr


def test_submit_says_that_it_holds_nothing_out(lab):
    (record,) = submit(spec_of(lab, clusters=2, k=[1], layers=[1]), lab.store, runner=SimulatedRunner())
    assert any("ignores 'calibrate'" in warning for warning in record.warnings)
