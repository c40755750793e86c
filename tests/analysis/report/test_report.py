"""The report, as a reader meets it: in a browser with the network off."""

import json
import shutil
from contextlib import contextmanager
from xml.etree import ElementTree

import pytest
from experiments import ITEMS, Lab
from in_process import fit_spec, without_replicas, write_task
from playwright.sync_api import sync_playwright
from studies import jsvc

from jsvc.service import report, submit
from jsvc.storage.store import Store

HOSTILE = "</script><script>document.title='owned'</script><!--<img src=x onerror=alert(1)>"
FIGURES = {
    "written": ["Contrasts: accuracy, in points", "Cells", "Items, paired", "Rank by layer", "Rank along the chain"],
    "scored": ["Windows: counterfactual.logprob + 7", "Items, paired: log p(answer)"],
    "read": ["Rank by layer", "Top words"],
    "j": [],
    "assessed": ["Recall", "By layer"],
    "probe": ["By layer"],
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory, model_folder):
    lab = Lab(tmp_path_factory.mktemp("report"), model_folder("llama"))
    items = [item | {"note": HOSTILE, "group": HOSTILE + item["group"]} for item in ITEMS]
    ablation = {"edit": "ablate_top", "k": 3, "guard": 2, "layers": "2-3"}
    swap = {"edit": "swap", "source": "{middle}", "target": "{other}"}
    with pytest.MonkeyPatch.context() as patch:
        without_replicas(patch)
        lab.run(
            "generate",
            items,
            "written",
            formats={"raw": {"template": "{prompt}", "chat": False, "max_new_tokens": 12}},
            conditions={"clean": {}, "cut": ablation, "control": {"edit": "matched_random", "of": "cut", "seeds": 2}},
            filters={"early": {"sql": "name <> 'i7'"}},
            grade={"gold": "{answer}", "by": "text"},
            readout={"positions": "generated", "track": {"middle": "{middle}", "other": "{other}"}},
            contrasts={"damage": {"of": "cut - clean", "by": "group"}, HOSTILE: "cut - control"},
        )
        lab.run(
            "score",
            name="scored",
            conditions={"clean": {}, "whole": swap | {"layers": "1-4"}, "swept": swap | {"layers": {"window": 2}}},
            contrasts={"onset": {"of": "swept", "metric": "counterfactual.logprob + 7", "stat": "onset"}},
        )
        lab.run("read", name="read", readout={"top": 3, "track": {"middle": "{middle}"}})
        lab.run("probe", [{"text": item["prompt"]} | item for item in ITEMS], "probe", label="group")
        fit = fit_spec(lab.folder, lab.model)
        text = {"text": fit["items"], "skip_first": 4, "recall": {"correct_only": False}}
        common = {"name": "assessed", "kind": "assess", "model": fit["model"], "lens": "job:j"}
        submit([fit, common | text | {"items": write_task(lab.folder / "task.json", 12)}], lab.store)
    return lab


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium, to open the report in")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
        )


@contextmanager
def opened(browser, path):
    with browser.new_context(offline=True, viewport={"width": 1200, "height": 900}) as context:
        page, complaints = context.new_page(), []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: request.url.startswith("http") and complaints.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert not complaints


def titles(page):
    return [text.removesuffix(".") for text in page.locator("figcaption > b").all_inner_texts()]


@pytest.mark.parametrize("job", FIGURES)
def test_each_kind_renders_with_the_figures_that_its_data_allow(lab, browser, job):
    with opened(browser, report(job, lab.store)) as page:
        assert set(FIGURES[job]) <= set(titles(page)) and bool(titles(page)) == bool(FIGURES[job])
        assert page.locator("figure svg").count() == len(titles(page))
        assert page.locator(".methods").inner_text().startswith("We ran tiny (revision")


def test_users_text_stays_text(lab, browser):
    with opened(browser, report("written", lab.store)) as page:
        assert page.title() == "written · jsvc" and not page.locator("img").count()
        page.locator("article summary").first.click()
        for place in (".results td", "article dd"):
            assert HOSTILE in page.locator(place).all_inner_texts()
        assert "</script><script>" in page.locator("figure svg").first.text_content()


def test_the_browser_filters_by_who_got_it_right_and_marks_where_arms_part(lab, browser):
    sql = "SELECT item, correct, token_ids FROM generations WHERE job = 'written' AND condition = '{}' ORDER BY item"
    clean, cut = (lab.rows(sql.format(name)) for name in ("clean", "cut"))
    with opened(browser, report("written", lab.store)) as page:
        for choice, wanted in (("right", [True]), ("wrong", [False]), ("any", [True, False])):
            page.select_option("select[data-cell=cut]", choice)
            assert page.locator("article h3").all_inner_texts() == [item for item, right, _ in cut if right in wanted]
        for article, (*_, ours), (*_, theirs) in zip(page.locator("article").all(), clean, cut, strict=True):
            parting = next((n for n, pair in enumerate(zip(ours, theirs, strict=False), 1) if len({*pair}) > 1), 0)
            assert article.locator(".arm small").nth(1).inner_text().endswith(f"token {parting}") == bool(parting)
        assert page.locator("article mark").count()
        page.fill("input[type=search]", "3 IS FAR")
        assert page.locator("article h3").all_inner_texts() == ["i3"]


def test_the_slider_shows_a_layers_top_words(lab, browser):
    sql = "SELECT top_tokens FROM readouts WHERE job = 'read' AND item = 'i0' AND layer = {} ORDER BY position DESC"
    with opened(browser, report("read", lab.store)) as page:
        for step, layer in ((3, 4), (1, 2)):
            page.locator("input[type=range]").fill(str(step))
            assert page.locator(".grid output").inner_text() == str(layer)
            assert page.locator(".grid svg > text").all_text_contents()[-3:] == lab.rows(sql.format(layer))[0][0]


def test_every_figure_saves_as_svg(lab, browser):
    with opened(browser, report("written", lab.store)) as page:
        for button in page.locator(".save").all():
            with page.expect_download() as saved:
                button.click()
            root = ElementTree.parse(saved.value.path()).getroot()
            assert saved.value.suggested_filename.endswith(".svg") and root.tag == "{http://www.w3.org/2000/svg}svg"
            assert root.findall(".//{*}text")


def test_jobs_stand_side_by_side(lab, browser):
    path = json.loads(jsvc("report", "written", "scored", "--store", lab.store, "--json").stdout)["path"]
    with opened(browser, lab.store / path) as page:
        cells = page.locator("figure", has_text="Cells.").text_content()
        assert "written · tiny" in cells and "scored · tiny" in cells


def test_a_running_job_shows_what_is_stored_and_a_large_one_says_what_it_left_out(lab, tmp_path, monkeypatch):
    store = Store(shutil.copytree(lab.store, tmp_path / "results"))
    monkeypatch.setattr("jsvc.analysis.report.page._FOR_ITEMS", 2500)
    with store.hold("written"):
        store.save_record(store.record("written").model_copy(update={"state": "running", "cells": [], "contrasts": []}))
        text = report("written", store.address).read_text()
    assert "Provisional: " in text and "<b>Cells.</b>" in text
    assert "of 7 items. The rest are left out" in text


def test_the_methods_name_what_was_run(lab):
    text = report("written", lab.store).read_text()
    for words in ("8 items came from written.json", "1 by early", "3 most active", "at layers 2-3", "(seeds 0, 1)"):
        assert words in text


@pytest.mark.parametrize(("arguments", "cause"), [(["writen"], "Did you mean"), (["j", "-o", "spec.yaml"], ".html")])
def test_a_slip_is_refused(lab, arguments, cause):
    result = jsvc("report", *arguments, "--store", lab.store)
    assert result.exit_code == 2 and cause in result.stderr
