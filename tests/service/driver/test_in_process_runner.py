"""Jobs in the caller's process: the rows and the record that Ray gives, from a model that stays loaded."""

import shutil
import subprocess
import sys

import pytest
import tiny
import torch
import transformers
from studies import changed, plain_rows, save

from jsvc.service import InputError, RunError, logs, status, submit
from jsvc.service.driver.in_process_runner import InProcessRunner
from jsvc.storage.store import Store
from jsvc.workers import engine
from jsvc.workers.hooked.hooked_engine import HookedEngine

pytestmark = pytest.mark.usefixtures("without_ray")

COLUMNS = "item, format, condition, seed, token_ids, engine, fingerprint"


@pytest.fixture
def loads(monkeypatch):
    """The folder of each model that has been loaded."""
    folders, load = [], engine.load_model
    monkeypatch.setattr(engine, "load_model", lambda model, *rest: folders.append(model.folder) or load(model, *rest))
    return folders


@pytest.fixture
def small(finished):
    return changed(finished.spec, {"items.limit": 3, "unit_size": 1})


def rays_rows(finished):
    return [row for row in plain_rows(finished.store, COLUMNS) if row[0] in ("q0", "q1", "q2")]


def test_one_loading_serves_several_jobs_with_the_rows_and_the_record_that_ray_gives(finished, small, tmp_path, loads):
    runner = InProcessRunner()
    fit = {"name": "fit", "kind": "fit", "model": small["model"], "layers": "2-3", "max_tokens": 24}
    fit["items"] = {"bundled": "passages", "limit": 1}
    submit([changed(small, {"lens": "logit", "items.limit": 1}), fit], tmp_path / "first", runner=runner)
    (record,) = submit(small, tmp_path / "second", runner=runner)

    assert len(loads) == 1 and "reusing tiny/llama" in "".join(logs("study", tmp_path / "second"))
    assert plain_rows(tmp_path / "second", COLUMNS) == rays_rows(finished)
    (model,), (on_ray,) = record.models, status("study", finished.store).models
    assert model.provenance.keys() == on_ray.provenance.keys()
    assert model.tokens == sum(len(row[4]) for row in rays_rows(finished))
    assert min(model.seconds, model.startup_seconds, model.peak_memory) > 0


def test_units_share_a_batch(small, tmp_path, monkeypatch):
    calls, add, step = [], HookedEngine.add, HookedEngine.step
    monkeypatch.setattr(HookedEngine, "add", lambda self, unit: calls.append("add") or add(self, unit))
    monkeypatch.setattr(HookedEngine, "step", lambda self: calls.append("step") or step(self))
    submit(changed(small, {"formats.raw.max_new_tokens": 2, "formats.chat": ...}), tmp_path, runner=InProcessRunner())
    assert calls[:4] == ["add", "add", "add", "step"]


@pytest.mark.parametrize(("owner", "method"), [(HookedEngine, "_finish"), (Store, "commit")])
def test_it_resumes_after_an_interrupt_in_a_step_or_a_commit(owner, method, finished, small, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    runner = InProcessRunner()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        submit(small, tmp_path, runner=runner, on_start=lambda _: patch.setattr(owner, method, interrupt))
    assert status("study", tmp_path).state == "interrupted"
    submit(small, tmp_path, runner=runner)
    assert plain_rows(tmp_path, COLUMNS) == rays_rows(finished)


def test_weights_that_changed_in_their_folder_are_loaded_again_and_a_failing_item_is_set_aside(small, tmp_path, loads):
    folder, runner = shutil.copytree(small["model"]["id"], tmp_path / "model"), InProcessRunner()
    spec = changed(small, {"model.id": str(folder), "formats.raw.max_new_tokens": 1, "formats.chat": ...})
    submit(spec, tmp_path / "sound", runner=runner)
    model = transformers.AutoModelForCausalLM.from_pretrained(small["model"]["id"])
    model.get_input_embeddings().weight.data[tiny.tokenizer().convert_tokens_to_ids("2")] = torch.nan
    model.save_pretrained(folder)
    with pytest.raises(RunError, match=r"^1 item was set aside.*Item 'q2'.*not finite"):
        submit(spec, tmp_path / "broken", runner=runner)
    assert len(loads) == 2 and {row[0] for row in plain_rows(tmp_path / "broken")} == {"q0", "q1"}


def test_a_runner_is_refused_with_an_address(small, tmp_path):
    with pytest.raises(InputError, match="a runner can't run on the cluster"):
        submit(small, tmp_path, address="http://127.0.0.1:1", runner=InProcessRunner())


def test_neither_it_nor_a_finished_job_on_the_default_runner_imports_ray(small, tmp_path):
    program = """
import sys
from jsvc.service import submit
from jsvc.service.driver.in_process_runner import InProcessRunner
submit(*sys.argv[1:], limit=1, runner=InProcessRunner())
assert submit(*sys.argv[1:], limit=1)[0].state == "done" and "ray" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, save(tmp_path, small), tmp_path / "results"], check=True)
