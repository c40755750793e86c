"""A lens file's model against the job's, through the commands."""

import io
import json
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
from hub_server import serving
from in_process import write_task
from safetensors.torch import save, save_file
from studies import jsvc
from studies import save as save_spec

from jsvc.jobs.resources.lens_sources import fetch
from jsvc.lens.files.lens_file import read_lens
from jsvc.schemas.loading.spec_files import read_written
from jsvc.service import entrypoint, submit
from jsvc.service.remote.file_transfer import package, send_spec_files
from jsvc.storage.store import Store

MATRICES = tiny.random_lens(layers=range(1, 5))
BY_NUMBER = {str(layer): matrix for layer, matrix in MATRICES.items()}
READOUT = {"readout": {"layers": [2], "top": 3}}
UNNAMED = "does not say which model"


def write(path, **said):
    if path.suffix == ".npz":
        np.savez(path, **{f"J_{layer}": matrix.numpy() for layer, matrix in MATRICES.items()}, **said)
    elif path.suffix == ".safetensors":
        save_file(BY_NUMBER, path, said or None)
    else:
        tiny.save_lens(path, MATRICES, metadata=said)
    return str(path)


@pytest.fixture
def hub(lab, monkeypatch):
    """It has the tiny model as lab/tiny."""
    with serving(lab.folder / "home", monkeypatch) as hub:
        hub.push("lab/tiny", {file.name: file.read_bytes() for file in lab.model.iterdir()})
        yield hub


def run(lab, command, spec):
    return jsvc(command, save_spec(lab.folder, spec), "--store", lab.store)


def said(result, words):
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split()).count(words)


@pytest.mark.parametrize("name", ["a.pt", "a.npz", "a.safetensors"])
def test_every_command_warns_of_a_lens_of_another_model(name, lab, hub):
    lens = write(lab.folder / name, model_name="lab/wide")
    spec = lab.spec("read", model="lab/tiny", lens=lens, **READOUT)
    reading = jsvc("read", "a b", "--model", "lab/tiny", "--lens", lens)
    for result in (run(lab, "validate", spec), run(lab, "submit", spec), reading):
        assert said(result, "fitted on 'lab/wide', not on 'lab/tiny'. These are different models") == 1


@pytest.mark.parametrize(("name", "warnings"), [("Tiny", 0), ("mlx-community/tiny-4bit", 1), ("/scratch/final", 1)])
def test_another_spelling_of_the_model_needs_no_warning_but_a_copy_does(name, warnings, lab, hub):
    spec = lab.spec("read", model="lab/tiny", lens=write(lab.folder / "a.npz", model=name), **READOUT)
    assert said(run(lab, "validate", spec), "Warning") == warnings


def test_a_file_with_two_models_gives_a_warning_until_one_is_chosen(lab, hub):
    lens, chosen = write(lab.folder / "a.npz", model_id="lab/tiny", model="lab/wide"), lab.folder / "b.safetensors"
    spec = lab.spec("read", model="lab/tiny", lens=lens, **READOUT)
    assert said(run(lab, "validate", spec), "one of the names in its file") == 1
    assert said(jsvc("lens", "info", lens), "more than one model") == 1
    assert "Choose with --fitted-on" in jsvc("lens", "convert", lens, chosen).stderr
    assert "one of those" in jsvc("lens", "convert", lens, chosen, "--fitted-on", "lab/third").stderr
    assert said(jsvc("lens", "convert", lens, chosen, "--fitted-on", "lab/tiny"), "Warning") == 0
    assert said(run(lab, "validate", spec | {"lens": str(chosen)}), "Warning") == 0


def test_each_command_says_once_that_a_file_names_no_model(lab):
    lens = write(lab.folder / "a.npz")
    models = [{"id": str(lab.model), "label": label} for label in "ab"]
    reading = lab.spec("read", model=None, models=models, lens=lens, **READOUT)
    assessing = {"name": "check", "kind": "assess", "model": str(lab.model), "measures": ["recall"]}
    assessing |= {"items": write_task(lab.folder / "task.json", 2)}
    assessing |= {"lenses": {"plain": lens, "centred": {"source": lens, "centre": True}}}
    for spec in (reading, assessing):
        assert [said(run(lab, command, spec), UNNAMED) for command in ("validate", "submit", "submit")] == [1, 1, 1]
    assert said(jsvc("read", "a b", "--model", lab.model, "--lens", lens), UNNAMED) == 1
    assert said(jsvc("lens", "info", lens), UNNAMED) == 1
    assert said(jsvc("lens", "convert", lens, lab.folder / "b.pt"), UNNAMED) == 1
    assert said(jsvc("lens", "convert", lens, lab.folder / "c.pt", "--fitted-on", "lab/tiny"), UNNAMED) == 0


def test_a_job_resumes_with_the_same_matrices_in_any_container(lab, units):
    hashes = lab.run("read", **READOUT).models[0].provenance["lens_hashes"]
    units.clear()
    for name in ("a.npz", "a.safetensors"):
        submit(lab.spec("read", lens=write(lab.folder / name), **READOUT), lab.store)
        assert Store(lab.store).record("job").models[0].provenance["lens_hashes"] == hashes
    assert hashes and not units


def test_a_sidecar_comes_from_the_hub_with_its_lens_and_is_there_offline(hub, monkeypatch):
    for model in ("lab/old", "lab/new"):
        sidecar = json.dumps({"model_id": model}).encode()
        commit = hub.push("lab/lenses", {"a/lens.safetensors": save(BY_NUMBER), "a/lens.sidecar.json": sidecar})
        for source in (f"hf://lab/lenses/a/lens.safetensors@{commit}", "hf://lab/lenses/a/lens.safetensors"):
            assert read_lens(fetch(source)).model == model
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert read_lens(fetch(source)).model == "lab/new"


def test_a_sidecar_travels_to_a_head_with_its_lens(lab, monkeypatch):
    lens = write(lab.folder / "a.safetensors")
    (lab.folder / "a.sidecar.json").write_text(json.dumps({"model_id": "lab/base"}))
    written, packages = read_written(lab.spec("read", lens=lens, **READOUT)), {}
    carried, pieces = send_spec_files(
        SimpleNamespace(has_package=packages.get, put_package=packages.setdefault), written
    )
    for piece in pieces:  # As Ray unpacks them.
        with zipfile.ZipFile(io.BytesIO(packages[package(piece)])) as archive:
            archive.extractall(lab.folder / "head")
    monkeypatch.syspath_prepend(lab.folder / "head")
    with entrypoint._unpacked(**carried) as (spec,):
        assert spec.lens.source != lens and read_lens(spec.lens.source).model == "lab/base"
