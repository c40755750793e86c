"""`regrade` and `register`, on copies of a study that has run."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from studies import changed, jsvc, plain_rows, save, snapshot

from jsvc.service import connect, submit
from jsvc.storage.store import Store

pytestmark = pytest.mark.usefixtures("without_ray")

GRADES = "item, format, condition, seed, answer, gold, correct, grade_fingerprint"


@pytest.fixture
def store(finished, tmp_path):
    return shutil.copytree(finished.store, tmp_path / "results")


def estimates(store):
    return connect(store).sql("FROM contrasts").fetchall()


def test_regrading_mends_grades_and_results_without_torch_a_tokenizer_or_ray(finished, store):
    opened = Store(store)
    file = opened.files("generations")[0]
    rows = [row | {"correct": not row["correct"]} for row in opened.fragment(file).to_table().to_pylist()]
    opened.commit("generations", "study", "tiny/llama", Path(file.path).stem, rows)
    opened.replace("contrasts", "study", {})
    program = "import sys; sys.modules.update(torch=None, ray=None, transformers=None, tokenizers=None)"
    program += "; from jsvc.service.cli import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", program, "regrade", "study", "--store", store], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, f"study: graded 96 trials again, and {len(rows)} changed.\n")
    assert result.stdout == finished.result.stdout
    assert plain_rows(store, "*") == plain_rows(finished.store, "*") and estimates(store) == estimates(finished.store)


def test_a_changed_grade_is_refused_until_the_job_is_regraded_under_it(finished, store, tmp_path):
    path = save(tmp_path, changed(finished.spec, {"grade.by": "choice"}))
    assert "jsvc regrade study --spec" in jsvc("submit", path, "--store", store).stderr
    assert jsvc("regrade", "study", "--spec", path, "--store", store).exit_code == 0
    rows = plain_rows(store, "gold, answer, correct")
    assert {gold for gold, *_ in rows} == set("ETAOIN") and all(right == (a == gold) for gold, a, right in rows)
    regraded = estimates(store)
    assert jsvc("submit", path, "--store", store).exit_code == 0 and estimates(store) == regraded

    jsvc("regrade", "study", "--spec", save(tmp_path, finished.spec), "--store", store)
    assert plain_rows(store, GRADES) == plain_rows(finished.store, GRADES)
    assert estimates(store) == estimates(finished.store) != regraded


def with_items(finished, folder, old, new):
    (folder / "edited.jsonl").write_text(Path(finished.spec["items"]["path"]).read_text().replace(old, new, 1))
    return changed(finished.spec, {"items.path": "edited.jsonl"})


def test_a_mended_gold_answer_stays_mended(finished, store, tmp_path):
    path = save(tmp_path, with_items(finished, tmp_path, '"o"', '"u"'))
    jsvc("regrade", "study", "--spec", path, "--store", store)
    jsvc("regrade", "study", "--store", store)
    assert {gold for item, gold in plain_rows(store, "item, gold") if item == "q3"} == {"u"}
    assert jsvc("submit", path, "--store", store).exit_code == 0


def test_a_regrade_that_is_cut_short_leaves_no_estimates_and_is_finished_by_another(
    finished, store, tmp_path, monkeypatch
):
    path, commit = save(tmp_path, changed(finished.spec, {"grade.by": "choice"})), Store.commit

    def once(self, table, *arguments):
        commit(self, table, *arguments)
        if table == "generations":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Store, "commit", once)
        assert jsvc("regrade", "study", "--spec", path, "--store", store).exit_code == 130
    assert estimates(store) == [] and jsvc("submit", path, "--store", store).exit_code == 2
    jsvc("regrade", "study", "--store", store)
    assert len(estimates(store)) == 1 and {gold for (gold,) in plain_rows(store, "gold")} == set("ETAOIN")


def test_a_regrade_that_cannot_be_right_changes_nothing(finished, store, tmp_path):
    before = snapshot(store)
    for spec, message in (
        (changed(finished.spec, {"grade.by": "number"}), "grade.gold, item 'q0': the gold answer 'e'"),
        (changed(finished.spec, {"grade": ...}), "no 'grade'"),
        (changed(finished.spec, {"name": "stud"}), "the spec has no job 'study'"),
        (with_items(finished, tmp_path, "3: why", "3: how"), "the field 'question' of item 'q3' has changed"),
    ):
        result = jsvc("regrade", "study", "--spec", save(tmp_path, spec), "--store", store)
        assert result.exit_code == 2 and message in result.stderr
    assert "Did you mean 'study'" in jsvc("regrade", "stdy", "--store", store).stderr
    with Store(store).hold("study"):
        assert "is being run" in jsvc("regrade", "study", "--store", store).stderr
    assert snapshot(store) == before


RULES = {"contrasts": {"specific": {"of": "raw.ablated - raw.control", "expect": "< 0.9", "confirmatory": True}}}


def register_before_the_run(path, store):
    """The copied job is made to have begun now."""
    result = jsvc("register", path, "--store", path.parent / "empty")
    assert result.exit_code == 0 and "after results" not in result.stdout
    record = Store(store).record("study")
    record.created = type(record).model_fields["created"].default_factory()
    Store(store).save_record(record)


def standings(path, store):
    (record,) = submit(path, store)
    assert dict(connect(store).sql("SELECT contrast, registration FROM contrasts").fetchall()) == {
        entry.contrast: entry.registration for entry in record.contrasts
    }
    return record.registration.standing, [entry.registration for entry in record.contrasts], record.registration.changes


def test_a_run_is_exploratory_registered_or_amended(finished, store, tmp_path):
    spec = changed(finished.spec, RULES)
    path = save(tmp_path, spec)
    assert standings(path, store) == ("exploratory", ["exploratory"], [])
    register_before_the_run(path, store)
    assert standings(save(tmp_path, spec | {"unit_size": 3}), store) == ("registered", ["registered"], [])
    shown = jsvc("status", "study", "--store", store).stdout
    assert "Registered 2" in shown and "after results" not in shown and " < 0.9 " in shown and " met " in shown

    added = save(tmp_path, changed(spec, {"contrasts.new": "chat.clean"}))
    assert standings(added, store) == ("amended", ["registered", "exploratory"], ["contrasts.new was added"])
    eased = save(tmp_path, changed(spec, {"contrasts.specific.expect": "< 1"}))
    assert standings(eased, store) == (
        "amended",
        ["amended"],
        ["contrasts.specific.expect changed from '< 0.9' to '< 1'"],
    )
    assert "changed from '< 0.9' to '< 1'" in jsvc("status", "study", "--store", store).stdout
    _, contrasts, changes = standings(save(tmp_path, changed(spec, {"items.limit": 11})), store)
    assert contrasts == ["amended"] and {entry.split()[0] for entry in changes} == {
        "items.limit",
        "items.count",
        "items.hash",
    }


def test_a_changed_grade_amends_a_registered_job(finished, store, tmp_path):
    register_before_the_run(path := save(tmp_path, finished.spec), store)
    submit(path, store)
    save(tmp_path, changed(finished.spec, {"grade.by": "choice"}))
    result = jsvc("regrade", "study", "--spec", path, "--store", store)
    assert "Amended since" in result.stdout and "grade.by changed from 'text' to 'choice'" in result.stdout
    assert connect(store).sql("SELECT registration FROM contrasts").fetchall() == [("amended",)]


@pytest.mark.parametrize("against", ["results", "empty"])
def test_registering_after_results_is_said_whatever_store_it_was_made_against(finished, store, tmp_path, against):
    result = jsvc("register", path := save(tmp_path, finished.spec), "--store", tmp_path / against)
    assert ("after results existed" in result.stdout) == (against == "results")
    assert "after results existed" in jsvc("submit", path, "--store", store).stdout


def test_a_registration_holds_in_another_clone_and_is_never_overwritten(finished, tmp_path):
    (first := tmp_path / "first").mkdir()
    shutil.copytree(finished.spec["model"]["id"], first / "model")
    for name in ("lens.pt", "items.jsonl"):
        shutil.copy(finished.store.parent / name, first)
    spec = changed(finished.spec, {"model.id": "./model", "lens": "lens.pt", "items.path": "items.jsonl"})
    jsvc("register", save(first, spec), "--store", tmp_path / "none")
    clone = first.rename(tmp_path / "clone")
    original = (file := clone / "study.registration.json").read_text()

    def register(*options):
        return jsvc("register", clone / "spec.yaml", "--store", tmp_path / "none", *options)

    assert "has this design already" in register().stdout
    save(clone, changed(spec, {"conditions.ablated.k": 4}))
    refused = register()
    assert refused.exit_code == 2 and "k changed from 3 to 4" in refused.stderr and file.read_text() == original
    (amended,) = json.loads(register("--amend", "--json").stdout)
    assert amended["registration"]["standing"] == "amended" and amended["registration"]["amended"]
    assert json.loads(file.read_text())["versions"][0] == json.loads(original)["versions"][0]
    file.write_text("{")
    assert "is not a registration" in jsvc("submit", clone / "spec.yaml", "--store", tmp_path / "none").stderr
    assert not (tmp_path / "none").exists()


def test_only_accuracy_is_shown_in_points_and_a_bad_metric_exits_2(finished, store, tmp_path):
    changes = {"metrics": {"length": "len(token_ids)"}, "contrasts": {"x": {"of": "chat.clean", "metric": "length"}}}
    shown = jsvc("submit", save(tmp_path, finished.spec | changes), "--store", store).stdout
    ((mean,),) = (
        connect(store)
        .sql("SELECT avg(len(token_ids)) FROM generations WHERE format = 'chat' AND condition = 'clean'")
        .fetchall()
    )
    assert f" {mean:+.3f} " in shown and "mean of length" in shown and "points" not in shown
    result = jsvc("submit", save(tmp_path, finished.spec | {"metrics": {"m": "len("}}), "--store", store)
    assert result.exit_code == 2 and "metrics.m: 'len(' is not one SQL expression" in result.stderr
