import json
import subprocess
import sys

import pytest
import tiny
import torch
from hub_server import serving
from in_process import fit_spec, without_replicas, write_task
from studies import jsvc

from jsvc.lens.files.lens_file import read_lens
from jsvc.lens.files.published import choose
from jsvc.schemas.spec.model_spec import parse_hub_source
from jsvc.service import submit
from jsvc.storage.store import Store

MATRICES = tiny.random_lens(layers=[1, 2, 3])


def command(*arguments):
    return jsvc("lens", *arguments)


def info(*arguments):
    result = command("info", *arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def refusal(*arguments):
    result = command(*arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    return result.stderr


@pytest.fixture(autouse=True)
def store(monkeypatch, tmp_path):
    monkeypatch.setenv("JSVC_STORE", str(tmp_path / "results"))
    without_replicas(monkeypatch)


def test_list_finds_a_models_lenses_and_its_twins_and_says_that_none_was_opened():
    rows = json.loads(command("list", "google/gemma-4-31B-it", "--json").stdout)
    assert [row["model"] for row in rows[:2]] == ["google/gemma-4-31B-it", "google/gemma-4-31B"]
    result = command("list", "llama")
    assert "Llama-3.1-8B_jacobian_lens.pt" in result.stdout and "Qwen" not in result.stdout
    assert "None has been opened" in result.stderr and "No published lens" in command("list", "mistral").stderr


def test_list_does_not_wait_for_torch():
    script = "from jsvc.service.cli.lens_commands import lens; lens(['list'], standalone_mode=False); import sys"
    assert not subprocess.run([sys.executable, "-c", f"{script}; sys.exit('torch' in sys.modules)"]).returncode


def test_info_reads_the_real_files_and_refuses_a_cut_off_copy(shared, tmp_path):
    finished, early = (shared / "data/lens_stories15m" / name for name in ("lens_1000.pt", "ckpt_100.pt"))
    assert [info(finished)[key] for key in ("layout", "width", "n_prompts")] == ["reference", 288, 1000]
    assert ["does not say which model" in warning for warning in info(finished)["warnings"]] == [True]
    assert "unfinished fit, after 100 prompts" in command("info", early).stdout
    (tmp_path / "cut.pt").write_bytes(finished.read_bytes()[:500_000])
    assert "cut.pt': can't be read as a lens: it is cut off" in refusal("info", tmp_path / "cut.pt")


def test_a_fitted_lens_goes_to_the_reference_layout_and_back(tmp_path, model_folder):
    (record,) = submit(fit_spec(tmp_path, model_folder("llama"), "r", passages=2))
    assert command("convert", "job:r", tmp_path / "theirs.pt").exit_code == 0
    assert command("convert", tmp_path / "theirs.pt", tmp_path / "ours.safetensors").exit_code == 0
    theirs, fitted = torch.load(tmp_path / "theirs.pt", weights_only=True), read_lens(record.models[0].lens)
    assert (theirs["n_prompts"], theirs["d_model"]) == (2, tiny.WIDTH) and torch.equal(theirs["J"][3], fitted.matrix(3))
    assert info(tmp_path / "ours.safetensors") | {"source": "job:r"} == info("job:r")
    assert "needs --model" in refusal("info", "job:r", "--model", "other")


def test_convert_overwrites_only_a_lens_and_only_on_request_and_leaves_nothing_of_a_bad_one(tmp_path):
    source, output = tiny.save_lens(tmp_path / "lens.pt", MATRICES), tmp_path / "out.safetensors"
    assert "must end in" in refusal("convert", source, tmp_path / "out.bin")
    broken = tiny.save_lens(tmp_path / "broken.pt", MATRICES | {3: MATRICES[3] / 0})
    for arguments in (["convert", broken, output], ["info", broken]):
        assert "broken.pt': layer 3 has values that are not finite" in refusal(*arguments)
    assert {path.name for path in tmp_path.iterdir()} == {"lens.pt", "broken.pt"}
    output.write_text("notes")
    assert "is not a lens" in refusal("convert", source, output, "--force") and output.read_text() == "notes"
    assert "--force" in refusal("convert", source, source)
    assert command("convert", source, source, "--force", "--fitted-on", "lab/base").exit_code == 0
    assert info(source)["model"] == "lab/base" and torch.equal(read_lens(source).matrix(2), MATRICES[2])


def test_hub_sources_follow_their_revision(tmp_path, monkeypatch):
    with serving(tmp_path / "home", monkeypatch) as hub:
        old, _ = (
            hub.push("lab/lenses", {"a/lens.pt": tiny.save_lens(tmp_path / "lens.pt", matrices).read_bytes()})
            for matrices in (MATRICES, {4: MATRICES[1]})
        )
        assert info("hf://lab/lenses/a/lens.pt")["layers"] == [4]
        assert info(f"hf://lab/lenses/a/lens.pt@{old}")["layers"] == [1, 2, 3]
        for wrong in ("hf://lab/lenses/A/lens.pt", "hf://lab/lenses/a/lens.pt@v9"):
            assert f"can't download {wrong!r}" in refusal("info", wrong)
        assert "hf://owner/repo/path[@revision]" in refusal("info", "hf://lab/lenses")


def test_the_base_models_lens_on_its_instruct_twin_gives_a_warning_that_is_stored(tmp_path, monkeypatch, model_folder):
    repository, path, _ = parse_hub_source(choose("google/gemma-2-2b", "j").source)
    with serving(tmp_path / "home", monkeypatch) as hub:
        hub.push(repository, {path: tiny.save_lens(tmp_path / "lens.pt", MATRICES).read_bytes()})
        task = write_task(tmp_path / "task.json", 2)
        for name, model in (("base", "google/gemma-2-2b"), ("twin", "google/gemma-2-2b-it")):
            hub.push(model, {file.name: file.read_bytes() for file in model_folder("gemma2").iterdir()})
            submit(
                {
                    "name": name,
                    "kind": "assess",
                    "model": model,
                    "lens": "published:j",
                    "items": task,
                    "measures": ["recall"],
                }
            )
    assert Store().record("base").warnings == []
    record = Store().record("twin")
    assert "fitted on 'google/gemma-2-2b', not on 'google/gemma-2-2b-it'" in record.warnings[0]
    assert record.models[0].provenance["lenses"]["lens"]["source"] == f"hf://{repository}/{path}"


def test_a_checkpoint_is_usable_with_a_warning_that_is_stored(tmp_path, model_folder):
    torch.save({"jacobian_sum": MATRICES, "n_done": 80, "model_name": model_folder("llama").name}, tmp_path / "lens.pt")
    spec = {"name": "early", "kind": "assess", "model": str(model_folder("llama")), "lens": str(tmp_path / "lens.pt")}
    submit(spec | {"items": write_task(tmp_path / "task.json", 2), "measures": ["recall"]})
    assert Store().record("early").warnings == ["The lens is the checkpoint of an unfinished fit, after 80 prompts."]
