"""What passes between a driver and its watchers, through the store: the log, and the request to stop."""

import time
from collections.abc import Iterator
from contextlib import suppress

from ...schemas.errors import InputError, RunError, quote
from ...schemas.runtime.records import JobRecord, now
from ...storage.store import Store
from ..cluster.timeouts import patience_seconds
from ..terminal import say

_POLL_SECONDS = 0.5


class JobLog:
    """A job's log, as its driver writes it. It runs on over all submissions of the job."""

    def __init__(self, store: Store, job: str) -> None:
        self._store, self._job = store, job
        self._text, self._looked = store.log(job), 0.0

    def note(self, message: str) -> None:
        """Add a line to the log."""
        self._text += f"{now():%FT%TZ} {message}\n"
        with suppress(OSError):  # The next line brings this one along. If the fault lasts, a commit reports it.
            self._store.save_log(self._job, self._text)

    def say(self, message: str) -> None:
        """Add a line to the log, and show it on stderr."""
        say(f"{self._job}: {message}")
        self.note(message)

    def close(self, record: JobRecord) -> None:
        """Log how the job ended."""
        error = f". {record.error}" if record.error else ""
        self.note(f"{record.state}, {record.trials_done}/{record.trials} trials stored{error}")

    def heed_stop(self) -> None:
        """Raise `KeyboardInterrupt` if someone has asked the job to stop, so that it ends as on Ctrl-C."""
        if time.monotonic() - self._looked < 2 * _POLL_SECONDS:
            return
        with suppress(InputError):
            if self._store.is_asked_to_stop(self._job):
                self.say("asked to stop")
                raise KeyboardInterrupt
        self._looked = time.monotonic()


def read_log(store: Store, job: str, follow: bool) -> Iterator[str]:
    """Yield the lines of a job's log. With `follow`, also those to come, for as long as a driver holds the job."""
    store.record(job)
    seen = 0
    while True:
        more = follow and store.seems_held(job)  # Asked first, since a driver writes its last line before it lets go.
        lines = store.log(job).split("\n")[seen:-1]
        yield from lines
        seen += len(lines)
        if not more:
            return
        time.sleep(_POLL_SECONDS)


def stop_driver(store: Store, job: str) -> bool:
    """Ask a job's driver to stop, and wait until it has let go. Return False if there was none."""
    store.record(job)
    deadline, asked = time.monotonic() + patience_seconds(), False
    while store.is_held(job):
        if time.monotonic() > deadline:
            raise RunError(
                f"the driver of job {quote(job)} has not stopped in {patience_seconds()} s. It will when it next "
                f"looks. If it is frozen, kill its `jsvc submit`, on the host that `jsvc logs {job}` names."
            )
        store.ask_to_stop(job)  # Each time, since a driver that is just starting clears the request.
        asked = True
        time.sleep(_POLL_SECONDS)
    return asked
