"""An elastic pool: it keeps as many replicas as fit and have work, feeds them units, and replaces those that fail.

Ray decides where a replica goes and when there is room. The pool adds what Ray lacks: it notices a replica that is
frozen, and it knows which units were lost.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray

from ....schemas.errors import InputError, RunError, first_line
from ....schemas.runtime.trials import ReplicaReport, Unit
from ....workers.devices.memory import BatchTooLarge
from ....workers.devices.sizing import capacity, fits
from ....workers.nodes import Nodes
from ....workers.ray_replica import Replica, close_replicas
from ....workers.replica_config import ReplicaConfig
from ...cluster.timeouts import Timeouts
from ..runner import RunnerEvent, RunnerEvents, report_event
from .backlog import Backlog
from .idle_replicas import IdleReplicas

_TICK_SECONDS = 0.25
# Failures in a row, beyond one for each replica, after which the fault is taken to be no item's.
_MOST_FAILURES = 8
_MOST_HALVINGS = 8
# Replicas asked for beyond what the nodes hold, which is how an autoscaler learns of the demand.
_SPARE, _SPARE_IF_PROMISED = 1, 8


@dataclass
class _Holding:
    """What one replica holds."""

    units: dict[str, Unit] = field(default_factory=dict)
    work: int = 0
    """The work reported for those units, which is lost with them."""
    halvings: int = 0


class Pool:
    """The replicas of one stage, and the units that they have yet to finish."""

    def __init__(
        self,
        config: ReplicaConfig,
        nodes: Nodes,
        units: Sequence[Unit],
        most: int | None,
        say: Callable[[str], None],
        idle: IdleReplicas | None = None,
    ) -> None:
        """`most` limits the number of replicas.

        With `idle`, it takes its replicas from there before it starts any, and leaves them there when done.
        """
        self._config, self._nodes, self._most, self._say, self._idle = config, nodes, most, say, idle
        self._backlog, self._timeouts = Backlog(units), Timeouts(config.placement)
        self._lens = ray.put(config.matrices)
        self._asked: list[Replica] = []
        self._placed: dict[Replica, _Holding] = {}
        self._failed_starts: dict[str, list[Exception]] = {}  # By node.
        self._failures = self._halvings = self._widest = 0
        self._idle_since, self._told_of_wait = time.monotonic(), False
        self._last_failed_call: str | None = None
        self._has_loaded = False
        self.could_not_load = False
        """Whether `run` failed because no replica passed its checks and loaded, though the model's files were there."""

    def run(self) -> RunnerEvents:
        """Yield events until every unit is finished or set aside. A replica has its next call before its event goes."""
        ticked = 0.0
        try:
            while self._backlog or any(held.units for held in self._placed.values()):
                if time.monotonic() - ticked > _TICK_SECONDS:
                    self._adjust()
                    ticked = time.monotonic()
                    yield RunnerEvent()  # So that the driver can be stopped while no replica has anything to say.
                yield from self._listen()
            for replica in [placed for placed in self._placed if placed.call in ("load", "change")]:
                self._keep(replica)  # Too late for this stage, but it may be in time for the next.
        finally:
            close_replicas([*self._asked, *self._placed])

    def _adjust(self) -> None:
        """Ask for as many replicas as fit and have work, and start those that Ray has placed."""
        config, nodes = self._config, self._nodes.present()
        barred = [name for name, errors in self._failed_starts.items() if len(errors) > 1 or _is_deliberate(errors[0])]
        usable = [node for node in nodes if node.id not in barred and fits(config.placement, node)]
        spare = _SPARE_IF_PROMISED if self._nodes.promised else _SPARE
        room = capacity(config.placement, config.cores, usable) + spare
        busy = sum(bool(held.units) for held in self._placed.values())
        wanted = min(self._most or room, room, busy + len(self._backlog))
        if self._idle:
            self._idle.end_unfit(config.loading, [node.id for node in usable])
            for replica in self._idle.take(wanted - len(self._placed)):
                self._placed[replica] = _Holding()
                replica.send("change", config.setup, self._lens)
        while self._asked and len(self._asked) + len(self._placed) > wanted:
            self._asked.pop().end()
        avoided = [node.id for node in nodes if node not in usable]
        self._asked += [Replica(config, avoided) for _ in range(wanted - len(self._asked) - len(self._placed))]

        for replica in [asked for asked in self._asked if asked.take_place(self._halvings)]:
            self._asked.remove(replica)
            if replica.node in avoided:  # It was asked for before that node was known to be unfit.
                replica.end()
            else:
                self._placed[replica] = _Holding(halvings=self._halvings)
                replica.send("fetch")
        self._widest = max(self._widest, len(self._placed))

        if barred and not usable and not self._placed:
            error = self._failed_starts[barred[-1]][-1]
            self.could_not_load = not self._has_loaded and self._last_failed_call != "fetch"
            raise error if _is_deliberate(error) else RunError(f"no replica could start: {error}")
        self._bound_the_wait(bool(usable))

    def _bound_the_wait(self, could_fit: bool) -> None:
        """Give up on a node that does not come. Behind other jobs a pool waits its turn, however long."""
        now = time.monotonic()
        if self._placed or (could_fit and self._told_of_wait):
            self._idle_since = now
        elif now - self._idle_since > 5 and not self._told_of_wait:
            self._told_of_wait = True
            self._say("waiting for other jobs to make room" if could_fit else "waiting for a node to join")
        elif not could_fit and now - self._idle_since > (limit := self._timeouts.for_a_node):
            raise RunError(
                f"for {limit:.0f} s no node has had room for a replica on {self._config.placement.describe()}. "
                "Add one, and submit again."
            )

    def _listen(self) -> Iterator[RunnerEvent]:
        """Wait a tick for answers, act on each, and replace the replicas that have failed or are overdue."""
        owners = {call: replica for replica in self._placed for call in replica.awaited}
        if not owners:
            time.sleep(_TICK_SECONDS)
            return
        ray.wait(list(owners), timeout=_TICK_SECONDS)
        now, events = time.monotonic(), []
        for call in ray.wait(list(owners), num_returns=len(owners), timeout=0)[0]:
            replica = owners[call]
            if call not in replica.awaited:  # Another of its ranks has just failed.
                continue
            try:
                if (answers := replica.receive(call)) is not None:
                    events.append(self._proceed(replica, answers))
            except ray.exceptions.RayError as error:
                events.append(self._replace(replica, _cause(error)))
        for replica in list(self._placed):
            if silence := self._timeouts.overdue(replica.call, now - replica.called):
                events.append(self._replace(replica, silence))
        yield from events

    def _proceed(self, replica: Replica, answers: list[Any]) -> RunnerEvent:
        """Send a replica the call that follows the one which its ranks have answered."""
        match replica.call:
            case "fetch":
                replica.send("join", answers)
            case "join":
                replica.send("load", self._lens)
            case "load" | "change":
                self._has_loaded = True
                self._failed_starts.pop(replica.node, None)
                self._feed(replica, has_room=True)
                return RunnerEvent(hardware=answers[0])
            case "close":
                self._drop(replica)
            case _:
                self._timeouts.note(time.monotonic() - replica.called)
                return self._take_report(replica, answers)
        return RunnerEvent()

    def _take_report(self, replica: Replica, reports: Sequence[ReplicaReport]) -> RunnerEvent:
        held, progress = self._placed[replica], reports[0].progress
        held.work += progress.work - sum(held.units[name].work for name in progress.finished)
        if progress.finished:
            self._failures = 0
        event = report_event(reports, held.units)
        self._feed(replica, reports[0].has_room)
        return event

    def _feed(self, replica: Replica, has_room: bool) -> None:
        held = self._placed[replica].units
        # A replica with room for everything must still leave the others their share.
        left = len(self._backlog) + sum(len(holding.units) for holding in self._placed.values())
        wants = not held or (has_room and len(held) * len(self._placed) < left)
        if wants and (unit := self._backlog.take(held.values())):
            held[unit.name] = unit
            replica.send("add", unit)
        elif held:
            replica.send("work")
        elif not self._keep(replica):
            replica.send("close")  # Its cards go to the next job as soon as it is idle.

    def _keep(self, replica: Replica) -> bool:
        """Leave a replica for a later stage, unless its batch was halved for this one. Say whether it was left."""
        if not self._idle or self._placed[replica].halvings:
            return False
        while self._asked:  # No unit waits, and an idle replica would be ended to make room for these.
            self._asked.pop().end()
        del self._placed[replica]
        self._idle.keep(replica)
        return True

    def _drop(self, replica: Replica) -> _Holding:
        replica.end()
        return self._placed.pop(replica)

    def _replace(self, replica: Replica, error: Exception) -> RunnerEvent:
        """End a replica that has failed, and decide what is to blame: its node, its batch or a unit."""
        held = self._drop(replica)
        units, lost = list(held.units.values()), RunnerEvent(work=-held.work)
        if replica.call == "close":
            return lost
        if replica.call == "change":  # Neither the node nor a unit is to blame, and a new replica may well start.
            self._say(f"a replica on {self._nodes.name_of(replica.node)} can't be used again, and is replaced: {error}")
            return lost
        if replica.call in ("fetch", "join", "load"):
            self._last_failed_call = replica.call
            self._failed_starts.setdefault(replica.node, []).append(error)
            if not _is_deliberate(error) or len(self._nodes.present()) > 1:
                self._say(f"a replica did not start on {self._nodes.name_of(replica.node)}: {error}")
            return lost
        if _is_deliberate(error):
            raise error
        if isinstance(error, BatchTooLarge) and held.halvings < _MOST_HALVINGS:
            self._halvings = max(self._halvings, held.halvings + 1)
            self._backlog.put_back(units)
            self._say("a replica ran out of memory, and starts again with half the batch")
            return lost
        self._failures += 1
        if self._failures > _MOST_FAILURES + self._widest:
            raise RunError(f"{self._failures} replicas failed in a row, the last with: {error}")
        self._say(f"a replica on {self._nodes.name_of(replica.node)} failed, and is replaced: {error}")
        if given_up := self._backlog.blame(units):
            set_aside = {given_up.items[0]: f"its replica fails: {error}"}
            return RunnerEvent(set_aside=set_aside, work=given_up.work - held.work)
        return lost


def _is_deliberate(error: Exception) -> bool:
    """Say whether an error was raised on purpose, so that another try would only repeat it."""
    return isinstance(error, InputError | RunError)


def _cause(error: Exception) -> Exception:
    """Return the error that Ray has wrapped, or one that says where a replica failed."""
    if not isinstance(error, ray.exceptions.RayTaskError):
        return ChildProcessError(f"it died, or its node did ({first_line(error)[:200]})")
    if isinstance(error.cause, InputError | RunError | BatchTooLarge):
        return error.cause
    place = [line.strip() for line in str(error).splitlines() if line.lstrip().startswith("File ")][-1:]
    return ChildProcessError(", ".join([f"{type(error.cause).__name__}: {first_line(error.cause)[:300]}", *place]))
