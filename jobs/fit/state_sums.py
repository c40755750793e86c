"""A template lens's progress: for each layer, one file with its running sums and a mark of each text that is in them.

So a text is never counted twice or lost, wherever a driver dies. The driver holds one layer's sums at a time.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache

import torch
from safetensors.torch import save_file
from torch import Tensor

from ...lens.files.containers import Container, open_safetensors
from ...schemas.errors import about
from ...schemas.runtime.lens_trials import StateSums
from ...storage.store import Store
from ..resources.stored_sums import matrices_file

Marks = frozenset[int]


class StoredStateSums:
    """One model's sums of states, which are read from the store and written back a layer at a time."""

    def __init__(self, store: Store, job: str, label: str, layers: Iterable[int]) -> None:
        self._store, self._job, self._label = store, job, label
        shared: dict[Marks, Marks] = {}  # Most layers have the same texts.
        self.marks: dict[int, Marks] = {}
        """By layer, the marks of the texts in the sums."""
        for layer in layers:
            marks = frozenset(file.entries["texts"].tolist() if (file := self._read(layer)) else ())
            self.marks[layer] = shared.setdefault(marks, marks)

    def _name(self, layer: int) -> str:
        return matrices_file(self._label, f"states.{layer}")

    def _read(self, layer: int) -> Container | None:
        if not (path := self._store.fetch(self._job, self._name(layer))):
            return None
        with about(repr(str(path))):
            return open_safetensors(path)

    def add(self, marks: Collection[int], by_layer: Mapping[int, StateSums]) -> None:
        """Add the sums of the texts that have these marks to the stored ones. Each file is replaced atomically."""
        with_the_new = cache(lambda old: old.union(marks))
        for layer, new in by_layer.items():
            stored = self._read(layer)
            before = json.loads(stored.header["phrases"]) if stored else []
            rows = {phrase: row for row, phrase in enumerate(dict.fromkeys([*before, *new.phrases]))}
            products = torch.tensor(new.products)
            sums = products.new_zeros(len(rows), len(products))
            sums[[rows[phrase] for phrase in new.phrases]] = torch.tensor(new.sums)
            if stored:
                sums[: len(before)] += stored.entries["sums"]
                products += stored.entries["products"]
            texts = with_the_new(self.marks[layer])
            with self._store.writing(self._job, self._name(layer)) as path:
                tensors = {"sums": sums, "products": products, "texts": torch.tensor(list(texts))}
                save_file(tensors, path, {"phrases": json.dumps([*rows])})
            self.marks[layer] = texts

    def totals(self, layer: int, phrases: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return a layer's sum of states for each of these phrases, and its sum of outer products."""
        stored = self._read(layer)
        assert stored
        rows = {phrase: row for row, phrase in enumerate(json.loads(stored.header["phrases"]))}
        return stored.entries["sums"][[rows[phrase] for phrase in phrases]], stored.entries["products"]
