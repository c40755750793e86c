"""A standing cluster: `up` and `join` start this machine's Ray nodes, and `down` ends those and nothing else."""

import ipaddress
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import psutil

from ...schemas.errors import InputError, RunError, quote
from ...schemas.runtime.hardware import CARD_LABEL
from ..terminal import say
from .cards import Card, by_bridge, read_cards, visible
from .jobs_api_client import JobsApiClient, find_token, make_token
from .private import SETTINGS, quiet_home
from .processes import family_of, kill_and_wait, wait_for_end
from .timeouts import patience_seconds
from .up_notes import UpNote, local_head_address, up_notes

LOOPBACK = "127.0.0.1"
PORT_LABEL = "jsvc/gcs-port"
"""On the head's node, so that one address serves for submitting and for joining."""

_STANDING = {
    "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
    # Ray drops a package that no job has claimed in this time, and a lens's first piece waits for its last.
    "RAY_RUNTIME_ENV_TEMPORARY_REFERENCE_EXPIRATION_S": "3600",
}


def up(listen: str | None, port: int, cores: int | None, split: bool) -> tuple[UpNote, list[dict[str, Any]]]:
    """Start a head, and return the note of its process and the plans of its nodes."""
    if address := local_head_address():
        raise InputError(f"a cluster is up on this machine already, at {address}. Use it, or end it with `jsvc down`.")
    ip = own_ip(listen) if listen else LOOPBACK
    port = _free_port(ip, port)
    plan = {"ip": ip, "port": port, "gcs_port": _free_port(ip, 0), "nodes": plan_nodes(read_cards(), cores, split)}
    plan["nodes"][0]["labels"][PORT_LABEL] = str(plan["gcs_port"])  # type: ignore[index]
    return _start(f"http://{ip}:{port}", plan, find_token() or make_token())


def join(address: str, listen: str | None, cores: int | None, split: bool) -> tuple[UpNote, list[dict[str, Any]]]:
    """Add this machine to the cluster whose head is at `address`, and return what `up` does."""
    head = JobsApiClient(address)
    if head.ray_version() != version("ray"):
        raise InputError(f"the head has Ray {head.ray_version()}, and this machine {version('ray')}. Install the same.")
    first = next((node for node in head.nodes() if PORT_LABEL in node["labels"]), None)
    if not first:
        raise InputError(f"{head.address} was not started by `jsvc up`. Add nodes in the way that it was started.")
    ip, port = first["node_ip"], int(first["labels"][PORT_LABEL])
    try:
        with socket.create_connection((ip, port), timeout=10) as connection:
            local_ip = own_ip(listen) if listen else connection.getsockname()[0]
    except OSError:
        raise InputError(
            f"can't reach the head's Ray at {ip}:{port}. Start the head with `jsvc up --listen IP`, and let the "
            "cluster's machines reach all of each other's ports."
        ) from None
    cards = read_cards()
    if cards and "CUDA_VISIBLE_DEVICES" not in os.environ and any(started.process() for started in up_notes()):
        raise InputError("this machine's cards are in a cluster already. Name free ones with CUDA_VISIBLE_DEVICES.")
    return _start(head.address, {"ip": local_ip, "gcs": f"{ip}:{port}", "nodes": plan_nodes(cards, cores, split)}, None)


def own_ip(name: str) -> str:
    """Return the IP address that --listen names, and refuse one that is not this machine's."""
    entries = chain.from_iterable(psutil.net_if_addrs().values())
    ips = [entry.address for entry in entries if entry.family == socket.AF_INET]
    with suppress(OSError, UnicodeError):
        if ipaddress.ip_address(ip := socket.gethostbyname(name)).is_loopback:
            if name not in (ip, "localhost"):  # Debian's /etc/hosts gives a machine's own name 127.0.1.1.
                say(
                    f"{quote(name)} is {ip} on this machine, where no other can reach it. "
                    f"For a cluster of several, give --listen one of: {', '.join(ips)}."
                )
            return LOOPBACK  # For any other address of loopback's, Ray listens on every interface.
        if ip in ips:
            return ip
    raise InputError(f"--listen: {quote(name)} is not an address of this machine. Choose from: {', '.join(ips)}.")


def _free_port(ip: str, port: int) -> int:
    """Return the port if it is free, or any free port for 0."""
    try:
        with socket.create_server((ip, port)) as server:
            return server.getsockname()[1]
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"can't listen on port {port}: {cause}. Choose another with --port; 0 finds one.") from None


def plan_nodes(cards: Sequence[Card], cores: int | None, split: bool) -> list[dict[str, Any]]:
    """Return the plans of this machine's Ray nodes: one for each NVLink bridge, or without `split` one in all.

    Ray can keep a replica on one node, but can't choose its cards there.
    """
    groups = by_bridge(cards)
    if not groups:
        return [{"cores": cores, "cards": None, "labels": {}, "environment": {}, "object_memory": None}]
    if not split:
        groups = [[card for group in groups for card in group]]
    if cores is None and len(groups) > 1:
        cores = len(os.sched_getaffinity(0))
    return [
        {
            "cores": cores and max(cores * len(group) // len(cards), 1),
            "cards": len(group),
            "labels": {CARD_LABEL: f"{min(card.mebibytes for card in group) / 1024:.2f}"},
            "environment": visible(group),
            # Each node would take Ray's usual share of the whole machine.
            "object_memory": psutil.virtual_memory().total // 5 // len(groups) if len(groups) > 1 else None,
        }
        for group in groups
    ]


def environment(ip: str, folder: str, token: str) -> dict[str, str]:
    """Return the environment of Ray's processes, and so of every driver and replica."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("RAY_ADDRESS", "JSVC_ADDRESS")}
    added = {
        "RAY_AUTH_TOKEN": token,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if ip == LOOPBACK else "1",
        "JSVC_USER_HOME": str(Path.home()),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
    }
    return inherited | SETTINGS | _STANDING | quiet_home(folder) | added


def _start(address: str, plan: dict[str, Any], token: str | None) -> tuple[UpNote, list[dict[str, Any]]]:
    """Start `node_process.py` on the plan, and wait until its nodes are ready."""
    deadline = time.monotonic() + patience_seconds()
    folder = tempfile.mkdtemp(prefix="jsvc", dir="/tmp")  # Not under TMPDIR, which may be too long for Ray's sockets.
    log, ready = Path(folder, "up.log"), Path(folder, "ready")
    command = [sys.executable, "-P", "-m", "jsvc.service.cluster.node_process", folder, json.dumps(plan)]
    variables = environment(plan["ip"], folder, token or find_token() or "")
    with log.open("w") as file:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        process = subprocess.Popen(command, env=variables, cwd=folder, start_new_session=True, **streams)
    started = UpNote(address, "gcs" not in plan, folder, process.pid)
    try:
        started.save()
        while not ready.exists():
            if process.poll() is not None or time.monotonic() > deadline:
                said = log.read_text(errors="replace").strip().rpartition("\n")[2] or "it took over JSVC_PATIENCE"
                raise RunError(f"Ray did not start: {said[:300]}. Its logs are in {folder}.")
            time.sleep(0.1)
    except BaseException:
        _end(started)
        raise
    return started, plan["nodes"]


def down() -> list[UpNote]:
    """End all that `jsvc up` started on this machine, and return the notes of what was still running.

    The head's jobs are stopped first, so that each records its state.
    """
    ended = []
    for started in sorted(up_notes(), key=lambda started: not started.head):
        if process := started.process():
            ended.append(started)
        family = family_of(process)  # Now, since a process whose parent has ended can't be traced.
        if process and started.head:
            with suppress(InputError, RunError, psutil.Error):  # A head that does not answer must still end.
                head = JobsApiClient(started.address, process.environ()["RAY_AUTH_TOKEN"])
                head.stop(list(head.running()))
        _end(started, family)
        shutil.rmtree(started.folder, ignore_errors=True)
    return ended


def _end(started: UpNote, earlier: Sequence[psutil.Process] = ()) -> None:
    """Ask the process to end, and then kill what is left of it, with the `earlier` members of its family."""
    family = family_of(started.process())
    for process in family[:1]:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    wait_for_end(family[:1], 20)
    kill_and_wait([*family, *earlier], 10)
    started.forget()
