"""Files of vectors: safetensors, NumPy's, torch's and llama.cpp's control vectors. No code in one is ever run.

Opening a file reads its names and shapes. Numbers are read a vector at a time, since an SAE's file can be gigabytes.
"""

import pickle
import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib import format as npy
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save

from ...schemas.errors import InputError, first_line
from .containers import OLD_TORCH

SUFFIXES = (".safetensors", ".npz", ".pt", ".gguf")
"""The kinds of file that `write_vectors` writes."""


class Entry(NamedTuple):
    """One array of a file, not yet read."""

    shape: tuple[int, ...]
    mapped: Callable[[], Any]
    """Returns what can be indexed like the array."""

    def read(self, index: tuple[int | slice, ...]) -> NDArray[np.float32]:
        """Return a part of the array, as a copy in float32."""
        part = self.mapped()[index]
        if isinstance(part, np.ndarray) and part.dtype == "V2":  # bfloat16, which NumPy lacks.
            part = torch.from_numpy(np.array(part).view(np.int16)).view(torch.bfloat16)
        return np.array(part.detach().float().numpy() if isinstance(part, torch.Tensor) else part, np.float32)


def open_vectors(path: Path) -> dict[str, Entry]:
    """Return a file's arrays by name. It is known by its first bytes. A file of one array gives it the name ""."""
    try:
        with path.open("rb") as file:
            start = file.read(32)
    except OSError as error:
        raise InputError(f"can't be read: {error.strerror}.") from None
    if start.startswith(b"version https://git-lfs"):
        raise InputError("it is a Git LFS pointer, so its download was skipped. Run `git lfs pull`.")
    try:
        entries = dict(_entries(path, start))
    except pickle.UnpicklingError:
        raise InputError("it needs code to load, which is never run. Save only its tensors.") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A damaged file can raise almost anything.
        raise InputError(
            f"it is cut off, or is no safetensors, NumPy, torch or GGUF file ({first_line(error)[:120]})."
        ) from None
    if not (entries := {name: entry for name, entry in entries.items() if entry.shape and all(entry.shape)}):
        raise InputError("it holds no array of numbers.")
    return entries


def _entries(path: Path, start: bytes) -> Iterator[tuple[str, Entry]]:
    if start.startswith(npy.MAGIC_PREFIX):
        with path.open("rb") as file:
            yield from _array("", path, file, 0)
    elif start.startswith(b"GGUF"):
        from gguf import GGUFReader

        for tensor in GGUFReader(path).tensors:
            if tensor.data.dtype.kind != "f":
                raise InputError(f"its entry {tensor.name!r} is of the type {tensor.tensor_type.name}, and not F32.")
            yield tensor.name, _held(tensor.data)
    elif start.startswith(OLD_TORCH):
        yield from _in_torch(torch.load(path, map_location="cpu", weights_only=True))
    elif start.startswith(b"PK\x03\x04"):
        yield from _in_archive(path)
    elif start.startswith(b"\x80") and start[8:9] != b"{":
        raise pickle.UnpicklingError
    else:
        opened = safe_open(path, "pt")
        for name in opened.keys():  # noqa: SIM118
            yield name, Entry(tuple(opened.get_slice(name).get_shape()), partial(opened.get_slice, name))


def _held(array: Any) -> Entry:
    return Entry(tuple(map(int, array.shape)), lambda: array)


def _in_torch(stored: Any, name: str = "") -> Iterator[tuple[str, Entry]]:
    """Yield the tensors within what torch has loaded. Nested keys are joined by dots."""
    if isinstance(stored, list | tuple) and any(isinstance(part, torch.Tensor) for part in stored):
        if len({getattr(part, "shape", None) for part in stored}) > 1:
            raise InputError("it has a list whose entries are not tensors of one shape. Save a mapping by layer.")
        stored = torch.stack(list(stored))
    if isinstance(stored, torch.Tensor):
        yield name, _held(stored if stored.layout == torch.strided else stored.to_dense())
    for key, inner in stored.items() if isinstance(stored, dict) else ():
        yield from _in_torch(inner, f"{name}.{key}".removeprefix("."))


def _in_archive(path: Path) -> Iterator[tuple[str, Entry]]:
    with zipfile.ZipFile(path) as archive, path.open("rb") as raw:
        if any(name.endswith("/data.pkl") for name in archive.namelist()):
            mapped = path.suffix != ".safetensors"  # Given such a path, torch would read it as that.
            raw.seek(0)
            yield from _in_torch(torch.load(path if mapped else raw, "cpu", weights_only=True, mmap=mapped))
            return
        for member in (member for member in archive.infolist() if member.filename.endswith(".npy")):
            # NumPy maps no member of an archive. The data follow a header of 30 bytes, a name and an extra field.
            raw.seek(member.header_offset + 26)
            offset = member.header_offset + 30 + sum(struct.unpack("<HH", raw.read(4)))
            with archive.open(member) as file:
                stored = member.compress_type == zipfile.ZIP_STORED
                yield from _array(member.filename.removesuffix(".npy"), path, file, offset if stored else None)


def _array(name: str, path: Path, file: Any, offset: int | None) -> Iterator[tuple[str, Entry]]:
    """Yield the array that `file` starts with, if it holds numbers. It is at `offset` in `path`, unless compressed."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = read_header(file)
    if dtype.hasobject and not name:
        raise pickle.UnpicklingError
    if shape and all(shape) and (dtype.kind in "fiu" or dtype == "V2"):
        if offset is None:
            yield name, Entry(shape, cache(partial(_decompressed, path, name)))
        else:
            yield name, _held(np.memmap(path, dtype, "r", offset + file.tell(), shape, "F" if by_column else "C"))


def _decompressed(path: Path, name: str) -> Any:
    try:
        with np.load(path) as archive:
            return archive[name]
    except Exception as error:  # zlib's, zipfile's or NumPy's.
        raise InputError(f"its entry {name!r} is damaged ({first_line(error)[:120]}).") from None


def write_vectors(
    path: Path, suffix: str, vectors: Mapping[int, NDArray[np.float32]], metadata: dict[str, str]
) -> None:
    """Write a vector for each layer, in the kind of file that `suffix` names, so that `open_vectors` finds them."""
    named = {f"layer.{layer}": vector for layer, vector in vectors.items()}
    if suffix == ".safetensors":
        path.write_bytes(save(named, metadata))  # `save_file` would let no one else read it.
    elif suffix == ".gguf":
        from gguf import GGUFWriter

        writer = GGUFWriter(path, "controlvector")
        writer.add_string("controlvector.model_hint", metadata["model"])
        writer.add_uint32("controlvector.layer_count", len(vectors))
        for layer, vector in vectors.items():
            writer.add_tensor(f"direction.{layer}", vector)
        for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
            step()
        writer.close()
    else:
        with path.open("wb") as file:
            if suffix == ".npz":
                np.savez(file, **named)  # type: ignore[arg-type]
            else:
                torch.save({layer: torch.tensor(vector) for layer, vector in vectors.items()}, file)
