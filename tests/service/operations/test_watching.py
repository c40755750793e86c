"""`logs`, `stop` and `delete` through the store, and addresses at which there is no cluster."""

import http.server
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from clusters import wait_for
from studies import jsvc, save

from jsvc.schemas.runtime.records import JobRecord
from jsvc.service import logs, stop
from jsvc.service.driver.job_log import JobLog
from jsvc.storage.store import Store


@pytest.fixture(autouse=True)
def no_cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("JSVC_HOME", str(tmp_path))
    monkeypatch.setenv("RAY_AUTH_TOKEN", "token")


@pytest.fixture
def closed():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unheard.getsockname()[1]}"


def test_a_job_run_without_an_address_has_a_log_and_can_be_deleted(finished, tmp_path):
    store = shutil.copytree(finished.store, tmp_path / "results")
    log = jsvc("logs", "study", "-f", "--store", store).stdout
    assert "loading tiny/llama on the CPU" in log and log.endswith("done, 96/96 trials stored\n")
    assert "not running" in jsvc("stop", "study", "--store", store).stderr
    assert jsvc("delete", "study", "--store", store).exit_code == 0
    assert [path for path in store.rglob("*") if path.is_file()] == []
    assert [jsvc(verb, "study", "--store", store).exit_code for verb in ("logs", "stop", "delete")] == [2, 2, 2]


def test_a_driver_hears_a_stop_and_the_next_one_does_not(tmp_path):
    store = Store(tmp_path)
    with ThreadPoolExecutor() as threads:
        with store.hold("job"):
            store.save_record(JobRecord(job="job", kind="generate"))
            job_log = JobLog(store, "job")
            followed = threads.submit(list, logs("job", tmp_path, follow=True))
            stopped = threads.submit(stop, "job", tmp_path)
            with pytest.raises(KeyboardInterrupt):
                wait_for(job_log.heed_stop, seconds=60)
        assert stopped.result() and followed.result()[-1].endswith("asked to stop")
    with store.hold("job"):
        assert not store.is_asked_to_stop("job")


@pytest.mark.parametrize("command", [["list"], ["status", "a"], ["query", "FROM jobs"], ["logs", "a"], ["stop", "a"]])
def test_an_unreachable_address_is_told_without_torch_or_ray(closed, command):
    program = "import sys; sys.modules.update(torch=None, ray=None); from jsvc.service.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, *command, "--address", closed], capture_output=True, text=True
    )
    assert done.returncode == 2 and done.stderr.startswith(f"Error: can't reach a cluster at {closed}")


def test_a_bad_spec_is_refused_before_anything_is_sent(finished, closed, tmp_path):
    result = jsvc("submit", save(tmp_path, finished.spec), "--address", closed, "--set", "sed=1")
    assert result.exit_code == 2 and "Did you mean 'seed'" in result.stderr
    result = jsvc("submit", tmp_path / "spec.yaml", "--no-wait")
    assert result.exit_code == 2 and "--no-wait needs a cluster" in result.stderr


@pytest.mark.parametrize("address", ["ray://127.0.0.1:1", "http://me:hidden@127.0.0.1:1", "http://127.0.0.1:port"])
def test_a_malformed_address_is_refused_and_not_repeated(address):
    result = jsvc("list", "--address", address)
    assert result.exit_code == 2 and "as `jsvc up` printed it" in result.stderr and "hidden" not in result.stderr


def test_another_server_is_not_taken_for_a_cluster_and_keeps_its_port():
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        asked = jsvc("list", "--address", f"127.0.0.1:{server.server_port}")
        started = jsvc("up", "--port", server.server_port)
    assert asked.exit_code == 2 and "is not a Ray cluster" in asked.stderr
    assert started.exit_code == 2 and "Choose another with --port" in started.stderr
    assert "Nothing was up" in jsvc("down").stderr
