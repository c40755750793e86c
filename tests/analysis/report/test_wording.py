"""The report says what each number is, and its sentences claim no more than the verdicts."""

import re

import pytest
from reported import HOSTILE, labels, part, table_in, texts

from jsvc.analysis.report.prose.contrast_text import gist_of, plain_verdict
from jsvc.analysis.report.prose.terms import _TERMS
from jsvc.schemas.runtime.records import Estimate
from jsvc.schemas.spec.contrast_spec import ContrastSpec
from jsvc.service import register, report, submit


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
    for place in (".summary", part("sweep/figure/windows-mean-of-lead")):
        assert "With no edit, over all items, the mean of lead is 0 in clean." in page.inner_text(place)


def test_a_difference_of_log_ranks_is_named_so_and_negative_reads_as_below_zero(show, reported):
    page = show("read")
    (stored,) = reported.query("FROM contrasts WHERE job = 'read' AND contrast = 'decades'")
    assert card(page, "read/contrast/decades")["Estimate"] == "mean difference in log10 of weaker. Unit: log10 units."
    assert "mean of weaker" not in page.inner_text("body")
    assert (
        stored["verdict"] == "negative" and table_in(page, ".contrast")[0]["verdict"] == "below zero stored as negative"
    )
    numbers = "{estimate:+.3f} log10 units (95% interval {low:+.3f} to {high:+.3f}; {n} items)".format(**stored)
    assert f"is below zero (so nearer the top in a.clean): {numbers}." in page.inner_text(".summary")
    assert "not that the model uses it" in page.inner_text(".summary")
    assert "Layer 2 is the first that was read" in page.locator(".summary li", has_text="from: ").inner_text()


def test_the_opening_says_what_was_done_and_makes_nothing_of_an_undecided_verdict(show, reported):
    opening = show("written").inner_text(".summary")
    assert {row["verdict"] for row in reported.query("FROM contrasts WHERE job = 'written'")} == {"undecided"}
    assert opening.count("is not shown to differ from zero") == 2 and "does not mean “absent”" in opening
    assert not re.search("(below|above) zero|lower in|higher in", opening)
    for words in ("tiny wrote replies to 24 items", "which left 23", "deletes the 3 most active", "exploratory"):
        assert words in opening
    assert "sparing the clean model's 2 likeliest next tokens, at layers 2-3" in opening
    assert "not that the edit spares other abilities" in opening
    for row in reported.query("FROM cells('written')"):
        assert f"{row['accuracy']:.1%} in {row['condition']}" in opening
        assert f"{row['truncated']:.1%} in {row['condition']}" in opening.partition("cut off before their end")[2]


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
    assert "for up to 12 tokens, ending at &#39;\\n\\n&#39;." in text and "6 layers, float32" in text


def test_the_authors_question_and_meanings_stand_beside_the_names_and_never_in_place_of_a_definition(show):
    page = show("read")
    assert texts(page, ".summary .own") == [
        f"Is {{middle.word}} there? {HOSTILE}",
        "The bare prompt.",
        HOSTILE,
        "The worse rank.",
    ]
    assert card(page, "read/contrast/decades")["weaker"] == "The worse rank. greatest(middle.rank, other.rank)"
    assert "middle.word" not in page.inner_text(".results") and "Inherited." not in page.inner_text("body")


def test_adding_a_question_runs_no_trial_and_amends_no_registration(lab, units):
    spec = lab.spec("score", registration=str(lab.folder / "job.registration.json"))
    register(spec, lab.store)
    submit(spec, lab.store)
    units.clear()
    (record,) = submit(spec | {"question": "Why?", "meanings": {"answer": "The gold."}}, lab.store)
    assert not units and record.registration.standing == "registered" and record.spec["question"] == "Why?"


def test_a_pooled_verdict_hides_no_models_and_one_models_result_is_not_the_jobs(show, reported):
    opposed, half = texts(show("opposed", "half"), ".summary")
    stored = {row["model"]: row for row in reported.query("FROM contrasts WHERE job = 'opposed'")}
    assert [stored[model]["verdict"] for model in ("*", "one", "two")] == ["undecided", "negative", "positive"]
    for model, side in (("one", "below zero (so lower"), ("two", "above zero (so higher")):
        assert f"{side} in ablated) for {model} · k=3 layers=2 ({stored[model]['estimate']:+.3f} nats" in opposed
    assert "For one alone, the mean of answer.logprob" in half


def test_given_counts_only_items_that_meet_it_a_ratio_has_no_sign_and_one_item_no_interval(show, reported):
    page = show("awkward")
    sql = "FROM scores WHERE job = 'awkward' AND format = 'b' AND condition = 'cut' AND candidate = 'answer'"
    meeting = sum(row["rank"] < 150 for row in reported.query(sql))
    assert f"which leaves {meeting} of 24 items" in card(page, "awkward/contrast/some")["Given"] and 0 < meeting < 18
    assert card(page, "awkward/contrast/ratio")["Estimate"].endswith("a ratio, where 1 is no change.")
    assert table_in(page, part("awkward/contrast/ratio"))[0]["estimate"][0].isdigit()
    assert "(no interval; 1 item)" in page.inner_text(".summary")


def test_without_a_clean_arm_the_edit_is_named_as_the_baseline_and_right_has_one_meaning(show, reported):
    page = show("awkward")
    assert not re.search("unedited|before the edit", page.inner_text("main"))
    assert "log p(answer) in cut, in nats" in texts(page, f"{part('awkward/figure/items-paired-log-p-answer')} text")
    sql = (
        "FROM metrics WHERE job = 'awkward' AND metric = 'correct' AND format = 'a' AND value = 1 AND condition = '{}'"
    )
    cut, control = ({row["item"] for row in reported.query(sql.format(name))} for name in ("cut", "control"))
    said = labels(page, part("awkward/figure/items-paired"))
    assert cut & control and f"a.control against cut: {len(cut & control)} items right in both" in said
    page.evaluate("document.querySelector('.filters').open = true")
    page.select_option("[data-cell='a.cut']", "right")
    assert page.inner_text(".browser output").endswith(f" of {len(cut)}")


def test_multiple_choice_shows_its_options_its_chance_level_and_the_score_that_ranks_them(show, reported):
    page = show("chosen")
    assert "guessing would get 33% right" in page.inner_text(".summary")
    assert "by each option's mean log-probability per token" in page.inner_text(".cells")
    item = page.locator("article").first.inner_text()
    (row,) = reported.query("FROM scores WHERE job = 'chosen' AND item = 'i0' AND candidate = 'C'")
    assert "A. bb\nB. c\nC. ddd\nThe right one is C." in item
    assert f"C: rank {row['rank']}, log p {row['logprob']:.2f} (3 tokens, {row['logprob'] / 3:.2f} each)" in item


def test_a_small_gap_in_truncation_is_called_slight():
    warning = "Truncation differs between the arms ({} of a, 17.4% of b), and may pass for an effect."
    assert ["slightly" in gist_of(warning.format(share)) for share in ("16.7%", "8.3%")] == [True, False]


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


def test_a_varied_field_goes_by_its_name_and_not_by_its_last_value(lab):
    cut = {"edit": "ablate_top", "layers": 2}
    conditions = {"a": cut | {"k": {"vary": [1, 3]}, "guard": 4}, "b": cut | {"k": 5, "guard": {"vary": [1, 2]}}}
    lab.run("score", conditions=conditions)
    text = report("job", lab.store).read_text()
    for k, guard in (("k", 4), (5, "guard")):
        assert (
            f"the {k} most active lens directions from the hidden state, sparing the clean model&#39;s {guard} " in text
        )
