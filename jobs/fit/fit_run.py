"""One model's fit: a J-lens or R-lens, the mean of its passages' Jacobians, or a J++ lens, a mixture of means."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...lens.files.lens_file import write_matrices
from ...lens.fitting.relevance import EXTENDED_NORMS, PUBLISHED_NORMS
from ...prompts.items import Item
from ...schemas.errors import InputError, about, quote
from ...schemas.fields.layers import describe_layers, resolve_layers
from ...schemas.runtime.families import TESTED, expert_count
from ...schemas.runtime.hardware import Footprint
from ...schemas.runtime.lens_trials import FitSetup, JacobianSums, Passage
from ...schemas.runtime.records import ModelRecord
from ...schemas.runtime.trials import EngineName, Unit, digest
from ...schemas.spec.kinds.fit_spec import FitSpec
from ...storage.store import Store
from ..model_run import Stage, changed
from ..resources.checkpoint import Checkpoint
from ..resources.footprint import fit_footprint
from ..resources.passages import tokenise_passages
from ..resources.stored_sums import StoredSums
from .jpp_stages import JppStages
from .lens_run import Groups, LensRun

# With a tolerance, the error is looked at after this many passages, and then whenever half as many again are in.
_FIRST_LOOK = 8


class FitRun(LensRun):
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
        with about("items"):
            self.passages, self._short = tokenise_passages(items, checkpoint, spec.max_tokens, spec.skip_first)
        self.dropped = dict(self._short)
        if self._short:
            fewest = spec.skip_first + 2
            self.warnings.append(f"{len(self._short)} of {len(items)} items have under {fewest} tokens: dropped.")
        with about("experts"):
            passages = [*self.passages.values()]
            self._experts = spec.experts and JppStages(spec, spec.experts, store, checkpoint, self.layers, passages)
        layer_bytes = 4 * checkpoint.width**2 * (spec.experts.clusters.count if spec.experts else 1)
        self._groups = self._group_layers(layer_bytes, self._cost_of)
        self._settings = {"target": self.target, "max_tokens": spec.max_tokens, "skip_first": spec.skip_first}

    def _cost_of(self, groups: Groups) -> float:
        """Each group takes backward passes of its own, down to its lowest layer."""
        return sum(self.target - group[0] for group in groups) / (self.target - self.layers[0])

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
        self._continue_fit(earlier, bool(summed))
        for item, fingerprint in summed.items():
            if item not in self.passages or digest(self.passages[item]) != fingerprint:
                raise changed(self.spec.name, f"items: item {quote(item)} has changed or gone")
        if self._experts:
            self._experts.load_routers(bool(summed))
        self._count_done()
        self.finished = not self._next_round() and self._is_stored()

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
        """Cut the passages into units, each for one group of layers."""
        by_layers: dict[tuple[int, ...], dict[str, list[Passage]]] = defaultdict(dict)
        for item in items:
            lacking = self._layers_lacking(item)
            for layers in filter(None, (tuple(n for n in group if n in lacking) for group in self._groups)):
                by_layers[layers][item] = [Passage(item, self.passages[item], layers)]
        # Each commit writes a group's sums, which for a large model are gigabytes.
        return self._taking_turns(by_layers.values(), math.ceil(len(items) / 64))

    def _commit(self, unit: Unit, sums: Mapping[int, JacobianSums]) -> None:
        self._sums.add(unit.trials, sums)
        self._count_done()

    def _write(self, path: Path) -> None:
        sums, experts = self._sums, self._experts
        matrices = {layer: experts.matrix(sums, layer) if experts else sums.mean(layer) for layer in self.layers}
        write_matrices(
            path, "J", matrices, model=self.checkpoint.spec.id, method=self.spec.method, recipe=self._recipe()
        )

    def _findings(self, recipe: Mapping[str, Any]) -> list[str]:
        return _findings(recipe, self.spec.tolerance)

    def _recipe(self) -> dict[str, Any]:
        """Return what the lens's file says of how it was made."""
        errors = {str(layer): self._sums.standard_error(layer) for layer in self.layers}
        return {
            **self._settings,
            **self._common_recipe,
            "standard_errors": {layer: round(error, 5) for layer, error in errors.items() if math.isfinite(error)},
            **({"rules": self.spec.rules} if self.spec.method != "j" else {}),
            **(self._experts.recipe(self._sums) if self._experts else {}),
        }


def _check_rules(config: Any, rules: str) -> None:
    """Refuse a model family that has no relevance rules, or only ours when the spec has not accepted them."""
    family = config.model_type
    if family in EXTENDED_NORMS and rules != "extended":
        raise InputError(
            f"the family {quote(family)} has no published R rule. Use `method: j`, or accept ours for its LayerNorm "
            "and ungated MLP with `rules: extended`."
        )
    if family not in PUBLISHED_NORMS | EXTENDED_NORMS or expert_count(config):
        names = ", ".join(name for kind, name in TESTED.items() if kind in PUBLISHED_NORMS)
        raise InputError(
            f"the family {quote(family)} has no R rule here, which R and J++ need. Use `method: j`. "
            f"There are rules for these, unless they have experts: {names}."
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
