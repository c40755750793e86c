"""The published layout of a template lens: a safetensors file, and beside it a line `row<tab>phrase` for each phrase.

The file has `templates` [layers, phrases, d], `layers`, `word_ids`, and the metadata `space: raw`. Ours also have the
phrases in their metadata, so that one file is enough, and `text_hashes`, by which an assessment leaves out the texts
of the fit.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from ...schemas.errors import InputError, first_line, quote
from .containers import Container
from .sidecars import phrases_name


def holds_templates(file: Container) -> bool:
    """Say whether a file is a template lens."""
    return file.kind == "safetensors" and "templates" in file.entries


def read_templates(file: Container, path: Path) -> tuple[dict[int, Tensor], tuple[str, ...]]:
    """Return the templates by layer, which stay mapped from the file until they are used, and the phrases."""
    templates, layers = file.entries["templates"], file.entries.get("layers", torch.empty(0))
    if templates.ndim != 3 or not templates.numel() or not templates.is_floating_point():
        raise InputError(f"its 'templates' has the shape {list(templates.shape)}, not [layers, phrases, width].")
    numbers = layers.tolist() if layers.ndim == 1 and not layers.is_floating_point() else []
    if not len(templates) == len(numbers) == len(set(numbers)) or min(numbers) < 0:
        raise InputError(f"its 'layers' must give a different layer's number for each of the {len(templates)} it has.")
    if (space := file.header.get("space", "raw")) != "raw":
        raise InputError(f"its templates are in the space {quote(space)}. Only 'raw', the hidden state's, can be used.")
    beside = path.with_name(phrases_name(path))
    phrases = _own_phrases(file.header["jsvc_phrases"]) if "jsvc_phrases" in file.header else read_phrases(beside)
    if len(phrases) != templates.shape[1]:
        raise InputError(
            f"it has {templates.shape[1]} templates, but {len(phrases)} phrases are listed. "
            f"Check that {beside.name!r} came with this very file."
        )
    return dict(sorted(zip(numbers, templates, strict=True))), phrases


def _own_phrases(listed: str) -> tuple[str, ...]:
    try:
        return tuple(map(str, json.loads(listed)))
    except (TypeError, ValueError) as error:
        raise InputError(f"its phrases are not as jsvc writes them ({first_line(error)}).") from None


def read_phrases(path: Path) -> tuple[str, ...]:
    """Return the phrases of a list in the order of their rows, whatever the order of its lines."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise InputError(f"a template lens needs its phrases in {path.name!r} beside it: {cause}.") from None
    listed = [line.partition("\t") for line in lines if line.strip()]
    phrases = {row.strip(): phrase.strip() for row, tab, phrase in listed if tab}
    if phrases.keys() != set(rows := list(map(str, range(len(listed))))):
        raise InputError(f"each line of {path.name!r} must be a row's number from 0, a tab and a phrase, once a row.")
    return tuple(phrases[row] for row in rows)


def write_templates(
    path: Path,
    templates: Tensor,
    layers: Sequence[int],
    phrases: Sequence[str],
    text_hashes: Sequence[int],
    metadata: Mapping[str, str],
) -> None:
    """Write the safetensors file, in float32."""
    tensors = {"templates": templates, "layers": torch.tensor(layers), "word_ids": torch.arange(len(phrases))}
    tensors["text_hashes"] = torch.tensor(text_hashes)
    save_file(tensors, path, {**metadata, "space": "raw", "jsvc_phrases": json.dumps(phrases)})


def write_phrases(path: Path, phrases: Sequence[str]) -> None:
    """Write the list of phrases that other tools look for."""
    path.write_text("".join(f"{row}\t{phrase}\n" for row, phrase in enumerate(phrases)), encoding="utf-8")
