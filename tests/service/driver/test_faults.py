"""The real program in a process of its own: interrupted, killed, and watched."""

import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest
from clusters import alive, ranks_under, wait_for
from studies import JSVC, changed, jsvc, plain_rows, save, study


@contextmanager
def midway(spec, store):
    """A driver that has just committed a unit, and its replica. Nothing that it started may outlive the block."""
    before = len(list(store.glob("generations/**/*.parquet")))
    driver = psutil.Popen(
        [JSVC, "submit", spec, "--store", store],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A shell's background job ignores it.
    )
    started = []
    try:
        wait_for(lambda: len(list(store.glob("generations/**/*.parquet"))) > before or driver.poll() is not None)
        assert driver.poll() is None, driver.stderr.read()
        started = driver.children(recursive=True)
        (replica,) = ranks_under(driver)
        yield driver, replica
        wait_for(lambda: not any(map(alive, started)), seconds=90)
    finally:
        for process in filter(alive, [driver, *started]):
            process.kill()
        driver.stderr.close()
        driver.wait()


@pytest.mark.slow
def test_600_items_survive_ctrl_c_and_a_killed_driver(finished, tmp_path, model_folder):
    changes = {"formats.chat": ..., "formats.raw.max_new_tokens": 10}
    spec = save(tmp_path, changed(study(tmp_path, model_folder("llama"), items=600), changes))
    store, counts = tmp_path / "results", []

    def state():
        counts.append(len(plain_rows(store)))
        status = json.loads(jsvc("status", "study", "--json", "--store", store).stdout)
        assert status["trials_done"] == counts[-1]
        return status["state"]

    with midway(spec, store) as (driver, _):
        os.killpg(driver.pid, signal.SIGINT)  # As a terminal sends it.
        message = driver.communicate()[1]
        assert driver.returncode == 130 and "resumes" in message and "Traceback" not in message
    assert state() == "interrupted"

    with midway(spec, store) as (driver, replica):
        replica.suspend()  # So that the job can't end while the second driver is tried.
        second = jsvc("submit", spec, "--store", store)
        assert second.exit_code == 2 and "being run by another" in second.stderr
        replica.resume()
        driver.kill()
        wait_for(lambda: not alive(replica), seconds=60)
    assert state() == "interrupted"

    assert subprocess.run([JSVC, "submit", spec, "--store", store], capture_output=True).returncode == 0
    assert state() == "done" and counts == sorted(set(counts))
    rows = plain_rows(store)
    assert len(rows) == len({row[:4] for row in rows}) == 600 * 4
    assert all((*key, tokens[:10]) in rows for *key, tokens in plain_rows(finished.store) if key[1] == "raw")


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace, to see every process's sockets")
def test_the_private_cluster_listens_on_loopback_alone_and_contacts_nothing_beyond_it(tmp_path, model_folder):
    spec, trace, home = (
        save(tmp_path, study(tmp_path, model_folder("llama"), items=1)),
        tmp_path / "trace",
        tmp_path / "home",
    )
    home.mkdir()
    watch = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=bind,connect,sendto,sendmsg,sendmmsg",
        "-s",
        "0",
        "-o",
        trace,
    ]
    subprocess.run(
        [*watch, JSVC, "submit", spec, "--store", tmp_path / "results"],
        check=True,
        env=os.environ | {"HOME": str(home)},
    )
    found = re.findall(r'(\w+)\(.*(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace.read_text())
    assert {"bind", "connect"} <= {call for call, _ in found}
    assert [call for call in found if not ipaddress.ip_address(call[1].removeprefix("::ffff:")).is_loopback] == []
    assert not (home / ".ray").exists()
