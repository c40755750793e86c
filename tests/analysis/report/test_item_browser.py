"""One item's prompt, words, arms and ranks, and what a page does when they don't all fit."""

import math
import os

import pytest
from reported import part, texts

from jsvc.analysis.report.browser_data import _parting
from jsvc.service import report


def facts(page, selector):
    return dict(zip(texts(page, f"{selector} > dl > dt"), texts(page, f"{selector} > dl > dd"), strict=True))


def test_a_read_job_shows_any_items_prompts_words_and_ranks(show, reported):
    page = show("read")
    page.fill("[name=find]", "So 23 is")
    assert facts(page, "article") == {
        "prompt in a": "23 is so so far: ",
        "prompt in b": "So 23 is so so far: ",
        "tracked as middle": "w",
        "tracked as other": "g",
    }
    page.get_by_text("Its readout").last.click()
    assert facts(page, ".readout")["prompt"] == "So 23 is so so far: "
    trial = "WHERE job = 'read' AND item = 'i23' AND format = 'b'"
    ranks = reported.query(f"FROM ranks {trial} ORDER BY -layer, position, concept")
    assert texts(page, ".grid tbody small") == [f"{row['concept']} {row['rank']}" for row in ranks]
    marked = [f"{row['concept']} {row['rank']}" for row in ranks if row["rank"] <= 10]
    assert marked and texts(page, ".grid mark") == marked
    assert texts(page, ".grid tbody th") == ["layer 4", "layer 3", "layer 2"]
    assert texts(page, ".grid thead th")[1:5] == ["0<|bos|>", "1S", "2o", "3␣"]

    page.fill("[name=layer]", "0")
    words = [row["top_tokens"] for row in reported.query(f"FROM readouts {trial} AND layer = 2 ORDER BY position")]
    assert texts(page, ".grid tfoot td") == page.evaluate("all => all.map(top => top.map(visible).join('\\n'))", words)


def test_tokens_that_differ_look_different(show):
    tokens = ["a", " a", "a ", "  a", "\na", "\ta", "\u00a0a", "\u200ba", "", " ", "New York"]
    looks = show("phrased").evaluate("tokens => tokens.map(visible)", tokens)
    assert len(set(looks)) == len(tokens) and all(look == look.strip() and look.isprintable() for look in looks)
    assert looks[-1] == "New York"


def test_a_template_lenses_grid_has_whole_phrases(show, reported):
    page = show("phrased")
    stored = reported.query("FROM readouts WHERE job = 'phrased' AND item = 'i0' ORDER BY -layer")
    firsts = page.locator(".grid tbody td").evaluate_all("boxes => boxes.map(box => box.firstChild.textContent)")
    assert firsts == [row["top_tokens"][0] for row in stored] and "whole phrases" in page.inner_text(".summary")


def test_a_long_chain_is_marked_along_its_text_and_keeps_its_layers_in_view(show, reported):
    page = show("chain")
    sql = "SELECT position, min(rank) AS best FROM ranks WHERE job = 'chain' AND item = 'i0' GROUP BY ALL ORDER BY ALL"
    stored = reported.query(sql)
    shades = page.locator(".text span").evaluate_all("spans => spans.map(span => span.classList.contains('top'))")
    assert len(stored) > 100 and shades == [row["best"] <= 10 for row in stored] and len(set(shades)) == 2
    page.locator(".text span").last.click()
    box, label = page.locator(".grid :focus"), page.locator(".grid tbody th").first
    assert f"position {stored[-1]['position']} " in box.get_attribute("aria-label")
    assert page.locator(".grid").evaluate("grid => grid.scrollLeft") > 2000
    on_top = """part => { const {x, y, width, height} = part.getBoundingClientRect();
                          return part.contains(document.elementFromPoint(x + width / 2, y + height / 2)); }"""
    assert label.evaluate(on_top) and box.evaluate(on_top)


def test_each_arm_that_differs_says_at_which_token_and_marks_the_place(show, reported):
    page = show("written")
    sql = "FROM generations WHERE job = 'written' AND condition = '{}' ORDER BY item[2:]::INT LIMIT 10"
    clean, cut = (reported.query(sql.format(name)) for name in ("clean", "cut"))
    for article, ours, theirs in zip(page.locator("article").all(), cut, clean, strict=True):
        arm, differs = article.locator(".arm").nth(1), ours["text"] != theirs["text"]
        token = len(os.path.commonprefix([ours["token_ids"], theirs["token_ids"]])) + 1
        said = arm.locator("small").first.inner_text()
        assert said.endswith(f"differs from clean at token {token}" if differs else "the same text as clean")
        assert said.startswith("right" if ours["correct"] else "wrong") and arm.locator("mark").count() == differs


@pytest.mark.parametrize(
    ("text", "clean", "token", "pieces", "note"),
    [
        ("It is Rome", "It is Rome", 0, ["It is Rome"], None),
        ("It is Roman", "It is Rome", 2, ["It is ", "Roman", ""], None),
        ("It is", "It is.", 2, ["It is", "", ""], None),
        ("Rome\n", "Rome", 2, ["Rome", "\n", ""], None),
        ("Rome", " Rome", 2, ["", "Rome", ""], 'There, clean has " Rome".'),
        ("Rome", "Rome\n", 2, ["Rome", "", ""], 'There, clean has "\\n".'),
    ],
)
def test_like_texts_never_differ_and_a_difference_in_white_space_shows(text, clean, token, pieces, note):
    row = {"text": text, "token_ids": [1, 2], "notes": []}
    assert _parting(row, {"text": clean, "token_ids": [1, 3], "cell": "clean"}) == (token, pieces)
    assert row["notes"] == [note] * bool(note)


def test_swept_arms_are_listed_by_window(show, reported):
    page = show("sweep", link="#sweep/items?sweep.items.item=i3")
    sql = "FROM scores WHERE job = 'sweep' AND item = 'i3' AND condition = 'shaky' AND candidate = 'counterfactual'"
    page.locator("article summary", has_text="shaky: 5 trials").click()
    for row in reported.query(sql):
        arm = page.locator(".arm", has_text=f"shaky, window {row['window_start']}")
        assert f"counterfactual: rank {row['rank']}, log p {row['logprob']:.2f}" in arm.inner_text()


def test_items_are_sorted_by_the_size_of_an_effect(show, reported):
    page = show("doses")
    page.select_option("[name=order]", "largest specific · k=3")
    stored = reported.query(
        """SELECT item, model, sum(if(condition LIKE 'cut%', logprob, -logprob)) AS effect FROM scores
           WHERE job = 'doses' AND candidate = 'phrase' AND condition LIKE '%[k=3]' GROUP BY ALL
           ORDER BY -abs(round(effect, 4)), model LIMIT 10"""
    )
    assert texts(page, "article h3") == [f"{row['item']} · {row['model']}" for row in stored]
    shown = texts(page, "article dt:has-text('its specific') + dd")
    assert list(map(float, shown)) == pytest.approx([row["effect"] for row in stored], rel=1e-3)

    page = show("read")
    page.select_option("[name=order]", "smallest decades")
    stored = reported.query("FROM metrics WHERE job = 'read' AND metric = 'weaker'")
    weaker = {(row["item"], row["format"]): row["value"] for row in stored}
    sizes = sorted(abs(math.log10(weaker[item, "a"] / weaker[item, "b"])) for item, form in weaker if form == "a")
    shown = texts(page, "article dt:has-text('its decades') + dd")
    assert [abs(float(text)) for text in shown] == pytest.approx(sizes[:10], rel=1e-3)


def test_an_item_that_a_contrast_leaves_out_has_no_effect_in_it(show):
    page = show("sweep")
    page.select_option("[name=order]", "largest gain")
    assert all(int(name[1:]) >= 6 for name in texts(page, "article h3"))
    assert "largest lead in firm, whether or not whole.flipped" in texts(page, "[name=order] option")


def test_the_page_fills_its_budget_before_it_cuts_and_says_where_the_rest_is(show, reported, tmp_path, monkeypatch):
    whole = show("written")
    assert whole.locator("[name=trial] option").count() == 92 and not whole.locator(".rest:visible").count()
    data = sum(len(text.encode()) for text in texts(whole, "script[type='application/json']"))
    budget = reported.page("written").stat().st_size - data + 30_000
    monkeypatch.setattr("jsvc.analysis.report.page._MOST_BYTES", budget)
    path = report("written", reported.store, output=tmp_path / "small.html")
    assert budget - 3000 < path.stat().st_size <= budget
    page = show(path=path)
    assert texts(page, ".contrast table") == texts(whole, ".contrast table")
    for section, total in (("written/items", "of 23 items"), ("written/readout", "of 92 trials")):
        note = page.inner_text(f"{part(section)} .rest")
        assert total in note and reported.query(note.split('"')[1])


def test_every_arm_links_to_its_grid_and_an_order_is_named_for_what_it_sorts_by(show):
    page = show("awkward", link="#awkward/items?awkward.items.item=i9")
    assert page.locator(".arm").count() == page.locator(".arm a").count() == 14
    orders = texts(page, "[name=order] option")
    assert "largest correct in a.cut - a.control" in orders and "largest slope" not in orders
