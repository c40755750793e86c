"""The `HOME` that Ray's processes get, and what they still reach of the user's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from jsvc.service.cluster.private import private_cluster, quiet_home

CACHES = ("XDG_CACHE_HOME", "TRITON_HOME", "FLASHINFER_WORKSPACE_BASE", "CUDA_CACHE_PATH")


@pytest.fixture
def home(tmp_path, monkeypatch):
    (home := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(home))
    for name in (*CACHES, "VLLM_CACHE_ROOT"):
        monkeypatch.delenv(name, raising=False)
    return home


def test_a_worker_keeps_compiled_kernels_in_the_users_home_or_where_the_user_says(home, monkeypatch):
    monkeypatch.setenv("TRITON_HOME", "/scratch/kernels")
    with private_cluster():
        import ray

        seen = ray.get(ray.remote(lambda: dict(os.environ)).remote(), timeout=300)
    assert not Path(seen["HOME"]).is_relative_to(home) and seen["TRITON_HOME"] == "/scratch/kernels"
    assert all(Path(seen[name]).is_relative_to(home) for name in CACHES if name != "TRITON_HOME")
    assert "XDG_CACHE_HOME" not in os.environ


def test_without_a_home_to_write_in_the_caches_stay_in_rays(home, tmp_path):
    home.rmdir()
    assert not set(CACHES) & set(quiet_home(str(tmp_path)))


@pytest.mark.vllm
def test_vllm_finds_its_usual_cache(home, tmp_path):
    variables = os.environ | quiet_home(str(tmp_path)) | {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
    program = "from vllm import envs; print(envs.VLLM_CACHE_ROOT)"
    done = subprocess.run([sys.executable, "-P", "-c", program], env=variables, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == [str(home / ".cache" / "vllm")], done.stderr
