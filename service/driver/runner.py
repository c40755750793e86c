"""What the driver asks of a runner, and the events with which a runner answers. A runner writes nothing."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ...jobs.model_run import ModelRun, Stage
from ...schemas.errors import InputError, RunError
from ...schemas.runtime.hardware import Node, Placement
from ...schemas.runtime.trials import ReplicaReport, Unit


@dataclass(frozen=True)
class RunnerEvent:
    """What has happened since the last event: units to commit, and things to count, record or say."""

    finished: list[tuple[Unit, Any]] = field(default_factory=list)
    """Each unit, less the items that were set aside, with its output."""
    set_aside: dict[str, str] = field(default_factory=dict)
    """The error, by item."""
    work: int = 0
    tokens: int = 0
    peak_memory: int = 0
    hardware: str | None = None
    """The devices of a replica that has just become ready."""
    kernels: str = ""
    warning: str | None = None
    """An engine's warning, which the user hears once in a stage."""
    message: str = ""
    """A line for the user and the log."""
    fallback: str = ""
    """Which slower path took over and why, which the job's record keeps."""


RunnerEvents = Generator[RunnerEvent, None, None]


class Runner(Protocol):
    """Runs stages, one at a time, and keeps the model loaded between them where it can."""

    def nodes(self) -> list[Node]:
        """Return the machines that it runs on, without starting anything."""

    def run(self, model_run: ModelRun[Any], stage: Stage) -> RunnerEvents:
        """Yield events until each of the stage's units is finished or set aside. Closing this abandons the rest."""

    def close(self) -> None:
        """Free the models and whatever else it holds."""


def report_event(reports: Sequence[ReplicaReport], held: dict[str, Unit]) -> RunnerEvent:
    """Return the event for the reports of one replica's ranks, and take its finished units out of `held`."""
    first, peak = reports[0], max(report.peak_memory for report in reports)
    progress = first.progress
    event = RunnerEvent([], {}, progress.work, progress.tokens, peak, kernels=first.kernels, warning=first.warning)
    for name, output in progress.finished.items():
        errors = progress.failed.get(name, {})
        event.set_aside.update(errors)
        if (rest := held.pop(name).without(errors)).trials:
            event.finished.append((rest, output))
    return event


def loading_event(model_run: ModelRun[Any], stage: Stage, placement: Placement, reused: bool) -> RunnerEvent:
    """Return the event that says where a stage is about to run."""
    verb, engine = "reusing" if reused else "loading", " in vLLM" if stage.setup.engine == "vllm" else ""
    return RunnerEvent(message=f"{verb} {model_run.label} on {placement.describe()}{engine}")


def fallback_event(what: str, failure: Exception) -> RunnerEvent:
    """Return the event that says `what` slower path takes over after a failure to load."""
    return RunnerEvent(fallback=f"{what}, which is slower. The cause: {str(failure).rstrip('.')}.")


def fall_back_from_vllm(model_run: ModelRun[Any], stage: Stage, failure: InputError | RunError) -> RunnerEvent:
    """Leave a vLLM stage that did not load to the hooked engine's later stages. Raise `failure` where that can't be."""
    try:
        handed_over = stage.setup.engine == "vllm" and model_run.do_without_vllm()
    except InputError as refusal:
        raise type(failure)(f"{str(failure).rstrip('.')}. {refusal}") from None
    if not handed_over:
        raise failure
    what = f"vLLM did not start, so the hooked engine writes the clean text of {model_run.label}"
    return fallback_event(what, failure)
