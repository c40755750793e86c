"""Drivers that meet on an object store, with the lease's times cut short."""

import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from jsvc.schemas.errors import InputError
from jsvc.schemas.runtime.records import JobRecord
from jsvc.storage import lease
from jsvc.storage.store import Store

pytestmark = pytest.mark.s3

TIMES = {"BEAT": 0.1, "SILENCE": 3, "TRUST": 1.5, "EXPIRY": 5}
DRIVER = f"""
import sys
from jsvc.schemas.runtime.records import JobRecord
from jsvc.storage import lease
from jsvc.storage.store import Store

vars(lease).update({TIMES})
store = Store(sys.argv[1])
with store.hold("job"):
    store.save_record(JobRecord(job="job", kind="generate"))
    print("holding", flush=True)
    input()
    store.commit("generations", "job", "m", "theirs", [dict(item="1")])
"""


@pytest.fixture(autouse=True)
def short_times(monkeypatch):
    for name, seconds in TIMES.items():
        monkeypatch.setattr(lease, name, seconds)


@pytest.fixture
def driver(s3_store):
    """Another process, which holds the job, and commits once it is sent a line."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", DRIVER, s3_store], text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "holding\n", process.stderr.read()
            yield process
        finally:
            process.kill()


def items(store):
    return [row["item"] for row in store.read("generations", "job", "m")]


def test_a_live_driver_is_refused_and_left_alone_whatever_this_hosts_clock_says(s3_store, driver, monkeypatch):
    for skew in (-86400, -600, 600, 86400):
        clocks = SimpleNamespace(time=lambda skew=skew: time.time() + skew, monotonic=time.monotonic, sleep=time.sleep)
        monkeypatch.setattr(lease, "time", clocks)
        store = Store(s3_store)
        assert store.is_held("job")
        assert abs(skew) > 900 or store.record("job").state == "running"
        with pytest.raises(InputError, match="being run by another"), store.hold("job"):
            pass
    driver.communicate("\n")
    assert items(store) == ["1"] and not store.is_held("job")


def test_a_killed_drivers_lease_is_waited_out(s3_store, driver, caplog):
    driver.kill()
    driver.wait()
    store = Store(s3_store)
    assert not store.is_held("job") and store.record("job").state == "interrupted"
    with store.hold("job"):
        assert Store(s3_store).is_held("job")
    assert "waiting up to" in caplog.text and store.backend.under("_leases") == []


def test_a_driver_that_wakes_after_another_has_come_and_gone_commits_nothing(s3_store, driver):
    driver.send_signal(signal.SIGSTOP)
    store = Store(s3_store)
    with store.hold("job"):
        store.commit("generations", "job", "m", "ours", [{"item": "1"}])
    driver.send_signal(signal.SIGCONT)
    assert "OSError: this driver was silent for so long that another has taken over" in driver.communicate("\n")[1]
    assert items(store) == ["1"] and store.backend.under("_leases") == []


def test_a_driver_that_was_cut_off_writes_nothing_beside_its_successor(s3_store, request):
    successor = Store(s3_store)
    relay = request.getfixturevalue("relay")
    store = Store(s3_store)
    with store.hold("job"):
        relay.cut = lambda request: True
        with successor.hold("job"):
            relay.cut = lambda request: False
            with pytest.raises(OSError, match="taken over"):
                store.commit("generations", "job", "m", "late", [{"item": "late"}])
            with pytest.raises(OSError, match="taken over"):
                store.save_record(JobRecord(job="job", kind="generate"))
            with pytest.raises(OSError, match="taken over"), store.writing("job", "lens") as path:
                path.write_bytes(b"late")
            time.sleep(TIMES["TRUST"])
            successor.commit("generations", "job", "m", "next", [{"item": "next"}])
    assert items(store) == ["next"] and store.find_record("job") is store.fetch("job", "lens") is None


def test_an_outage_that_passes_with_no_rival_costs_nothing(s3_store, relay):
    store = Store(s3_store)
    with store.hold("job"):
        relay.cut = lambda request: True
        time.sleep(TIMES["EXPIRY"])
        relay.cut = lambda request: False
        store.commit("generations", "job", "m", "unit", [{"item": "1"}])
    assert items(store) == ["1"]


def test_of_drivers_that_come_at_once_one_gets_the_job(s3_store, monkeypatch):
    monkeypatch.setattr(lease, "BEAT", 2.0)  # It also spaces out their tries, which must outlast a slow request.
    start, end = threading.Barrier(4, timeout=60), threading.Barrier(4, timeout=60)

    def drive(store):
        start.wait()
        try:
            with store.hold("job"):
                end.wait()
                return "held"
        except InputError:
            end.wait()
            return "refused"

    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(drive, [Store(s3_store) for _ in range(4)])) == ["held"] + ["refused"] * 3
