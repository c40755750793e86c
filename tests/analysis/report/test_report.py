"""The report as a whole, as a reader meets it: in a browser with the network off."""

import json
import shutil

import pytest
from reported import HOSTILE, fits_across, labels, numbers_in, part, table_in, texts
from studies import jsvc

from jsvc.service import report
from jsvc.storage.store import Store

FIGURES = {
    "written": ["Contrasts: difference in accuracy", "Cells", "Items, paired", "Rank by layer", "Rank along the chain"],
    "sweep": ["Estimates: onset of lead", "Windows: mean of lead", "Items, paired: log p(answer)"],
    "read": ["Contrasts: mean difference in log10 of weaker", "Rank by layer"],
    "doses": ["Doses: mean difference in phrase.logprob", "Doses: mean of kl", "Each arm by k"],
    "j": [],
    "assessed": ["Recall", "By layer"],
    "probe": ["By layer"],
}
PAGES = [(job,) for job in FIGURES] + [("tuned-search", "tuned-confirm"), ("unfinished",), ("written", "doses")]


@pytest.mark.parametrize("jobs", PAGES, ids="+".join)
def test_a_page_fits_the_screen_lists_its_parts_and_shows_the_stores_estimates(show, reported, jobs):
    page = show(*jobs)
    titles = texts(page, "figcaption a")
    assert len(jobs) > 1 or set(FIGURES.get(jobs[0], ())) <= set(titles)
    assert all(text.startswith("We ran ") for text in texts(page, ".methods"))
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
    assert fits_across(page, ".summary li, .table td, .drawn svg, .drawn text")
    smallest = """texts => Math.min(...texts.map(text => parseFloat(text.getAttribute('font-size'))
                                                         * text.ownerSVGElement.getScreenCTM().a))"""
    assert page.locator(".drawn text").evaluate_all(smallest) >= 9

    targets = page.locator("nav a").evaluate_all("links => links.map(link => link.getAttribute('href').slice(1))")
    assert all(page.locator(part(target)).count() == 1 for target in targets)
    assert set(page.locator("figure, main > section").evaluate_all("parts => parts.map(part => part.id)")) < {*targets}

    for job in jobs:
        stored = reported.query(f"FROM contrasts WHERE job = '{job}' AND estimate IS NOT NULL")
        shown = [row for row in table_in(page, f"{part(f'{job}/results')} .contrast") if row["estimate"][:4] != "none"]
        if job != "unfinished":
            assert_same_estimates(shown, stored)


def assert_same_estimates(shown, stored):
    def of_the_page(row):
        return numbers_in(row["estimate"])[0], *numbers_in(row["95% interval"]), int(row["items"])

    def of_the_store(row):
        scale, digits = (100, 1) if row["unit"] == "accuracy" else (1, 3)
        ends = (row[end] for end in ("estimate", "low", "high") if row[end] is not None)
        return *(float(f"{scale * end:.{digits}f}") for end in ends), row["n"]

    assert sorted(map(of_the_page, shown)) == sorted(map(of_the_store, stored))


def test_users_text_stays_text(show):
    page = show("written")
    assert page.title() == "written · jsvc" and not page.locator("img").count()
    for place in (".summary li a", ".contrast h4", "article dd"):
        assert HOSTILE in texts(page, place)
    assert any(HOSTILE in label for label in labels(page, "figure"))
    assert "</script><script>" in page.locator("figure svg").first.text_content()


def test_jobs_and_models_stand_side_by_side(show, reported):
    reported.run("written"), reported.run("doses")
    path = json.loads(jsvc("report", "written", "doses", "--store", reported.store, "--json").stdout)["path"]
    page = show(path=reported.store / path)
    assert texts(page, ".summary h2") == ["written", "doses"]
    sql = "SELECT *, 'written' AS job FROM cells('written') UNION ALL SELECT *, 'doses' FROM cells('doses')"
    assert {label for label in labels(page, "#side-by-side") if ": accuracy" in label} == {
        "{condition} · {job} · {model}: accuracy {accuracy:.1%}, over {trials} trials".format(**row)
        for row in reported.query(sql)
    }
    page.locator(f"{part('doses/items')} [name=find]").fill("3 is far")
    assert texts(page, f"{part('doses/items')} h3") == ["i3 · one", "i3 · two"]
    assert len(texts(page, f"{part('written/items')} h3")) == 10


def test_a_running_job_is_provisional_wherever_it_has_a_number(show, reported, tmp_path):
    reported.run("unfinished")
    store = Store(shutil.copytree(reported.store, tmp_path / "results"))
    with store.hold("unfinished"):
        store.save_record(store.record("unfinished").model_copy(update={"state": "running"}))
        page = show(path=report("unfinished", store.address))
    (stored,) = reported.query(
        """SELECT 2 * avg(if(condition LIKE 'ablated%', logprob, -logprob)) AS shift, count(DISTINCT item) AS n
           FROM scores WHERE job = 'unfinished' AND candidate = 'answer'"""
    )
    look, test = table_in(page, ".contrast")
    assert look["estimate"] == test["estimate"] == f"{stored['shift']:+.3f} nats" and look["items"] == str(stored["n"])
    assert look["verdict"] == "below zero stored as negative (provisional)" and test["verdict"].startswith("no verdict")
    opening = page.locator(".summary").inner_text()
    assert all(words in opening for words in ("80 of 200 trials", "is still running", "below zero so far"))
    assert all("Provisional: " in figure.get_attribute("data-about") for figure in page.locator("figure").all())
    assert page.locator(".browser output").inner_text() == "1-10 of 40"


def test_a_search_and_its_confirmation_are_kept_apart(show, reported):
    page = show("tuned-search", "tuned-confirm")
    search, confirmation = texts(page, ".summary")
    (stored,) = reported.query("FROM contrasts WHERE job = 'tuned-confirm' AND contrast = 'specific'")
    assert "A search proves nothing" in search and "below zero" not in search
    assert f"{stored['estimate']:+.3f} nats" in confirmation and "Confirmed" in confirmation
    assert not page.locator("#side-by-side").count()
    assert all("from a search" in text for text in texts(page, "[id^='tuned-search/figure/doses'] figcaption"))
    outcomes = {row["setting"]: row["outcome"] for row in table_in(page, f"{part('tuned-search/results')} > .table")}
    assert len(outcomes) == 4 and outcomes[stored["setting"]] == "chosen"


def test_an_assessment_and_a_probe_show_the_stores_measures(show, reported):
    page = show("assessed", "probe")
    sql = "FROM assessments WHERE job = 'assessed' AND measure = 'recall' AND layer = -1 AND task <> '*'"
    recalls = {
        f"{row['lens']} · {row['task']}: {row['value']:.1%} of the item's own words" for row in reported.query(sql)
    }
    assert len(recalls) == 2 and recalls <= set(labels(page, part("assessed/figure/recall")))
    stored = reported.query("FROM assessments WHERE job = 'probe' ORDER BY layer")
    assert labels(page, part("probe/figure/by-layer")) == [
        f"probe, layer {row['layer']}: {row['value']:.4g}" for row in stored
    ]
    assessed, probe = texts(page, ".summary")
    assert "beside the logit lens" in assessed and "50% have the commoner label" in probe
    assert f"to {max(row['value'] for row in stored):.0%}" in probe


def contrast_of(page, selector, paint):
    """The ratio of luminances, as accessibility guidelines have it, of the least legible such part."""
    script = """(parts, paint) => {
        const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => (part / 255) ** 2.2)
            .reduce((sum, part, n) => sum + part * [0.2126, 0.7152, 0.0722][n], 0.05);
        const behind = (part) => part && (getComputedStyle(part).backgroundColor.replace('rgba(0, 0, 0, 0)', '')
            || behind(part.parentElement));
        const ratios = parts.map((part) => light(getComputedStyle(part)[paint]) / light(behind(part)));
        return parts.length && Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
    }"""
    return page.locator(selector).evaluate_all(script, paint)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_is_legible_in_either_scheme_and_in_print(show, scheme):
    page = show("written", "sweep", color_scheme=scheme)
    for media in ("screen", "print"):
        page.emulate_media(media=media)
        is_white = page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
        assert is_white == (scheme == "light" or media == "print")
        assert contrast_of(page, "p, a, td, th, dt, b, small, mark, code, .text span", "color") >= 4.5
        assert contrast_of(page, ".drawn text", "fill") >= 4.5


def test_print_opens_the_long_tables_and_leaves_out_the_buttons(show):
    page = show("doses")
    rows = page.locator(".cells tbody tr")
    assert not rows.last.is_visible()
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert rows.last.is_visible() and not page.locator("button:visible, nav:visible").count()
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert not rows.last.is_visible()
    page = show("sweep")
    page.emulate_media(media="print")
    assert page.get_by_text("shaky: 5 trials").first.is_visible()


@pytest.mark.parametrize(("arguments", "cause"), [(["jj"], "Did you mean"), (["j", "-o", "spec.yaml"], ".html")])
def test_a_slip_is_refused(reported, arguments, cause):
    reported.run("j")
    result = jsvc("report", *arguments, "--store", reported.store)
    assert result.exit_code == 2 and cause in result.stderr
