"""A store's files in a local folder, where a job's lock is an `flock`. Keys are paths within the store."""

import fcntl
import shutil
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO

import pyarrow as pa
from pyarrow import fs

from ..schemas.errors import InputError, first_line, quote
from .atomic import PARTIAL, atomically


class Folder:
    """The backend of a store in a local folder. It has the same methods as `Bucket`."""

    def __init__(self, path: str) -> None:
        self.root = Path(path).expanduser().resolve()
        if any(folder.is_file() for folder in (self.root, *self.root.parents)):
            raise InputError(f"the store {quote(path)} is a file, or lies under one. Name a folder.")
        self.address = self.base = str(self.root)
        self.filesystem = fs.LocalFileSystem()

    def exists(self) -> bool:
        """Return whether there is a store here."""
        return self.root.is_dir()

    def explain(self, error: BaseException) -> str:
        """Return an error's cause, for a message."""
        return first_line(error)

    def under(self, folder: str) -> list[fs.FileInfo]:
        """Return the files in a folder of the store, at any depth."""
        selector = fs.FileSelector(f"{self.base}/{folder}", recursive=True, allow_not_found=True)
        return [entry for entry in self.filesystem.get_file_info(selector) if entry.is_file]

    def get(self, key: str) -> bytes | None:
        """Return a file's bytes, or None if it is missing."""
        try:
            return (self.root / key).read_bytes()
        except FileNotFoundError:
            return None

    def put(self, key: str, data: bytes | pa.Buffer) -> None:
        """Write a file, whole or not at all."""
        with self.writing(key) as scratch:
            scratch.write_bytes(data)

    def fetch(self, key: str) -> Path | None:
        """Return a file's path, or None if it is missing."""
        return path if (path := self.root / key).is_file() else None

    def writing(self, key: str) -> AbstractContextManager[Path]:
        """Yield a local path to write, which becomes the file at `key` when the block ends."""
        return atomically(self.root / key)

    def remove(self, folder: str) -> None:
        """Delete a folder and all in it, if it exists."""
        if (self.root / folder).exists():
            shutil.rmtree(self.root / folder)

    def discard(self, key: str) -> None:
        """Delete a file, if it exists."""
        (self.root / key).unlink(missing_ok=True)

    def lock(self, job: str) -> "FileLock":
        """Return the job's lock, not yet acquired."""
        return FileLock(self.root, job)


class FileLock:
    """A job's lock in a folder. It dies with its process, however that ends."""

    def __init__(self, root: Path, job: str) -> None:
        self._root, self._job, self._path = root, job, root / "_jobs" / job / "lock"

    def acquire(self) -> bool:
        """Take the lock and clear a dead driver's half-written files. Return False if another driver has it."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        file = self._path.open("a")
        for _ in range(20):  # Someone asking whether the job is held has the lock for an instant.
            if _try_lock(file, fcntl.LOCK_EX):
                break
            time.sleep(0.05)
        else:
            file.close()
            return False
        self._file = file
        for pattern in (f"*/job={self._job}/*/.*{PARTIAL}", f"_jobs/{self._job}/.*{PARTIAL}"):
            for leftover in self._root.glob(pattern):
                leftover.unlink()
        return True

    def release(self) -> None:
        """Let go of the lock."""
        self._file.close()

    def confirm(self) -> None:
        """Do nothing: unlike a lease, this lock can't be lost."""

    def is_held(self) -> bool:
        """Return whether a driver holds the job."""
        try:
            with self._path.open() as file:
                return not _try_lock(file, fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    seems_held = is_held


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
