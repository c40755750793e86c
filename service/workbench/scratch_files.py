"""A spec names files, and a notebook has values. This saves a spec's tensors and lists of items, and names those."""

import hashlib
import json
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save

from ...schemas.errors import InputError
from ...storage.atomic import atomically


class ScratchFiles:
    """A temporary folder, which lasts as long as a workbench or any of its results."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="jsvc-workbench-")).resolve()
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def in_place_of_values(self, section: Any, key: object = None) -> Any:
        """Return a copy of a spec's section with a file in place of each tensor in `vectors`, and of listed `items`."""
        if key in ("vectors", "path") and (arrays := _arrays(section)):
            return self._save("vectors", ".safetensors", save(arrays))
        if key == "items" and (isinstance(section, list) or hasattr(section, "to_numpy")):
            return self._save("items", ".jsonl", as_json_lines(rows_of(section)).encode())
        if isinstance(section, np.generic | np.ndarray | torch.Tensor | range):  # As a loop over strengths gives them.
            return list(section) if isinstance(section, range) else section.tolist()
        if key == "with" and isinstance(section, Mapping):
            varied = (name for name, inner in section.items() if isinstance(inner, Mapping) and "vary" in inner)
            return dict(section) | {name: self.in_place_of_values(section[name]) for name in varied}
        if isinstance(section, Mapping):
            return {name: self.in_place_of_values(inner, name) for name, inner in section.items()}
        return list(map(self.in_place_of_values, section)) if isinstance(section, list | tuple) else section

    def _save(self, kind: str, suffix: str, data: bytes) -> str:
        if not (path := self.folder / f"{kind}-{hashlib.sha256(data).hexdigest()[:12]}{suffix}").exists():
            with atomically(path) as scratch:
                scratch.write_bytes(data)
        return str(path)


def rows_of(given: Any) -> list[Any]:
    """Return the rows of a data frame, or the entries of anything else."""
    return given.to_dict("records") if hasattr(given, "columns") else list(given)


def as_json_lines(rows: list[Any]) -> str:
    """Return items as the lines of a file."""
    try:
        return "".join(f"{json.dumps(row, ensure_ascii=False, default=np.generic.item)}\n" for row in rows)
    except (TypeError, ValueError):
        raise InputError(
            "an item's fields must be texts, numbers, truth values, or lists or mappings of them."
        ) from None


def _arrays(given: Any) -> dict[str, Any] | None:
    """Return a tensor, or a mapping from layers to tensors, as the entries of a file. Anything else gives None."""
    if isinstance(given, list | tuple) and len({getattr(part, "shape", None) for part in given} - {None}) == 1:
        given = torch.stack(list(map(torch.as_tensor, given)))
    by_layer = isinstance(given, Mapping) and all(isinstance(layer, int | np.integer) for layer in given)
    named = {f"layer.{layer}": vector for layer, vector in given.items()} if by_layer else {"vector": given}
    if not all(isinstance(value, torch.Tensor | np.ndarray) for value in named.values()):
        return None
    return {name: torch.as_tensor(value).detach().float().cpu().contiguous().numpy() for name, value in named.items()}
