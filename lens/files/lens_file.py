"""Lens files: our own safetensors, and the torch, safetensors and npz files of other tools.

In each, a matrix is `[d, d]`, with rows for the target layer and columns for layer l, the output of block l. Only a
template lens differs: see `template_file.py`.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from ...schemas.errors import InputError, about, first_line, quote
from .containers import Container, open_container, open_safetensors
from .matrix_layouts import find_matrices
from .metadata import Metadata, read_sidecars
from .sidecars import MLX_SUMS
from .template_file import holds_templates, read_templates

FORMAT_VERSION = 1


@dataclass(frozen=True)
class LensFile:
    """A lens as read from a file: its matrices, and what the file says of their fit."""

    matrices: Mapping[int, Tensor]
    """By layer, in the stored precision. Unless the file is an npz, they are mapped from it until they are used."""
    layout: str
    model: str | None = None
    """The model that it was fitted on. The reference layout does not say."""
    method: str | None = None
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """What it gives of `n_prompts`, `target`, `max_tokens`, `skip_first` and `unfinished`; more if it is ours."""
    other_models: tuple[str, ...] = ()
    """The models that other keys of the file name, in contradiction to `model`."""
    doubts: tuple[str, ...] = ()
    """What is odd about the file, though it can be used."""
    phrases: tuple[str, ...] = ()
    """Of a template lens, the phrase of each row of its matrices."""
    fitted_texts: Iterable[int] = ()
    """Of a template lens of ours, a hash of each text that it was fitted on."""

    @property
    def models(self) -> list[str]:
        """Every model that the file names."""
        return [self.model, *self.other_models] if self.model else []

    @property
    def width(self) -> int:
        """The hidden size of the model that it is for."""
        return next(iter(self.matrices.values())).shape[-1]

    @property
    def warnings(self) -> list[str]:
        """What a user should be told before relying on it."""
        found = list(self.doubts)
        if self.recipe.get("unfinished"):
            prompts = self.recipe.get("n_prompts")
            found.append(f"The lens is the checkpoint of an unfinished fit, after {prompts} prompts.")
        if self.other_models:
            found.append(f"The lens's file names more than one model: {quote(self.models)}.")
        return found

    def matrix(self, layer: int) -> Tensor:
        """Return a layer's matrix in float32, or a checkpoint's mean. Refuse one that is zero or not finite."""
        matrix = self.matrices[layer].detach().float().contiguous()
        if not matrix.isfinite().all():
            remedy = "A lens can overflow in float16: save it in float32."
            raise InputError(f"layer {layer} has values that are not finite. {remedy}")
        if not matrix.any():
            raise InputError(f"layer {layer} is all zeros, so it has no directions.")
        return matrix / self.recipe["n_prompts"] if self.layout == "checkpoint" else matrix


def read_lens(path: Path | str) -> LensFile:
    """Read a lens in any layout, with what its file and its sidecars say of it."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"there is no file {str(path)!r}" + (", only a folder." if path.is_dir() else "."))
    with about(repr(str(path))):
        file = open_container(path)
        if holds_templates(file):
            return _read_template_lens(file, path)
        lens = _read_ours(file) if _is_ours(file) else _read_theirs(file, path)
        if not lens.matrices:
            raise InputError("not a lens: it has no matrix 'J' for any layer.")
        for layer, matrix in lens.matrices.items():
            if matrix.shape != (square := (len(next(iter(lens.matrices.values()))),) * 2):
                raise InputError(
                    f"layer {layer} has the shape {list(matrix.shape)}, not {list(square)}. "
                    "A lens's matrices are square, and all of one size."
                )
        return lens


def _is_ours(file: Container) -> bool:
    named = any(re.fullmatch(r"(J|sum|router|u)\.[0-9]+", str(key)) for key in file.entries)
    return named and ("format_version" in file.header or "recipe" in file.header)


def _read_template_lens(file: Container, path: Path) -> LensFile:
    (matrices, phrases), (model, *others) = read_templates(file, path), Metadata(file.header).models or [""]
    recipe = _our_header(file)["recipe"] if "jsvc_phrases" in file.header else {}
    texts = file.entries["text_hashes"].numpy() if "text_hashes" in file.entries else ()
    return LensFile(matrices, "templates", model or None, "template", recipe, tuple(others), (), phrases, texts)


def _read_ours(file: Container) -> LensFile:
    header = _our_header(file)
    if "passages" in header["recipe"] and not any(key.startswith("J.") for key in file.entries):
        raise InputError("not a lens, but one layer's running sums from a fit. Submit that fit again to finish it.")
    matrices, _, unused = find_matrices(file, None)
    model, *others = Metadata(file.header).models or [""]
    method = header.get("method") or None
    return LensFile(matrices, "jsvc", model or None, method, header["recipe"], tuple(others), _warn_of_unused(unused))


def _read_theirs(file: Container, path: Path) -> LensFile:
    sidecars = read_sidecars(path) if file.kind != "torch" else []
    metadata = Metadata(*sidecars, file.header, file.entries)
    matrices, layout, unused = find_matrices(file, metadata.layers)
    metadata.check_conventions()
    doubts, recipe = _warn_of_unused(unused), metadata.recipe

    # A lens may be cut down to some of its layers, or have its target's added, and keep the old list.
    held, listed = set(matrices), set(metadata.layers or ())
    if not (held <= listed or listed <= held):
        clash = f"has matrices for the layers {quote(sorted(held))}, but lists the layers {quote(sorted(listed))}."
        if file.kind != "torch":
            raise InputError(f"it {clash} Name each matrix by its layer, and check any JSON file beside it.")
        doubts += (f"The lens's file {clash} The list is ignored, as the reference code ignores it.",)

    # Outside torch files, running sums have a lens's keys, and only a fit's progress gives them away.
    if layout == file.kind and (path.name == MLX_SUMS or None not in map(metadata.get, ("n_done", "next_idx"))):
        layout = "checkpoint"
    if layout == "checkpoint":
        recipe |= {"n_prompts": _summed_prompts(metadata, path), "unfinished": True}
    model, *others = metadata.models or [""]
    return LensFile(matrices, layout, model or None, metadata.method, recipe, tuple(others), doubts)


def _summed_prompts(metadata: Metadata, path: Path) -> int:
    done = metadata.get("n_done")
    count = metadata.number("n_prompts" if done is None else "n_done")
    if count is None and path.name == MLX_SUMS:
        raise InputError("it holds a fit's running sums, which need their count. Put its 'ckpt.json' beside it.")
    if count is None or count < 1:
        raise InputError(f"the checkpoint of a fit that has no prompt yet: 'n_done' is {quote(done)}.")
    return count


def _warn_of_unused(names: list[str]) -> tuple[str, ...]:
    return (f"The lens's file also holds {quote(names)}, which jsvc does not use.",) if names else ()


def write_lens(path: Path, lens: LensFile, layout: str) -> None:
    """Write a lens in our layout or the reference's, in float32, which loses nothing and can't overflow."""
    if lens.phrases:
        raise InputError("a template lens has only the layout that it is in. Copy it, or fit it with 'output'.")
    matrices = {layer: lens.matrix(layer).clone() for layer in sorted(lens.matrices)}
    if layout == "jsvc":
        write_matrices(path, "J", matrices, model=lens.model or "", method=lens.method or "", recipe=lens.recipe)
        return
    provenance = {"model_id": lens.model, "method": lens.method, "jsvc_recipe": json.dumps(lens.recipe)}
    if type(lens.recipe.get("target")) is int:
        provenance["target_layer"] = lens.recipe["target"]
    sizes = {"n_prompts": lens.recipe.get("n_prompts", 0), "source_layers": list(matrices), "d_model": lens.width}
    with path.open("wb") as file:  # Given a path, torch would hide a full disk in an error of its own.
        torch.save({"J": matrices, **sizes, "provenance": provenance}, file)


def read_matrices(path: Path, prefix: str) -> tuple[dict[int, Tensor], dict[str, Any]]:
    """Return the tensors `<prefix>.<layer>` of a safetensors file by layer, and its metadata."""
    file = open_safetensors(path)
    names = (re.fullmatch(rf"{prefix}\.([0-9]+)", name) for name in file.entries)
    matrices = {int(name[1]): file.entries[name[0]] for name in names if name}
    return dict(sorted(matrices.items())), _our_header(file)


def _our_header(file: Container) -> dict[str, Any]:
    try:
        version = int(file.header.get("format_version", FORMAT_VERSION))
        recipe = dict(json.loads(file.header.get("recipe", "{}")))
    except (TypeError, ValueError) as error:
        raise InputError(f"can't be read: its metadata are not as jsvc writes them ({first_line(error)}).") from None
    if version > FORMAT_VERSION:
        raise InputError(f"it has format version {version}, from a newer jsvc. Upgrade jsvc.")
    return {**file.header, "recipe": recipe}


def write_matrices(
    path: Path, prefix: str, matrices: Mapping[int, Tensor], *, model: str, method: str, recipe: Mapping[str, Any]
) -> None:
    """Write a lens (prefix `J`), or a fit's running sums, which under another prefix never pass for one."""
    tensors = {f"{prefix}.{layer}": matrix.float().contiguous() for layer, matrix in matrices.items()}
    save_file(tensors, path, our_metadata(model, method, recipe))


def our_metadata(model: str, method: str, recipe: Mapping[str, Any]) -> dict[str, str]:
    """Return the metadata of a safetensors file that we write."""
    return {"format_version": str(FORMAT_VERSION), "model": model, "method": method, "recipe": json.dumps(recipe)}
