"""Ending a process together with all that it started, and waiting until they are gone."""

import time
from collections.abc import Sequence
from contextlib import suppress

import psutil


def family_of(process: psutil.Process | None) -> list[psutil.Process]:
    """Return the process and then its descendants, or nothing if it has ended."""
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)] if process else []
    return []


def kill_and_wait(processes: Sequence[psutil.Process], seconds: float) -> None:
    """Kill the processes, and wait up to `seconds` for them to end."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    wait_for_end(processes, seconds)


def wait_for_end(processes: Sequence[psutil.Process], seconds: float) -> None:
    """Wait up to `seconds` for the processes to end.

    psutil's own wait would wait for a zombie too, and a container may have nobody to reap one.
    """
    deadline = time.monotonic() + seconds
    for process in processes:
        with suppress(psutil.Error):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.05)
