import re
from pathlib import Path

import pytest
import stand_ins
import tiny
import transformers
from hub_server import serving

from jsvc.lens.files.published import choose
from jsvc.prompts.items import read_items
from jsvc.schemas.loading.spec_files import read_specs, read_written
from jsvc.service import report, submit, validate

EXAMPLES = Path(__file__).parents[1] / "examples"
PATHS = sorted(EXAMPLES.rglob("*.yaml"))
RUN_WHOLE = ("judge", "own-code")
"""They are run on their own model, in `tests/service/workbench/test_real_weights.py`."""


def named(path):
    return str(path.relative_to(EXAMPLES))


@pytest.fixture(scope="module")
def stand_in_models(tmp_path_factory):
    stand_ins.save_models(folder := tmp_path_factory.mktemp("models"))
    return folder


@pytest.mark.parametrize("path", [path for path in PATHS if path.parent.name not in (*RUN_WHOLE, "phrases")], ids=named)
def test_every_example_validates_with_stand_ins(path, stand_in_models, tmp_path, monkeypatch):
    jobs = read_written(path).jobs
    made = {f"job:{job['name']}" for job in jobs}

    def without_published_lenses(value, key=None):
        if isinstance(value, dict):
            key = "lenses" if key == "lens" else key  # So that its `source` is replaced too.
            return {
                name: without_published_lenses(each, key if key == "lenses" else name) for name, each in value.items()
            }
        if isinstance(value, list):
            return list(map(without_published_lenses, value))
        return "logit" if key in ("lens", "lenses") and isinstance(value, str) and value not in made else value

    jobs = list(map(without_published_lenses, jobs))
    for job in (job for job in jobs if "items" in job):
        job["items"] = stand_ins.items_for(job["items"], tmp_path)
    monkeypatch.chdir(stand_in_models)
    plans = validate(jobs, tmp_path / "results")
    assert list(dict.fromkeys(plan["job"] for plan in plans)) == [job["name"] for job in jobs]
    assert all(plan["trials"] for plan in plans)


def test_the_example_of_phrases_runs_on_a_tiny_model_that_is_made_to_say_them(lab):
    texts, fit, _, check, swap = read_written(EXAMPLES / "phrases" / "spec.yaml").jobs
    model, items = {"model": str(lab.model)}, {"path": str(EXAMPLES / "phrases" / "phrases.csv")}
    texts["items"] |= items
    texts["formats"]["facts"] |= {"max_new_tokens": 3, "sampling": {"temperature": 1.0, "samples": 2}}
    for source, sample in ((fit["items"], "= 0"), (check["tasks"]["held_out"], "= 1")):
        source["query"] = re.sub(r"[<>]=? 56", sample, source["query"]).replace(
            "text FROM", "'See ' || hex(text) || ' ' || item AS text FROM"
        )
    check["tasks"]["clues"] |= items
    check["lenses"]["j"], swap["items"], fit["layers"] = lab.lens, swap["items"] | items | {"limit": 2}, "1-5"
    records = submit([job | model for job in (texts, fit, check, swap)], lab.store)
    assert [record.state for record in records] == ["done"] * 4 and len(records[-1].contrasts) == 4
    assert lab.rows("SELECT DISTINCT task FROM assessments WHERE job = 'phrase-check' ORDER BY 1") == [
        ("*",),
        ("clues",),
        ("held_out",),
    ]
    assert (
        "We fitted a template for each phrase"
        in Path(report([record.job for record in records], lab.store)).read_text()
    )


@pytest.mark.parametrize("path", PATHS, ids=named)
def test_every_lens_that_an_example_names_is_published_or_fitted_in_its_folder(path):
    fits = {
        spec.name: spec
        for file in path.parent.glob("*.yaml")
        for spec in read_specs(file, trust_code=True)
        if spec.kind == "fit"
    }
    for spec in read_specs(path, trust_code=True):
        for model in spec.chosen_models if getattr(spec, "lens", None) else ():
            kind, _, name = (model.lens or spec.lens).source.partition(":")
            if kind == "published":
                assert choose(model.id, name).method == name
            elif kind == "job":
                assert model.id in [fitted.id for fitted in fits[name].chosen_models]


def test_the_gsm_symbolic_example_plans_with_only_its_model_changed(tmp_path, monkeypatch):
    config = transformers.Qwen3Config(**tiny.COMMON | {"max_position_embeddings": 2048})
    model = tiny.save_model(tmp_path / "model", config, template=tiny.THINKING_TEMPLATE)
    path = tmp_path / "spec.yaml"
    path.write_text((EXAMPLES / "gsm_symbolic.yaml").read_text().replace("Qwen/Qwen3-4B", str(model)))
    with serving(tmp_path / "home", monkeypatch):
        fit, study = validate(path, tmp_path / "results")
        clusters = [item.cluster for item in read_items(read_specs(path)[1].items)]
    assert (fit["items"], fit["trials"], fit["prompts"]["passage"]["item"]) == (3, 3, "3")
    assert (study["items"], study["trials"]) == (6, 6 * 2 * 5)
    assert study["prompts"]["direct"]["text"].endswith("</think>The final answer is \\boxed{")
    assert clusters == list("012012")
