"""A long job on tensor-parallel replicas, while everything that can fail does."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
from clusters import alive, loopback_cluster, ranks_under, raylet, wait_for
from studies import changed, plain_rows, save, study

pytestmark = pytest.mark.slow

DRIVER = "import ray, sys; ray.init(sys.argv[1]); from jsvc.service import submit; submit(*sys.argv[2:])"


@contextmanager
def driver_on(cluster, spec, store):
    with store.with_suffix(".log").open("a") as log:
        command = [sys.executable, "-c", DRIVER, cluster.address, spec, store]
        driver = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT, env=os.environ | {"JSVC_PATIENCE": "20"})
    try:
        yield driver
    finally:
        with suppress(psutil.NoSuchProcess):
            driver.kill()
        driver.wait()
        print(store.with_suffix(".log").read_text())


def peak_memory_until_the_end(driver):
    sizes = []
    wait_for(lambda: driver.poll() is not None or sizes.append(driver.memory_info().rss), seconds=900)
    assert driver.returncode == 0
    return max(sizes)


def test_5000_items_in_5_arms_come_through_five_kinds_of_fault(tmp_path, model_folder):
    changes = {"formats.chat": ..., "formats.raw.max_new_tokens": 3, "conditions.control.seeds": 3}
    whole = changed(study(tmp_path, model_folder("llama"), items=5000), changes)
    calm, store = tmp_path / "calm", tmp_path / "results"

    def said(pattern):
        wait_for(lambda: re.search(pattern, store.with_suffix(".log").read_text()) or driver.poll() is not None)
        assert driver.poll() is None

    def working_rank(node):
        rank = wait_for(lambda: ranks_under(raylet(node), ".work"))[0]
        files = len(list(store.glob("generations/**/*.parquet")))
        wait_for(lambda: len(list(store.glob("generations/**/*.parquet"))) > files)
        return rank

    with loopback_cluster() as cluster:
        first, second = (cluster.add_node(num_cpus=1) for _ in range(2))
        with driver_on(cluster, save(tmp_path, whole), calm) as driver:
            assert peak_memory_until_the_end(driver) < 1e9

        spec = save(tmp_path, changed(whole, {"model.parallel": "tensor", "model.devices": 2}))
        with driver_on(cluster, spec, store) as driver:
            killed, frozen = working_rank(first), working_rank(second)
            frozen.suspend()
            killed.kill()
            # The killed rank's partner may report their broken link before Ray reports the death.
            said("failed, and is replaced: (it died|RuntimeError|DistNetworkError|DistBackendError)")
            said("failed, and is replaced: it did not answer")
            wait_for(lambda: not alive(frozen))
            working_rank(first)
            cluster.remove_node(first, allow_graceful=False)
            working_rank(cluster.add_node(num_cpus=1))
            ranks = ranks_under(psutil.Process())
            driver.kill()
        wait_for(lambda: not any(map(alive, ranks)), seconds=60)
        assert 0 < len(plain_rows(store)) < 25_000

        with driver_on(cluster, save(tmp_path, whole), store) as driver:
            assert peak_memory_until_the_end(driver) < 1e9

    rows, expected = plain_rows(store), plain_rows(calm)
    assert [row[:4] for row in rows] == [row[:4] for row in expected] and len({row[:4] for row in rows}) == 25_000
    differing = sum(ours != theirs for ours, theirs in zip(rows, expected, strict=True))
    print(f"{differing} rows differ from the undisturbed run's")
    assert differing <= 25
