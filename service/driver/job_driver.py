"""The driver: it holds a job, has replicas run its units, and is the only writer."""

import platform
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from ...jobs.job import Job
from ...jobs.model_run import ModelRun, Stage
from ...schemas.errors import RunError, quote
from ...schemas.runtime.records import JobRecord
from ..cluster.private import private_cluster
from .job_log import JobLog

if TYPE_CHECKING:
    from .ray_pool.ray_runner import RayRunner

Listener = Callable[[JobRecord], None]
StartCluster = Callable[[], "RayRunner"]


def run(jobs: Iterable[Job[Any, Any]], on_done: Listener | None, on_start: Listener | None = None) -> list[JobRecord]:
    """In order, on one cluster, which starts only if something is left to run. The jobs share its replicas."""
    with ExitStack() as stack:

        @cache
        def start_cluster() -> "RayRunner":
            stack.enter_context(private_cluster())
            from .ray_pool.ray_runner import RayRunner  # It imports Ray, which the cluster must be the first to do.

            return stack.enter_context(closing(RayRunner()))

        records: dict[str, JobRecord] = {}  # A job that comes again, to be judged anew, has one record.
        for job in jobs:
            try:
                record = records[job.spec.name] = _run_job(job, start_cluster, on_start)
            except OSError as error:
                raise RunError(f"{error}. What was committed is kept; mend this and submit again.") from None
            if on_done:
                on_done(record)
            if record.error:
                raise RunError(record.error)
        return list(records.values())


def _run_job(job: Job[Any, Any], start_cluster: StartCluster, on_start: Listener | None) -> JobRecord:
    store, name = job.store, job.spec.name
    with store.hold(name):
        record = job.reconcile_with_store()  # Again, now that nobody else can write.
        store.save_record(record)
        job_log = JobLog(store, name)
        try:
            store.replace("contrasts", name, {})  # Estimates of other rows must not pass for this run's.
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
            if on_start:
                on_start(record)
            for part in job.model_runs:
                dropped = part.dropped
                for stage in part.stages():
                    store.save_record(record)  # The stage's rows may depend on what the last one found.
                    if part.dropped != dropped:
                        job.save_items(record)
                        dropped = part.dropped
                    _run_stage(part, stage, record, job_log, start_cluster)
            job.save_items(record)
            job.finish(record)
            record.error = _set_aside(record) or record.error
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


def _set_aside(record: JobRecord) -> str | None:
    errors = [pair for part in record.models for pair in part.set_aside.items()]
    if not errors:
        return None
    (item, error), count = errors[0], "1 item was" if len(errors) == 1 else f"{len(errors)} items were"
    return (
        f"{count} set aside, and the rest finished. Item {quote(item)}: {error.rstrip('.')}. "
        "The `items` table has each error, and the next submission tries them again."
    )


def _run_stage(
    part: ModelRun[Any], stage: Stage, record: JobRecord, job_log: JobLog, start_cluster: StartCluster
) -> None:
    began = time.monotonic()
    start_cluster().run(part, stage, record, job_log, began)
