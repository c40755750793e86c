"""The files that travel to a head with a spec: its items, labels, lenses and vectors. Functions go as source.

They go as the Jobs API's packages. Ray takes none over 100 MiB, and a lens may be gigabytes, so a file goes in pieces.
A piece is named by its hash, and one that the head still has is not sent again.
"""

import hashlib
import io
import os
import sys
import zipfile
from collections.abc import Callable
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ...lens.files.sidecars import names_beside
from ...schemas.errors import InputError, RunError
from ...schemas.fields.vector_sources import VectorFile
from ...schemas.loading.spec_files import WrittenSpecs
from ...schemas.spec.items_spec import ItemsSpec
from ...schemas.spec.model_spec import LensSpec
from ..cluster.jobs_api_client import JobsApiClient
from ..terminal import say

PIECE_BYTES = 64 << 20


def with_files(spec: Any, move: Callable[[Path], Path]) -> Any:
    """Return a copy of a spec, or of a list of them, with `move(path)` in place of each file that it reads.

    The files are always met in the same order, on which the head relies.
    """
    if isinstance(spec, ItemsSpec) and spec.path:
        return spec.model_copy(update={"path": move(spec.path)})
    if isinstance(spec, LensSpec) and os.path.isabs(spec.source):  # noqa: PTH117
        return spec.model_copy(update={"source": str(move(Path(spec.source)))})
    if isinstance(spec, VectorFile) and "://" not in spec.path:
        return spec.model_copy(update={"path": str(move(Path(spec.path)))})
    if isinstance(spec, BaseModel):
        moved = {name: with_files(value, move) for name, value in spec}
        return spec.model_copy(update={name: moved[name] for name, value in spec if moved[name] != value})
    if isinstance(spec, dict):
        return {key: with_files(value, move) for key, value in spec.items()}
    return [with_files(value, move) for value in spec] if isinstance(spec, list) else spec


def package(piece: str) -> str:
    """Return the name of the package that holds the piece."""
    return f"_ray_pkg_{piece}.zip"


def send_piece(head: JobsApiClient, data: bytes) -> str:
    """Upload the bytes unless the head has them, and return the piece's name."""
    piece = hashlib.sha256(data).hexdigest()[:32]
    if not head.has_package(package(piece)):
        with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
            packed.writestr(piece, data)
        head.put_package(package(piece), archive.getvalue())
    return piece


def send_file(head: JobsApiClient, path: Path) -> list[str]:
    """Upload a file, and return the names of its pieces."""
    try:
        with path.open("rb") as file:
            if (size := path.stat().st_size) > PIECE_BYTES:
                say(f"Sending {path.name} ({size / 1e6:,.0f} MB)")
            return [send_piece(head, data) for data in iter(lambda: file.read(PIECE_BYTES), b"")]
    except OSError as error:
        raise InputError(f"can't read {str(path)!r}: {error.strerror}.") from None


def send_spec_files(head: JobsApiClient, written: WrittenSpecs) -> tuple[dict[str, Any], list[str]]:
    """Upload the files that the specs read. Return the arguments that give the head both, and all their pieces.

    A file that is not on this machine is taken to be on the head.
    """
    files: list[dict[str, Any] | None] = []
    send = cache(lambda path: send_file(head, path))

    def add(path: Path) -> Path:
        sidecars = {name: send(path.with_name(name)) for name in names_beside(path) if path.with_name(name).is_file()}
        files.append({"path": str(path), "pieces": send(path), "sidecars": sidecars} if path.is_file() else None)
        return path

    with_files(written.specs, add)
    sent = (pieces for file in files if file for pieces in (file["pieces"], *file["sidecars"].values()))
    arguments = {"jobs": written.jobs, "folder": written.folder, "files": files}
    functions = {"functions": packed} if (packed := written.functions.packed) else {}
    return arguments | functions, [*chain.from_iterable(sent)]


def read_piece(piece: str) -> bytes:
    """Return a piece's bytes on the head, where Ray has unpacked each package into a folder on the module path."""
    for folder in sys.path:
        if (path := Path(folder, piece)).is_file():
            return path.read_bytes()
    raise RunError("a part of the submission is missing on the head. Check its free disk space, and submit again.")


def join_pieces(pieces: list[str], path: Path) -> None:
    """Put a file together again on the head."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for piece in pieces:
            file.write(read_piece(piece))
