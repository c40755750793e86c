"""The entries of a torch, safetensors or npz file, which is known by its first bytes. No code in it is ever run."""

import pickle
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from safetensors import safe_open

from ...schemas.errors import InputError, first_line, quote

_DAMAGED = "can't be read as a lens: it is cut off, or is no torch, safetensors or npz file. Download it again."
OLD_TORCH = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)
_NO_LENS = {
    b"version https://git-lfs": "a Git LFS pointer, so its download was skipped or cut off. Run `git lfs pull`.",
    b"\x93NUMPY": "one NumPy array or pickle, with no layer numbers. Save it with np.savez, as J_0, J_1 and so on.",
    b"<!doctype html": "a web page. Download the file itself, or name it as hf://owner/repo/path.",
    b"GGUF": "a GGUF file. Ask for a torch, safetensors or npz copy.",
}


@dataclass(frozen=True)
class Container:
    """What a file holds, before anything is known of its layout."""

    kind: Literal["torch", "safetensors", "npz"]
    entries: dict[Any, Any]
    header: dict[str, str] = field(default_factory=dict)
    """The metadata of a safetensors file."""


def open_container(path: Path) -> Container:
    """Read a file of any of the three kinds, whatever its name ends in."""
    try:
        with path.open("rb") as file:
            start = file.read(32)
    except OSError as error:
        raise InputError(f"can't be read: {error.strerror}.") from None
    for mark, what in _NO_LENS.items():
        if start.lower().startswith(mark.lower()):
            raise InputError(f"can't be read as a lens: it is {what}")
    if start[8:9] == b"{" and not start.startswith(b"PK\x03\x04"):
        return open_safetensors(path)
    try:
        if start.startswith(OLD_TORCH):
            return _open_torch(path, mapped=False)
        if start.startswith(b"\x80"):
            raise pickle.UnpicklingError
        with zipfile.ZipFile(path) as archive:
            from_torch = any(name.endswith("/data.pkl") for name in archive.namelist())
        # Given a path that ends in .safetensors, torch would read it as that.
        return _open_torch(path, mapped=path.suffix != ".safetensors") if from_torch else _open_npz(path)
    except pickle.UnpicklingError:
        remedy = "Ask for a copy that holds only tensors, numbers and text."
        raise InputError(f"it needs code to load, which is never run. {remedy}") from None
    except (InputError, MemoryError):
        raise
    except Exception:  # A damaged archive can raise almost anything.
        raise InputError(_DAMAGED) from None


def open_safetensors(path: Path) -> Container:
    """Map the tensors of a safetensors file, and read its metadata."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            return Container("safetensors", tensors, file.metadata() or {})
    except Exception as error:  # safetensors raises its own, bare class.
        raise InputError(
            f"can't be read as safetensors: it is cut off, or of another kind ({first_line(error)})."
        ) from None


def _open_torch(path: Path, mapped: bool) -> Container:
    with path.open("rb") as file:
        stored = torch.load(path if mapped else file, map_location="cpu", weights_only=True, mmap=mapped)
    return Container("torch", stored if isinstance(stored, dict) else {})


def _open_npz(path: Path) -> Container:
    entries = {}
    with np.load(path, allow_pickle=False) as archive:
        for name in archive.files:
            try:
                entries[name] = _from_numpy(name, archive[name])
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                raise InputError(
                    f"its entry {quote(name)} is a pickled object, which is never loaded. "
                    "Save each matrix as an entry J_<layer>, and a mapping as JSON text."
                ) from None
    return Container("npz", entries)


def _from_numpy(name: str, array: Any) -> Any:
    """Return numbers as a tensor, and text as Python's own."""
    if isinstance(array, bytes):  # A member of the archive that is no array.
        return array
    if array.dtype.kind in "US":
        return array.item() if array.size == 1 else array.tolist()
    if array.dtype == "V2":  # NumPy has no bfloat16, so MLX and JAX save it as pairs of bytes.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    try:
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))
    except TypeError:
        raise InputError(f"its entry {quote(name)} has the type {array.dtype}. Save it in float32.") from None
