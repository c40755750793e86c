"""The driver: it holds a job, plans its stages, has a runner run their units, commits them and concludes.

It is the only writer. `_drive` is the whole way in a few lines.
"""

import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from typing import Any

from ...analysis.result_text import describe_activations
from ...jobs.job import Job
from ...jobs.model_run import ModelRun, Stage
from ...schemas.errors import RunError, quote
from ...schemas.runtime.records import JobRecord
from .job_log import JobLog
from .ray_runner import RayRunner
from .runner import Runner
from .unit_commit import UnitCommitter

Listener = Callable[[JobRecord], None]


def run(
    jobs: Iterable[Job[Any, Any]],
    on_done: Listener | None,
    on_start: Listener | None = None,
    runner: Runner | None = None,
) -> list[JobRecord]:
    """Run the jobs in order, and return their records. The first that fails raises `RunError`.

    A `runner` that is given stays open. Without one they share a `RayRunner`, which starts a cluster only if something
    is left to run.
    """
    records: dict[str, JobRecord] = {}  # A job that comes again, to be judged anew, has one record.
    with open_runner(runner) as chosen:
        for job in jobs:
            try:
                record = records[job.spec.name] = _run_job(job, chosen, on_start)
            except OSError as error:
                raise RunError(f"{error}. What was committed is kept; mend this and submit again.") from None
            if on_done:
                on_done(record)
            if record.error:
                raise RunError(record.error)
    return list(records.values())


def open_runner(runner: Runner | None) -> AbstractContextManager[Runner]:
    """Return the caller's runner, which stays open, or else a `RayRunner` for the length of a block."""
    return nullcontext(runner) if runner else closing(RayRunner())


def _drive(job: Job[Any, Any], record: JobRecord, job_log: JobLog, runner: Runner) -> None:
    """Plan each stage, run its units, commit each as it finishes, and conclude."""
    for model_run, stage in _plan_stages(job, record):
        with UnitCommitter(model_run, stage, record, job_log) as committer:
            _run_stage(model_run, stage, runner.run, committer.commit)
    job.conclude(record)


def _run_stage(model_run: ModelRun[Any], stage: Stage, run: Callable[..., Any], commit: Callable[..., None]) -> None:
    """Commit each event of a stage as it comes. An error or an interrupt abandons the units that are still running."""
    with closing(run(model_run, stage)) as events:
        for event in events:
            commit(event)


def _plan_stages(job: Job[Any, Any], record: JobRecord) -> Iterator[tuple[ModelRun[Any], Stage]]:
    """Yield each stage, planned from what is committed so far, and store what planning has decided."""
    for model_run in job.model_runs:
        dropped = model_run.dropped
        for stage in model_run.stages():
            job.store.save_record(record)  # The stage's rows may depend on what the last one found.
            if model_run.dropped != dropped:
                job.save_items(record)
                dropped = model_run.dropped
            yield model_run, stage
    job.save_items(record)


def _run_job(job: Job[Any, Any], runner: Runner, on_start: Listener | None) -> JobRecord:
    """Hold the job, take over what earlier submissions left, drive it, and record how it ended."""
    store, name = job.store, job.spec.name
    with store.hold(name):
        record = job.reconcile_with_store()  # Again, now that nobody else can write.
        store.save_record(record)
        job_log = JobLog(store, name)
        try:
            store.clear_results(name)
            job.save_items(record)
            store.remove_uncommitted(name)
            if regraded := job.update_grades(record):
                job_log.note(regraded)
                record = job.reconcile_with_store()  # The filters go by the new grades.
                record.warnings.append(regraded)
                job.save_items(record)
            job_log.note(f"submitted on {platform.node()}, with {record.trials} trials")
            if record.trials_done:
                job_log.say(f"{record.trials_done} of {record.trials} trials are already stored")
            for model_run in job.model_runs:
                if model_run.activations and model_run.pending():
                    job_log.say(describe_activations(model_run.label, model_run.activations))
            if on_start:
                on_start(record)
            _drive(job, record, job_log, runner)
            record.error = _set_aside_error(record) or record.error
        except BaseException as error:
            stopped = isinstance(error, KeyboardInterrupt | SystemExit)
            record.state, record.error = ("interrupted", None) if stopped else ("failed", str(error))
            with suppress(OSError):  # On a full disk, say. The first error is the one to tell.
                store.save_record(record)
            job_log.close(record)
            raise
        record.state = "failed" if record.error else "done"
        store.save_record(record)
        job_log.close(record)
    return record


def _set_aside_error(record: JobRecord) -> str | None:
    errors = [pair for model in record.models for pair in model.set_aside.items()]
    if not errors:
        return None
    (item, error), count = errors[0], "1 item was" if len(errors) == 1 else f"{len(errors)} items were"
    return (
        f"{count} set aside, and the rest finished. Item {quote(item)}: {error.rstrip('.')}. "
        "The `items` table has each error, and the next submission tries them again."
    )
