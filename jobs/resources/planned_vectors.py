"""The vectors that a spec takes from a file, checked against its model. A shape is never guessed at."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...lens.files.vector_file import Entry, open_vectors
from ...prompts.items import Item
from ...schemas.edits.interface.edit import OF_AN_ITEM
from ...schemas.errors import InputError, Unusable, about, quote, suggest
from ...schemas.fields.templates import render
from ...schemas.fields.vector_sources import VectorFile
from .checkpoint import Checkpoint
from .lens_sources import download

# `arr_0`, `pc1` and `features.7` are no layers, and `resid_pre` and `hidden_states` count from the block before.
_OF_A_LAYER = re.compile(
    r"((?:(?:.*\.)?(?:layers?|blocks?|direction|resid_post|[hlu])[._-]?)?)([0-9]{1,4})(\.(?:hook_)?(?:resid_post|output))?",
    re.IGNORECASE,
)
_HINTS_AT_A_LAYER = re.compile(r"-[0-9]+|.*(layer|block|hidden|resid).*[0-9].*", re.IGNORECASE)

ByLayer = dict[int, NDArray[np.float32]]


class PlannedVectors:
    """A file's vectors for one model. Only those that a trial uses are read."""

    def __init__(self, source: VectorFile, checkpoint: Checkpoint) -> None:
        self._source, self._width, self._depth = source, checkpoint.width, checkpoint.depth
        self._read = cache(self._read_vector)
        self._named = cache(self._name_vectors)
        path = download(source.path) if "://" in source.path else Path(source.path)
        with about(f"vectors: {source.path!r}"):
            self._places = self._locate(open_vectors(path))
        self.layers = tuple(sorted(self._places))

    def _locate(self, entries: Mapping[str, Entry]) -> dict[int, tuple[Entry, int | None]]:
        """Return each layer's array, and its index along that array's axis of layers, if it has one."""
        key = self._source.key
        chosen = {name: entry for name, entry in entries.items() if not key or name.startswith(f"{key}.")}
        within = {name.removeprefix(f"{key}."): entry for name, entry in chosen.items()}
        if not chosen and key not in entries:
            advice = "It is one array with no name, so drop 'key'." if "" in entries else suggest(str(key), entries)
            raise InputError(f"it has no entry {quote(key)}. {advice}")
        if key not in entries and (by_layer := _by_layer(chosen) or _by_layer(within)):
            if max(by_layer) >= self._depth:
                raise InputError(f"it has a layer {max(by_layer)}, but the model has layers 0-{self._depth - 1}.")
            for entry in by_layer.values():
                self._has_layers(entry, allowed=False)
            return {layer: (entry, None) for layer, entry in by_layer.items()}
        if key not in entries and len(chosen) > 1:
            listed = ", ".join(f"{name} {list(entry.shape)}" for name, entry in list(chosen.items())[:12])
            raise InputError(f"it has {len(chosen)} entries, which are not one for each layer: {listed}. Give a 'key'.")
        if not key and _HINTS_AT_A_LAYER.fullmatch(name := next(iter(chosen))):
            raise InputError(
                f"it is not clear which block's output its entry {quote(name)} is for. Give that as the 'key', and "
                "the block, from 0, as the 'layers'."
            )
        entry = entries[key] if key and key in entries else next(iter(chosen.values()))
        layered = self._has_layers(entry, allowed=True)
        return {layer: (entry, layer if layered else None) for layer in range(self._depth)}

    def _axes(self, entry: Entry) -> tuple[list[int], int]:
        """Return an array's axes that count layers or rows, and the one along which a vector lies."""
        axes = list(range(len(entry.shape)))
        along = axes.pop(-2 if self._source.transpose and len(axes) > 1 else -1)
        of_rows = axes[-1:] if self._source.row is not None else []
        return [axis for axis in axes if entry.shape[axis] > 1 or axis in of_rows], along

    def _has_layers(self, entry: Entry, allowed: bool) -> bool:
        """Say whether an array has an axis of layers, and refuse any shape that could mean two things."""
        (axes, along), shape, width = self._axes(entry), list(entry.shape), self._width
        if shape[along] != width:
            flip = "Drop 'transpose'." if self._source.transpose else "If they are its columns, add 'transpose: true'."
            raise InputError(
                f"its vectors have width {shape[along]} (the shape is {shape}), but the model has width {width}. "
                + (flip if width in shape else "Use vectors that were made for this model.")
            )
        if self._source.row is not None and not axes:
            raise InputError(f"the shape {shape} is one vector, which has no rows. Drop 'row'.")
        sizes = [shape[axis] for axis in (axes if self._source.row is None else axes[:-1])]
        if sizes and not (allowed and sizes == [self._depth]):
            advice = "Take one with 'row'." if self._source.row is None else "Save one layer's rows by themselves."
            if allowed and sizes == [self._depth + 1]:
                advice += " If they are transformers' hidden_states, save them without the first, the embedding's."
            raise InputError(
                f"the shape {shape} is ambiguous: it is neither one vector [{width}] nor one for each of the "
                f"model's {self._depth} layers [{self._depth}, {width}]. {advice}"
            )
        return bool(sizes)

    def for_item(self, item: Item, layers: Sequence[int], as_stored: bool) -> tuple[str, ByLayer]:
        """Return an item's vectors at some layers, and a name for them that is a hash of their numbers.

        Unless they are used `as_stored`, each must have a direction.
        """
        row = self._source.row
        with about(f"vectors: {self._source.path!r}"):
            if isinstance(row, str):
                with about(f"item {quote(item.id)}"):
                    text = render(row, item.fields).strip().removesuffix(".0")  # As pandas writes a column with gaps.
                if not re.fullmatch(r"[0-9]{1,9}", text):
                    raise InputError(f"the row of item {quote(item.id)} is {quote(text)}, not a number from 0.")
                row = int(text)
            return self._named(row, tuple(layers), as_stored)

    def hashes(self, layers: Collection[int]) -> dict[int, str]:
        """Return a hash of the vector at each of these layers that it has. Of rows that differ by item, the first's."""
        row = 0 if isinstance(self._source.row, str) else self._source.row
        vectors = {layer: self._read(*self._places[layer], row) for layer in self.layers if layer in layers}
        return {layer: hashlib.sha256(vector.tobytes()).hexdigest()[:12] for layer, vector in vectors.items()}

    def _name_vectors(self, row: int | None, layers: tuple[int, ...], as_stored: bool) -> tuple[str, ByLayer]:
        vectors = {layer: self._read(*self._places[layer], row) for layer in layers}
        by_item = isinstance(self._source.row, str)
        which = "the vector" if row is None else f"row {row}"
        if not all(np.isfinite(vector).all() for vector in vectors.values()):
            raise InputError(f"{which} has values that are not finite.")
        zeros = [layer for layer, vector in vectors.items() if not vector.any()]
        if zeros and (not as_stored or len(zeros) == len(layers)):
            raise (Unusable if by_item else InputError)(f"{which} is all zeros at layer {zeros[0]}")
        hashed = hashlib.sha256(b"".join(b"%d:%b" % (layer, vector.tobytes()) for layer, vector in vectors.items()))
        return (OF_AN_ITEM if by_item else "file:") + hashed.hexdigest()[:24], vectors

    def _read_vector(self, entry: Entry, layer: int | None, row: int | None) -> NDArray[np.float32]:
        axes, along = self._axes(entry)
        if row is not None and row >= (count := entry.shape[axes[-1]]):
            raise InputError(f"there is no row {row}: it has {count:,} rows, numbered from 0.")
        index: dict[int, int | slice] = dict(zip(axes, [n for n in (layer, row) if n is not None], strict=True))
        index[along] = slice(None)
        return entry.read(tuple(index.get(axis, 0) for axis in range(len(entry.shape))))


def _by_layer(entries: Mapping[str, Entry]) -> dict[int, Entry] | None:
    """Return the entries by layer, if their names differ in a layer's number alone."""
    names = [found for name in entries if (found := _OF_A_LAYER.fullmatch(name))]
    by_layer = {int(found[2]): entries[found[0]] for found in names}
    return by_layer if len(by_layer) == len(entries) and len({found.group(1, 3) for found in names}) == 1 else None
