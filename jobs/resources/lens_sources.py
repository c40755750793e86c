"""Fetching and opening a lens by its source, which is a file or a path on the Hub. Vectors are fetched so too."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars, enable_progress_bars

from ...lens.files.lens_file import LensFile, read_lens
from ...lens.files.published import recognise
from ...lens.files.sidecars import names_beside
from ...schemas.errors import HUB_ADVICE, InputError, downloading
from ...schemas.spec.model_spec import parse_hub_source


def fetch(source: str) -> Path:
    """Return a local path to the lens, downloading it and the files that describe it if it is on the Hub."""
    return download(source, names_beside) if "://" in source else Path(source)


def download(source: str, beside: Callable[[PurePosixPath], Iterable[str]] = lambda _: ()) -> Path:
    """Return a local path to a file on the Hub. `beside` names files in its folder to get too, if they exist."""
    repository, name, revision = parse_hub_source(source)
    (enable_progress_bars if os.isatty(2) else disable_progress_bars)()
    remedy = f"Check its path, whose case matters, and its revision, {HUB_ADVICE}; or name a file."
    with downloading(f"can't download {source!r}", remedy):
        path = Path(hf_hub_download(repository, name, revision=revision))
        commit, remote = path.parents[name.count("/")].name, PurePosixPath(name)
        for sidecar in beside(remote):
            with suppress(EntryNotFoundError):
                hf_hub_download(repository, str(remote.with_name(sidecar)), revision=commit)
    return path


def open_lens(source: str, path: Path) -> LensFile:
    """Read a lens. Where its file names no model or method, take them from the table of published lenses."""
    lens = read_lens(path)
    if known := recognise(source):
        return replace(lens, model=lens.model or known.model, method=lens.method or known.method)
    return lens


def check_output(output: Path) -> None:
    """Refuse a path for a new lens that lies under a file, or that holds anything but a lens."""
    if any(folder.is_file() for folder in output.parents):
        raise InputError(f"{str(output)!r} lies under a file.")
    if output.exists():
        try:
            read_lens(output)
        except InputError:
            raise InputError(f"{str(output)!r} exists and is not a lens, so it won't be replaced.") from None
