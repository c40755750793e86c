"""The files that travel to a head with a spec: its items and its lenses.

They go as the Jobs API's packages. Ray takes none over 100 MiB, and a lens may be gigabytes, so a file goes in pieces.
A piece is named by its hash, and one that the head still has is not sent again.
"""

import hashlib
import io
import os
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ...schemas.errors import InputError, RunError
from ...schemas.spec.items_spec import ItemsSpec
from ...schemas.spec.model_spec import LensSpec
from ..cluster.jobs_api_client import JobsApiClient
from ..terminal import say

PIECE_BYTES = 64 << 20


def with_files(part: Any, move: Callable[[Path], Path]) -> Any:
    """A copy of a spec, or of a list of them, in which each file that it reads is moved. The order is always one."""
    if isinstance(part, ItemsSpec) and part.path:
        return part.model_copy(update={"path": move(part.path)})
    if isinstance(part, LensSpec) and os.path.isabs(part.source):  # noqa: PTH117
        return part.model_copy(update={"source": str(move(Path(part.source)))})
    if isinstance(part, BaseModel):
        moved = {name: with_files(value, move) for name, value in part}
        return part.model_copy(update={name: moved[name] for name, value in part if moved[name] != value})
    if isinstance(part, dict):
        return {key: with_files(value, move) for key, value in part.items()}
    return [with_files(each, move) for each in part] if isinstance(part, list) else part


def package(piece: str) -> str:
    return f"_ray_pkg_{piece}.zip"


def send_piece(head: JobsApiClient, data: bytes) -> str:
    piece = hashlib.sha256(data).hexdigest()[:32]
    if not head.has_package(package(piece)):
        with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
            packed.writestr(piece, data)
        head.put_package(package(piece), archive.getvalue())
    return piece


def send_file(head: JobsApiClient, path: Path) -> list[str]:
    """Returns its pieces."""
    try:
        with path.open("rb") as file:
            if (size := path.stat().st_size) > PIECE_BYTES:
                say(f"Sending {path.name} ({size / 1e6:,.0f} MB)")
            return [send_piece(head, data) for data in iter(lambda: file.read(PIECE_BYTES), b"")]
    except OSError as error:
        raise InputError(f"can't read {str(path)!r}: {error.strerror}.") from None


def read_piece(piece: str) -> bytes:
    """On the head, where Ray has unpacked each package into a folder on the module path."""
    for folder in sys.path:
        if (path := Path(folder, piece)).is_file():
            return path.read_bytes()
    raise RunError("a part of the submission is missing on the head. Check its free disk space, and submit again.")


def join_pieces(pieces: list[str], path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        for piece in pieces:
            file.write(read_piece(piece))
