"""The manual is true: its commands, Python and queries run, its specs are valid, and its links lead somewhere."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from studies import JSVC

from jsvc.schemas.loading.spec_files import read_specs
from jsvc.service import query

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


def queries(page):
    return [sql for block in blocks(page, "sql") for sql in block.split(";\n") if re.search(r"(?m)^[A-Z]", sql)]


def whole_specs(page):
    return [block for block in blocks(page, "yaml") if re.match(r"name: .*\nkind: ", block)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    folders = "|".join(path.name for path in ROOT.iterdir() if path.is_dir() and path.name.isalpha())
    named = re.findall(rf"`((?:{folders})/[\w/]+\.\w+)`", page.read_text())
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_readme_shows_the_notebooks_first_lines():
    cells = json.loads((ROOT / "examples/notebook/first-idea.ipynb").read_text())["cells"]
    first, second, *_ = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    assert blocks("../README.md", "py") == [f"{first}\n\n{second}\n"]


def test_the_readme_leads_to_every_page():
    assert set(re.findall(r"\]\(docs/([\w-]+\.md)", PAGES[0].read_text())) == {page.name for page in PAGES[1:]}


@pytest.mark.parametrize("picture", sorted((ROOT / "docs").glob("*.svg")), ids=lambda picture: picture.name)
def test_a_picture_needs_no_network(picture):
    assert set(re.findall(r"https?://([^/]+)", picture.read_text())) == {"www.w3.org"}  # SVG's namespaces.


@pytest.mark.parametrize("page", [page for page in PAGES if whole_specs(page)], ids=lambda page: page.name)
def test_the_whole_specs_are_valid(page, tmp_path):
    (tmp_path / "spec.yaml").write_text("---\n".join(whole_specs(page)))
    assert len(read_specs(tmp_path / "spec.yaml")) == len(whole_specs(page))


@pytest.mark.parametrize("page", [page.name for page in PAGES[1:] if queries(page.name)])
def test_the_queries_run(page, lab):
    """On a job with the tutorial's cells, in place of each job that they name."""
    conditions = {"clean": {}, "ablated": {"edit": "ablate_top", "layers": "2-3"}}
    conditions["control"] = {"edit": "matched_random", "of": "ablated"}
    lab.run("score", name="first", conditions=conditions, readout={"track": {"word": "{answer}"}})
    results = [query(re.sub(r"\('[\w-]+'", "('first'", sql), lab.store) for sql in queries(page)]
    assert all(result.column_names for result in results)


@pytest.mark.slow
def test_the_first_experiment_runs_as_written(tmp_path):
    environment = os.environ | {"PATH": f"{Path(JSVC).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(
        ["bash", "-ec", "".join(blocks("first-experiment.md", "sh"))], cwd=tmp_path, env=environment, check=True
    )
    subprocess.run([sys.executable, "-c", *blocks("python.md", "python")], cwd=tmp_path, check=True)
    assert "specific_damage" in (tmp_path / "results/_jobs/first/report.html").read_text()
    assert (tmp_path / "damage.csv").read_text().count("\n") == 2
    assert all(len(query(sql, tmp_path / "results")) for sql in queries("tables.md")[:7])
