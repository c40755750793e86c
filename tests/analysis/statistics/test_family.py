"""The number of confirmatory tests that share a Bonferroni threshold."""

import numpy as np
import pytest
from constructed import analysed, contrasts, design_of, estimated, graded, keys, text_row

from jsvc.analysis.design import Family, ModelTrials
from jsvc.analysis.results import plan_tests
from jsvc.analysis.statistics import resampling

TEST = {"of": "a - b", "confirmatory": True}


def fields(item):
    return {"half": item % 2, "rare": item < 9, "level": item}


def made_up(seed, windows):
    """24 items, with `a` swept over the windows, whose differences vary in each half and at each limit."""
    generator = np.random.default_rng(seed)

    def row(cell, item, window):
        cut = {"token_limit": 4, "correct": generator.random() < 0.5, "answer": "x", "finish_reason": "stop"}
        return text_row(cell, item, generator.random() < 0.5, window_start=window, prefixes=[cut])

    return [row(cell, n, window) for n in range(24) for cell, at in (("a", windows), ("b", [-1])) for window in at]


@pytest.mark.parametrize(
    ("more", "models", "limits", "count"),
    [
        ({}, [(11, [-1])], [], 1),
        ({"by": "half"}, [(11, [-1])], [], 3),
        ({"by": "rare"}, [(11, [-1])], [], 2),
        ({"by": "half", "where": "level < 19"}, [(11, [-1])], [], 2),
        ({"trend": "level", "by": "half"}, [(11, [-1])], [], 3),
        ({"expect": "> 0", "margin": 0.1}, [(11, [-1])], [4], 2),
        ({}, [(11, [1, 2, 3])], [], 3),
        ({"of": "a", "stat": "onset", "expect": "< 9", "by": "rare"}, [(11, [1, 2, 3, 4])], [], 2),
        ({}, [(11, [-1]), (12, [-1])], [], 3),
        ({}, [(11, [1, 2]), (11, [2, 3, 4])], [], 2 + 3 + 1),
        ({}, [(11, [1, 2]), (12, [1, 2])], [], 4),
        ({"by": "half"}, [(11, [1, 2]), (11, [1, 2])], [4], 3 * 2 * 3 * 2),
    ],
    ids=str,
)
def test_each_row_that_gets_a_verdict_is_a_test(tmp_path, more, models, limits, count):
    rows = {f"m{at}": made_up(at, windows) for at, (_, windows) in enumerate(models)}
    runs = [ModelTrials(model, depth, keys(rows[model])) for model, (depth, _) in zip(rows, models, strict=True)]
    design = {"contrasts": contrasts(x=TEST | more, aside="a - b"), "fields": fields, "grade_at": {"f": limits}}
    assert plan_tests(design_of(rows["m0"], **design), runs) == (count, [])
    found = analysed(tmp_path, rows, runs=runs, **design).estimates
    assert sum(row.verdict is not None for row in found if row.contrast == "x") == count
    assert {(row.contrast, row.tests, row.threshold) for row in found} == {
        ("x", count, 0.05 / count),
        ("aside", None, None),
    }


def test_a_subgroup_is_too_small_by_its_clusters():
    rows = made_up(0, [-1])
    design = design_of(rows, fields, lambda item: str(item % 12), contrasts=contrasts(x=TEST | {"by": "half"}))
    assert plan_tests(design, [ModelTrials("m", 11, keys(rows))])[0] == 1


@pytest.mark.parametrize(("gains", "rule", "passing"), [(6, {}, "positive"), (7, {"expect": "> 0.12"}, "met")])
def test_what_passes_alone_can_fail_beside_its_subgroups(tmp_path, gains, rule, passing):
    rows = graded({"a": "1" * gains + "0" * (20 - gains), "b": "0" * 20})
    assert estimated(tmp_path, rows, TEST | rule).verdict == passing
    whole, *_ = analysed(tmp_path, rows, contrasts=contrasts(x=TEST | rule | {"by": "half"}), fields=fields).estimates
    assert (whole.threshold, whole.verdict) == (0.05 / 3, "undecided") and "Bonferroni" in whole.note


@pytest.mark.parametrize(
    ("known", "tests"), [({"family": Family(20, 4)}, 20), ({"family": Family(5, 4)}, 7), ({"confirmatory": 3}, 5)]
)
def test_the_divisor_is_never_below_the_one_fixed_nor_below_the_verdicts_given(tmp_path, known, tests):
    written = contrasts(x=TEST | {"by": "half"})
    found = analysed(tmp_path, made_up(0, [-1]), contrasts=written, fields=fields, **known).estimates
    assert [row.tests for row in found] == [tests] * 3


def test_a_confirmatory_contrast_with_no_null_and_no_rule_is_no_test(tmp_path):
    written = contrasts(x=TEST, level=TEST | {"of": "a"}, ruled=TEST | {"of": "a", "expect": "> 0.1"})
    results = analysed(tmp_path, made_up(0, [-1]), contrasts=written)
    assert [(row.tests, row.verdict is None) for row in results.estimates] == [(2, False), (None, True), (2, False)]
    (warning,) = results.warnings
    assert warning.startswith("contrasts.level is confirmatory, but") and "'expect'" in warning


def test_a_clear_effect_can_meet_the_threshold_of_a_large_family(tmp_path):
    found = estimated(tmp_path, graded({"a": "1" * 40 + "0" * 10, "b": "0" * 50}), TEST, family=Family(1000, 999))
    assert found.p <= found.threshold == 0.00005 and found.verdict == "positive"


def test_the_wider_interval_leaves_out_the_thresholds_share_of_resamples():
    draws = resampling.draws_for(200)
    assert resampling.interval(np.arange(draws + 1.0), 0.05 / 200) == (2, draws - 1)


def test_with_no_effect_few_families_of_subgroups_have_any_finding(tmp_path, monkeypatch):
    """Each window is a study of its own, so each is given the threshold of one window's 9 tests."""
    studies, generator = 150, np.random.default_rng(0)
    rows = [
        text_row(cell, n, True, window_start=window, edit_share=generator.normal())
        for n in range(96)
        for cell in "ab"
        for window in range(studies)
    ]
    written = contrasts(x=TEST | {"metric": "edit_share", "by": "group"})
    design = {"contrasts": written, "fields": lambda item: {"group": item % 8}}
    one_study = [row for row in rows if row["window_start"] == 0]
    tests, _ = plan_tests(design_of(one_study, **design), [ModelTrials("m", 11, keys(one_study))])
    monkeypatch.setattr("jsvc.analysis.results.family_size", lambda *_: tests)
    found = analysed(tmp_path, rows, **design).estimates
    corrected = {row.window_start for row in found if row.verdict != "undecided"}
    uncorrected = {row.window_start for row in found if row.p <= 0.05}
    assert tests == 9 and len(corrected) / studies <= 0.07 and len(uncorrected) / studies > 0.25
