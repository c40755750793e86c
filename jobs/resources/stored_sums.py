"""A fit's progress: for each layer, one file with its running sums and the passages that are in them.

So a passage is never counted twice or lost, wherever a driver dies, and the layers can be grouped anew on resumption.
The driver holds one layer's sums at a time.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote as percent_encode

import torch
from torch import Tensor

from ...lens.files.lens_file import read_matrices, write_matrices
from ...lens.fitting.jacobian import standard_error
from ...schemas.errors import InputError, about, quote, suggest
from ...schemas.runtime.lens_trials import JacobianSums, Passage
from ...schemas.runtime.trials import digest
from ...storage.store import Store


def matrices_file(label: str, kind: str = "lens") -> str:
    """Return the name, among a job's files, of one model's lens or of other matrices of that `kind`."""
    return f"{kind}-{percent_encode(label, safe='')}.safetensors"


def finished_matrices(store: Store, job: str, kind: str, model: str | None) -> Path:
    """Return a local path to what a finished job of the kind `fit` or `probe` stored. `model` chooses among several."""
    record, made = store.record(job), "lens" if kind == "fit" else "probe"
    labels = [one.model for one in record.models if one.lens or kind == "probe"]
    if record.kind != kind or record.state != "done" or not labels:
        raise InputError(
            f"the job {quote(job)} is not a finished {kind}. If it is a {kind}, submit it again to finish it."
        )
    if model not in labels and (model or len(labels) > 1):
        several, remedy = "lenses" if kind == "fit" else "models", suggest(model or "", labels)
        raise InputError(f"the job {quote(job)} needs --model to name one of its {several}. {remedy}")
    if not (path := store.fetch(job, matrices_file(model or labels[0], made))):
        raise InputError(f"the {made} of the job {quote(job)} has gone from the store. Submit that {kind} again.")
    return path


class StoredSums:
    """One model's sums of Jacobians, which are read from the store and written back a layer at a time."""

    def __init__(self, store: Store, job: str, label: str, layers: Sequence[int]) -> None:
        self._store, self._job, self._label = store, job, label
        self.passages: dict[int, dict[str, str]] = {layer: self._read(layer)[1].get("passages", {}) for layer in layers}
        """By layer and item, the fingerprint of each passage in the sums."""

    def _read(self, layer: int) -> tuple[Tensor | None, dict[str, Any]]:
        if not (path := self._store.fetch(self._job, matrices_file(self._label, f"sums.{layer}"))):
            return None, {}
        with about(repr(str(path))):
            matrices, metadata = read_matrices(path, "sum")
        return matrices[layer], metadata["recipe"]

    def add(self, passages: Sequence[Passage], by_layer: Mapping[int, JacobianSums]) -> None:
        """Add these passages' sums to the stored ones. Each layer's file is replaced atomically."""
        for layer, sums in by_layer.items():
            jacobians, stored = self._read(layer)
            weights = stored.get("weights", [0] * len(sums.weights))
            recipe = {
                "passages": self.passages[layer] | {passage.item: digest(passage.token_ids) for passage in passages},
                "weights": [old + new for old, new in zip(weights, sums.weights, strict=True)],
                "squares": stored.get("squares", 0) + sums.squares,
            }
            total = torch.tensor(sums.jacobians).add_(0 if jacobians is None else jacobians)
            with self._store.writing(self._job, matrices_file(self._label, f"sums.{layer}")) as path:
                write_matrices(path, "sum", {layer: total}, model="", method="", recipe=recipe)
            self.passages[layer] = recipe["passages"]

    def totals(self, layer: int) -> tuple[Tensor, Tensor]:
        """Return, by cluster, the sum of a layer's Jacobians and the sum of their weights."""
        jacobians, stored = self._read(layer)
        assert jacobians is not None
        return jacobians, torch.tensor(stored["weights"])

    def mean(self, layer: int) -> Tensor:
        """Return a layer's mean Jacobian, over all clusters."""
        jacobians, weights = self.totals(layer)
        return jacobians.sum(0) / weights.sum()

    def standard_error(self, layer: int) -> float:
        """Return the standard error of a layer's mean Jacobian, as a share of its norm."""
        stored = self._read(layer)[1]
        return standard_error(self.mean(layer), stored["squares"] / sum(stored["weights"]), len(stored["passages"]))
