"""What a contrast is tested against, and what it gets where nothing has that meaning."""

import numpy as np
import pytest
from constructed import analysed, contrasts, design_of, estimated, graded, scored

from jsvc.analysis.metrics.item_columns import ItemColumns
from jsvc.analysis.metrics.trial_metrics import Metrics
from jsvc.analysis.result_text import EstimateTables
from jsvc.analysis.statistics.contrasts import Contrast
from jsvc.schemas.runtime.records import JobRecord

METRICS = {
    "place": "answer.rank",
    "logp": "answer.logprob",
    "lead": "other.logprob - answer.logprob",
    "doubled": "2 * lead",
    "total": "other.logprob + answer.logprob",
    "leads": "lead > 0",
    "flipped": "other.rank = 1",
    "sure": "answer.logprob > -0.000001",
    "early": "(SELECT min(rank) FROM ranks WHERE layer < 3)",
    "late": "(SELECT min(rank) FROM ranks WHERE layer >= 3)",
    "best": "(SELECT min(rank) FROM ranks)",
    "arrival": "(SELECT min(layer) FROM ranks WHERE rank = 1)",
}
ROWS = [row for cell in "abcd" for row in scored(cell, 0, answer=0.0, other=0.0)]


@pytest.fixture(scope="module")
def null_of():
    design = design_of(ROWS, fields=lambda item: {"level": 1}, metrics=METRICS, side_tables=["ranks"])
    metrics = Metrics(design, fields := ItemColumns(design.items))
    return lambda written: Contrast("x", contrasts(x=written)["x"], design, metrics, fields).null


@pytest.mark.parametrize(
    ("contrast", "null"),
    [
        *((text, 0) for text in ("a - b", "-b + a", "(a - b) - (c - d)", "a - (b + c) / 2", "100 * a - b * 100")),
        *((text, None) for text in ("a", "1 - a", "a + b", "(a + b) / 2", "2*a - b", "a - 0.25", "a * b", "a - a")),
        *((text, None) for text in ("abs(a - b)", "(a - b) ** 2", "a AND NOT b", "a > b", "a = b", "a / b")),
        ("abs(a - c) - abs(b - c)", 0),
        ("a.place", None),
        ("abs(a.place - b.place) / b.place", None),
        ("(a.lead > 0)::INT - (b.lead > 0)::INT", 0),
        ("a.place - 1", None),
        ("a.place / b.place", 1),
        ("a.place / b.place - 1", 0),
        ("ln(a.place / b.place)", 0),
        ("ln(-a.logp) - ln(-b.logp)", 0),
        ("exp(a.logp) - exp(b.logp)", 0),
        ("(a.place = 5000)::INT - (b.place = 5000)::INT", 0),
        ("a.sure - b.sure", 0),
        ("a.place - b.logp", None),
        ("a.place - b", None),
        ("a.logp - b.answer.logprob", 0),
        ("a.other.logprob - a.answer.logprob", 0),
        ("a.lead", 0),
        ("a.doubled", 0),
        ("a.total", None),
        ("a.leads", None),
        ("a.flipped", None),
        ("a.flipped - a", 0),
        ("a.late - a.early", 0),
        ("a.late - b.arrival", None),
        ("a.late - a.best", None),
        ({"of": "a.place - b.place", "per": "b"}, None),
        ({"of": "a", "metric": "other.logprob - answer.logprob"}, 0),
        ({"of": "a", "metric": "place", "stat": "median"}, None),
        ({"of": "a - b", "metric": "place", "stat": "median"}, 0),
        ({"of": "a", "trend": "level"}, 0),
        ({"of": "a", "per": "b"}, 1),
        ({"of": "1 - a", "per": "1 - b"}, 1),
        ({"of": "100 * a", "per": "b"}, 100),
        ({"of": "a", "per": "a + b"}, 0.5),
        ({"of": "a - b", "per": "b"}, 0),
        ({"of": "a - c", "per": "b - c"}, 1),
        ({"of": "(a - b) - (c - d)", "per": "c - d"}, 0),
        ({"of": "a", "per": "b - c"}, None),
        ({"of": "a", "per": "1 - a"}, None),
        ({"of": "a AND b", "per": "b"}, None),
        ({"of": "a.place", "per": "b.logp"}, None),
        ({"of": "a.place", "per": "a"}, None),
        ({"of": "a.place - b.place", "per": "a.logp - b.logp"}, None),
    ],
    ids=str,
)
def test_the_null_follows_from_the_mathematics(null_of, contrast, null):
    assert null_of(contrast) == null


def test_any_weighted_sum_of_cells_has_a_null_just_if_its_weights_cancel(null_of):
    for weights in np.random.default_rng(0).choice([-2, -1, 1, 2], (25, 4)):
        text = " + ".join(f"({weight}) * {cell}.logp" for weight, cell in zip(weights, "abcd", strict=True))
        assert null_of(text) == (None if weights.sum() else 0), text


def test_an_accuracy_has_an_interval_and_no_verdict_unless_the_spec_states_a_rule(tmp_path):
    written = contrasts(bare="a", chance={"of": "a", "expect": "> 0.25"}, near={"of": "a - 0.5", "margin": 0.2})
    bare, chance, near = found = analysed(tmp_path, graded({"a": "10" * 50}), contrasts=written).estimates
    assert (bare.estimate, bare.low, bare.high) == pytest.approx((0.5, 0.4, 0.6), abs=0.011)
    assert [(row.p, row.tested_against) for row in found] == [(None, None)] * 3
    assert (bare.verdict, chance.verdict, near.verdict, near.rule) == (None, "met", "equivalent", "within ±0.2")
    (table,) = EstimateTables(JobRecord(job="job", kind="generate", contrasts=found)).tables
    assert table["verdict"][0] == "none: nothing to test against" and "p" not in table


def test_a_ratio_in_each_item_is_judged_against_one_and_its_mean_is_warned_of(tmp_path):
    # The two cells have the same ranks, on different items.
    rows = [
        row for n in range(40) for at, cell in enumerate("ab") for row in scored(cell, n, x={"rank": 1 + (n + at) % 2})
    ]
    written = contrasts(
        mean={"of": "a / b", "metric": "x.rank"},
        median={"of": "a / b", "metric": "x.rank", "stat": "median"},
        logarithm={"of": "ln(a / b)", "metric": "x.rank"},
    )
    mean, median, logarithm = analysed(tmp_path, rows, contrasts=written).estimates
    assert (mean.estimate, mean.tested_against) == (1.25, 1) and "Noise alone" in mean.warnings[0]
    assert [(row.verdict, row.p, row.warnings) for row in (median, logarithm)] == [("undecided", 1, [])] * 2


def test_a_median_rank_meets_a_rule_though_every_rank_is_above_zero(tmp_path):
    rows = [row for n, rank in enumerate([1, *[2] * 28, 9]) for row in scored("a", n, x={"rank": rank})]
    found = estimated(tmp_path, rows, {"of": "a", "metric": "x.rank", "stat": "median", "expect": "< 5"})
    assert (found.estimate, found.p, found.verdict) == (2, None, "met")
