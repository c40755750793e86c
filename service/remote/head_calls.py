"""Calls that run on a cluster's head, each as a Ray job. `entrypoint.py` is the other end.

A job's output is all that Ray brings back. In it, a line that starts with MARK is a JSON answer, and any other line is
progress. No user's text can pass for an answer, since progress has its control characters escaped.
"""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ...schemas.errors import InputError, RunError
from ...schemas.loading.spec_files import WrittenSpecs
from ...schemas.spec.calibrate_spec import CONFIRM, SEARCH
from ..cluster.jobs_api_client import ENDED, JobsApiClient
from ..terminal import say
from .file_transfer import package, send_piece, send_spec_files

MARK = "\x1e"
_StorePath = str | Path | None

# `jsvc up` gives Ray a HOME of its own, but a driver needs the user's, for `~` and for AWS's files.
_COMMAND = 'HOME="${JSVC_USER_HOME:-$HOME}" exec python -P -m jsvc.service.entrypoint'


def store_on_head(store: _StorePath) -> str:
    """Return the store's path for the head, which has another working folder. Links and `~` are left to it."""
    given = str(store or os.environ.get("JSVC_STORE") or "results")
    return given if ":/" in given or given.startswith("~") else os.path.abspath(given)  # noqa: PTH100


def ask(address: str, call: str, store: _StorePath, **arguments: Any) -> Iterator[Any]:
    """Run a call on the head and yield its answers. It serves only this caller, and so ends when the caller does."""
    head = JobsApiClient(address)
    submission = _start(head, call, store, **arguments)
    try:
        yield from _answers(head, submission)
    finally:
        with suppress(RunError):
            head.stop([submission])
            head.forget(submission)


def rehearse(address: str, call: str, store: _StorePath, written: WrittenSpecs, **options: Any) -> list[dict[str, Any]]:
    """Run a dry run or a pilot on the head, and return its result for each job."""
    (jobs,) = ask(address, call, store, written=written, **options)
    return jobs


def submit(
    address: str, store: _StorePath, written: WrittenSpecs, call: str = "submit", **options: Any
) -> Iterator[Any]:
    """Submit or calibrate the specs on the head, and yield each job's record as it starts and as it ends.

    Unlike the other calls, it goes on when its caller has gone.
    """
    head = JobsApiClient(address)
    submission = _start(head, call, store, written, **options)
    try:
        say(f"Sent to {head.address}, which checks the spec and fetches the weights. It goes on if you leave.")
        yield from _answers(head, submission)
    except _Stopped:
        raise
    except KeyboardInterrupt:
        name = _job_names(written, call)[0]
        raise KeyboardInterrupt(f"The job goes on at {head.address}. `jsvc stop {name}` ends it.") from None


def _job_names(written: WrittenSpecs, call: str) -> list[str]:
    """Return the names of the jobs that a call may run."""
    names = [spec.name for spec in written.specs]
    return [name + part for name in names[::-1] for part in (SEARCH, CONFIRM, "")] if call == "calibrate" else names


def stop(address: str, store: _StorePath, job: str) -> bool:
    """Stop the submissions that have the job, and return whether there were any.

    Unlike a request through the store, this also stops one that does not hold the job yet.
    """
    head, root = JobsApiClient(address), store_on_head(store)
    in_store = {name: metadata for name, metadata in head.running().items() if metadata.get("jsvc-store") == root}
    submissions = [name for name, metadata in in_store.items() if job in metadata["jsvc-jobs"].split()]
    head.stop(submissions)
    return bool(submissions)


def _start(head: JobsApiClient, call: str, store: _StorePath, written: WrittenSpecs | None = None, **given: Any) -> str:
    """Start a call with the arguments `given`, and the specs and their files if any. Return its submission's id.

    The request travels as a piece too, so that no user's text reaches the head's shell.
    """
    specs, pieces = send_spec_files(head, written) if written else ({}, [])
    request = {"version": version("jsvc"), "call": call, "arguments": {"store": store_on_head(store), **specs, **given}}
    sent, metadata = send_piece(head, json.dumps(request, default=str).encode()), {}
    if written and call in ("submit", "calibrate"):  # `stop` finds it by these.
        metadata = {"jsvc-store": store_on_head(store), "jsvc-jobs": " ".join(_job_names(written, call))}
    return head.submit(call, f"{_COMMAND} {sent}", [package(piece) for piece in (sent, *pieces)], metadata)


class _Stopped(KeyboardInterrupt):
    """The call was stopped on the head, and not by this user's Ctrl-C."""


def _answers(head: JobsApiClient, submission: str) -> Iterator[Any]:
    """Yield the submission's answers and show its progress until it ends. Raise its error, if it has one."""
    began, seen, begun = time.monotonic(), 0, False
    while True:
        job = head.describe(submission)  # Asked first, so that the output of a job that has ended is whole.
        lines = head.output(submission).split("\n")[seen:-1]
        seen += len(lines)
        for line in lines:
            if not line.startswith(MARK):
                if begun:  # Before that, it is Ray that speaks.
                    say(line)
                continue
            begun = True
            match json.loads(line[1:]):
                case {"answer": answer}:
                    yield answer
                case {"error": message, "status": status}:
                    raise (InputError if status == 2 else RunError)(message)
                case {"status": 130}:
                    raise _Stopped
                case {"status": 0}:
                    return
        if job["status"] in ENDED:
            raise _Stopped if job["status"] == "STOPPED" else _died(head, job, begun)
        # Ray sends the whole output each time, so a long job is asked less often.
        time.sleep(min(0.05 + (time.monotonic() - began) / 50, 2))


def _died(head: JobsApiClient, job: Mapping[str, Any], begun: bool) -> RunError:
    """Return the error for a submission that ended without saying how."""
    if begun:
        return RunError(
            f"the driver died on {head.address} (exit status {job['driver_exit_code']}), perhaps for want of memory. "
            "What was committed is kept, and the same command resumes."
        )
    said = str(job["message"]).strip().rpartition("\n")[2]
    return RunError(
        f"jsvc did not start on {head.address}: {said[:300]}. The `python` on the head's PATH must have jsvc "
        "installed, and its disk must have room."
    )
