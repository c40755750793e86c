"""Calls that run on a cluster's head, each as a Ray job. `entrypoint.py` is the other end.

A job's output is all that Ray brings back. In it, a line that starts with MARK is a JSON answer, and any other line is
progress. No user's text can pass for an answer, since progress has its control characters escaped.
"""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ...lens.files.sidecars import sidecar_names
from ...schemas.errors import InputError, RunError
from ...schemas.loading.spec_files import WrittenSpecs
from ..cluster.jobs_api_client import ENDED, JobsApiClient
from ..terminal import say
from .file_transfer import package, send_file, send_piece, with_files

MARK = "\x1e"

# `jsvc up` gives Ray a HOME of its own, but a driver needs the user's, for `~` and for AWS's files.
_COMMAND = 'HOME="${JSVC_USER_HOME:-$HOME}" exec python -P -m jsvc.service.entrypoint'


def store_on_head(store: str | Path | None) -> str:
    """The head has another working folder. Links and `~` are left for it to resolve."""
    given = str(store or os.environ.get("JSVC_STORE") or "results")
    return given if ":/" in given or given.startswith("~") else os.path.abspath(given)  # noqa: PTH100


def ask(address: str, call: str, store: str | Path | None, **arguments: Any) -> Iterator[Any]:
    """The answers to a call that only serves this caller, and so ends with it."""
    head = JobsApiClient(address)
    yield from _while_wanted(head, _start(head, call, store, arguments))


def rehearse(
    address: str, call: str, store: str | Path | None, written: WrittenSpecs, **options: Any
) -> list[dict[str, Any]]:
    """A dry run, or a pilot."""
    head = JobsApiClient(address)
    carried, pieces = _carry(head, written)
    (jobs,) = _while_wanted(head, _start(head, call, store, carried | options, pieces))
    return jobs


def _while_wanted(head: JobsApiClient, submission: str) -> Iterator[Any]:
    try:
        yield from _answers(head, submission)
    finally:
        with suppress(RunError):
            head.stop([submission])
            head.forget(submission)


def submit(address: str, store: str | Path | None, written: WrittenSpecs) -> Iterator[Any]:
    """Unlike the other calls, it goes on when its caller has gone."""
    head, names = JobsApiClient(address), [spec.name for spec in written.specs]
    metadata = {"jsvc-store": store_on_head(store), "jsvc-jobs": " ".join(names)}
    submission = _start(head, "submit", store, *_carry(head, written), metadata)
    try:
        say(f"Sent to {head.address}, which checks the spec and fetches the weights. It goes on if you leave.")
        yield from _answers(head, submission)
    except _Stopped:
        raise
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"The job goes on at {head.address}. `jsvc stop {names[0]}` ends it.") from None


def stop(address: str, store: str | Path | None, job: str) -> bool:
    """Ray can also stop a submission that does not hold the job yet. False if none has the job."""
    head = JobsApiClient(address)
    submissions = [
        submission
        for submission, metadata in head.running().items()
        if metadata.get("jsvc-store") == store_on_head(store) and job in metadata["jsvc-jobs"].split()
    ]
    head.stop(submissions)
    return bool(submissions)


def _carry(head: JobsApiClient, written: WrittenSpecs) -> tuple[dict[str, Any], list[str]]:
    """A file that is not on this machine is taken to be on the head."""
    files: list[dict[str, Any] | None] = []
    send = cache(lambda path: send_file(head, path))

    def carry(path: Path) -> Path:
        sidecars = {name: send(path.with_name(name)) for name in sidecar_names(path) if path.with_name(name).is_file()}
        files.append({"path": str(path), "pieces": send(path), "sidecars": sidecars} if path.is_file() else None)
        return path

    with_files(written.specs, carry)
    sent = (pieces for file in files if file for pieces in (file["pieces"], *file["sidecars"].values()))
    pieces = [piece for of_a_file in sent for piece in of_a_file]
    return {"jobs": written.jobs, "folder": written.folder, "files": files}, pieces


def _start(
    head: JobsApiClient,
    call: str,
    store: str | Path | None,
    arguments: Mapping[str, Any],
    pieces: Sequence[str] = (),
    metadata: Mapping[str, str] | None = None,
) -> str:
    """The request travels as a piece too, so that no user's text reaches the head's shell."""
    request = {"version": version("jsvc"), "call": call, "arguments": {"store": store_on_head(store), **arguments}}
    own = send_piece(head, json.dumps(request, default=str).encode())
    return head.submit(call, f"{_COMMAND} {own}", [package(piece) for piece in (own, *pieces)], metadata or {})


class _Stopped(KeyboardInterrupt):
    """On the head, and not by this user's Ctrl-C."""


def _answers(head: JobsApiClient, submission: str) -> Iterator[Any]:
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
