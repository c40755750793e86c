import gc
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import studies
import tiny
import torch
from experiments import Lab
from hypothesis import settings
from in_process import without_replicas

pytest_plugins = ["s3server"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Spare each later collection the imported libraries: a runner collects whenever it changes its engine."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "golden").is_dir():
        pytest.skip("needs ../shared, the real data and expected values, which a clone does not have")
    return folder


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """The folder of a family's tiny model."""
    return cache(lambda family: tiny.save_model(tmp_path_factory.mktemp(family), tiny.config_of(family)))


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


@pytest.fixture(scope="session")
def finished(tmp_path_factory, model_folder):
    """The spec and the store of a study that has run, on a cluster of its own. Tests that write take a copy."""
    folder = tmp_path_factory.mktemp("finished")
    spec = studies.study(folder, model_folder("llama"))
    result = studies.jsvc("submit", studies.save(folder, spec), "--store", folder / "results")
    assert result.exit_code == 0, result.output
    return SimpleNamespace(spec=spec, store=folder / "results", result=result)


@pytest.fixture
def without_ray(monkeypatch):
    monkeypatch.setattr("jsvc.service.driver.ray_runner.private_cluster", lambda: pytest.fail("Ray was started"))


@pytest.fixture
def units(monkeypatch):
    """The units that have been run, by an `InProcessRunner` in place of Ray's replicas."""
    return without_replicas(monkeypatch)


@pytest.fixture
def lab(tmp_path, model_folder, units):
    return Lab(tmp_path, model_folder("llama"))
