import json
import math
import re
from dataclasses import replace

import pytest
from constructed import analysed, contrasts, design_of, estimated, graded, keys, scored, text_row
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from jsvc.analysis.design import ModelTrials
from jsvc.analysis.results import analyse, check_design
from jsvc.schemas.errors import InputError
from jsvc.storage.store import Store

SOME = design_of(
    graded({"a": "10", "b": "10", "full": "10", "top-10": "10"}),
    fields=lambda item: {"level": item, "topic": "x", "gap": item or None, "mixed": item or "0", "code": "7"},
    metrics={"length": "len(token_ids)"},
)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("(a - b) - (full - a)", 0.75),
        ("f.a - (b + full) / 2", 0.375),
        ('-0.5 * full + "top-10" * 3', 2.875),
        ("a AND NOT b", 0.25),
        ("greatest(b, full) * a", 0.5),
        ("CASE WHEN a.correct THEN a.edit_share ELSE -1 END", -0.25),
    ],
)
def test_a_contrast_is_any_expression_of_cells(tmp_path, expression, value):
    rows = graded({"a": "1110", "b": "1100", "full": "1000", "top-10": "1111"})
    assert estimated(tmp_path, rows, expression).estimate == value


@pytest.mark.parametrize(
    ("contrast", "message"),
    [
        ("a - ful", "contrasts.x: 'ful' is not a cell. Did you mean 'full'"),
        ("top-10 - a", "double quotes"),
        ("1 + 2", "names no cell"),
        ("a.lenght", "a trial has no 'lenght'. Did you mean 'length'"),
        *((text, "not one SQL expression") for text in ("(a", "a; b", "a -- b", "a LIMIT 1", "a UNION SELECT 1")),
        ("avg(a)", "aggregate"),
        ("a - avg(a) OVER ()", "no subquery, window"),
        ("(SELECT a)", "no subquery"),
        ("a * random()", "another value on each run"),
        ("a::TEXT", "not a number"),
        ({"of": "a", "metric": "lenght"}, "contrasts.x.metric: a trial has no 'lenght'"),
        ({"of": "a", "per": "c"}, "contrasts.x.per: 'c' is not a cell"),
        ({"of": "a", "given": "b.length"}, "is a number, not true or false"),
        ({"of": "a", "where": "levl > 0"}, "Did you mean 'level'"),
        ({"of": "a", "where": "level"}, "not true or false"),
        ({"of": "a", "where": "gap > 0"}, "neither true nor false of item '0'"),
        ({"of": "a", "where": "code = 7"}, "compares text with a number"),
        ({"of": "a", "where": "mixed = 1"}, "fits no one SQL type"),
        ({"of": "a", "by": "gap"}, "contrasts.x.by: the field 'gap' of item '0' holds None"),
        ({"of": "a", "trend": "topic"}, "contrasts.x.trend: the field 'topic' of item '0' holds 'x', not a number"),
        ({"of": "a", "stat": "onset"}, "needs a cell that is a sweep"),
        ({"of": "a - b", "margin": 2}, "a margin of 2 points is written 0.02"),
    ],
)
def test_a_contrast_that_cannot_be_worked_out_is_refused_before_the_run(contrast, message):
    with pytest.raises(InputError, match=re.escape(message)):
        check_design(replace(SOME, contrasts=contrasts(x=contrast)))


@pytest.mark.parametrize(
    "fields", [{"expect": "-0.1"}, {"margin": 0}, {"trend": "level", "per": "b"}, {"stat": "onset", "margin": 1}]
)
def test_fields_that_make_no_sense_are_refused(fields):
    with pytest.raises(ValidationError, match=list(fields)[-1]):
        contrasts(x={"of": "a", **fields})


def test_accuracy_needs_a_grade():
    with pytest.raises(InputError, match="Add a 'grade', or name a 'metric'"):
        check_design(replace(SOME, graded=False, contrasts=contrasts(x="a - b")))
    lengths = contrasts(x={"of": "a - b", "metric": "length"})
    assert check_design(replace(SOME, graded=False, contrasts=lengths)) == {"x": [("f", "a"), ("f", "b")]}


@settings(max_examples=30)
@given(st.text('ab01.+-*/() "', min_size=1, max_size=12))
def test_any_text_is_a_contrast_of_known_cells_or_an_input_error(expression):
    try:
        assert set(check_design(replace(SOME, metrics={}, contrasts=contrasts(x=expression)))["x"]) <= {
            ("f", "a"),
            ("f", "b"),
        }
    except InputError as error:
        assert str(error).startswith("contrasts.x: ")


def test_the_expression_is_worked_out_for_each_seed_and_then_averaged(tmp_path):
    rows = graded({"a": "1", "b": "1 0", "c": "0 1 1"})
    written = contrasts(each="a - c", shared="b - c", paired="b AND c")
    found = analysed(tmp_path, rows, contrasts=written).estimates
    assert [row.estimate for row in found] == pytest.approx([1 / 3, 0, 0])
    with pytest.raises(InputError, match="share none"):
        check_design(design_of(rows, contrasts=written, seeds={"b": [5], "c": [0]}))


def test_samples_pair_by_number_and_all_count_where_formats_have_different_numbers(tmp_path):
    cells = {"x.a": "10", "x.b": "01", "y.a": "001"}
    rows = [
        text_row(cell, 0, digit == "1", sample=n) for cell, digits in cells.items() for n, digit in enumerate(digits)
    ]
    found = analysed(tmp_path, rows, contrasts=contrasts(paired="x.a AND x.b", across="x.a - y.a")).estimates
    assert [row.estimate for row in found] == pytest.approx([0, 1 / 2 - 1 / 3])


def test_rows_outside_the_spec_are_ignored_and_an_item_with_trials_missing_is_left_out_and_counted(tmp_path):
    rows = graded({"a": "11110", "c": "00000 00000"})
    # Item 0 has lost a seed, the format of `a` does not take item 1, and a filter has dropped item 4.
    planned = [key for key in keys(rows) if key.item != "4" and (key.item, key.condition) != ("1", "a")]
    stored = [row for row in rows if (row["item"], row["seed"]) != ("0", 1)]
    results = analysed(tmp_path, stored, runs=[ModelTrials("m", 11, planned)], contrasts=contrasts(x="a - c"))
    (found,) = results.estimates
    assert (found.estimate, found.n, found.left_out) == (1, 2, 2)
    assert found.left_out_why == "1 not run in a; 1 with trials missing in c"
    assert [(cell.trials, cell.accuracy) for cell in results.cells] == [(3, 1), (6, 0)]


def test_a_trial_stored_twice_gives_no_result(tmp_path):
    rows = graded({"a": "10"})
    with pytest.raises(InputError, match="holds item '1' twice"):
        estimated(tmp_path, [*rows, rows[1]], "a")


def test_a_damaged_file_is_an_error(tmp_path):
    analysed(tmp_path, rows := graded({"a": "10"}))
    next(tmp_path.glob("generations/**/*.parquet")).write_bytes(b"not parquet")
    with pytest.raises(InputError, match="can't be read"):
        analyse(Store(tmp_path), "job", design_of(rows), [ModelTrials("m", 11, keys(rows))])


def test_copies_of_an_item_in_one_cluster_add_no_certainty(tmp_path):
    a, b = "111111000000", "110000100000"
    once = estimated(tmp_path, graded({"a": a, "b": b}), "a - b")
    copies = graded({"a": a * 50, "b": b * 50})
    clustered = estimated(tmp_path, copies, "a - b", cluster=lambda item: str(item % 12))
    assert (clustered.n, clustered.clusters, clustered.verdict) == (600, 12, "undecided")
    assert (clustered.low, clustered.high, clustered.p) == (once.low, once.high, once.p)
    assert estimated(tmp_path, copies, "a - b").verdict == "positive"


def test_a_large_cluster_weighs_as_its_items_do(tmp_path):
    assert estimated(tmp_path, graded({"a": "1110"}), "a", cluster=lambda item: str(item == 3)).estimate == 0.75


def test_pooling_resamples_an_item_with_all_its_models(tmp_path):
    rows = graded({"a": "111111000000", "b": "110000100000"})
    one, _, pooled = analysed(tmp_path, {"m": rows, "org/n": rows}, contrasts=contrasts(x="a - b")).estimates
    assert (pooled.model, pooled.n, pooled.clusters) == ("*", 24, 12)
    assert (pooled.estimate, pooled.low, pooled.high, pooled.p) == (one.estimate, one.low, one.high, one.p)


def test_the_interval_is_of_paired_differences_in_any_order_of_items(tmp_path):
    rows = graded({"a": "1" * 50 + "0" * 50, "b": "1" * 40 + "0" * 60})
    found = estimated(tmp_path, rows, "b - a")
    # Ten items in a hundred differ: these are the binomial's quantiles. Unpaired, the interval would span zero.
    assert (found.estimate, found.low, found.high) == pytest.approx((-0.10, -0.16, -0.05), abs=0.0101)
    assert (found.n, found.verdict, found.unit) == (100, "negative", "accuracy")
    assert found.p == pytest.approx(2 / 2**10, abs=0.0015)
    assert estimated(tmp_path, rows[::-1], "b - a") == found


@pytest.mark.parametrize(
    ("a", "b", "note"), [("1" * 9, "0" * 8 + "1", "fewer than 10"), ("1" * 12, "0" * 12, "no variation")]
)
def test_too_few_items_or_no_variation_give_an_estimate_and_no_verdict(tmp_path, a, b, note):
    found = estimated(tmp_path, graded({"a": a, "b": b}), {"of": "a - b", "expect": "> 0"})
    assert found.estimate > 0.8 and found.verdict is None and note in found.note


def test_rules_are_judged_by_the_whole_interval(tmp_path):
    rows = graded({"a": "1" * 50 + "0" * 50, "b": "1" * 40 + "0" * 60})  # The interval is about -0.16 to -0.05.
    rules = [{"expect": rule} for rule in ("< -0.02", "< -0.10", "<= -0.2", ">-.2")]
    rules += [{"margin": size} for size in (0.2, 0.12, 0.02)]
    written = contrasts(**{f"r{at}": {"of": "b - a", **rule} for at, rule in enumerate(rules)})
    found = [row.verdict for row in analysed(tmp_path, rows, contrasts=written).estimates]
    assert found == ["met", "undecided", "refuted", "met", "equivalent", "undecided", "different"]


@pytest.mark.parametrize(("rule", "passing"), [({}, "positive"), ({"expect": "> 0.12"}, "met")])
def test_a_confirmatory_contrast_must_also_meet_the_files_threshold(tmp_path, rule, passing):
    rows, contrast = graded({"a": "1" * 7 + "0" * 13, "b": "0" * 20}), {"of": "a - b", "confirmatory": True, **rule}
    alone, among_ten = (estimated(tmp_path, rows, contrast, confirmatory=count) for count in (1, 10))
    assert (alone.threshold, alone.verdict, among_ten.threshold, among_ten.verdict) == (
        0.05,
        passing,
        0.005,
        "undecided",
    )
    assert "Bonferroni" in among_ten.note and (alone.low, alone.high) == (among_ten.low, among_ten.high)


def test_retention_is_a_ratio_of_means_judged_against_one(tmp_path):
    rows = graded({"clean": "1" * 50 + "0" * 50, "edited": "1" * 40 + "0" * 60})
    written = contrasts(kept={"of": "edited", "per": "clean"}, lost={"of": "edited - clean", "per": "clean"})
    kept, lost = analysed(tmp_path, rows, contrasts=written).estimates
    assert (kept.estimate, kept.unit, kept.verdict, kept.spell(kept.estimate)) == (0.8, "ratio", "below 1", "0.800")
    assert (kept.low, kept.high) == pytest.approx((0.68, 0.90), abs=0.015)
    assert (lost.low, lost.high, lost.p) == pytest.approx((kept.low - 1, kept.high - 1, kept.p), abs=0.005)
    assert lost.verdict == "negative"


def test_a_ratio_whose_denominator_can_be_zero_gives_no_number(tmp_path):
    found = estimated(tmp_path, graded({"a": "1" + "0" * 19, "b": "11" + "0" * 18}), {"of": "a", "per": "b"})
    assert (found.estimate, found.low, found.high, found.p, found.verdict) == (None,) * 5
    assert re.fullmatch(r"the denominator is zero or changes sign in 1,[12]\d\d of 10,000 resamples", found.note)


def test_a_trend_is_the_slope_on_a_field(tmp_path):
    rows = graded({"a": "".join("1" * (4 * level) + "0" * (20 - 4 * level) for level in range(5))})
    written = contrasts(x={"of": "a", "trend": "level"}, flat={"of": "a", "trend": "level", "where": "level = 2"})
    found, flat = analysed(tmp_path, rows, contrasts=written, fields=lambda item: {"level": item // 20}).estimates
    assert (found.stat, found.estimate, found.verdict) == ("slope", 0.2, "positive") and found.p < 0.001
    assert (found.low, found.high) == pytest.approx((0.15, 0.25), abs=0.012)
    assert flat.estimate is None and "level has one value" in flat.note


def test_given_takes_the_items_of_which_it_holds_under_every_seed(tmp_path):
    found = estimated(tmp_path, graded({"a": "100", "c": "110 100"}), {"of": "a", "given": "c"})
    assert (found.estimate, found.n, found.left_out) == (1, 1, 0)
    found = estimated(tmp_path, graded({"a": "100", "c": "000"}), {"of": "a", "given": "c"})
    assert (found.estimate, found.n, found.note) == (None, 0, "no item has a value")


def test_the_chain_of_thought_studys_protection_on_gsm8k(tmp_path):
    def right(count):
        return "1" * count + "0" * (150 - count)

    cells = {"direct.clean": 41, "direct.ablated": 35, "written.clean": 133, "written.ablated": 128}
    written = contrasts(
        direct="direct.ablated - direct.clean",
        written="written.ablated - written.clean",
        protection="(written.ablated - written.clean) - (direct.ablated - direct.clean)",
    )
    found = analysed(tmp_path, graded({cell: right(count) for cell, count in cells.items()}), contrasts=written)
    assert [(row.spell(row.estimate), row.n) for row in found.estimates] == [
        ("-4.0", 150),
        ("-3.3", 150),
        ("+0.7", 150),
    ]


SWAP_METRICS = {"flipped": "counterfactual.rank = 1", "lead": "counterfactual.logprob - answer.logprob"}


def test_the_swap_studys_decomposition_by_topic(tmp_path):
    # Of 120 prompts the swap flips 100. Of those, inside flips 26 and outside 12, of which 3 are the same ones.
    flips = {"clean": (), "swap": range(100), "inside": [*range(26), 110], "outside": range(23, 35)}
    gain = {"clean": 0, "swap": 9, "inside": 0.04, "outside": 0.02}
    rows = [
        row
        for cell, items in flips.items()
        for n in range(120)
        for row in scored(
            cell,
            n,
            answer={"rank": 1 + (n in items), "logprob": -1.0},
            counterfactual={"rank": 2 - (n in items), "logprob": -2.0, "log_odds": -n + gain[cell] * n * n},
        )
    ]
    common = {"metric": "flipped", "given": "swap", "by": "topic"}
    gains = {"metric": "counterfactual.log_odds", "stat": "median", "given": "swap.flipped", "by": "topic"}
    written = contrasts(
        inside={"of": "inside", **common},
        outside={"of": "outside", **common},
        neither={"of": "NOT inside AND NOT outside", **common},
        gain={"of": "inside - clean", **gains},
        times={"of": "inside - clean", "per": "outside - clean", **gains},
    )

    def fields(item):
        return {"topic": "geography" if item < 25 else "zodiac"}

    results = analysed(tmp_path, rows, metrics=SWAP_METRICS, contrasts=written, fields=fields)
    found = {(row.contrast, row.subgroup): (row.estimate, row.n) for row in results.estimates}
    assert [found[name, ""] for name in ("inside", "outside", "neither")] == [(0.26, 100), (0.12, 100), (0.65, 100)]
    assert [found[name, "geography"] for name in ("inside", "outside", "neither")] == [(1, 25), (0.08, 25), (0, 25)]
    assert found["neither", "zodiac"] == (pytest.approx(65 / 75), 75)
    assert [found["gain", name][0] for name in ("", "geography")] == pytest.approx([0.02 * (49**2 + 50**2), 0.04 * 144])
    assert found["times", ""][0] == pytest.approx(2)
    assert {row.unit for row in results.estimates} == {"metric", "ratio"}
    swap = results.cells[1]
    assert (swap.accuracy, swap.metrics, swap.truncated) == (20 / 120, {"flipped": 100 / 120, "lead": -1}, None)


def test_the_golden_swap_rows_give_the_known_counts(shared, tmp_path):
    golden = json.loads((shared / "golden/swap.json").read_text())
    numbers = {name: at for at, name in enumerate(dict.fromkeys(row["item"] for row in golden))}
    rows = [
        scored(row["condition"], numbers[row["item"]], **{row["candidate"]: {"rank": row["rank"]}})[0] for row in golden
    ]
    flips = {"metric": "flipped", "given": "clean.correct AND swap"}
    written = contrasts(
        swap={"of": "swap.flipped", "given": "clean"},
        **{name: {"of": name, **flips} for name in ("inside", "outside")},
        **{name: {"of": name, "given": "clean"} for name in ("ablate", "protected")},
    )
    found = analysed(tmp_path, rows, metrics={"flipped": SWAP_METRICS["flipped"]}, contrasts=written).estimates
    assert [(round(row.estimate * row.n), row.n) for row in found] == [(6, 16), (6, 6), (0, 6), (6, 16), (12, 16)]


def sweep(crossing, windows=range(2, 9)):
    """Twelve prompts that the swap flips, whose mean lead first exceeds zero at `crossing`; and one other."""
    rows = []
    for n in range(13):
        rows += scored("swap", n, answer=0.0, counterfactual={"logprob": 0.0, "rank": 1 + (n == 12)})
        for window in windows:
            lead = window - crossing + 0.125 + (n % 2 - 0.5) - 99 * (n == 12)
            rows += scored("sweep", n, window_start=window, answer=-5.0, counterfactual=lead - 5)
    return rows


TIMING = {"of": "sweep", "metric": "lead", "given": "swap.flipped"}


def test_a_sweep_gives_a_curve_and_its_onset_as_a_layer_and_a_share_of_depth(tmp_path):
    written = contrasts(curve={**TIMING, "of": "sweep - swap"}, onset={**TIMING, "stat": "onset"})
    *curve, onset = analysed(tmp_path, sweep(5), metrics=SWAP_METRICS, contrasts=written).estimates
    assert [(row.window_start, row.estimate, row.n) for row in curve] == [(w, w - 4.875, 12) for w in range(2, 9)]
    assert (onset.window_start, onset.estimate, onset.depth_share, onset.low, onset.high) == (-1, 5, 0.5, 5, 6)
    never = estimated(tmp_path, sweep(20), {**TIMING, "stat": "onset"}, metrics=SWAP_METRICS)
    assert (never.estimate, never.depth_share, never.note) == (None, None, "the curve is above zero in no window")


def test_an_item_that_lacks_a_window_is_in_none(tmp_path):
    rows = sweep(5)
    stored = [row for row in rows if (row["item"], row["window_start"]) != ("0", 8)]
    runs, written = [ModelTrials("m", 11, keys(rows))], contrasts(x=TIMING)
    found = analysed(tmp_path, stored, runs=runs, metrics=SWAP_METRICS, contrasts=written).estimates
    assert [(row.n, row.left_out) for row in found] == [(11, 1)] * 7


@pytest.mark.parametrize(("depth", "pooled"), [(11, [3, 4, 5, 6, 7, 8]), (12, [])])
def test_sweeps_are_pooled_only_over_one_depth_and_the_windows_in_common(tmp_path, depth, pooled):
    rows = {"m": sweep(4), "n": sweep(6, range(3, 10))}
    runs = [ModelTrials("m", 11, keys(rows["m"])), ModelTrials("n", depth, keys(rows["n"]))]
    results = analysed(tmp_path, rows, runs=runs, metrics=SWAP_METRICS, contrasts=contrasts(x=TIMING))
    found = [(row.window_start, row.estimate) for row in results.estimates if row.model == "*"]
    assert found == [(window, window - 4.875) for window in pooled]
    assert any("not pooled" in text for text in results.warnings) == (not pooled)


@pytest.mark.parametrize("expression", ["a - b", "greatest(a, b)", "CASE WHEN a > 0 THEN 1 ELSE 0 END", "a > 0"])
@pytest.mark.parametrize("gap", [None, math.nan, -math.inf])
def test_an_item_without_a_finite_value_is_left_out_with_a_warning(tmp_path, expression, gap):
    rows = [row for n, a in enumerate([gap, 1.0]) for row in scored("a", n, x=a) + scored("b", n, x=0.0)]
    found = estimated(tmp_path, rows, {"of": expression, "metric": "x.logprob"})
    assert (found.estimate, found.n, found.left_out) == (1, 1, 1)
    assert any("NULL or not finite" in text for text in found.warnings)


def test_a_division_by_zero_in_one_item_is_no_number(tmp_path):
    found = estimated(tmp_path, graded({"a": "110", "b": "100"}), "a / b")
    assert (found.estimate, found.n, found.left_out) == (1, 1, 2)


def test_a_cells_summary_keeps_wrong_unparsed_and_truncated_apart(tmp_path):
    rows = graded({"a": "1000"})
    rows[1] |= {"answer": None}
    rows[2] |= {"finish_reason": "length", "edit_share": 0.4}
    rows[0] |= {"finish_reason": "length"}
    (cell,) = analysed(tmp_path, rows).cells
    assert (cell.trials, cell.accuracy, cell.unparsed, cell.truncated, cell.edit_share) == (4, 0.25, 0.25, 0.5, 0.1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_mean_that_overflows_is_not_taken_for_a_missing_onset(tmp_path):
    rows = [row for item in range(12) for row in scored("a", item, answer=-1.0)]
    row = estimated(tmp_path, rows, {"of": "a * 1e308", "metric": "answer.logprob"})
    assert (row.estimate, row.note) == (None, "its values are too large to sum")
