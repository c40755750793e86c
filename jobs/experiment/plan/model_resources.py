"""What one model's edits and readouts work with: its words, its lens and its probes."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from ....prompts.items import Item
from ....prompts.templates import render, render_words
from ....prompts.words import Words
from ....schemas.edits.interface.edit import Edit
from ....schemas.edits.interface.edit_spec import PlacedSpec
from ....schemas.errors import Unusable, about, quote
from ....schemas.fields.layers import Layers, Sweep, resolve_layers, window_starts
from ....schemas.runtime.recordings import Readout
from ....schemas.runtime.trials import GenerateSetup
from ....schemas.spec.kinds.experiment_spec import ExperimentSpec
from ....schemas.spec.model_spec import LensSpec
from ....schemas.spec.readout_spec import ReadoutSpec
from ....storage.store import Store
from ...fit.fit_job import FitJob
from ...probe.probe_job import PlannedProbe, ProbeJob
from ...resources.checkpoint import Checkpoint
from ...resources.planned_lens import PlannedLens


class ModelResources:
    def __init__(self, spec: ExperimentSpec, checkpoint: Checkpoint, store: Store, earlier: Mapping[str, Any]) -> None:
        """`earlier` has the jobs before this one in its file, whose lenses and probes may not exist yet."""
        self.checkpoint, self.words = checkpoint, Words(checkpoint.tokenizer, checkpoint.vocabulary)
        fits = {name: job for name, job in earlier.items() if isinstance(job, FitJob)}
        probes = {name: job for name, job in earlier.items() if isinstance(job, ProbeJob)}
        with about("lens"):  # The spec has a lens if it needs one.
            lens = checkpoint.spec.lens or spec.lens or LensSpec(source="logit")
            self.lens = PlannedLens(lens, checkpoint, store, fits)
        self._probe = cache(lambda source: PlannedProbe(source, checkpoint, store, probes))
        self._layers: dict[int, tuple[int, ...]] = {}
        self._lens_layers: set[int] = set()
        self._probes: set[str] = set()
        self._hashes: dict[int, str] = {}
        self._probe_hashes: dict[str, str] = {}
        self.skipped: Counter[str] = Counter()
        """The words of lists that have no token."""

    def token(self, template: str, item: Item, spaced: bool = True) -> int:
        word = render(template, item.fields)
        if (token := self.words.token(word, spaced)) is None:
            raise Unusable(f"{quote(word)} is no single token")
        return token

    def tokens(self, templates: Sequence[str], item: Item, spellings: str) -> tuple[int, ...]:
        """`spellings` is `first`, `tracked` (all of a word's), `all` (a number's name too) or `each` (none skipped)."""
        found: list[int] = []
        words = render_words(templates, item.fields)
        for word in words:
            own = self.words.spellings(word, named=spellings == "all")
            if not own and spellings == "each":
                raise Unusable(f"{quote(word)} is no single token")
            found += own[:1] if spellings in ("first", "each") else own
        if templates and not found:
            raise Unusable(
                f"{quote(words[0])} is no single token" if len(words) == 1 else f"none of {quote(words)} is one token"
            )
        self.skipped.update(word for word in words if not self.words.spellings(word, named=spellings == "all"))
        return tuple(dict.fromkeys(found))

    def _available(self, asker: PlacedSpec | ReadoutSpec) -> tuple[Collection[int], str]:
        sources = [each.vectors for each in asker.track.values()] if isinstance(asker, ReadoutSpec) else [asker.probe]
        holders = {"the lens": self.lens.layers} if asker.uses_lens else {}
        holders |= {f"the probe {quote(source)}": self._probe(source).layers for source in sources if source}
        holders = holders or {"the model": range(self.checkpoint.depth)}
        return set.intersection(*map(set, holders.values())), " with ".join(holders)

    def layers(self, asker: PlacedSpec | ReadoutSpec) -> tuple[int, ...]:
        """Or, of a sweep, the first layer of each window."""
        if id(asker) not in self._layers:
            asked: Layers | Sweep = asker.layers
            available = self._available(asker)
            with about("layers"):
                resolve: Any = window_starts if isinstance(asked, Sweep) else resolve_layers
                self._layers[id(asker)] = tuple(resolve(asked, self.checkpoint.depth, *available))
        return self._layers[id(asker)]

    def note(self, edit: Edit | None, readout: Readout | None = None) -> None:
        """That a trial has these, so that the replicas get what they use."""
        layers, probes = _used_by(edit, readout)
        if not self._lens_layers.issuperset(layers):
            self._lens_layers |= set(self.lens.resolve(sorted(layers)))
        self._probes.update(probes)

    def reconcile_with_store(self) -> dict[str, Any]:
        """Hash what is used, as it is now, and return that for the job's provenance."""
        self._hashes = self.lens.hashes(self._lens_layers)
        self._probe_hashes = {source: self._probe(source).identity for source in self._probes}
        hashes = {str(layer): each for layer, each in self._hashes.items()}
        return {"lens": self.lens.provenance, "lens_hashes": hashes, "probe_hashes": self._probe_hashes}

    def decisions(self, users: Iterable[tuple[Edit | None, Readout | None]]) -> dict[str, Any]:
        """What the results of these depend on, by its place in the spec."""
        found: dict[str, Any] = {}
        for layers, probes in (_used_by(*each) for each in users):
            if layers:
                found |= {"lens.fold_gain": self.lens.spec.fold_gain, "lens.centre": self.lens.spec.centre}
            found |= {f"lens (its matrix at layer {layer})": self._hashes[layer] for layer in sorted(layers)}
            found |= {f"the probe {source} (its vectors)": self._probe_hashes[source] for source in probes}
        return found

    @property
    def lens_layers(self) -> int:
        return len(self._lens_layers)

    def setup(self, masks: bool) -> tuple[GenerateSetup, Mapping[int, Any] | None]:
        """Also the lens's matrices."""
        lens, vectors = self.lens.spec, {source: self._probe(source).vectors() for source in self._probes}
        masked = self.words.masked if masks else ()
        setup = GenerateSetup(self.checkpoint.source, lens.fold_gain, lens.centre, masked, vectors)
        return setup, self.lens.matrices(self._hashes)


def _used_by(edit: Edit | None, readout: Readout | None) -> tuple[set[int], list[str]]:
    """The layers of the lens, and the probes."""
    layers = set(readout.layers if readout and (readout.top or readout.tracked) else ())
    probes = list(readout.vectors if readout else ())
    for single in edit.evaluated() if edit else ():
        needs = single.needs
        layers.update(single.layers if needs.lens else ())
        probes += [needs.probe] if needs.probe else []
    return layers, probes
