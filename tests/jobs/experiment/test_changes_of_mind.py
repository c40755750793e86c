"""A job is narrowed, extended, killed and regraded, and all that sums it up keeps telling one story."""

import random
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from experiments import ITEMS
from studies import changed, snapshot

from jsvc.analysis.report import browser_data
from jsvc.analysis.report.reported_job import ReportedJob
from jsvc.schemas.errors import InputError, RunError
from jsvc.schemas.runtime.tables import TABLES
from jsvc.schemas.runtime.trials import digest
from jsvc.service import connect, dry_run, logs, query, regrade, report, status, submit, validate
from jsvc.service.driver import job_driver
from jsvc.storage.store import Store, owners

ABLATED = {"edit": "ablate_top", "k": 2, "guard": 2, "layers": "2-3"}
RAW = {"template": "{prompt}", "chat": False, "max_new_tokens": 2}


def study(lab, items=8, seeds=3, kind="generate", rows=ITEMS, **fields):
    conditions = {
        "clean": {},
        "ablated": ABLATED,
        "control": {"edit": "matched_random", "of": "ablated", "seeds": seeds},
    }
    spec = lab.spec(kind, rows, conditions=conditions, contrasts={"specific": "ablated - control"}, unit_size=2)
    if kind == "generate":
        spec |= {"formats": {"raw": RAW}, "grade": {"gold": "{answer}", "by": "text"}}
    return changed(spec, {"items.limit": items}) | fields


def with_field(name, value, item=1):
    return [row | {name: value} if n == item else row for n, row in enumerate(ITEMS)]


def counts(store, sql):
    return Counter(dict(zip(*query(sql, store).to_pydict().values(), strict=True)))


def assert_one_story(store, expected=None):
    """`expected` has the trials by condition. Without it, the job may have been killed."""
    record = status("job", store)
    table = {"generate": "generations", "score": "(FROM scores WHERE candidate = 'answer')"}[record.kind]
    by_macro = counts(store, "SELECT condition, sum(trials)::INT FROM cells('job') GROUP BY ALL")
    assert by_macro == counts(store, "SELECT condition, count(*) FROM outcomes('job') GROUP BY ALL")
    assert by_macro == counts(store, f"SELECT condition, count(*) FROM {table} NATURAL JOIN trials GROUP BY ALL")
    with connect(store) as connection:
        source = ReportedJob(connection, record)
        assert {cell.cell: cell.trials for cell in source.cells} == by_macro
        entries = (browser_data.items(source, 10**7) or {"entries": []})["entries"]
    assert Counter(arm[0] for entry in entries for arm in entry["arms"]) == by_macro
    assert len(query("FROM contrasts", store)) == (0 if record.provisional else len(record.contrasts))
    for estimate in record.contrasts:
        (pairs,) = query("FROM paired_difference('job', 'ablated', 'control')", store).to_pylist()
        assert (estimate.n, estimate.estimate) == (pairs["items"], pytest.approx(pairs["difference"]))
    if expected:
        assert by_macro == expected == {cell.cell: cell.trials for cell in record.cells} and record.contrasts
    return by_macro


def as_the_first_release_stored_it(store):
    opened = Store(store)
    shutil.rmtree(store / "trials")
    for file in opened.files("items"):
        rows = opened.fragment(file).to_table().drop_columns("in_spec")
        opened.commit("items", *owners(file), "items", rows)


@pytest.mark.parametrize("kind", ["generate", "score"])
def test_a_narrowed_job_keeps_its_rows_and_sums_up_only_its_present_design(lab, kind, caplog):
    submit(study(lab, kind=kind), lab.store)
    submit(study(lab, 3, 1, kind), lab.store)
    assert_one_story(lab.store, {"clean": 3, "ablated": 3, "control": 3})
    assert lab.rows("SELECT (SELECT count(*) FROM generations) + (SELECT count(*) // 2 FROM scores)") == [(40,)]
    assert lab.rows("SELECT count(*), count(*) FILTER (in_spec) FROM items") == [(8, 3)]
    page = report("job", lab.store).read_text()
    assert '"name":"i2"' in page and '"name":"i3"' not in page
    as_the_first_release_stored_it(lab.store)
    assert_one_story(lab.store, {"clean": 3, "ablated": 3, "control": 3})
    assert not caplog.records


def test_windows_samples_models_and_readouts_that_are_taken_away_leave_the_macros_and_the_report(lab):
    sweep = {"clean": {}, "swept": ABLATED | {"layers": {"window": 1, "within": "1-3"}}}
    spec = study(lab, 2, conditions=sweep, contrasts={}, readout={"track": {"word": "{answer}"}, "layers": 2})
    spec = changed(spec, {"formats.raw.sampling": {"samples": 2}, "model": ...})
    models = [{"id": str(lab.model), "label": label} for label in ("tiny", "other")]
    submit(spec | {"models": models}, lab.store)
    narrow = {"formats.raw.sampling.samples": 1, "conditions.swept.layers.within": "2-3", "models": models[:1]}
    submit(changed(spec, narrow), lab.store)
    for _ in range(2):
        assert lab.rows("SELECT model, condition, trials FROM cells('job')") == [
            ("tiny", "clean", 2),
            ("tiny", "swept", 4),
        ]
        assert len(lab.rows("FROM best_ranks('job')")) == 6
        (lab.store / "_jobs/job/analysis.json").unlink(missing_ok=True)
        if (lab.store / "trials").exists():
            as_the_first_release_stored_it(lab.store)
    page = report("job", lab.store).read_text()
    assert "Rank by layer" in page and "other (revision" not in page
    submit(changed(spec, narrow | {"readout": ...}), lab.store)
    assert lab.rows("FROM best_ranks('job')") == [] and "Rank by layer" not in report("job", lab.store).read_text()


def test_an_older_job_whose_design_cannot_be_worked_out_says_so(lab, caplog):
    submit(study(lab, kind="score"), lab.store)
    submit(changed(study(lab, kind="score"), {"formats.raw.where": "\"group\" = 'x'"}), lab.store)
    assert_one_story(lab.store, {"clean": 4, "ablated": 4, "control": 12})
    as_the_first_release_stored_it(lab.store)
    query("FROM cells('job')", lab.store)
    assert "job 'job' was narrowed by an earlier jsvc" in caplog.text


def killed(monkeypatch, after, action):
    """Run `action`, and interrupt it once it has committed this many files of trials."""
    commit, done = Store.commit, []

    def commit_and_die(self, table, *arguments):
        commit(self, table, *arguments)
        done.extend([table] * (table in ("generations", "scores")))
        if table in ("generations", "scores") and len(done) == after:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Store, "commit", commit_and_die)
        try:
            action()
        except KeyboardInterrupt:
            return True
    return False


@pytest.mark.parametrize("seed", range(2))
def test_any_sequence_of_changes_of_mind_tells_one_story(lab, monkeypatch, seed):
    draw, rows = random.Random(seed), ITEMS
    submit(study(lab, 4, 2), lab.store)
    for step in draw.sample(["submit", "submit", "submit", "kill", "kill", "regrade", "regrade"], 7):
        offset, items, seeds = draw.randint(0, 3), draw.randint(2, 5), draw.sample(range(5), draw.randint(1, 3))
        if step == "regrade":
            rows = with_field("answer", draw.choice("etaoin"), draw.randrange(8))
            before = assert_one_story(lab.store)
            regrade("job", lab.store, study(lab, rows=rows))
            assert assert_one_story(lab.store) == before
            continue
        spec = changed(study(lab, items, seeds, rows=rows), {"items.offset": offset})
        whole = {"clean": items, "ablated": items, "control": items * len(seeds)}
        if killed(monkeypatch, 1 if step == "kill" else 0, lambda spec=spec: submit(spec, lab.store)):
            assert assert_one_story(lab.store).total() == status("job", lab.store).trials_done
        else:
            assert_one_story(lab.store, whole)
    record = status("job", lab.store)
    assert f"{record.trials_done} of {record.trials} trials" in report("job", lab.store).read_text()


def test_items_that_a_filter_has_dropped_do_not_count_in_a_job_that_is_then_killed(lab, monkeypatch):
    (first,) = submit(study(lab, name="first", conditions={"clean": {}}, contrasts={}), lab.store)
    texts = dict(lab.rows("SELECT item, text FROM generations"))
    right = next(name for name, text in sorted(texts.items()) if re.search("[a-z]", text, re.IGNORECASE))
    rows = [row | {"answer": texts[right] if row["name"] == right else "nothing"} for row in ITEMS]
    spec = study(lab, rows=rows, filters={"unknown": {"incorrect": "clean"}})
    assert killed(monkeypatch, 5, lambda: submit(spec, lab.store))
    assert lab.rows("SELECT item FROM items WHERE job = 'job' AND dropped IS NOT NULL") == [(right,)]
    assert lab.rows("SELECT trials FROM cells('job') WHERE condition = 'clean'") == [(first.trials - 1,)]


def test_an_item_that_is_set_aside_counts_only_in_the_cells_that_it_fills(lab, monkeypatch):
    submit(study(lab, 3, 1), lab.store)

    def fail_the_first_item(model_run, stage, *rest):
        model_run.record.set_aside["i0"] = "it failed"
        run_stage(model_run, replace(stage, units=[unit.without({"i0"}) for unit in stage.units]), *rest)

    run_stage = job_driver._run_stage
    monkeypatch.setattr(job_driver, "_run_stage", fail_the_first_item)
    with pytest.raises(RunError, match="set aside"):
        submit(study(lab, 3, 2), lab.store)
    assert_one_story(lab.store, {"clean": 3, "ablated": 3, "control": 4})


def small(lab, rows=ITEMS, form="raw", template="{prompt}", **fields):
    formats = {form: RAW | {"template": template}}
    return study(lab, 2, rows=rows, **{"formats": formats, "conditions": {"clean": {}}, "contrasts": {}} | fields)


STEERED = {"clean": {}, "steered": {"edit": "steer", "words": ["{Middle}"], "layers": 2, "strength": 1}}


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"template": "{Prompt}"}, "prompt"),
        ({"template": "{prompt} {Parts.stem[0]}"}, "parts"),
        ({"conditions": STEERED}, "middle"),
        ({"readout": {"layers": 2, "track": {"word": "{other}"}}}, "other"),
    ],
)
def test_a_field_that_rows_depend_on_cannot_change_however_it_is_spelt_or_the_spec_is_rearranged(lab, fields, name):
    items = [row | {"parts": {"stem": ["a"]}} for row in ITEMS]
    submit(small(lab, items, **fields), lab.store)
    before, rows = snapshot(lab.store), [items[0], items[1] | {name: {"stem": ["z"]} if name == "parts" else "z"}]
    refusal = f"the field '{name}' of item 'i1' has changed"
    with pytest.raises(InputError, match=refusal):
        regrade("job", lab.store, small(lab, rows, **fields))
    with pytest.raises(InputError, match=refusal):
        submit(small(lab, rows, form="renamed"), lab.store)
    assert snapshot(lab.store) == before
    submit(small(lab, items, form="renamed"), lab.store)  # The first format is gone from the spec, but not its rows.
    with pytest.raises(InputError, match=refusal):
        regrade("job", lab.store, small(lab, rows, form="renamed"))


def test_a_field_that_no_row_depends_on_may_change_and_a_column_may_be_renamed(lab):
    submit(small(lab, template="{prompt} {{group}}"), lab.store)
    assert regrade("job", lab.store, small(lab, with_field("group", "z"), template="{prompt} {{group}}")).trials == 2
    rows = [{"question" if name == "prompt" else name: value for name, value in row.items()} for row in ITEMS]
    with pytest.raises(InputError, match="the field 'prompt' of item 'i1' has changed"):
        submit(small(lab, [rows[0], rows[1] | {"question": "z"}], "new", "{question}"), lab.store)
    assert submit(small(lab, rows, "new", "{question}"), lab.store)[0].state == "done"


def test_a_gold_answer_that_changes_with_the_formats_name_needs_a_regrade(lab):
    submit(small(lab), lab.store)
    spec = small(lab, with_field("answer", "z"), form="renamed")
    with pytest.raises(InputError, match=r"gold answer of item 'i1' has changed.*jsvc regrade"):
        submit(spec, lab.store)
    regrade("job", lab.store, spec)
    submit(spec, lab.store)
    assert lab.rows("SELECT format, gold FROM generations WHERE item = 'i1' ORDER BY 1") == [
        ("raw", "z"),
        ("renamed", "z"),
    ]


def test_each_model_is_regraded_by_the_items_that_it_was_given(lab):
    models = [{"id": str(lab.model), "label": label} for label in ("tiny", "other")]
    submit(changed(small(lab), {"model": ..., "models": models}), lab.store)
    shutil.rmtree(lab.store / "generations/job=job/model=tiny")  # So that only the other model has the old items.
    rows = [row | {"prompt": "new", "answer": "z"} for row in ITEMS]
    submit(spec := small(lab, rows), lab.store)
    for given in (None, spec):
        regrade("job", lab.store, given)
        assert lab.rows("SELECT model, gold FROM generations WHERE item = 'i1' ORDER BY 1") == [
            ("other", "f"),
            ("tiny", "z"),
        ]


def graded_by_the_first_release(store, **columns):
    opened = Store(store)
    for file in opened.files("generations"):
        rows = [row | columns for row in opened.fragment(file).to_table(TABLES["generations"]).to_pylist()]
        rows = [row | {"grade_fingerprint": digest("text", row["gold"])} for row in rows]
        opened.commit("generations", *owners(file), Path(file.path).stem, rows)


def test_a_job_that_resumes_under_newer_graders_is_regraded_whole_and_says_so(lab, units):
    submit(study(lab, 4, 1), lab.store)
    sql = "SELECT item, condition, gold, correct, grade_fingerprint FROM generations WHERE item < 'i4' ORDER BY ALL"
    right = lab.rows(sql)
    graded_by_the_first_release(lab.store, correct=True, gold="as the old rule read it")
    with pytest.raises(InputError, match="gold answer of item 'i1' has changed"):
        submit(study(lab, 4, 1, rows=with_field("answer", "z")), lab.store)
    spec = changed(study(lab, 3, 1, filters={"unknown": {"incorrect": "clean"}}), {"items.offset": 2})
    assert "12 stored trials were graded by an earlier version" in " ".join(dry_run(spec, lab.store)[0]["warnings"])
    units.clear()
    (record,) = submit(spec, lab.store)
    said = f"all 12 stored trials were regraded, and {sum(not row[3] for row in right)} changed"
    assert said in " ".join(record.warnings) and said in " ".join(logs("job", lab.store))
    assert lab.rows(sql) == right and {trial.item for unit in units for trial in unit.trials} == {"i4"}
    assert record.contrasts[0].n == lab.rows("SELECT count(*) FROM outcomes('job') WHERE condition = 'clean'")[0][0] > 1
    assert "regraded" not in " ".join(submit(spec, lab.store)[0].warnings)


def test_a_former_item_whose_gold_is_now_refused_is_left_ungraded(lab):
    submit(small(lab), lab.store)
    submit(changed(small(lab), {"items.limit": 1}), lab.store)
    mended = changed(small(lab, [ITEMS[0] | {"solution": "z"}]), {"grade.gold": "{solution}"})
    assert regrade("job", lab.store, mended).trials == 2
    rows = lab.rows("SELECT gold, correct IS NULL, grade_error FROM generations ORDER BY item")
    assert rows[0] == ("z", False, None) and rows[1][:2] == (None, True) and "no field 'solution'" in rows[1][2]
    mended = changed(small(lab, [row | {"solution": "z"} for row in ITEMS]), {"grade.gold": "{solution}"})
    submit(mended, lab.store)
    assert lab.rows("SELECT DISTINCT gold FROM generations") == [("z",)]


def test_a_regrade_says_that_filters_on_answers_are_out_of_date(lab):
    submit(spec := small(lab, filters={"unknown": {"incorrect": "clean"}}), lab.store)
    assert not regrade("job", lab.store).record.warnings
    graded_by_the_first_release(lab.store, correct=True)
    assert "Submit its spec again" in regrade("job", lab.store).record.warnings[0]
    assert not submit(spec, lab.store)[0].warnings


@pytest.mark.parametrize("first", ["regrade", "submit"])
def test_a_renamed_column_is_still_guarded_at_the_next_change(lab, first):
    submit(small(lab), lab.store)
    rows = [{"question" if name == "prompt" else name: value for name, value in row.items()} for row in ITEMS]
    spec = small(lab, rows, "new", "{question}", filters={"none": {"sql": "name != 'i1'"}})
    regrade("job", lab.store, spec) if first == "regrade" else submit(spec, lab.store)
    spec = small(lab, [rows[0], rows[1] | {"question": "another"}], "new", "{question}")
    for action in (lambda: regrade("job", lab.store, spec), lambda: submit(spec, lab.store)):
        with pytest.raises(InputError, match="the field 'prompt' of item 'i1' has changed"):
            action()


def test_a_regrade_refuses_answers_to_other_questions_or_of_other_ids(lab):
    submit(small(lab), lab.store)
    with pytest.raises(InputError, match=r"formats\.raw now gives item 'i0' another prompt"):
        regrade("job", lab.store, changed(small(lab, template="{other}"), {"grade.gold": "{other_answer}"}))
    with pytest.raises(InputError, match=r"Check its 'items\.id'"):
        regrade("job", lab.store, changed(small(lab), {"items.id": ...}))


def test_a_template_that_python_would_fill_in_is_warned_of(lab):
    (plan,) = validate(small(lab, template="{prompt} {Answer!r} { group } {{name:d}} {other: 1} {x:d}"), lab.store)
    assert [warning.partition(" stays as")[0] for warning in plan["warnings"]] == ["'{Answer!r}'", "'{ group }'"]
