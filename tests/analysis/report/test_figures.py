"""The report's figures show the store's numbers, and suggest nothing more."""

from xml.etree import ElementTree

import pytest
from reported import labels, numbers_in, part, texts
from studies import jsvc

ONSETS, CURVES = part("sweep/figure/estimates-onset-of-lead"), part("sweep/figure/windows-mean-of-lead")


def centre(mark):
    box = mark.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_an_onset_that_rests_on_noise_is_warned_of_in_the_store_the_terminal_and_the_page(show, reported):
    page = show("sweep")
    stored = reported.query("FROM contrasts WHERE job = 'sweep' AND stat = 'onset'")
    warned = {row["contrast"]: text for row in stored for text in row["warnings"] if "may be noise" in text}
    assert list(warned) == ["shaky", "faint"]
    assert warned["shaky"].endswith("at or below zero again at 1-2. It is first clearly above zero at 3.")
    terminal = " ".join(jsvc("status", "sweep", "--store", reported.store).stdout.split())
    for row in stored:
        name = row["contrast"]
        assert ("may be noise" in page.locator(".summary li", has_text=f"{name}: ").inner_text()) == (name in warned)
        if name in warned:
            assert (
                warned[name] in terminal and warned[name] in page.locator(part(f"sweep/contrast/{name}")).inner_text()
            )
    triangles = page.locator(f"{CURVES} [aria-label*='items)']")
    filled = triangles.evaluate_all("marks => marks.map(mark => getComputedStyle(mark).fillOpacity)")
    assert filled == ["0", "1", "1", "0"]


def test_equal_onsets_lie_apart_an_open_interval_is_an_arrow_and_a_missing_one_keeps_its_row(show):
    page = show("sweep")
    for figure in (ONSETS, CURVES):
        marks = (page.locator(f"{figure} [aria-label^='{name}: layer 2']") for name in ("firm", "twin"))
        (x, y), (other_x, other_y) = map(centre, marks)
        assert x == pytest.approx(other_x, abs=1) and abs(y - other_y) >= 9
    said = labels(page, ONSETS)
    assert any(text.startswith("faint: layer 4 (95% interval 4 or more, with no upper end") for text in said)
    (dashed,) = page.locator(f"{ONSETS} line[stroke-dasharray='4,3']").all()
    assert centre(dashed)[1] == pytest.approx(centre(page.locator(f"{ONSETS} [aria-label^=faint]"))[1], abs=1)
    assert {"never", "no estimate, as the curve is above zero in no window"} <= set(texts(page, f"{ONSETS} text"))


def test_a_curves_marks_lie_where_the_stores_values_put_them_and_say_them_on_hover_and_focus(show, reported):
    page = show("sweep")
    (stored,) = reported.query("SELECT curve FROM contrasts WHERE job = 'sweep' AND contrast = 'shaky'")
    marks = page.locator(f"{CURVES} [aria-label^='shaky · window']").all()
    marks[0].scroll_into_view_if_needed()
    heights = [centre(mark)[1] for mark in marks]
    values = [point["estimate"] for point in stored["curve"]]
    slope = (heights[-1] - heights[0]) / (values[-1] - values[0])
    assert slope < 0 and heights == pytest.approx([heights[0] + slope * (v - values[0]) for v in values], abs=1)

    def shown():
        assert page.locator("#tip").is_visible()
        box = page.locator("#tip").bounding_box()
        assert 0 <= box["x"] <= page.viewport_size["width"] - box["width"]
        return numbers_in(page.locator("#tip").inner_text())

    expected = [pytest.approx(list(point.values()), abs=6e-4) for point in stored["curve"]]
    page.mouse.move(*centre(marks[0]))
    assert shown() == expected[0]
    page.mouse.move(1, 1)
    assert page.locator("#tip").is_hidden()
    page.locator(f"{CURVES} .save").focus()
    for key, point in zip(["Tab", *["ArrowRight"] * 4], expected, strict=True):
        page.keyboard.press(key)
        assert shown() == point
    page.keyboard.press("Tab")
    assert not page.locator(f"{CURVES} :focus").count()


def test_dose_curves_have_the_stores_estimates_and_each_arm_beside_its_control_and_its_damage(show, reported):
    page = show("doses")
    stored = reported.query("FROM contrasts WHERE job = 'doses' AND contrast = 'specific'")
    said = labels(page, part("doses/figure/doses-mean-difference-in-phrase-logprob"))
    assert sorted(numbers_in(text.partition("k=")[2])[:4] for text in said) == sorted(
        [row["dose"], *(float(f"{row[end]:.3f}") for end in ("estimate", "low", "high"))] for row in stored
    )
    for metric, title in (("phrase.logprob", "phrase.logprob"), ("kl", "damage: kl"), ("edit_share", "size of the")):
        sql = f"""SELECT arm, dose, avg(value) AS mean FROM metrics
                  WHERE job = 'doses' AND model = 'two' AND metric = '{metric}' AND dose > 0 GROUP BY ALL"""
        means = {f"{row['arm']}, k {row['dose']:g}: {row['mean']:.4g}" for row in reported.query(sql)}
        panel = f"{part('doses/figure/each-arm-by-k')} svg:has-text('{title}'):has-text('· two')"
        assert len(means) == 6 and means < set(labels(page, panel))


def test_each_saved_figure_has_a_name_of_its_own_and_explains_itself(show, reported):
    page, saved = show("written", "sweep"), {}
    for button in page.locator(".save").all()[:9]:  # Chromium stops a page's tenth download in a row.
        with page.expect_download() as download:
            button.click()
        root = ElementTree.parse(download.value.path()).getroot()
        assert root.tag == "{http://www.w3.org/2000/svg}svg"
        saved[download.value.suggested_filename] = " ".join(" ".join(root.itertext()).split())
    assert len(saved) == 9 and all("Job written: tiny wrote replies to 24 items" in text for text in saved.values())
    text = saved["written+sweep-estimates-onset-of-lead.svg"]
    for words in (
        "onset of lead (layer)",
        "shaky = shaky, given whole.flipped",
        "lead: counterfactual.logprob - answer",
    ):
        assert words in text
    assert "95% interval" in text and "Caution: the onset may be noise (shaky, faint)" in text


def test_a_saved_grid_names_its_trial_and_has_its_ranks(show, reported):
    page = show("read", link="#read/readout?read.readout.trial=i2 · b.clean")
    with page.expect_download() as download:
        page.locator(".readout .save").click()
    assert "i2-b-clean" in download.value.suggested_filename
    lines = list(ElementTree.parse(download.value.path()).getroot().itertext())
    sql = "FROM ranks WHERE job = 'read' AND item = 'i2' AND format = 'b' ORDER BY -layer, position, concept"
    ranks = [line for line in lines if line.startswith(("middle ", "other "))]
    assert ranks == [f"{row['concept']} {row['rank']}" for row in reported.query(sql)]
    assert {"Readout of i2 · b.clean", "prompt: So 2 is so so far: ", "tracked as middle: f"} <= set(lines)


def test_a_dose_curve_keeps_its_reference_dose_and_no_rank_curve_mixes_windows(show):
    page = show("awkward")
    assert [title for title in texts(page, "figcaption a") if title.startswith("Doses")] == [
        "Doses: mean difference in answer.logprob"
    ]
    assert len(labels(page, part("awkward/figure/doses-mean-difference-in-answer-logprob"))) == 3
    caution = page.inner_text(f"{part('awkward/figure/doses-mean-difference-in-answer-logprob')} .warning")
    assert "overstates the certainty (more · strength=0.1)" in caution
    ranks = page.locator(part("awkward/figure/rank-by-layer"))
    assert "Swept arms are left out" in ranks.inner_text() and "a.cut" in ranks.inner_text()
    assert "a.swept" not in ranks.inner_text()
