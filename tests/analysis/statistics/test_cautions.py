import json
from datetime import timedelta

import pytest
from constructed import analysed, contrasts, estimated, graded, keys, scored

from jsvc.analysis.design import ControlPair, ModelTrials
from jsvc.schemas.runtime.records import Agreement, JobRecord, ModelRecord, now
from jsvc.storage.store import Store

MATCHED = {"control": ControlPair("matched_random", "edited")}
NO_WIDTH = (  # 0.928 ** 40 is 0.05.
    "All its items have the same value, so the interval has no width. "
    "Yet up to 7.2% of such items could differ, and none be among these."
)


def right(count):
    return "1" * count + "0" * (40 - count)


def arms(clean=24, edited=12, control=18, control_share=0.11):
    return (
        graded({"clean": right(clean)})
        + graded({"edited": right(edited)}, edit_share=0.1)
        + graded({"control": right(control)}, edit_share=control_share)
    )


@pytest.mark.parametrize(
    ("changes", "contrast", "warning"),
    [
        ({}, "edited - control", None),
        ({"clean": 5, "edited": 2, "control": 4}, "edited - control", "clean is at the floor (12.5%)"),
        ({"clean": 39}, "edited - clean", "clean is at the ceiling (97.5%)"),
        ({}, {"of": "edited", "given": "clean"}, None),
        ({"control_share": 0.148}, "edited - control", "is 0.148 in control, against 0.100 in edited"),
        ({"control_share": 0.05}, "control - clean", "is 0.050 in control, against 0.100 in edited"),
        ({"control": 6}, "edited - control", "hurts more than edited (accuracy 15.0% against 30.0%)"),
        ({"control": 8, "control_share": 0.5}, "edited - clean", None),
        ({"control": 26, "edited": 32}, "edited - control", None),
    ],
)
def test_a_warning_stands_beside_the_estimate_that_it_affects_and_no_other(tmp_path, changes, contrast, warning):
    found = estimated(tmp_path, arms(**changes), contrast, controls=MATCHED).warnings
    assert [warning in text for text in found] == [True] if warning else found == []


def test_an_arm_that_is_right_but_wordier_is_flagged_at_the_limit_that_cuts_it_off(tmp_path):
    rows = graded({"clean": right(24), "edited": right(24)})
    for row in rows:
        cut = row["condition"] == "edited" and int(row["item"]) < 8
        row["prefixes"] = [row | {"token_limit": 32} | ({"correct": False, "finish_reason": "length"} if cut else {})]
    written = contrasts(x="edited - clean", size={"of": "edited", "metric": "edit_share"})
    results = analysed(tmp_path, rows, grade_at={"f": [32]}, contrasts=written)
    whole, short, size = results.estimates
    assert (whole.token_limit, whole.estimate, whole.warnings) == (-1, 0, [NO_WIDTH])
    assert (short.token_limit, short.estimate, size.token_limit) == (32, -0.2, -1)
    assert short.warnings == [
        "Truncation differs between the arms (20.0% of edited, 0.0% of clean), and may pass for an effect."
    ]
    assert [(cell.token_limit, cell.truncated) for cell in results.cells] == [(-1, 0), (-1, 0), (32, 0), (32, 0.2)]


def test_formats_may_differ_in_truncation_where_their_arms_do_not(tmp_path):
    rows = graded({"x.clean": right(24), "x.edited": right(20)}, finish_reason="length")
    rows += graded({"y.clean": right(24), "y.edited": right(20)})
    written = contrasts(protection="(y.edited - y.clean) - (x.edited - x.clean)", across="y.clean - x.clean")
    estimates = analysed(tmp_path, rows, contrasts=written).estimates
    assert [len(row.warnings) for row in estimates] == [1, 2] and all(row.warnings[-1] == NO_WIDTH for row in estimates)


def test_few_clusters_and_a_failed_grader(tmp_path):
    rows = arms()
    rows[0] |= {"grade_error": "cut off after 5 s"}
    failed, few = estimated(tmp_path, rows, "edited - clean", cluster=lambda item: str(item % 20)).warnings
    assert "failed on 2.5% of clean" in failed and "Too few clusters (20)" in few


def test_an_interval_of_no_width_says_what_share_of_items_could_still_differ(tmp_path):
    assert estimated(tmp_path, arms(edited=24), "edited - clean").warnings == [NO_WIDTH]


def test_mixed_engines(tmp_path):
    engines = {"f.clean": "vllm", "f.edited": "hooked", "f.control": "hooked"}
    runs = [ModelTrials("m", 11, keys(arms()), engines, Agreement(tokens=200, same_tokens=197))]
    written = contrasts(mixed="edited - clean", one="edited - control")
    mixed, one = analysed(tmp_path, arms(), runs=runs, contrasts=written).estimates
    assert (mixed.agreement, one.agreement, one.warnings) == (0.985, None, [])
    assert "different engines, which agree on 98.5% of tokens" in mixed.warnings[0]


@pytest.mark.parametrize(("size", "flagged"), [(1.2, True), (0.1, False)])
def test_random_words_that_move_the_choice_as_far_as_the_clamp_in_either_direction(tmp_path, size, flagged):
    rows = []
    for n in range(12):
        rows += scored("clean", n, A=-2.0, B=-2.0) + scored("clamp", n, A=-3.4 + n / 100, B=-2.0)
        for seed in (0, 1):  # Their mean shift is zero.
            rows += scored("random", n, seed, A=-2.0 + size * (-1) ** seed, B=-2.0)
    design = {
        "metrics": {"choice": "A.logprob - B.logprob"},
        "controls": {"random": ControlPair("random_words", "clamp")},
    }
    found = estimated(tmp_path, rows, {"of": "clamp - clean", "metric": "choice"}, **design)
    assert ["can't be interpreted" in text and "by 1.2 from clean" in text for text in found.warnings] == [
        True
    ] * flagged


def question(item):
    return {"question": f"What is the capital of country number {item}?", "task": "Answer this question in a word."}


def other_job(store, name, items, **record):
    models = [ModelRecord(model="n", trials_done=1)]
    store.save_record(JobRecord(job=name, kind="generate", state="done", models=models, **record))
    rows = [{"item": f"other-{at}", "fields": json.dumps(fields)} for at, fields in enumerate(items)]
    store.replace("items", name, {"n": rows})


def test_items_that_an_earlier_job_used_under_other_names_are_flagged_with_the_estimate_on_the_rest(tmp_path):
    store = Store(tmp_path)
    other_job(store, "pilot", [{"prompt": question(n)["question"], "task": question(n)["task"]} for n in range(12, 22)])
    other_job(store, "unrelated", [question(99)])
    other_job(store, "later", [question(0)], created=now() + timedelta(days=1))
    found = estimated(tmp_path, arms(), "edited - clean", fields=question)
    assert (found.estimate, found.fresh_n, found.fresh_estimate) == (-0.3, 30, pytest.approx(-2 / 30))
    assert found.fresh_low < found.fresh_estimate < found.fresh_high == 0
    (warning,) = found.warnings
    assert warning.startswith("10 of its 40 items were already used by 'pilot'. On the 30 fresh ones alone: -6.7 [")


def test_an_interval_that_the_test_does_not_bear_out(tmp_path):
    found = estimated(tmp_path, graded({"clean": "1" * 20 + "0" * 20, "edited": "1" * 16 + "0" * 24}), "edited - clean")
    (warning,) = found.warnings
    assert found.verdict == "negative" and warning.startswith("The interval excludes 0, but the sign-flip test")
