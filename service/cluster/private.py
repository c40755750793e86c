"""A private Ray for one `submit`, which listens on loopback alone and contacts nothing beyond it.

Left alone, Ray listens on the machine's outer address and asks cloud metadata services who it is, even with usage
statistics off. Only a cluster configuration in `HOME` stops that, so Ray's processes get a `HOME` of their own.
"""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from huggingface_hub import constants

from .cards import by_bridge, read_cards, visible

# Ray reads its token once in a process, so a second cluster must have the first one's.
_TOKEN = secrets.token_hex(32)

SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite the name, this selects loopback on Linux too.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would package the whole working folder.
    "RAY_AUTH_MODE": "token",
    "RAY_enable_pipe_based_agent_to_parent_health_check": "1",  # Ray's agents then end with a driver that is killed.
    "THP_MEM_ALLOC_ENABLE": "1",  # Huge pages for torch's tensors, which on a CPU spare most page faults.
}
_QUIET = SETTINGS | {"RAY_AUTH_TOKEN": _TOKEN}


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set these environment variables for the length of the block."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


def quiet_home(folder: str) -> dict[str, str]:
    """Make the folder a `HOME` for Ray's processes, and return their variables, which keep the user's caches."""
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    return {"HOME": folder, "HF_HOME": constants.HF_HOME, "PYTHONUSERBASE": site.getuserbase()} | _kernel_caches()


def _kernel_caches() -> dict[str, str]:
    """Return the variables that keep compiled kernels under the user's own `HOME`.

    Under Ray's, each cluster would compile them again.
    """
    home = Path(os.path.expanduser("~"))  # noqa: PTH111
    usual = {
        "XDG_CACHE_HOME": home / ".cache",  # vLLM's, with what torch compiles for it.
        "TRITON_HOME": home,
        "FLASHINFER_WORKSPACE_BASE": home,
        "CUDA_CACHE_PATH": home / ".nv" / "ComputeCache",  # The driver's, for cards newer than a wheel.
    }
    # A container's user may have no home to write in, and Ray's then serves.
    return {name: os.environ.get(name) or str(path) for name, path in usual.items()} if os.access(home, os.W_OK) else {}


def _bridged_order() -> dict[str, str]:
    """Return the variables that put the cards of each NVLink bridge next to each other.

    Ray hands out a node's cards in order, so a pair then gets one bridge.
    """
    groups = by_bridge(read_cards())
    return visible([card for group in groups for card in group]) if len(groups) > 1 else {}


@contextmanager
def private_cluster() -> Iterator[None]:
    """Run the block on a private Ray, or on the Ray that this process has joined already.

    Nothing else may import Ray first, unless it is the caller's own program.
    """
    with ExitStack() as stack:
        with _environment(_QUIET):
            import ray
        if not ray.is_initialized():
            stack.enter_context(_environment(_QUIET))
            # Ray reads this switch at import, and the caller's program may have imported it long ago.
            ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
            # Not under TMPDIR, which may be too long a path for Ray's sockets.
            scratch = tempfile.TemporaryDirectory(prefix="jsvc", dir="/tmp", ignore_cleanup_errors=True)
            home = stack.enter_context(scratch)
            stack.callback(ray.shutdown)
            quiet = {"include_dashboard": False, "log_to_driver": False, "logging_level": logging.ERROR}
            with _environment(quiet_home(home) | _bridged_order() | {"HF_HUB_OFFLINE": "1"}):
                ray.init(address="local", _temp_dir=home, **quiet)
        yield
