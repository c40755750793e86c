"""Getting a model's weights onto the driver's machine and onto a node, from a Hub on loopback."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import hub_server
import pytest
import transformers
from engines import SITE, source
from experiments import Lab
from huggingface_hub import constants

from jsvc.jobs.resources.checkpoint import Checkpoint
from jsvc.schemas.errors import InputError
from jsvc.schemas.runtime.hardware import Node
from jsvc.schemas.spec.model_spec import ModelSpec
from jsvc.service import submit
from jsvc.workers.model.model_loading import fetch, load_model

REPOSITORY = "someone/tiny"


@pytest.fixture(scope="module")
def sharded(tmp_path_factory, model_folder):
    folder = tmp_path_factory.mktemp("sharded") / "model"
    shutil.copytree(model_folder("llama"), folder, ignore=shutil.ignore_patterns("*.safetensors"))
    transformers.AutoModelForCausalLM.from_pretrained(model_folder("llama")).save_pretrained(
        folder, max_shard_size="150KB"
    )
    shards = sorted(path.name for path in folder.glob("*.safetensors"))
    assert len(shards) > 1
    return SimpleNamespace(folder=folder, shards=shards)


@pytest.fixture
def hub(tmp_path, monkeypatch, sharded):
    with hub_server.serving(tmp_path / "cache", monkeypatch) as hub:
        hub.commit = hub.push(REPOSITORY, {path.name: path.read_bytes() for path in sharded.folder.iterdir()})
        yield hub


def weights_sent(hub):
    return sorted(name for name in hub.downloads if name.endswith(".safetensors"))


def test_a_node_takes_up_a_download_that_was_cut_and_then_asks_for_nothing(hub, sharded):
    model = Checkpoint(ModelSpec(id=REPOSITORY), None, gpu=False).source
    hub.refused = {sharded.shards[-1]}
    with pytest.raises(InputError, match="this node can't download the model"):
        fetch(model)
    assert Path(model.folder, sharded.shards[0]).is_file()

    hub.refused = set()
    assert load_model(fetch(model), SITE).config.model_type == "llama"
    assert weights_sent(hub) == sharded.shards
    hub.revisions.clear()
    assert fetch(model) == model


def test_a_node_without_the_drivers_folder_gets_its_own(hub, tmp_path):
    model = fetch(replace(source(tmp_path / "elsewhere"), name=REPOSITORY, revision=hub.commit))
    assert Path(model.folder).is_relative_to(hub.cache) and Path(model.folder, "tokenizer.json").is_file()
    assert load_model(model, SITE).config.model_type == "llama"


def test_a_cut_download_is_refused_offline_by_the_driver_and_by_a_node(hub, sharded, monkeypatch):
    checkpoint = Checkpoint(ModelSpec(id=REPOSITORY), None, gpu=False)
    checkpoint.fetch()
    (checkpoint.folder / sharded.shards[-1]).unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for attempt in (checkpoint.fetch, lambda: fetch(checkpoint.source)):
        with pytest.raises(InputError, match=r"'someone/tiny'.*(HF_HUB_OFFLINE|in its cache)"):
            attempt()


def test_a_folder_that_lacks_a_shard_or_has_a_damaged_index_is_refused_by_that_files_name(sharded, tmp_path):
    folder = shutil.copytree(sharded.folder, tmp_path / "model")
    (folder / sharded.shards[-1]).unlink()
    attempts = (Checkpoint(ModelSpec(id=str(folder)), None, gpu=False).fetch, lambda: fetch(source(folder)))
    for attempt in attempts:
        with pytest.raises(InputError, match=rf"lacks \['{sharded.shards[-1]}'\]"):
            attempt()
    (folder / "model.safetensors.index.json").write_text('{"weight_map": ')
    for attempt in attempts:
        with pytest.raises(InputError, match=r"index\.json' does not list the weights' files"):
            attempt()


WORKER = Node("worker", "worker", 8, 64 << 30, 2, 48 << 30, remote=True)


@pytest.mark.parametrize(
    ("nodes", "downloads"),
    [([WORKER], False), ([WORKER, Node("head", "head", 4, 32 << 30)], False), ([replace(WORKER, remote=False)], True)],
    ids=["head without cores", "head without cards", "head that runs replicas"],
)
def test_the_driver_downloads_weights_only_to_a_machine_that_may_run_them(
    nodes, downloads, hub, sharded, tmp_path, monkeypatch
):
    monkeypatch.setattr("jsvc.service.driver.preflight.machines", lambda: nodes)
    monkeypatch.setattr("jsvc.service.driver.job_driver.run", lambda *_: [])
    spec = Lab(tmp_path, REPOSITORY).spec("generate", conditions={"clean": {}}, engine="hooked")
    spec["formats"]["raw"]["max_new_tokens"] = 2
    submit(spec, tmp_path / "results")
    assert weights_sent(hub) == (sharded.shards if downloads else [])
