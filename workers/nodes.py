"""The nodes of the Ray cluster that this process has joined."""

import os
import re
import socket
from contextlib import suppress
from typing import Any

import ray

from ..schemas.errors import InputError, quote
from ..schemas.runtime.hardware import CARD_LABEL, Node
from .devices.machine import card_memory

_PROBE_SECONDS = 120


class Nodes:
    """What the cluster's nodes hold.

    Ray counts cards but not their memory: a node states that in a label, or is asked.
    """

    def __init__(self) -> None:
        self._card_memory: dict[str, int] = {}
        self.promised = _promised()
        """What an autoscaler would add on demand."""
        unlabelled = [node.id for node in self.present() if node.cards and not node.card_memory]
        ask = ray.remote(num_cpus=0, max_calls=1)(card_memory)
        calls = {name: ask.options(label_selector={"ray.io/node-id": name}).remote() for name in unlabelled}
        for name, call in calls.items():
            with suppress(ray.exceptions.RayError):
                self._card_memory[name] = ray.get(call, timeout=_PROBE_SECONDS)

    def present(self) -> list[Node]:
        """Return the nodes that are alive now."""
        return [self._node(entry) for entry in ray.nodes() if entry["Alive"]]

    def possible(self) -> list[Node]:
        """Return the present nodes, and those that an autoscaler would add."""
        return self.present() + self.promised

    def name_of(self, node: str) -> str:
        """Return a node's name for messages, given Ray's id for it."""
        return next((self._node(entry).name for entry in ray.nodes() if entry["NodeID"] == node), node[:6])

    def _node(self, entry: dict[str, Any]) -> Node:
        name, resources = entry["NodeID"], entry["Resources"]
        stated = int(float(entry["Labels"].get(CARD_LABEL, 0)) * (1 << 30))
        # A node that has joined since is taken to be like the others. If it is not, its replica fails to load.
        measured = self._card_memory.get(name, max(self._card_memory.values(), default=0))
        return Node(
            id=name,
            name=f"{entry['NodeManagerHostname']} ({name[:6]})",
            cores=int(resources.get("CPU", 0)),
            memory=int(resources.get("memory", 0) + resources.get("object_store_memory", 0)),
            cards=int(resources.get("GPU", 0)),
            card_memory=stated or measured,
            remote=entry["NodeManagerHostname"] != socket.gethostname(),
        )


def _promised() -> list[Node]:
    if not (shape := os.environ.get("JSVC_AUTOSCALE_CARDS")):
        return []
    if not (found := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", shape)):
        raise InputError(f"JSVC_AUTOSCALE_CARDS is {quote(shape)}. Write a node's cards and their GiB, such as 2x48.")
    cards = int(found[1])
    return [Node("", "a node to come", 2 * cards, 0, cards, int(found[2]) << 30, remote=True)]
