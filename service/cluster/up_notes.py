"""The note that each `jsvc up` leaves of the process that it started, for `jsvc down` to end by its id."""

import json
import os
import platform
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil


def _folder() -> Path:
    """Return the folder of this host's notes. A lab's hosts often share their home folders."""
    return Path(os.environ.get("JSVC_HOME") or "~/.jsvc").expanduser() / platform.node()


@dataclass(frozen=True)
class UpNote:
    """The note of one process that `jsvc up` started on this machine: a head, or nodes that joined one."""

    address: str
    head: bool
    folder: str
    """Ray's temporary folder, which has its logs."""
    pid: int

    def process(self) -> psutil.Process | None:
        """Return the process, or None if it has ended.

        Its id may since have gone to another process, whose command line would not name the folder.
        """
        with suppress(psutil.Error):
            if self.folder in (process := psutil.Process(self.pid)).cmdline():
                return process
        return None

    def save(self) -> None:
        """Write the note, where `up_notes` finds it."""
        _folder().mkdir(parents=True, exist_ok=True)
        self._path().write_text(json.dumps(asdict(self)))

    def forget(self) -> None:
        """Delete the note."""
        self._path().unlink(missing_ok=True)

    def _path(self) -> Path:
        return _folder() / f"{Path(self.folder).name}.json"


def up_notes() -> list[UpNote]:
    """Return this machine's notes, whether or not their processes still run."""
    texts = [path.read_text() for path in sorted(_folder().glob("*.json"))]
    return [UpNote(**json.loads(text)) for text in texts if text]  # A full disk leaves an empty one.


def local_head_address() -> str | None:
    """Return the address of the cluster whose head runs on this machine, if there is one."""
    return next((started.address for started in up_notes() if started.head and started.process()), None)
