"""One model's probe: for each layer, the direction from one class's mean state to the other's.

An item's state is its mean over the chosen positions. States are stored, so another label or split runs no model.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ...lens.files.lens_file import write_matrices
from ...prompts.items import Item
from ...prompts.regions import Regions
from ...prompts.tokenising import Prompter
from ...schemas.errors import InputError, Unusable, about, quote
from ...schemas.fields.layers import describe_layers, resolve_layers
from ...schemas.fields.templates import field_text
from ...schemas.runtime.hardware import Footprint
from ...schemas.runtime.recordings import Readout
from ...schemas.runtime.records import ModelRecord
from ...schemas.runtime.trials import Decoding, EngineName, GenerateSetup, Generation, Key, Trial, Unit, digest
from ...schemas.spec.kinds.probe_spec import ProbeSpec
from ...storage.store import Store
from ..model_run import ModelRun, Stage, changed
from ..resources.checkpoint import Checkpoint
from ..resources.footprint import generation_footprint
from ..resources.stored_sums import matrices_file


class ProbeRun(ModelRun[ProbeSpec]):
    """One model's work in a probe job: store every item's states, then learn the vectors from them."""

    def __init__(self, spec: ProbeSpec, store: Store, items: Sequence[Item], checkpoint: Checkpoint) -> None:
        super().__init__(spec, store, items, checkpoint)
        with about("layers"):
            self.layers = resolve_layers(spec.layers, checkpoint.depth, range(checkpoint.depth), "the model")
        ((self._form, form),) = spec.formats.items()
        with about(f"formats.{self._form}"):
            prompter = Prompter(form, checkpoint.tokenizer)
        self._trials: dict[str, Trial] = {}
        for item in items:
            try:
                self._trials[item.id] = self._trial(item, prompter)
            except Unusable as error:
                self.dropped[item.id] = str(error).split(": ", 1)[1]
        self.drops = {"positions": len(self.dropped)} if self.dropped else {}
        self._split([item for item in items if item.id in self._trials])
        self._stored: set[str] = set()

    def _trial(self, item: Item, prompter: Prompter) -> Trial:
        with about(f"item {quote(item.id)}"):
            prompt = prompter.prompt(item)
            self.checkpoint.check_ids(prompt.ids)
            with about("positions"):
                positions = Regions(prompter, item, prompt, 0).resolve(self.spec.positions)
        assert isinstance(positions, tuple)
        readout = Readout(self.layers, positions, states=True)
        return Trial(Key(item.id, self._form, "clean"), prompt.ids, Decoding(0), readout=readout)

    def _split(self, items: Sequence[Item]) -> None:
        """Label the items, and hold out whole groups in a seeded order until each class has its share there."""
        spec, groups = self.spec, dict[str, list[str]]()
        self._labels = {}
        for item in items:
            with about(f"item {quote(item.id)}"):
                self._labels[item.id] = field_text(item.fields, spec.label)
                groups.setdefault(field_text(item.fields, spec.group) if spec.group else item.id, []).append(item.id)
        self._classes, labels = sorted(set(self._labels.values())), list(self._labels.values())
        if len(self._classes) != 2:
            raise InputError(f"label: a probe tells two classes apart, and the items have {quote(self._classes)}.")
        lacking = {name: max(round(spec.held_out * labels.count(name)), 1) for name in self._classes}
        self._held_out: set[str] = set()
        for group in sorted(groups, key=lambda group: digest(spec.seed, group)):
            if any(lacking[self._labels[item]] > 0 for item in groups[group]):
                self._held_out.update(groups[group])
                for member in groups[group]:
                    lacking[self._labels[member]] -= 1
        for name in set(self._classes) - {label for item, label in self._labels.items() if item not in self._held_out}:
            raise InputError(
                f"held_out {spec.held_out} leaves no item of the class {quote(name)} to learn from. "
                "Lower it, or give that class more groups."
            )

    @property
    def trial_count(self) -> int:
        return len(self._trials)

    def preview(self) -> dict[str, Any]:
        first = next(iter(self._trials.values()))
        prompt = {"item": first.item, "text": self.checkpoint.tokenizer.decode(first.prompt_ids), "tokens": first.work}
        return {"prompts": {self._form: prompt}, "layers": {"probe": list(self.layers)}, "drops": self.drops}

    def _fingerprint(self, trial: Trial) -> str:
        return digest(self.checkpoint.weights_identity, self.checkpoint.dtype, trial.prompt_ids, trial.readout)

    @property
    def identity(self) -> str:
        """A hash of all that decides the vectors, which is known before they are."""
        taught = self._trials.keys() - self._held_out
        return digest(sorted((self._fingerprint(self._trials[item]), self._labels[item]) for item in taught))[:16]

    def reconcile_with_store(self, earlier: ModelRecord | None) -> None:
        rows = self.store.read("states", self.spec.name, self.label, ["item", "fingerprint"], distinct=True)
        settings = self.spec.model_dump(include={"formats", "positions"}) | {"layers": describe_layers(self.layers)}
        self._continue_record(earlier, ["probe"] if rows else [], {"probe": self.checkpoint.decisions | settings})
        for row in rows:
            if (trial := self._trials.get(row["item"])) and self._fingerprint(trial) != row["fingerprint"]:
                raise changed(self.spec.name, f"items: the prompt of item {quote(trial.item)} has changed")
        self._stored = {row["item"] for row in rows}
        self.record.trials_done, self.record.drops = len(self._stored & self._trials.keys()), self.drops
        self.record.trials_kept = len(self._stored) - self.record.trials_done

    def pending(self) -> dict[EngineName, int]:
        return {"hooked": count} if (count := len(self._trials.keys() - self._stored)) else {}

    def footprint(self, engine: EngineName) -> Footprint:
        return generation_footprint(self.checkpoint, max(trial.work for trial in self._trials.values()), 0, True)

    def stages(self) -> Iterator[Stage]:
        if pending := {item: [trial] for item, trial in self._trials.items() if item not in self._stored}:
            yield Stage(GenerateSetup(self.checkpoint.source), None, self._cut_into_units(0, pending, 32), self._commit)

    def _commit(self, unit: Unit, outputs: Sequence[Generation]) -> None:
        rows = []
        for trial, output in zip(unit.trials, outputs, strict=True):
            assert output.recordings
            common: dict[str, Any] = {"item": trial.item, "fingerprint": self._fingerprint(trial)}
            for layer in self.layers:
                states = np.concatenate([read.states for read in output.recordings.readings if read.layer == layer])
                rows.append(common | {"layer": layer, "state": states.mean(0)})
        self.store.commit("states", self.spec.name, self.label, unit.name, rows)
        self.record.trials_done += len(unit.trials)

    def learn(self) -> list[dict[str, Any]]:
        """Store the vectors, and return the rows of `assessments`. The boundary lies midway between the means."""
        items, name = sorted(self._trials), self.spec.name
        second = np.array([self._labels[item] == self._classes[1] for item in items])
        held = np.array([item in self._held_out for item in items])
        stored = {(row["item"], row["layer"]): row["state"] for row in self.store.read("states", name, self.label)}
        vectors, accuracy = {}, {}
        for layer in self.layers:
            states = np.array([stored[item, layer] for item in items])
            low, high = (states[~held & (second == side)].mean(0) for side in (False, True))
            if not (high - low).any():
                raise InputError(f"at layer {layer} both classes have the same mean state. Read later 'positions'.")
            vectors[layer] = torch.tensor((high - low) / np.linalg.norm(high - low))
            accuracy[layer] = float(((((states - (low + high) / 2) @ (high - low)) > 0) == second)[held].mean())
        recipe = {"from": self._classes[0], "to": self._classes[1], "identity": self.identity}
        with self.store.writing(name, matrices_file(self.label, "probe")) as path:
            write_matrices(path, "u", vectors, model=self.checkpoint.spec.id, method="probe", recipe=recipe)

        count, commonest = int(held.sum()), max(second[held].mean(), 1 - second[held].mean())
        self.record.findings = [
            f"The probe points from {quote(self._classes[0])} to {quote(self._classes[1])}. "
            f"Use it with `vectors: job:{name}`.",
            f"Accuracy on {count} held-out items, of which {commonest:.0%} have the commoner label, by layer: "
            + ", ".join(f"{layer}: {value:.0%}" for layer, value in accuracy.items()),
        ]
        common = {"lens": "probe", "measure": "held_out_accuracy", "task": self.spec.label, "n": count}
        return [common | {"layer": layer, "value": value} for layer, value in accuracy.items()]
