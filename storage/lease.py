"""A job's lock on an object store, where nothing dies with its process and Arrow has no conditional write.

A lease is an empty object, `_leases/<job>.<driver>.<count>`. It rests only on a listing showing every finished write.

    take     put my object, then list: the job is mine if no other driver's is there
    renew    put my next object, then list: the job is still mine if my last one is there; delete that
    expire   delete an object that I have watched stand still for EXPIRY seconds, then take

If a renewal races with an expiry, either the newcomer sees the next object or the holder misses its last one, so they
never both go on. Each driver times what it sees by its own clock. What remains is a write that the holder began in good
faith and that lands over EXPIRY - TRUST seconds later.
"""

import itertools
import logging
import random
import secrets
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from ..schemas.errors import quote

if TYPE_CHECKING:
    from .bucket import Bucket

BEAT = 2.0
"""Seconds between renewals."""
SILENCE = 6.0
"""Seconds without a renewal, after which a job no longer counts as running."""
TRUST = 6.0
"""Seconds without a renewal, after which the holder must renew before it writes."""
EXPIRY = 30.0
"""Seconds without a renewal, after which another driver may take the job."""

_FOLDER = "_leases"
_MOST_SKEW = 20 * 60  # S3 refuses requests from a host whose clock is 15 minutes out.


class Lease:
    """A job's lock on S3, which a thread renews. It has the same methods as `FileLock`."""

    def __init__(self, bucket: "Bucket", job: str) -> None:
        self._bucket, self._job = bucket, job
        self._first_seen: dict[str, float] = {}
        self._mine: str | None = None
        self._renewing = threading.Lock()

    def acquire(self) -> bool:
        """Take the lease, or return False if a living driver has it. A dead driver's lease is waited out."""
        for _ in range(5):
            if self.is_held():
                return False
            if self._list():
                notice = "%s: waiting up to %.0f s for the lease of a driver that has gone silent"
                logging.getLogger(__name__).warning(notice, self._job, EXPIRY)
                if self._is_renewed_within(EXPIRY):
                    return False
            if self._take():
                self._released = threading.Event()
                threading.Thread(target=self._keep_renewing, args=[self._released], name="lease", daemon=True).start()
                return True
            time.sleep(random.uniform(0, BEAT / 2))  # Two drivers came at once, and both gave way.
        return False

    def _take(self) -> bool:
        for name in self._list():
            if time.monotonic() - self._first_seen[name] >= EXPIRY:
                self._discard(name)
        driver = f"{self._job}.{secrets.token_hex(8)}"
        self._driver, self._names = driver, (f"{driver}.{count}" for count in itertools.count())
        began, name = _clocks(), self._put_next()
        if set(self._list()) != {name}:
            self._discard(name)
            return False
        self._mine, self._renewed = name, began
        return True

    def _keep_renewing(self, released: threading.Event) -> None:
        while not released.wait(BEAT):
            # An outage may pass. If it does not, the next write is what reports it.
            with self._renewing, suppress(OSError):
                self._renew()

    def _renew(self) -> None:
        if not self._mine:
            return
        began, name = _clocks(), self._put_next()
        written = {listed for listed in self._list() if listed.startswith(self._driver)}
        self._mine, self._renewed = (name if self._mine in written else None), began
        for stale in written - {self._mine}:
            self._discard(stale)

    def confirm(self) -> None:
        """Raise `OSError` unless this driver still has the lease, as it must before each write.

        It costs no request while the renewals keep up.
        """
        if not self._is_fresh():
            with self._renewing:
                for _ in range(2):  # A renewal may itself be slow.
                    if not self._is_fresh():
                        self._renew()
                if not self._is_fresh() and self._mine:
                    raise OSError(f"{self._bucket.address!r} answers too slowly to keep the job's lease")
        if not self._mine:
            raise OSError(
                f"this driver was silent for so long that another has taken over job {quote(self._job)}. "
                "Let that one finish"
            )

    def _is_fresh(self) -> bool:
        return all(now - then < TRUST for now, then in zip(_clocks(), self._renewed, strict=True))

    def release(self) -> None:
        """Stop renewing, and delete this driver's objects."""
        self._released.set()
        with self._renewing, suppress(OSError):  # A lease that can't be deleted expires.
            self._mine = None
            for name in self._list():
                if name.startswith(self._driver):
                    self._discard(name)

    def is_held(self) -> bool:
        """Return whether a driver holds the job.

        That takes seeing a renewal, and so up to BEAT seconds if the driver lives, and SILENCE if not.
        """
        return bool(self._mine) or self._is_renewed_within(SILENCE)

    def seems_held(self) -> bool:
        """Return whether a driver seems to hold the job, without the wait where the lease's age is plain.

        It is for showing a job's state, on which no write depends.
        """
        if self._mine:
            return True
        age = time.time() - max(self._list().values(), default=0)
        return 0 <= age < SILENCE or (age < _MOST_SKEW and self.is_held())

    def _is_renewed_within(self, seconds: float) -> bool:
        first = names = self._list()
        while any(time.monotonic() - self._first_seen[name] < seconds for name in names):
            time.sleep(BEAT / 8)
            names = self._list()
            if names.keys() - first.keys():
                return True
        return False

    def _list(self) -> dict[str, float]:
        """Return the names of the job's objects, each with the server's time of writing."""
        try:
            found = self._bucket.under(_FOLDER)
        except OSError as error:
            raise OSError(f"can't list '{self._bucket.address}/{_FOLDER}': {self._bucket.explain(error)}") from None
        names = {file.base_name: file.mtime_ns / 1e9 for file in found if file.base_name.startswith(f"{self._job}.")}
        self._first_seen = {name: self._first_seen.get(name, time.monotonic()) for name in names}
        return names

    def _put_next(self) -> str:
        name = next(self._names)
        self._bucket.put(f"{_FOLDER}/{name}", b"")
        return name

    def _discard(self, name: str) -> None:
        self._bucket.discard(f"{_FOLDER}/{name}")


def _clocks() -> tuple[float, float]:
    """Return the time by two clocks: the first stands still while a laptop sleeps, and the second can be set back."""
    return time.monotonic(), time.time()
