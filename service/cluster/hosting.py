"""The note that each `jsvc up` leaves of the process that it started, for `jsvc down` to end by its id."""

import json
import os
import platform
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil


def _folder() -> Path:
    """By host, since a lab's hosts often share their home folders."""
    return Path(os.environ.get("JSVC_HOME") or "~/.jsvc").expanduser() / platform.node()


@dataclass(frozen=True)
class Hosted:
    address: str
    head: bool
    folder: str
    """Ray's own, with its logs."""
    pid: int

    def process(self) -> psutil.Process | None:
        """None if it has ended. Its id may since have gone to another, which would not have the folder's name."""
        with suppress(psutil.Error):
            if self.folder in (process := psutil.Process(self.pid)).cmdline():
                return process
        return None

    def save(self) -> None:
        _folder().mkdir(parents=True, exist_ok=True)
        self._path().write_text(json.dumps(asdict(self)))

    def forget(self) -> None:
        self._path().unlink(missing_ok=True)

    def _path(self) -> Path:
        return _folder() / f"{Path(self.folder).name}.json"


def hosted() -> list[Hosted]:
    texts = [path.read_text() for path in sorted(_folder().glob("*.json"))]
    return [Hosted(**json.loads(text)) for text in texts if text]  # A full disk leaves an empty one.


def own_address() -> str | None:
    """Of the cluster whose head runs on this machine."""
    return next((each.address for each in hosted() if each.head and each.process()), None)
