"""The models that a spec file names, each read once for all its jobs.

Reading one loads its tokenizer and asks the Hub for its commit, or hashes all the weights in its folder.
"""

from copy import copy

from ...schemas.runtime.records import ModelRecord
from ...schemas.spec.model_spec import ModelSpec
from .checkpoint import Checkpoint


class KnownModels:
    """A cache of checkpoints, which the jobs of one spec file share."""

    def __init__(self) -> None:
        self._first: dict[tuple[object, ...], Checkpoint] = {}

    def get(self, spec: ModelSpec, earlier: ModelRecord | None, gpu: bool) -> Checkpoint:
        """Return what `Checkpoint` makes of these arguments, reading the model's files only the first time."""
        names = "model_id", "model_revision", "dtype", "adapter", "adapter_revision"
        pinned = [earlier.provenance.get(name) for name in names] if earlier else []
        key = (spec.id, spec.adapter, spec.revision, spec.dtype, gpu, *pinned)
        if key not in self._first:
            self._first[key] = Checkpoint(spec, earlier, gpu)
        checkpoint = copy(self._first[key])
        checkpoint.spec = spec  # Each use has its label, lens and placement.
        return checkpoint
