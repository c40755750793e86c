"""The report says what each number is, and its sentences claim no more than the verdicts."""

import re

import pytest
from reported import part, table_in, texts

from jsvc.analysis.report.contrast_text import plain_verdict
from jsvc.analysis.report.terms import _TERMS
from jsvc.schemas.runtime.records import Estimate
from jsvc.schemas.spec.contrast_spec import ContrastSpec


def card(page, anchor):
    return dict(zip(texts(page, f"{part(anchor)} dt"), texts(page, f"{part(anchor)} dd"), strict=True))


def test_a_contrast_has_its_expression_metric_unit_and_the_items_that_its_conditions_left(show, reported):
    page = show("sweep")
    sizes = {row["contrast"]: row["n"] for row in reported.query("FROM contrasts WHERE job = 'sweep'")}
    gain, firm, kept = (card(page, f"sweep/contrast/{name}") for name in ("gain", "firm", "kept"))
    assert gain["Expression"] == "whole - clean, where a cell stands for the metric lead"
    assert gain["Estimate"] == "mean difference in lead. Unit: nats."
    assert gain["Where"].endswith(f"level >= 6, which leaves {sizes['gain']} of 24 items.")
    assert firm["Given"].endswith(f"whole.flipped holds, which leaves {sizes['firm']} of 24 items.")
    assert (sizes["gain"], sizes["firm"], kept["Divided by"]) == (18, 20, "the mean of clean")
    assert firm["lead"] == "counterfactual.logprob - answer.logprob" and firm["flipped"] == "counterfactual.rank = 1"
    assert firm["answer.logprob"] == "The log-probability that the model continues the prompt with {answer}."
    assert "Onsets are not tested against each other" in page.inner_text(".summary")


def test_a_difference_of_log_ranks_is_named_so_and_negative_reads_as_below_zero(show, reported):
    page = show("read")
    (stored,) = reported.query("FROM contrasts WHERE job = 'read'")
    assert card(page, "read/contrast/decades")["Estimate"] == "mean difference in log10 of weaker. Unit: log10 units."
    assert "mean of weaker" not in page.inner_text("body")
    assert stored["verdict"] == "negative" and table_in(page, ".contrast")[0]["verdict"] == "below zero negative"
    numbers = "{estimate:+.3f} log10 units (95% interval {low:+.3f} to {high:+.3f}; {n} items)".format(**stored)
    assert f"is below zero (so lower in a.clean): {numbers}." in page.inner_text(".summary")
    assert "not that the model uses it" in page.inner_text(".summary")


def test_the_opening_says_what_was_done_and_makes_nothing_of_an_undecided_verdict(show, reported):
    opening = show("written").inner_text(".summary")
    assert {row["verdict"] for row in reported.query("FROM contrasts WHERE job = 'written'")} == {"undecided"}
    assert opening.count("is not shown to differ from zero") == 2 and "does not mean “absent”" in opening
    assert not re.search("(below|above) zero|lower in|higher in", opening)
    for words in ("tiny wrote replies to 24 items", "which left 23", "cut (deletes the most active", "exploratory"):
        assert words in opening
    for row in reported.query("FROM cells('written')"):
        assert f"{row['accuracy']:.1%} in {row['condition']}" in opening


def test_each_term_is_explained_once_under_the_first_part_that_uses_it(show):
    page = show("written", "sweep")
    terms = texts(page, "dfn")
    assert len(terms) == len(set(terms)) and {"cell", "onset", "edit share", "nats", "95% interval"} < set(terms)
    opening = page.locator(".summary").first
    explained = opening.locator("dfn").all_text_contents()
    assert {"item", "control", "lens", "points"} <= set(explained) and "onset" not in explained
    assert len({term for term, *_ in _TERMS}) == len(_TERMS)


def test_users_own_edits_and_metrics_and_continuations_are_defined_with_real_layer_numbers(show):
    page = show("doses")
    design, evens = card(page, "doses/design"), card(page, "doses/contrast/evens")
    assert "own.py:project_out with field='middle', at layer 4," in design["own"]
    assert design["phrase"].startswith("{answer}{other}")
    assert "own.py:is_even" in evens["even"] and "Say whether the item's level is even." in evens["even"]
    assert "at layer 4," in page.inner_text(".methods") and " late" not in page.inner_text(".methods")


def test_the_methods_name_what_was_run(reported):
    text = reported.page("written").read_text()
    for words in ("24 items came from written.json", "1 by early", "3 most active", "at layers 2-3", "(seeds 0, 1)"):
        assert words in text


@pytest.mark.parametrize(
    ("verdict", "rule", "null", "words"),
    [
        ("negative", None, 0, "below zero"),
        ("undecided", None, 0, "not shown to differ from zero"),
        ("above 1", None, 1, "above 1"),
        ("undecided", None, 1, "not shown to differ from 1"),
        ("met", "< 0", 0, "below zero, as the spec expects"),
        ("refuted", "> 0.25", 0, "not above +0.250, against what the spec expects"),
        ("undecided", ">= 0", 0, "not shown to be at least zero, though the spec expects that"),
        ("equivalent", "within ±0.1", 0, "within 0.100 of zero"),
        ("different", "within ±0.1", 0, "not within 0.100 of zero"),
        (
            "met, undecided",
            "< 0, within ±0.1",
            0,
            "below zero, as the spec expects, and not shown to be within 0.100 of zero",
        ),
        (None, None, None, ""),
    ],
)
def test_each_verdict_has_its_words(verdict, rule, null, words):
    row = Estimate(model="m", contrast="c", unit="metric", verdict=verdict, rule=rule, tested_against=null)
    assert plain_verdict(row, ContrastSpec(of="a - b", margin=0.1)) == words
