"""What one model's edits and readouts work with: its words, its lens and its vectors."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from ....prompts.items import Item
from ....prompts.words import Words
from ....schemas.edits.interface.edit import Edit
from ....schemas.edits.interface.edit_spec import PlacedSpec
from ....schemas.errors import InputError, Unusable, about, quote
from ....schemas.fields.layers import Layers, Sweep, resolve_layers, window_starts
from ....schemas.fields.templates import render, render_words
from ....schemas.fields.vector_sources import VectorFile
from ....schemas.runtime.recordings import Readout
from ....schemas.runtime.trials import GenerateSetup
from ....schemas.spec.kinds.experiment_spec import ExperimentSpec
from ....schemas.spec.model_spec import LensSpec
from ....schemas.spec.readout_spec import ReadoutSpec
from ....storage.store import Store
from ...resources.checkpoint import Checkpoint
from ...resources.earlier_jobs import Jobs
from ...resources.planned_lens import PlannedLens
from ...resources.planned_probe import PlannedProbe
from ...resources.planned_vectors import ByLayer, PlannedVectors


class ModelResources:
    """One model's words, lens and vectors, and a tally of the layers and vectors that its trials use."""

    def __init__(self, spec: ExperimentSpec, checkpoint: Checkpoint, store: Store, earlier: Jobs) -> None:
        """`earlier` has the jobs before this one in its file, whose lenses and probes may not exist yet."""
        self.checkpoint, self.words = checkpoint, Words(checkpoint.tokenizer, checkpoint.vocabulary)
        with about("lens"):  # The spec has a lens if it needs one.
            lens = checkpoint.spec.lens or spec.lens or LensSpec(source="logit")
            self.lens = PlannedLens(lens, checkpoint, store, earlier)
        self.has_lens = bool(checkpoint.spec.lens or spec.lens)
        self._store, self._earlier = store, earlier
        self.start_afresh()

    @property
    def lens_words(self) -> Words:
        """What the lens has directions for: the model's tokens, or a template lens's phrases."""
        return self.lens.words or self.words

    def start_afresh(self) -> None:
        """Forget all that was planned, and every file of vectors, in order to plan another spec on the same lens."""
        self._probe = cache(lambda source: PlannedProbe(source, self.checkpoint, self._store, self._earlier))
        self._file = cache(lambda source: PlannedVectors(source, self.checkpoint))
        self._layers: dict[int, tuple[int, ...]] = {}
        self._lens_layers: set[int] = set()
        self._probes: set[str] = set()
        self.from_files: dict[str, ByLayer] = {}
        """The vectors that have been read, each under a hash of its numbers."""
        self._hashes: dict[int, str] = {}
        self._probe_hashes: dict[str, str] = {}
        self.skipped: Counter[str] = Counter()
        """The words of lists that have no token."""

    def token(self, template: str, item: Item, spaced: bool = True) -> int:
        """Return the model's token of the word that a template gives for an item, or raise `Unusable`."""
        return _id_of(render(template, item.fields), self.words, spaced)

    def lens_id(self, template: str, item: Item) -> int:
        """Return the lens's id of the word that a template gives for an item, or raise `Unusable`."""
        return _id_of(render(template, item.fields), self.lens_words, True)

    def tokens(self, templates: Sequence[str], item: Item, spellings: str) -> tuple[int, ...]:
        """Return the lens's ids of the words that templates give for an item. Raise `Unusable` if none has one.

        `spellings` is `first`, `tracked` (all of a word's), `all` (a number's name too) or `each` (none skipped).
        """
        found: list[int] = []
        words, known = render_words(templates, item.fields), self.lens_words
        for word in words:
            spelt = known.spellings(word, named=spellings == "all")
            if not spelt and (spellings == "each" or len(words) == 1):
                raise Unusable(f"{quote(word)} is no {known.entry}")
            found += spelt[:1] if spellings in ("first", "each") else spelt
        if templates and not found:
            raise Unusable(f"none of {quote(words)} is {f'a {known.entry}' if self.lens.phrases else 'one token'}")
        self.skipped.update(word for word in words if not known.spellings(word, named=spellings == "all"))
        return tuple(dict.fromkeys(found))

    def vectors(self, source: str | VectorFile, item: Item, layers: Sequence[int], as_stored: bool = False) -> str:
        """Return the name under which an engine has an item's vectors at these layers."""
        if isinstance(source, str):
            return source
        name, self.from_files[name] = self._file(source).for_item(item, layers, as_stored)
        return name

    def file_decisions(self, place: str, source: str | VectorFile | None, layers: Collection[int]) -> dict[str, str]:
        """Return a hash of a file's vectors at each of these layers, so that a change is seen whatever items run."""
        hashes = self._file(source).hashes(layers) if isinstance(source, VectorFile) else {}
        return {f"{place}.vectors (the file's numbers at layer {layer})": value for layer, value in hashes.items()}

    def _available(self, asker: PlacedSpec | ReadoutSpec) -> tuple[Collection[int], str]:
        """Return the layers at which all that an edit or readout uses exists, and words for what limits them."""
        sources = [track.vectors for track in asker.track.values()] if isinstance(asker, ReadoutSpec) else [asker.probe]
        holders = {"the lens": self.lens.layers} if asker.uses_lens else {}
        for source in filter(None, sources):
            kind, planned = ("probe", self._probe) if isinstance(source, str) else ("file", self._file)
            holders[f"the {kind} {quote(str(source))}"] = planned(source).layers
        holders = holders or {"the model": range(self.checkpoint.depth)}
        return set.intersection(*map(set, holders.values())), " with ".join(holders)

    def layers(self, asker: PlacedSpec | ReadoutSpec) -> tuple[int, ...]:
        """Return the layers of an edit or a readout; for a sweep, the first layer of each window."""
        if id(asker) not in self._layers:
            asked: Layers | Sweep = asker.layers
            available = self._available(asker)
            with about("layers"):
                resolve: Any = window_starts if isinstance(asked, Sweep) else resolve_layers
                self._layers[id(asker)] = tuple(resolve(asked, self.checkpoint.depth, *available))
        return self._layers[id(asker)]

    def mark_used(self, edit: Edit | None, readout: Readout | None = None) -> None:
        """Note the lens layers and probes that a trial's edit and readout use, so that the replicas get them."""
        layers, probes = _used_by(edit, readout)
        if self.lens.phrases:
            _refuse_what_needs_tokens(edit, readout)
        if not self._lens_layers.issuperset(layers):
            self._lens_layers |= set(self.lens.resolve(sorted(layers)))
        self._probes.update(probes)

    def hash_used(self) -> dict[str, Any]:
        """Hash the matrices and probes in use, as they are now, and return that for the job's provenance."""
        self._hashes = self.lens.hashes(self._lens_layers)
        self._probe_hashes = {source: self._probe(source).identity for source in self._probes}
        hashes = {str(layer): value for layer, value in self._hashes.items()}
        return {"lens": self.lens.provenance, "lens_hashes": hashes, "probe_hashes": self._probe_hashes}

    def decisions(self, users: Iterable[tuple[Edit | None, Readout | None]]) -> dict[str, Any]:
        """Return what the results of these edits and readouts depend on, by its path in the spec."""
        found: dict[str, Any] = {}
        for layers, probes in (_used_by(*user) for user in users):
            if layers:
                found |= {"lens.fold_gain": self.lens.spec.fold_gain, "lens.centre": self.lens.spec.centre}
            found |= {f"lens (its matrix at layer {layer})": self._hashes[layer] for layer in sorted(layers)}
            found |= {f"the probe {source} (its vectors)": self._probe_hashes[source] for source in probes}
        return found

    @property
    def lens_layers(self) -> int:
        """How many of the lens's layers are in use."""
        return len(self._lens_layers)

    def setup(self, masks: bool) -> tuple[GenerateSetup, Mapping[int, Any] | None]:
        """Return the hooked engine's setup and the lens's matrices. `masks` adds the tokens that readouts hide."""
        lens, masked = self.lens.spec, self.words.masked if masks else ()
        source, vectors = self.checkpoint.source, self.used_vectors()
        setup = GenerateSetup(source, lens.fold_gain, lens.centre, masked, vectors, self.lens.phrases)
        return setup, self.lens.matrices(self._hashes)

    def used_vectors(self) -> dict[str, ByLayer]:
        """Return the vectors of the probes and files in use, by name."""
        return {source: self._probe(source).vectors() for source in self._probes} | self.from_files


def _id_of(word: str, known: Words, spaced: bool) -> int:
    if (found := known.token(word, spaced)) is None:
        raise Unusable(f"{quote(word)} is no {known.entry}")
    return found


def _refuse_what_needs_tokens(edit: Edit | None, readout: Readout | None) -> None:
    """Refuse what compares a template lens's phrases with the model's own likeliest tokens."""
    needs = [single.needs for single in edit.evaluated()] if edit else []
    if any(need.top for need in needs):
        raise InputError("ablate_top ranks tokens, and a template lens has phrases. Name them with `edit: ablate`.")
    if any(need.guard for need in needs) or (readout and readout.guard):
        raise InputError("'guard' spares tokens, and a template lens has phrases. Drop it.")


def _used_by(edit: Edit | None, readout: Readout | None) -> tuple[set[int], list[str]]:
    """Return the layers of the lens, and the probes, that an edit and a readout need.

    A file's vectors are named by their hash, so a trial's own fields say all about them.
    """
    layers = set(readout.layers if readout and (readout.top or readout.tracked) else ())
    probes = list(readout.vectors if readout else ())
    for single in edit.evaluated() if edit else ():
        needs = single.needs
        layers.update(single.layers if needs.lens else ())
        probes += [needs.probe] if needs.probe else []
    return layers, [name for name in probes if name.startswith("job:")]
