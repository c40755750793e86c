"""What `jsvc doctor` checks: the versions, the cards and their links, the store, and the cluster."""

import os
import platform
import shutil
from collections.abc import Iterator
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec
from pathlib import Path

import psutil

from ...schemas.errors import InputError, RunError
from ...schemas.runtime.hardware import CARD_LABEL
from ...storage.folder import Folder
from ...storage.store import Store
from ..cluster.jobs_api_client import JobsApiClient
from ..cluster.up_notes import up_notes
from ..operations.watching import chosen_address, list_jobs
from .card_findings import examine_cards
from .finding import Finding

_LOW_DISK = 1e9
# Those that change which kernels run, or how cards talk.
_SETTINGS = ("NCCL_P2P_DISABLE", "ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS")


def examine(store: str | None, address: str | None) -> list[Finding]:
    """Return the findings on the versions, the cards, the cluster and the store."""
    here = _collect(versions=_versions(), cards=examine_cards())
    return [*here, *_collect(cluster=_cluster(address), store=_store(store, address))]


def examine_machine() -> list[Finding]:
    """Return the findings for a bug report, without the cluster and the store, which name hosts and folders."""
    return list(_collect(versions=_versions(), machine=_machine(), cards=examine_cards()))


def _collect(**checks: Iterator[Finding]) -> Iterator[Finding]:
    """Yield the findings of each check in turn, and a fault under its name if it raises."""
    for name, check in checks.items():
        try:
            yield from check
        except (InputError, RunError) as error:
            yield Finding(name, "fault", str(error))


def _versions() -> Iterator[Finding]:
    packages = [f"{name} {version(name)}" for name in ("jsvc", "torch", "transformers", "ray")]
    yield Finding("versions", "ok", ", ".join([f"Python {platform.python_version()}", *packages]))
    if find_spec("vllm"):
        names = sorted(set(packages_distributions().get("vllm", ())))  # A CPU build goes by another name.
        yield Finding("vLLM", "ok", ", ".join(f"{name} {version(name)}" for name in names) or "of no known version")
    else:
        yield Finding("vLLM", "note", "not installed, so all runs on the hooked engine. It is the extra [vllm].")


def _machine() -> Iterator[Finding]:
    import torch

    processor = f"{platform.machine()} with {torch.backends.cpu.get_cpu_capability()}"
    room = f"{os.cpu_count()} cores, {psutil.virtual_memory().total / (1 << 30):.0f} GiB"
    settings = [f"{name}={os.environ[name]}" for name in _SETTINGS if name in os.environ]
    yield Finding("machine", "ok", ", ".join([f"{platform.system()} {platform.release()}", processor, room, *settings]))


def _cluster(address: str | None) -> Iterator[Finding]:
    for noted in up_notes():
        if not noted.process():
            yield Finding("cluster", "fault", f"Ray has ended here. See {noted.folder}/up.log, then `jsvc down`.")
    if not (address := chosen_address(address) or next((noted.address for noted in up_notes() if noted.process()), "")):
        yield Finding("cluster", "note", "none is up or named, so `jsvc submit` starts its own.")
        return
    head = JobsApiClient(address)
    yield Finding("cluster", "ok", f"{head.address} takes the token, and has Ray {head.ray_version()}")
    for node in head.nodes():
        resources, memory = node["resources_total"], node["labels"].get(CARD_LABEL)
        room = f"{resources.get('CPU', 0):.0f} cores, {resources.get('GPU', 0):.0f} cards"
        yield Finding("node", "ok", f"{node['node_name']}: {room}" + (f" of {float(memory):.0f} GiB" if memory else ""))


def _store(store: str | None, address: str | None) -> Iterator[Finding]:
    count = len(list_jobs(store, address=address))
    if chosen_address(address):
        yield Finding("store", "ok", f"the head reads it, and finds {count} jobs")
        return
    opened = Store(store)
    yield Finding("store", "ok", f"{opened.address} has {count} jobs")
    if isinstance(opened.backend, Folder):
        root = opened.backend.root
        free = shutil.disk_usage(next(filter(Path.exists, (root, *root.parents)))).free
        low = free < _LOW_DISK
        yield Finding("disk", "fault" if low else "ok", f"{free / 1e9:.1f} GB free" + (". Free some." if low else ""))
