"""Which files hold a model's weights, and whether a folder has them all.

The Hub's client puts each file in place as it finishes, so a download that was cut leaves some shards and not others.
"""

import hashlib
import json
from pathlib import Path

from ..errors import InputError, quote

_SINGLE = "model.safetensors"


def weight_files(folder: Path) -> list[str]:
    """Return the names that transformers will open: one file, or else the shards that the index lists."""
    index = folder / "model.safetensors.index.json"
    if (folder / _SINGLE).is_file() or not index.is_file():
        return [_SINGLE]
    try:
        shards = sorted({str(name) for name in json.loads(index.read_bytes())["weight_map"].values()})
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        shards = []
    if not shards:
        raise InputError(f"{quote(str(index))} does not list the weights' files. Delete it, and get it again.")
    return shards


def missing_weights(folder: Path) -> list[str]:
    """Return the names of the weights' files that a model's folder lacks."""
    return [name for name in weight_files(folder) if not (folder / name).is_file()]


def checksum_of(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
