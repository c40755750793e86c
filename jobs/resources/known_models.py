"""The models that a spec file names, each read once for all its jobs.

Reading one loads its tokenizer and asks the Hub for its commit, or hashes all the weights in its folder.
"""

from functools import cached_property

from ...schemas.runtime.records import ModelRecord
from ...schemas.spec.model_spec import ModelSpec
from .checkpoint import Checkpoint


class KnownModels:
    def __init__(self) -> None:
        self._first: dict[tuple[object, ...], Checkpoint] = {}

    def get(self, spec: ModelSpec, earlier: ModelRecord | None, gpu: bool) -> Checkpoint:
        """Return what `Checkpoint` makes of these arguments."""
        pinned = [earlier.provenance.get(name) for name in ("model_id", "model_revision", "dtype")] if earlier else []
        key = (spec.id, spec.revision, spec.dtype, gpu, *pinned)
        if key in self._first:
            return _SameFiles(spec, self._first[key])
        self._first[key] = Checkpoint(spec, earlier, gpu)
        return self._first[key]


class _SameFiles(Checkpoint):
    """Another use of a model that has been read, with a label, lens and placement of its own."""

    def __init__(self, spec: ModelSpec, first: Checkpoint) -> None:
        vars(self).update(vars(first))
        self.spec, self._first = spec, first

    @cached_property
    def revision(self) -> str:
        return self._first.revision
