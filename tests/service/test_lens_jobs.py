"""Fits and assessments on real replicas, and on real weights."""

import subprocess

import psutil
import pytest
import torch
from clusters import alive, wait_for
from in_process import TEXTS, fit_spec, without_replicas, write_json
from phrases import plain_templates, template_spec
from phrases import texts as phrase_texts
from studies import JSVC, changed, save

from jsvc.lens.files.lens_file import read_lens
from jsvc.service import connect, submit
from jsvc.service.cluster.private import private_cluster
from jsvc.storage.store import Store

pytestmark = pytest.mark.slow

RANKS = {"model.parallel": "tensor", "model.devices": 2}


def alone(spec, store):
    with pytest.MonkeyPatch.context() as patch:
        without_replicas(patch)
        return submit(spec, store)


def difference(*records):
    one, other = (read_lens(record.models[0].lens) for record in records)
    assert one.recipe["n_prompts"] == other.recipe["n_prompts"]
    return max(float((one.matrix(layer) - other.matrix(layer)).abs().max()) for layer in one.matrices)


def test_a_fit_that_is_killed_and_resumed_on_two_replicas_is_the_single_runs(tmp_path, model_folder, record_property):
    texts = write_json(tmp_path / "long.json", [f"{a} {b}" for a in TEXTS for b in TEXTS[:4]])
    spec = changed(
        fit_spec(tmp_path, model_folder("llama")), {"items": texts, "output": str(tmp_path / "j.safetensors")}
    )
    store = tmp_path / "results"
    driver = psutil.Popen([JSVC, "submit", save(tmp_path, spec), "--store", store], stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: list(store.glob("_jobs/j/sums*")) or driver.poll() is not None)
    finally:
        for process in filter(alive, [driver, *driver.children(recursive=True)]):
            process.kill()
        driver.wait()
    assert Store(store).record("j").state == "interrupted" and not (tmp_path / "j.safetensors").exists()
    assert not list(store.glob("_jobs/j/lens*"))

    (resumed,) = submit(spec | {"replicas": 2}, store)
    assert len(resumed.models[0].provenance["replicas"]["hooked"]) == 2
    record_property(
        "difference", found := difference(resumed, *alone(changed(spec, {"output": ...}), tmp_path / "alone"))
    )
    assert found < 1e-5


def test_templates_that_two_replicas_fit_equal_the_formula(tmp_path, model_folder, record_property):
    spec = template_spec(tmp_path, model_folder("llama"), items := phrase_texts(600), replicas=2, unit_size=10)
    (record,) = submit(spec, tmp_path / "results")
    assert len(record.models[0].provenance["replicas"]["hooked"]) == 2
    found = torch.stack(list(read_lens(record.models[0].lens).matrices.values()))
    cosines = torch.cosine_similarity(found, plain_templates(model_folder("llama"), items), dim=-1)
    record_property("least cosine", float(cosines.min()))
    assert cosines.min() > 0.9999


def test_two_ranks_give_the_single_runs_j_and_jpp_lenses_and_its_assessment(tmp_path, model_folder, record_property):
    j, jpp = (fit_spec(tmp_path, model_folder("qwen3"), method, 3) | {"replicas": 1} for method in ("j", "jpp"))
    check = {key: jpp[key] for key in ("model", "replicas")} | {"name": "check", "kind": "assess", "lens": "job:j"}
    check |= {"tasks": jpp["experts"]["tasks"], "text": jpp["items"], "skip_first": 4}
    check |= {"measures": ["recall", "curves", "damage", "decomposition"], "decomposition": {"k": 3}}
    expected = alone([j, jpp, check], tmp_path / "alone")
    with private_cluster():
        found = submit([changed(spec, RANKS) for spec in (j, jpp, check)], tmp_path / "ranks")
    assert all("tensor" in record.models[0].provenance["replicas"]["hooked"][0] for record in found)
    record_property("differences", differences := list(map(difference, found[:2], expected[:2])))
    assert differences[0] < 1e-5 and differences[1] < 1e-3  # Adam's 200 steps magnify the rounding.
    values = "SELECT value FROM assessments ORDER BY lens, measure, task, layer"
    one, other = (torch.tensor(connect(tmp_path / name).sql(values).fetchall()) for name in ("alone", "ranks"))
    torch.testing.assert_close(one, other, atol=1e-4, rtol=1e-3)


def test_on_the_papers_items_a_real_j_lens_finds_what_a_plain_script_found(shared, tmp_path):
    spec = {
        "name": "real",
        "kind": "assess",
        "model": {"id": "HuggingFaceTB/SmolLM2-135M-Instruct", "dtype": "float32"},
        "lens": str(shared / "data/smollm2_lens/lens.pt"),
        "tasks": {name: str(shared / f"data/workspace_paper/lens-eval-{name}.json") for name in ("multihop", "typo")},
        "measures": ["recall"],
        "recall": {"layers": "11-28", "vocabulary": "all", "correct_only": False},
    }
    spec["recall"] |= {"trailing_space": "strip", "intermediates": "first"}
    (record,) = alone(spec, tmp_path)
    hits = "SELECT task, lens, round(value * n), n FROM assessments WHERE measure = 'recall' AND layer = -1"
    assert connect(tmp_path).sql(f"{hits} AND task != '*' ORDER BY ALL").fetchall() == [
        ("multihop", "lens", 30, 84),
        ("multihop", "logit", 8, 84),
        ("typo", "lens", 37, 96),
        ("typo", "logit", 4, 96),
    ]
    assert "lens: it sees these tasks." in record.models[0].findings
