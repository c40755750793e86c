"""The replicas that a command keeps loaded between its stages and jobs.

They hold cards that they don't use, so they end as soon as anyone else waits for room, and after ten idle minutes, so
that an autoscaler can take their nodes away.
"""

import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress

import ray

from ....workers.ray_replica import Replica, close_replicas, room_is_wanted
from ....workers.replica_config import LoadSettings
from .background import Background

_LOOK_SECONDS, _LONGEST_SECONDS = 1, 600


class IdleReplicas:
    """Loaded replicas that no stage is using.

    A thread watches over them, since the driver may be busy for long: with an analysis, or a caller's listener.
    """

    def __init__(self) -> None:
        self._since: dict[Replica, float] = {}
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._watcher = Background("idle replicas", self._watch)

    def keep(self, replica: Replica) -> None:
        """Take in a replica that its stage has no more work for."""
        with self._lock:
            self._since[replica] = time.monotonic()

    def holds(self, loading: LoadSettings) -> bool:
        """Say whether one of them has the model loaded as a stage needs it."""
        with self._lock:
            return any(replica.loading.covers(loading) for replica in self._since)

    def end_unfit(self, loading: LoadSettings, nodes: Collection[str]) -> None:
        """End the replicas that a stage can't use. `nodes` are the ones on which its replicas fit."""
        with self._lock:
            self._end(lambda replica: replica.node not in nodes or not replica.loading.covers(loading))

    def take(self, most: int) -> list[Replica]:
        """Hand over up to `most` replicas. Those that are still loading come last."""
        with self._lock:
            taken = sorted(self._since, key=lambda replica: bool(replica.awaited))[: max(most, 0)]
            for replica in taken:
                del self._since[replica]
            return taken

    def close(self) -> None:
        """Stop watching, and end all the replicas."""
        self._closed.set()
        try:
            self._watcher.wait()
        finally:
            self._end(lambda _: True)

    def _watch(self) -> None:
        while not self._closed.wait(_LOOK_SECONDS):
            with self._lock, suppress(ray.exceptions.RayError):  # If the cluster has gone, the next stage says so.
                if self._since and room_is_wanted():
                    self._end(lambda _: True)
                self._end(lambda replica: time.monotonic() - self._since[replica] > _LONGEST_SECONDS)

    def _end(self, chosen: Callable[[Replica], bool]) -> None:
        ended = list(filter(chosen, self._since))
        for replica in ended:
            del self._since[replica]
        close_replicas(ended)
