"""The lens that a spec names, checked against its model."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from ...lens.files.lens_file import LensFile
from ...lens.files.model_names import NAMES_NO_MODEL, compare_models
from ...lens.files.published import choose
from ...prompts.words import Phrases
from ...schemas.errors import InputError, RunError, about, quote
from ...schemas.fields.layers import Layers, resolve_layers
from ...schemas.spec.model_spec import LensSpec
from ...storage.store import Store
from .checkpoint import Checkpoint
from .earlier_jobs import Jobs, models_of
from .lens_sources import fetch, open_lens
from .stored_sums import matrices_file

_RISKS = {
    "related": "Even between a base model and its instruct twin or a quantised copy, edits can do damage",
    "unknown": "A folder's name does not show whether they are one model, and on another the readouts may be noise",
    "other": "These are different models, so its readouts may be noise and its edits mere damage",
}


class PlannedLens:
    """A lens from any source: the logit lens, a file, the Hub, or a fit that may not have run yet."""

    def __init__(self, spec: LensSpec, checkpoint: Checkpoint, store: Store, fits: Jobs) -> None:
        """`fits` are the earlier jobs of the spec file, whose lenses may not exist yet."""
        self.spec, self._checkpoint, self._store = spec, checkpoint, store
        self.warnings: list[str] = []
        self._fit: Any = None  # The model run that makes this lens, if it is in the same spec file.
        self._stored: tuple[str, str] | None = None  # A job, and the name of one of its files.
        self._source = spec.source
        self.layers: Collection[int] = range(checkpoint.depth)
        self.phrases: tuple[str, ...] = ()
        """Those of a template lens. Any other has none."""
        if spec.source == "logit":
            return

        if spec.source.startswith("job:"):
            self._find_fit(fits)
        elif spec.source.startswith("published:"):
            self._source = choose(checkpoint.spec.id, spec.source.removeprefix("published:")).source
        if self._fit:
            self.layers, width, models = self._fit.layers, self._fit.checkpoint.width, [self._fit.checkpoint.spec.id]
            self.phrases, recipe = self._fit.phrases, self._fit.checkpoint.adapter_provenance
        else:
            file = self._open()
            self.layers, width, models = set(file.matrices), file.width, file.models
            self.phrases, recipe = file.phrases, file.recipe
            self.warnings += file.warnings

        if width != checkpoint.width:
            raise InputError(
                f"{spec.source!r} has width {width}, but the model {quote(checkpoint.spec.id)} has width "
                f"{checkpoint.width}. Use a lens fitted on this model."
            )
        if max(self.layers) >= checkpoint.depth:
            raise InputError(
                f"{spec.source!r} has a layer {max(self.layers)}, but the model {quote(checkpoint.spec.id)} has "
                f"layers 0-{checkpoint.depth - 1}. Use a lens fitted on this model."
            )
        if self.phrases and (spec.centre or spec.fold_gain):
            raise InputError("'centre' and 'fold_gain' act on the unembedding, which a template lens does not use.")
        self.warnings += _adapter_warnings(recipe, checkpoint)
        if not models and self.phrases:
            self.warnings.append(
                f"The lens {quote(Path(self._source).name)} does not say which model it was fitted on."
            )
        elif not models:
            self.warnings.append(f"The lens {quote(Path(self._source).name)} {NAMES_NO_MODEL}")
        for model in models:
            if (relation := compare_models(model, checkpoint.spec.id)) != "same":
                source = ", going by one of the names in its file" if len(models) > 1 else ""
                self.warnings.append(
                    f"The lens was fitted on {quote(model)}, not on {quote(checkpoint.spec.id)}{source}. "
                    f"{_RISKS[relation]}: check it with `kind: assess`, or fit your own."
                )

    def _find_fit(self, fits: Jobs) -> None:
        """Of a fit with several models, take the one with this model's label, or else this very model, or its base."""
        source, model = self.spec.source, self._checkpoint.spec
        ids, model_runs = models_of(source, "fit", self._store, fits)
        alike = ([label for label in ids if ids[label] == name] for name in (self._checkpoint.name, model.id))
        labels = [model.label] if model.label in ids else next(filter(None, alike), [*ids])
        if len(labels) > 1:
            raise InputError(f"{quote(source)} has lenses for {quote(labels)}. Give this model one of those labels.")
        self._stored, self._fit = (source.removeprefix("job:"), matrices_file(labels[0])), model_runs.get(labels[0])

    @cached_property
    def _fetched(self) -> Path:
        """The lens's local path. It is fetched once, so that a branch on the Hub can't move under the job."""
        return fetch(self._source)

    def _open(self) -> LensFile:
        path = self._store.fetch(*self._stored) if self._stored else self._fetched
        if not path:
            raise InputError(f"the lens of {quote(self.spec.source)} has gone from the store. Submit that fit again.")
        return open_lens(self._source, path)

    @cached_property
    def words(self) -> Phrases | None:
        """A template lens's phrases, to be looked up as words are."""
        return Phrases(self.phrases) if self.phrases else None

    @property
    def provenance(self) -> dict[str, Any]:
        """The lens's source, and what its file says of how it was made."""
        if self.spec.source == "logit" or (self._fit and not self._fit.finished):
            return {"source": self._source}
        file = self._open()
        recipe = {key: value for key, value in file.recipe.items() if key not in ("weights", "texts")}
        return {"source": self._source, "layout": file.layout, "model": file.model, "method": file.method, **recipe}

    def fitted_texts(self) -> list[str]:
        """Return the `prompt_key` of each text that a template lens was fitted on, if its file has them."""
        return [f"{key:012x}" for key in self._open().fitted_texts] if self.phrases else []

    def resolve(self, layers: Layers) -> tuple[int, ...]:
        """Return these layers as numbers, and refuse one that the lens lacks."""
        return resolve_layers(layers, self._checkpoint.depth, self.layers, "the lens")

    def hashes(self, layers: Collection[int]) -> dict[int, str]:
        """Return a hash of each layer's matrix, which is the same whatever the file's format or name."""
        if self.spec.source == "logit" or (self._fit and not self._fit.finished):
            return dict.fromkeys(layers, "a new fit" if self._fit else "logit")
        return {layer: self._hash(matrix) for layer, matrix in self._read(layers)}

    def matrices(self, hashes: Mapping[int, str]) -> dict[int, Any] | None:
        """Return the matrices that have these hashes as arrays, or None for the logit lens.

        They are read only when a stage needs them, as each can be 100 MB.
        """
        if self.spec.source == "logit":
            return None
        matrices = dict(self._read(hashes))
        if {layer: self._hash(matrix) for layer, matrix in matrices.items()} != hashes:
            raise RunError(f"the lens {quote(self.spec.source)} changed while the job ran.")
        return matrices

    def _read(self, layers: Collection[int]) -> Iterator[tuple[int, Any]]:
        file = self._open()
        if file.phrases != self.phrases:
            raise RunError(f"the phrases of the lens {quote(self.spec.source)} changed while the job ran.")
        with about(f"lens: {self.spec.source!r}"):
            yield from ((layer, file.matrix(layer).numpy()) for layer in sorted(layers))

    def _hash(self, matrix: Any) -> str:
        hashed = hashlib.sha256(matrix.data)
        hashed.update("\n".join(self.phrases).encode(errors="replace"))
        return hashed.hexdigest()[:16]


def _adapter_warnings(recipe: Mapping[str, Any], checkpoint: Checkpoint) -> list[str]:
    """Return a warning if the lens was fitted with another adapter than the model has, or with none."""
    theirs, ours = recipe.get("adapter_revision"), checkpoint.adapter
    if theirs == (ours.revision if ours else None):
        return []
    fitted = f"with the adapter {quote(recipe.get('adapter'))}" if theirs else "on the base model, as far as it says"
    used = f"with the adapter {quote(ours.name)}" if ours else "without one"
    used += " as it is now" * bool(ours and ours.name == recipe.get("adapter"))
    return [
        f"The lens was fitted {fitted}, and is used {used}. Fine-tuning can move a word's direction: "
        "check the lens with `kind: assess`, or fit one on this very model."
    ]
