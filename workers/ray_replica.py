"""A replica on Ray: a placement group, and an actor in it for each rank.

The group is one bundle, so Ray grants all of a replica's cards at once and on one node. No two jobs can each hold half
a pair.
"""

import time
import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, Literal

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ..schemas.runtime.hardware import Site
from .replica_config import ReplicaConfig

Call = Literal["fetch", "join", "load", "change", "add", "work", "close"]
_actor_class = cache(ray.remote)


class Replica:
    """The driver's handle on one copy of a model. It has at most one call in flight, which goes to all its ranks."""

    def __init__(self, config: ReplicaConfig, avoided: Collection[str]) -> None:
        """Ask Ray for the room, on any node but the `avoided`."""
        # Not the matrices, which a replica that is kept would hold in the driver's memory long after their stage.
        self._config, self.loading = replace(config, matrices=None), config.loading
        self._cards = config.placement.devices if config.placement.gpu else 0
        selector = {"bundle_label_selector": [{"ray.io/node-id": f"!in({','.join(avoided)})"}]} if avoided else {}
        self._group = ray.util.placement_group([{"CPU": config.cores, "GPU": self._cards}], **selector)
        self._actors: list[Any] = []
        self._answers: dict[Any, Any] = {}
        self.awaited: list[Any] = []
        self.node = ""
        self.call: Call | None = None
        self.called = 0.0

    def take_place(self, halvings: int) -> bool:
        """Start the actors if Ray has granted the room, and say whether it has."""
        table = ray.util.placement_group_table(self._group)
        if table["state"] != "CREATED":
            return False
        self.node, config = table["bundles_to_node_id"][0], self._config
        # A worker's TMPDIR is not known here.
        meeting_place, cores = f"/tmp/jsvc-ranks-{uuid.uuid4().hex}", config.cores / config.ranks
        in_group, cards = PlacementGroupSchedulingStrategy(self._group, 0), self._cards // config.ranks
        actor = _actor_class(config.rank_class).options(num_cpus=0, num_gpus=cards, scheduling_strategy=in_group)
        sites = [Site(config.placement, cores, n, config.ranks, meeting_place, halvings) for n in range(config.ranks)]
        self._actors = [actor.remote(config.setup, site) for site in sites]
        return True

    def send(self, call: Call, *arguments: Any) -> None:
        """Call a method of `Rank` on every rank, without waiting."""
        self.call, self.called = call, time.monotonic()
        self.awaited = [getattr(actor, call).remote(*arguments) for actor in self._actors]
        self._answers = dict.fromkeys(self.awaited)

    def receive(self, ready: Any) -> list[Any] | None:
        """Take one rank's answer, or raise its error. Once all have answered, return their answers in order."""
        self.awaited.remove(ready)
        self._answers[ready] = ray.get(ready)
        if self.awaited:
            return None
        answers, self._answers = list(self._answers.values()), {}
        return answers

    def end(self) -> None:
        """Kill the actors at once, whatever their state, and free the room.

        Without this, a replica ends with its driver.
        """
        for actor in self._actors:
            ray.kill(actor)
        ray.util.remove_placement_group(self._group)
        self._actors, self.awaited = [], []


def close_replicas(replicas: Collection[Replica]) -> None:
    """End these replicas. Those that are idle, or closing already, first get some time to clean up after themselves."""
    with suppress(ray.exceptions.RayError):
        try:
            for replica in replicas:
                if replica.call not in (None, "close") and not replica.awaited:
                    replica.send("close")
            if closing := [call for replica in replicas if replica.call == "close" for call in replica.awaited]:
                ray.wait(closing, num_returns=len(closing), timeout=30)
        finally:
            for replica in replicas:
                replica.end()


def room_is_wanted() -> bool:
    """Say whether any driver on the cluster is waiting for room for a replica."""
    return any(group["state"] == "PENDING" for group in ray.util.placement_group_table().values())
