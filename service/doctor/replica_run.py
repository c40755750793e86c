"""One unit on one replica, started as a job starts it, within a time limit and with no second try.

It imports Ray, so it is imported only once the private cluster is up.
"""

import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil
import ray

from ...schemas.errors import RunError, first_line
from ...schemas.runtime.hardware import Site
from ...schemas.runtime.trials import Generation, ReplicaReport, Setup, Unit
from ...workers.hooked.hooked_engine import HookedEngine
from ...workers.rank import Rank
from ...workers.ray_replica import Call, Replica
from ...workers.replica_config import ReplicaConfig
from ..cluster.processes import family_of, kill_and_wait

_DOING = {
    None: "waiting for Ray to make room",
    "fetch": "starting its process",
    "join": "joining its devices",
    "load": "loading",
    "close": "closing",
}
_SECONDS_TO_END = 20


@dataclass(frozen=True)
class EngineState:
    """A rank's report, with what a job's driver is not told."""

    report: ReplicaReport
    replays: int = 0
    """How many times a CUDA graph has been replayed since the check at load."""


class InspectedRank(Rank):
    """A rank that keeps its output in a log beside the model, and says how its engine ran."""

    def __init__(self, setup: Setup, site: Site) -> None:
        with Path(setup.model.folder, f"{os.getpid()}.log").open("a") as log:
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
        super().__init__(setup, site)

    def load(self, matrices: Mapping[int, Any] | None) -> str:
        hardware = super().load(matrices)
        self._replays_at_load = self._replays()
        return hardware

    def work(self) -> Any:
        report = super().work()
        return EngineState(report, max(self._replays() - self._replays_at_load, 0))

    def _replays(self) -> int:
        return self._engine.graphs.replays if isinstance(self._engine, HookedEngine) and self._engine.graphs else 0


class EagerRank(InspectedRank):
    """A rank that captures no graph, so that a capture which crashes is not taken for a fault of eager steps."""

    def __init__(self, setup: Setup, site: Site) -> None:
        super().__init__(setup, replace(site, graphs=False))


@dataclass(frozen=True)
class ReplicaRun:
    """What a replica gave for one unit, and what it ran on."""

    hardware: str
    outputs: list[Generation]
    states: list[EngineState]
    """Each rank's state at the end."""
    replays: int
    """The fewest graph replays of any rank."""

    def fallback(self, engine: str, graphs: bool) -> str:
        """Say why the outputs, though right, did not come from this engine with or without graphs, if they did not."""
        if warning := next(filter(None, (state.report.warning for state in self.states)), None):
            return warning.rstrip(".")
        if others := {output.engine for output in self.outputs if output.engine != engine}:
            return f"the {others.pop()} engine wrote the tokens"
        if graphs != bool(self.replays):
            return "no step was replayed from a graph" if graphs else "graphs could not be turned off"
        return ""


def run_unit(config: ReplicaConfig, unit: Unit, seconds: float) -> ReplicaRun:
    """Start a replica, run the unit on it, and end its processes in every case.

    Raise `RunError` if the replica fails, dies or takes longer than `seconds`.
    """
    folder, replica = Path(config.setup.model.folder), Replica(config, ())
    try:
        return _drive(replica, config, unit, time.monotonic() + seconds)
    except ray.exceptions.RayTaskError as error:
        what = f"{type(error.cause).__name__}: {first_line(error.cause)[:500]}{_last_frame(str(error))}"
    except ray.exceptions.RayError:
        what = "its process died"
    except TimeoutError:
        what = f"it had not finished after {seconds:.0f} s"
    finally:
        logs = {int(path.stem): path for path in folder.glob("*.log")}
        logged = "".join(path.read_text(errors="replace") for path in logs.values())
        _end(replica, set(logs))
        for path in logs.values():
            path.unlink()
    raise RunError(f"while {_DOING.get(replica.call, 'generating')}, {what}{_first_error(logged, what)}")


def _drive(replica: Replica, config: ReplicaConfig, unit: Unit, deadline: float) -> ReplicaRun:
    def ask(call: Call, *arguments: Any) -> list[Any]:
        replica.send(call, *arguments)
        while ready := ray.wait(replica.awaited, timeout=max(deadline - time.monotonic(), 0))[0]:
            if (answers := replica.receive(ready[0])) is not None:
                return answers
        raise TimeoutError

    while not replica.take_place(0):
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.1)
    ask("join", ask("fetch"))
    hardware = ask("load", config.matrices)[0]
    ask("add", unit)
    while not (progress := (states := ask("work"))[0].report.progress).finished:
        pass
    ask("close")
    for error in progress.failed.get(unit.name, {}).values():
        raise RunError(f"a trial failed in {error}")
    return ReplicaRun(hardware, progress.finished[unit.name], states, min(state.replays for state in states))


def _end(replica: Replica, pids: set[int]) -> None:
    """End the ranks, and vLLM's workers, which Ray does not know of, and wait: the next path needs the cards."""
    ranks = [process for process in psutil.Process().children(recursive=True) if process.pid in pids]
    processes = [process for rank in ranks for process in family_of(rank)]
    replica.end()
    kill_and_wait(processes, _SECONDS_TO_END)


def _last_frame(traceback: str) -> str:
    frames = re.findall(r'File "(.+)", line (\d+)', traceback)
    return " (at {}:{})".format(*frames[-1]) if frames else ""


def _first_error(log: str, known: str) -> str:
    """Quote the log's first error, unless it is `known` already.

    A crash leaves no other trace, and vLLM's own exception only points to its log.
    """
    found = re.search(r"(\w+(Error|Exception): |Fatal Python error: |NCCL WARN ).+", log)
    return f". Its log says: {found[0][:300]}" if found and found[0][:300] not in known else ""
