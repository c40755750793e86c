"""The probe that a spec names with `vectors: job:NAME`."""

from typing import Any

from ...lens.files.lens_file import read_matrices
from ...schemas.errors import InputError, quote
from ...storage.store import Store
from .checkpoint import Checkpoint
from .earlier_jobs import Jobs, models_of
from .stored_sums import matrices_file


class PlannedProbe:
    """A probe job's vectors for one model. Their `layers` and `identity` are known before that job has run."""

    def __init__(self, source: str, checkpoint: Checkpoint, store: Store, earlier: Jobs) -> None:
        self._job, self._store, model = source.removeprefix("job:"), store, checkpoint.spec
        ids, model_runs = models_of(source, "probe", store, earlier)
        name = checkpoint.name
        if not (labels := [label for label in ids if ids[label] == name]):
            raise InputError(f"{quote(source)} was learnt on {quote(sorted(ids.values()))}, not on {name!r}.")
        self._label = model.label if model.label in labels else labels[0]
        if model_run := model_runs.get(self._label):
            self.layers, self.identity = model_run.layers, model_run.identity
        else:
            vectors, metadata = self._read()
            self.layers, self.identity = tuple(vectors), metadata["recipe"]["identity"]

    def _read(self) -> tuple[dict[int, Any], dict[str, Any]]:
        if not (path := self._store.fetch(self._job, matrices_file(self._label, "probe"))):
            raise InputError(f"the vectors of 'job:{self._job}' have gone from the store. Submit that probe again.")
        return read_matrices(path, "u")

    def vectors(self) -> dict[int, Any]:
        """Return the vectors by layer, and refuse any but those that were planned with."""
        vectors, metadata = self._read()
        if metadata["recipe"]["identity"] != self.identity:
            raise InputError(f"the probe 'job:{self._job}' changed while the job ran.")
        return {layer: vector.numpy() for layer, vector in vectors.items()}
