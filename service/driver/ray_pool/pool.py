"""An elastic pool: it keeps as many replicas as fit and have work, feeds them units, and replaces those that fail.

Ray decides where a replica goes and when there is room. The pool adds what Ray lacks: it notices a replica that is
frozen, and it knows which units were lost.
"""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray

from ....schemas.errors import InputError, RunError, first_line
from ....schemas.runtime.trials import ReplicaReport, Unit
from ....workers.devices.memory import BatchTooLarge
from ....workers.devices.sizing import capacity, fits
from ....workers.nodes import Nodes
from ....workers.replica import Replica, ReplicaConfig, close_replicas
from ...cluster.timeouts import Timeouts
from .backlog import Backlog
from .idle_replicas import IdleReplicas

_TICK_SECONDS = 0.25
# Failures in a row, beyond one for each replica, after which the fault is taken to be no item's.
_MOST_FAILURES = 8
_MOST_HALVINGS = 8
# Replicas asked for beyond what the nodes hold, which is how an autoscaler learns of the demand.
_SPARE, _SPARE_IF_PROMISED = 1, 8


@dataclass(frozen=True)
class PoolEvent:
    """What the driver is to commit and to show."""

    finished: list[tuple[Unit, Any]] = field(default_factory=list)
    set_aside: dict[str, str] = field(default_factory=dict)
    """The error, by item."""
    work: int = 0
    tokens: int = 0
    peak_memory: int = 0
    hardware: str | None = None
    """Of a replica that has just loaded."""
    kernels: str = ""


@dataclass
class _Load:
    """What one replica holds."""

    units: dict[str, Unit] = field(default_factory=dict)
    work: int = 0
    """Reported for those units, and lost with them."""
    halvings: int = 0


class Pool:
    def __init__(
        self,
        config: ReplicaConfig,
        nodes: Nodes,
        units: Sequence[Unit],
        most: int | None,
        say: Callable[[str], None],
        idle: IdleReplicas | None = None,
    ) -> None:
        """With `idle`, it takes its replicas from there before it starts any, and leaves them there when done."""
        self._config, self._nodes, self._most, self._say, self._idle = config, nodes, most, say, idle
        self._backlog, self._timeouts = Backlog(units), Timeouts(config.placement)
        self._lens = ray.put(config.matrices)
        self._asked: list[Replica] = []
        self._placed: dict[Replica, _Load] = {}
        self._failed_starts: dict[str, list[Exception]] = {}  # By node.
        self._warned: set[str] = set()
        self._failures = self._halvings = self._widest = 0
        self._idle_since, self._told_of_wait = time.monotonic(), False
        self._last_failed_call: str | None = None
        self._has_loaded = False
        self.could_not_load = False
        """Whether `run` failed because no replica passed its checks and loaded, though the model's files were there."""

    def run(self) -> Generator[PoolEvent, None, None]:
        """Until every unit is finished or set aside. Each replica has its next call before its news is handed on."""
        ticked = 0.0
        try:
            while self._backlog or any(load.units for load in self._placed.values()):
                if time.monotonic() - ticked > _TICK_SECONDS:
                    self._adjust()
                    ticked = time.monotonic()
                    yield PoolEvent()  # So that the driver can be stopped while no replica has anything to say.
                yield from self._listen()
            for replica in [each for each in self._placed if each.call in ("load", "change")]:
                self._keep(replica)  # Too late for this stage, but it may be in time for the next.
        finally:
            close_replicas([*self._asked, *self._placed])

    def _adjust(self) -> None:
        plan, nodes = self._config, self._nodes.present()
        barred = [name for name, errors in self._failed_starts.items() if len(errors) > 1 or _is_ours(errors[0])]
        usable = [node for node in nodes if node.id not in barred and fits(plan.placement, node)]
        room = capacity(plan.placement, plan.cores, usable) + (_SPARE_IF_PROMISED if self._nodes.promised else _SPARE)
        busy = sum(bool(load.units) for load in self._placed.values())
        wanted = min(self._most or room, room, busy + len(self._backlog))
        if self._idle:
            self._idle.end_unfit(plan.loading, [node.id for node in usable])
            for replica in self._idle.take(wanted - len(self._placed)):
                self._placed[replica] = _Load()
                replica.send("change", plan.setup, self._lens)
        while self._asked and len(self._asked) + len(self._placed) > wanted:
            self._asked.pop().end()
        avoided = [node.id for node in nodes if node not in usable]
        self._asked += [Replica(plan, avoided) for _ in range(wanted - len(self._asked) - len(self._placed))]

        for replica in [each for each in self._asked if each.take_place(self._halvings)]:
            self._asked.remove(replica)
            if replica.node in avoided:  # It was asked for before that node was known to be unfit.
                replica.end()
            else:
                self._placed[replica] = _Load(halvings=self._halvings)
                replica.send("fetch")
        self._widest = max(self._widest, len(self._placed))

        if barred and not usable and not self._placed:
            error = self._failed_starts[barred[-1]][-1]
            self.could_not_load = not self._has_loaded and self._last_failed_call != "fetch"
            raise error if _is_ours(error) else RunError(f"no replica could start: {error}")
        self._bound_the_wait(bool(usable))

    def _bound_the_wait(self, could_fit: bool) -> None:
        """Behind other jobs a pool waits its turn. For a node that is not there, it waits only so long."""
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

    def _listen(self) -> Iterator[PoolEvent]:
        owners = {call: replica for replica in self._placed for call in replica.awaited}
        if not owners:
            time.sleep(_TICK_SECONDS)
            return
        ray.wait(list(owners), timeout=_TICK_SECONDS)
        now, news = time.monotonic(), []
        for call in ray.wait(list(owners), num_returns=len(owners), timeout=0)[0]:
            replica = owners[call]
            if call not in replica.awaited:  # Another of its ranks has just failed.
                continue
            try:
                if (answers := replica.receive(call)) is not None:
                    news.append(self._proceed(replica, answers))
            except ray.exceptions.RayError as error:
                news.append(self._replace(replica, _cause(error)))
        for replica in list(self._placed):
            if silence := self._timeouts.overdue(replica.call, now - replica.called):
                news.append(self._replace(replica, silence))
        yield from news

    def _proceed(self, replica: Replica, answers: list[Any]) -> PoolEvent:
        match replica.call:
            case "fetch":
                replica.send("join", answers)
            case "join":
                replica.send("load", self._lens)
            case "load" | "change":
                self._has_loaded = True
                self._failed_starts.pop(replica.node, None)
                self._feed(replica, has_room=True)
                return PoolEvent(hardware=answers[0])
            case "close":
                self._drop(replica)
            case _:
                self._timeouts.note(time.monotonic() - replica.called)
                return self._take_report(replica, answers)
        return PoolEvent()

    def _take_report(self, replica: Replica, reports: Sequence[ReplicaReport]) -> PoolEvent:
        load, progress = self._placed[replica], reports[0].progress
        peak = max(report.peak_memory for report in reports)
        news = PoolEvent([], {}, progress.work, progress.tokens, peak, kernels=reports[0].kernels)
        load.work += progress.work
        if (warning := reports[0].warning) and warning not in self._warned:
            self._warned.add(warning)
            self._say(f"Warning: {warning}")
        for name, output in progress.finished.items():
            unit, errors = load.units.pop(name), progress.failed.get(name, {})
            load.work -= unit.work
            self._failures = 0
            news.set_aside.update(errors)
            if (rest := unit.without(errors)).trials:
                news.finished.append((rest, output))
        self._feed(replica, reports[0].has_room)
        return news

    def _feed(self, replica: Replica, has_room: bool) -> None:
        held = self._placed[replica].units
        # A replica with room for everything must still leave the others their share.
        left = len(self._backlog) + sum(len(load.units) for load in self._placed.values())
        wants = not held or (has_room and len(held) * len(self._placed) < left)
        if wants and (unit := self._backlog.take(held.values())):
            held[unit.name] = unit
            replica.send("add", unit)
        elif held:
            replica.send("work")
        elif not self._keep(replica):
            replica.send("close")  # Its cards go to the next job as soon as it is idle.

    def _keep(self, replica: Replica) -> bool:
        """Leave it for a later stage, unless it runs on a batch that was halved for this one."""
        if not self._idle or self._placed[replica].halvings:
            return False
        while self._asked:  # No unit waits, and an idle replica would be ended to make room for these.
            self._asked.pop().end()
        del self._placed[replica]
        self._idle.keep(replica)
        return True

    def _drop(self, replica: Replica) -> _Load:
        replica.end()
        return self._placed.pop(replica)

    def _replace(self, replica: Replica, error: Exception) -> PoolEvent:
        load = self._drop(replica)
        units, lost = list(load.units.values()), PoolEvent(work=-load.work)
        if replica.call == "close":
            return lost
        if replica.call == "change":  # Neither the node nor a unit is to blame, and a new replica may well start.
            self._say(f"a replica on {self._nodes.name_of(replica.node)} can't be used again, and is replaced: {error}")
            return lost
        if replica.call in ("fetch", "join", "load"):
            self._last_failed_call = replica.call
            self._failed_starts.setdefault(replica.node, []).append(error)
            if not _is_ours(error) or len(self._nodes.present()) > 1:
                self._say(f"a replica did not start on {self._nodes.name_of(replica.node)}: {error}")
            return lost
        if _is_ours(error):
            raise error
        if isinstance(error, BatchTooLarge) and load.halvings < _MOST_HALVINGS:
            self._halvings = max(self._halvings, load.halvings + 1)
            self._backlog.put_back(units)
            self._say("a replica ran out of memory, and starts again with half the batch")
            return lost
        self._failures += 1
        if self._failures > _MOST_FAILURES + self._widest:
            raise RunError(f"{self._failures} replicas failed in a row, the last with: {error}")
        self._say(f"a replica on {self._nodes.name_of(replica.node)} failed, and is replaced: {error}")
        if given_up := self._backlog.blame(units):
            return PoolEvent(
                set_aside={given_up.items[0]: f"its replica fails: {error}"}, work=given_up.work - load.work
            )
        return lost


def _is_ours(error: Exception) -> bool:
    """An error that was raised on purpose, and that another try would only repeat."""
    return isinstance(error, InputError | RunError)


def _cause(error: Exception) -> Exception:
    """Without Ray's wrapping."""
    if not isinstance(error, ray.exceptions.RayTaskError):
        return ChildProcessError(f"it died, or its node did ({first_line(error)[:200]})")
    if isinstance(error.cause, InputError | RunError | BatchTooLarge):
        return error.cause
    place = [line.strip() for line in str(error).splitlines() if line.lstrip().startswith("File ")][-1:]
    return ChildProcessError(", ".join([f"{type(error.cause).__name__}: {first_line(error.cause)[:300]}", *place]))
