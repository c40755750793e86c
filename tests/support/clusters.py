"""Ray clusters of several nodes on loopback, as quiet as the private one, and what tests do to their processes."""

import os
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
from huggingface_hub import constants

from jsvc.service.cluster.private import _QUIET


@contextmanager
def loopback_cluster():
    """With a head that takes no work. Its workers can import this folder's modules."""
    with tempfile.TemporaryDirectory(prefix="jsvc", dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        own = {"HOME": home, "RAY_TMPDIR": home, "HF_HOME": constants.HF_HOME, "PYTHONPATH": str(Path(__file__).parent)}
        with mock.patch.dict(os.environ, _QUIET | own | {"RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0"}):
            import ray
            from ray.cluster_utils import Cluster

            ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
            cluster = Cluster()
            try:
                cluster.add_node(num_cpus=0, include_dashboard=False)
                yield cluster
            finally:
                ray.shutdown()
                cluster.shutdown()


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def ranks_under(process, doing=""):
    """Ray names a worker's process after its actor, and after the call in progress."""
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [child] if f"ray::Rank{doing}" in " ".join(child.cmdline()) else []
    return found


def raylet(node):
    return psutil.Process(node.all_processes["raylet"][0].process.pid)
