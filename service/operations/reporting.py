"""Writes the report of some jobs to a file."""

from collections.abc import Sequence
from pathlib import Path

from ...schemas.errors import InputError
from ...storage.atomic import atomically
from ...storage.folder import Folder
from ...storage.store import Store, StorePath
from . import watching


def report(
    jobs: str | Sequence[str], store: StorePath = None, *, output: str | Path | None = None, address: str | None = None
) -> Path:
    """Write one HTML file about these jobs, and return its path.

    Without `output`, it goes in the first job's folder, or in the working folder if the store is not on this machine.
    """
    names = [jobs] if isinstance(jobs, str) else list(jobs)
    if not names:
        raise InputError("name a job to report on.")
    if output and Path(output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{str(output)!r} must end in .html.")
    page, name = watching.page(names, store, address=address), "comparison.html" if names[1:] else "report.html"
    if not output and not watching.chosen_address(address) and isinstance((opened := Store(store)).backend, Folder):
        output = opened.locate(names[0], name)
    with atomically(path := Path(output or f"{names[0]}-{name}").absolute()) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return path
