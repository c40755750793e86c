"""Where the layouts of lens files keep each layer's matrix."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...schemas.errors import InputError, quote
from .containers import Container
from .metadata import DESCRIBING_KEYS

# One entry that holds all the matrices, and the layout that it gives a torch file.
_COLLECTIONS = {
    "J": "reference",
    "jacobian_sum": "checkpoint",
    "parameters": "jpp",
    "J_sum": "checkpoint",
    "jacobians": "reference",
}
_LAYER_KEY = re.compile(
    r"((?P<sums>(J|jacobian)_sum[._/])|(J|jacobians?)[._/]?)?(layers?[._]?)?(?P<layer>[0-9]{1,9})", re.IGNORECASE
)


class FoundMatrices(NamedTuple):
    """A file's matrices by layer, the name of its layout, and the arrays beside them that are not used."""

    matrices: dict[int, Tensor]
    layout: str
    unused: list[str]


def find_matrices(file: Container, listed: list[int] | None) -> FoundMatrices:
    """Find the matrices: in one mapping, in one stack with the `listed` layers, or each in an entry of its own."""
    entries = file.entries
    for name, layout in _COLLECTIONS.items():
        held = entries.get(name)
        if name == "parameters":
            held = held.get("jacobians") if isinstance(held, dict) else None
        if isinstance(held, dict):
            return FoundMatrices(_by_layer(held.items()), layout, [])
        if isinstance(held, list | tuple) or (isinstance(held, Tensor) and held.ndim == 3):
            if listed is None or len(listed) != len(held):
                raise InputError(
                    f"its {quote(name)} is a stack of {len(held)} matrices, and it lists {len(listed or ())} layers. "
                    "Save the layer of each, as 'source_layers'."
                )
            layout = layout if file.kind == "torch" or layout == "checkpoint" else file.kind
            return FoundMatrices(_by_layer(zip(listed, held, strict=True)), layout, _unused(entries, {name}))

    keys = {key: match for key in entries if (match := _LAYER_KEY.fullmatch(str(key)))}
    if not keys:
        raise InputError(
            "not a lens: it has no mapping 'J', 'parameters.jacobians' or 'jacobian_sum' of matrices, "
            f"and no entry such as 'J_12' or '12'. Its entries are {quote([*entries])}."
        )
    matrices = _by_layer((key, entries[key]) for key in keys)
    if len(kinds := {match.string[: match.start("layer")]: key for key, match in keys.items()}) > 1:
        raise InputError(f"it names its layers in several ways: {quote([*kinds.values()])}. Keep one lens in a file.")
    sums = any(match["sums"] for match in keys.values())
    return FoundMatrices(matrices, "checkpoint" if sums else file.kind, _unused(entries, set(keys)))


def _by_layer(entries: Iterable[tuple[Any, Any]]) -> dict[int, Tensor]:
    matrices: dict[int, Tensor] = {}
    keys: dict[int, Any] = {}
    for key, matrix in entries:
        match = _LAYER_KEY.fullmatch(str(key))
        if not match or not isinstance(matrix, Tensor) or matrix.layout != torch.strided or matrix.is_meta:
            raise InputError(f"not a lens: its entry {quote(key)} is not a layer's matrix.")
        if matrix.ndim != 2 or not matrix.is_floating_point():
            raise InputError(
                f"not a lens: its entry {quote(key)} is not a layer's matrix of floats, "
                f"but {str(matrix.dtype).removeprefix('torch.')} of the shape {list(matrix.shape)}."
            )
        if (layer := int(match["layer"])) in matrices:
            raise InputError(f"it has layer {layer} twice, as {quote(keys[layer])} and {quote(key)}. Keep one.")
        matrices[layer], keys[layer] = matrix, key
    return dict(sorted(matrices.items()))


def _unused(entries: Mapping[Any, Any], used: set[Any]) -> list[str]:
    """Name the arrays that might belong to the lens, such as a bias or a layer under an odd key."""
    others = {key: value for key, value in entries.items() if key not in used and key not in DESCRIBING_KEYS}
    arrays = {key: value for key, value in others.items() if isinstance(value, Tensor)}
    return [str(key) for key, array in arrays.items() if array.is_floating_point() and array.numel() > 1]
