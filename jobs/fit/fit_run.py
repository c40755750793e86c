"""One model's fit: a J-lens or R-lens, the mean of its passages' Jacobians, or a J++ lens, a mixture of means."""

import math
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any

from ...lens.files.lens_file import read_lens, write_matrices
from ...lens.fitting.relevance import EXTENDED_NORMS, PUBLISHED_NORMS
from ...prompts.items import Item
from ...schemas.errors import InputError, about, quote
from ...schemas.fields.layers import describe_layers, resolve_layers
from ...schemas.runtime.hardware import Footprint
from ...schemas.runtime.lens_trials import GROUP_BYTES, FitSetup, JacobianSums, Passage
from ...schemas.runtime.records import ModelRecord
from ...schemas.runtime.trials import EngineName, Unit, digest
from ...schemas.spec.kinds.fit_spec import FitSpec
from ...storage.atomic import atomically
from ...storage.store import Store
from ..model_run import ModelRun, Stage, changed
from ..resources.checkpoint import Checkpoint
from ..resources.footprint import fit_footprint
from ..resources.lens_sources import check_output
from ..resources.passages import tokenise_passages
from ..resources.stored_sums import StoredSums, matrices_file
from .jpp_stages import JppStages

# With a tolerance, the error is looked at after this many passages, and then whenever half as many again are in.
_FIRST_LOOK = 8


class FitRun(ModelRun[FitSpec]):
    """One model's work in a fit: sum the passages' Jacobians, in rounds if there is a tolerance, and write the lens."""

    def __init__(self, spec: FitSpec, store: Store, items: Sequence[Item], checkpoint: Checkpoint) -> None:
        super().__init__(spec, store, items, checkpoint)
        depth = self.checkpoint.depth
        self.target = spec.target if isinstance(spec.target, int) else depth - (1 if spec.target == "last" else 2)
        if not 0 < self.target < depth:
            raise InputError(f"target: {quote(spec.target)} is not one of the model's layers 1-{depth - 1}.")
        with about("layers"):
            self.layers = resolve_layers(spec.layers, depth, range(self.target), f"a lens aimed at layer {self.target}")
        if spec.method != "j":
            with about("method"):
                _check_rules(checkpoint.read_config().get_text_config(), spec.rules)
        if spec.output:
            with about("output"):
                check_output(spec.output)
        with about("items"):
            self.passages, self._short = tokenise_passages(items, checkpoint, spec.max_tokens, spec.skip_first)
        self.dropped = dict(self._short)
        if self._short:
            fewest = spec.skip_first + 2
            self.warnings.append(f"{len(self._short)} of {len(items)} items have under {fewest} tokens: dropped.")
        with about("experts"):
            passages = [*self.passages.values()]
            self._experts = spec.experts and JppStages(spec, spec.experts, store, checkpoint, self.layers, passages)
        self._groups = self._group_layers()
        self._settings = {"target": self.target, "max_tokens": spec.max_tokens, "skip_first": spec.skip_first}
        self.finished = False
        """Whether the store's lens is known to be the one that this spec describes."""

    def _group_layers(self) -> list[tuple[int, ...]]:
        """Split the layers into groups whose sums fit in memory.

        Each group takes backward passes of its own, down to its lowest layer.
        """
        layer_bytes = 4 * self.checkpoint.width**2 * (self.spec.experts.clusters.count if self.spec.experts else 1)
        size = self.spec.group_size or max(GROUP_BYTES // layer_bytes, 1)
        groups = [self.layers[at : at + size] for at in range(0, len(self.layers), size)]
        if len(groups) > 1:
            cost = sum(self.target - group[0] for group in groups) / (self.target - self.layers[0])
            self.warnings.append(
                f"The layers are fitted in {len(groups)} groups ({'; '.join(map(describe_layers, groups))}), whose "
                f"sums take {size * layer_bytes / 1e9:.1f} GB of main memory for each rank. That is {cost:.1f} times "
                f"the work of one group, which would take {len(self.layers) * layer_bytes / 1e9:.1f} GB. "
                "'group_size' sets the layers in a group."
            )
        return groups

    @property
    def trial_count(self) -> int:
        return len(self.items) - len(self.dropped)

    def preview(self) -> dict[str, Any]:
        item, ids = next(iter(self.passages.items()))
        prompt = {"item": item, "text": self.checkpoint.tokenizer.decode(ids), "tokens": len(ids)}
        return {"prompts": {"passage": prompt}, "layers": {"lens": list(self.layers)}}

    @property
    def _decisions(self) -> dict[str, Any]:
        settings = {"method": self.spec.method, "layers": describe_layers(self.layers), **self._settings}
        return self.checkpoint.decisions | settings | (self._experts.decisions if self._experts else {})

    @property
    def _fingerprint(self) -> str:
        return digest(self._decisions, self._sums.passages, self._experts and self._experts.fingerprint)

    def reconcile_with_store(self, earlier: ModelRecord | None) -> None:
        # Every layer is looked for, since the spec may have changed them, and the record may be behind the files.
        self._sums = StoredSums(self.store, self.spec.name, self.label, range(self.checkpoint.depth))
        summed = dict(pair for in_layer in self._sums.passages.values() for pair in in_layer.items())
        self._continue_record(earlier, ["fit"] if summed else [], {"fit": self._decisions})
        for item, fingerprint in summed.items():
            if item not in self.passages or digest(self.passages[item]) != fingerprint:
                raise changed(self.spec.name, f"items: item {quote(item)} has changed or gone")
        if self._experts:
            self._experts.load_routers(bool(summed))
        self._count_done()
        path = None if self._next_round() else self.store.fetch(self.spec.name, matrices_file(self.label))
        self.finished = bool(path and read_lens(path).recipe.get("fingerprint") == self._fingerprint)

    def _layers_lacking(self, item: str) -> list[int]:
        return [layer for layer in self.layers if item not in self._sums.passages[layer]]

    def _count_done(self) -> None:
        self.record.trials_done = sum(not self._layers_lacking(item) for item in self.passages)

    def _next_round(self) -> list[str]:
        """Return the passages to sum before the next look at the error, or none if the fit is complete.

        The looks are at fixed counts, so that any run stops alike.
        """
        items, tolerance = list(self.passages), self.spec.tolerance
        count = _FIRST_LOOK if tolerance else len(items)
        while not (pending := [item for item in items[:count] if self._layers_lacking(item)]) and count < len(items):
            begun = any(len(self._sums.passages[layer]) > count for layer in self.layers)
            if tolerance and not begun and max(map(self._sums.standard_error, self.layers)) <= tolerance:
                break
            count += count // 2
        spare = [] if pending else items[count:]
        self.dropped = self._short | dict.fromkeys(spare, f"not needed: the fit converged after {count} passages")
        self.record.trials = self.trial_count
        return pending

    def pending(self) -> dict[EngineName, int]:
        left = self.record.trials - self.record.trials_done
        return {"hooked": left} if left or (self._experts and not self.finished) else {}

    def footprint(self, engine: EngineName) -> Footprint:
        return fit_footprint(self.checkpoint, self.checkpoint.depth - self.layers[0])

    def stages(self) -> Iterator[Stage]:
        if self.finished:
            return
        if self._experts:
            yield from self._experts.prepare()
        setup = FitSetup(self.checkpoint.source, self.target, self.spec.skip_first, self.spec.method != "j")
        while not self.record.set_aside and (items := self._next_round()):
            yield Stage(setup, self._experts.routers if self._experts else None, self._units(items), self._commit)
        if self._experts and not self.record.set_aside:
            yield self._experts.mix(self._sums)

    def _units(self, items: Sequence[str]) -> list[Unit]:
        """Cut the passages into units, each for one group of layers.

        The groups take turns, so that the count of passages that are in every layer rises from the start.
        """
        by_layers: dict[tuple[int, ...], dict[str, list[Passage]]] = defaultdict(dict)
        for item in items:
            lacking = self._layers_lacking(item)
            for layers in filter(None, (tuple(n for n in group if n in lacking) for group in self._groups)):
                by_layers[layers][item] = [Passage(item, self.passages[item], layers)]
        # Each commit writes a group's sums, which for a large model are gigabytes.
        columns = (self._cut_into_units(0, by_item, math.ceil(len(items) / 64)) for by_item in by_layers.values())
        return list(filter(None, chain.from_iterable(zip_longest(*columns))))

    def _commit(self, unit: Unit, sums: Mapping[int, JacobianSums]) -> None:
        self._sums.add(unit.trials, sums)
        self._count_done()

    def write_lens(self) -> None:
        """Store the lens unless it is there already, copy it to the spec's `output`, and describe it in the record."""
        job, name, output = self.spec.name, matrices_file(self.label), self.spec.output
        if not self.finished:
            sums, experts = self._sums, self._experts
            matrices = {layer: experts.matrix(sums, layer) if experts else sums.mean(layer) for layer in self.layers}
            with self.store.writing(job, name) as path:
                model, method = self.checkpoint.spec.id, self.spec.method
                write_matrices(path, "J", matrices, model=model, method=method, recipe=self._recipe())
            self.finished = True
        stored = self.store.fetch(job, name)
        assert stored
        if output:
            with atomically(output) as scratch:
                shutil.copyfile(stored, scratch)
        self.record.lens = str(output or self.store.locate(job, name))
        self.record.findings = _findings(read_lens(stored).recipe, self.spec.tolerance)

    def _recipe(self) -> dict[str, Any]:
        """Return what the lens's file says of how it was made."""
        errors = {str(layer): self._sums.standard_error(layer) for layer in self.layers}
        return {
            **self._settings,
            "revision": self.checkpoint.revision,
            "dtype": self.checkpoint.dtype,
            "n_prompts": self.record.trials_done,
            "standard_errors": {layer: round(error, 5) for layer, error in errors.items() if math.isfinite(error)},
            **({"rules": self.spec.rules} if self.spec.method != "j" else {}),
            **(self._experts.recipe(self._sums) if self._experts else {}),
            "fingerprint": self._fingerprint,
        }


def _check_rules(config: Any, rules: str) -> None:
    """Refuse a model family that has no relevance rules, or only ours when the spec has not accepted them."""
    family = config.model_type
    if family in EXTENDED_NORMS and rules != "extended":
        raise InputError(
            f"the family {quote(family)} has no published R rule. Use `method: j`, or accept ours for its LayerNorm "
            "and ungated MLP with `rules: extended`."
        )
    if family not in PUBLISHED_NORMS | EXTENDED_NORMS or getattr(config, "enable_moe_block", False):
        raise InputError(
            f"the family {quote(family)} has no R rule here, which R and J++ need. Use `method: j`. "
            "There are rules for dense Llama, Qwen2, Qwen3, Qwen3.5, Gemma 2, 3 and 4, and OLMo 3."
        )


def _findings(recipe: Mapping[str, Any], tolerance: float | None) -> list[str]:
    lines = []
    if errors := recipe["standard_errors"]:
        worst = max(errors, key=errors.get)
        lines.append(
            f"After {recipe['n_prompts']} passages the mean Jacobian's standard error is {errors[worst]:.1%} of its "
            f"norm at worst (layer {worst}), and {min(errors.values()):.1%} at best."
        )
    if tolerance and max(errors.values(), default=math.inf) > tolerance:
        lines.append(f"It has not converged to the tolerance of {tolerance:.1%}. Give it more items.")
    if mixtures := recipe.get("weights", {}).values():
        clusters = recipe["clusters"]
        small = sum(count < clusters["min_positions"] for mix in mixtures for count in mix["positions"])
        lines.append(
            f"The clusters come from {clusters['passages']} passages. {small} of {len(mixtures) * clusters['count']} "
            f"have under {clusters['min_positions']} positions, and take the pooled Jacobian. The weights were learnt "
            f"from {len(recipe['learnt_from'])} labelled items, which `kind: assess` leaves out."
        )
    return lines
