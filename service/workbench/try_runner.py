"""Keeps a workbench's model and lens loaded, and plans and runs each try on them."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ...jobs.experiment.mean_norms import MeanNorms
from ...jobs.experiment.plan.model_resources import ModelResources
from ...jobs.experiment.plan.trial_plan import TrialPlan
from ...jobs.experiment.stored_functions import check_calls
from ...jobs.resources.checkpoint import Checkpoint
from ...jobs.resources.weights.model_support import check_hooked_engine_runs
from ...schemas.errors import InputError, RunError, about, quote
from ...schemas.fields.doses import as_written
from ...schemas.functions.function_spec import FunctionReader, calls_in
from ...schemas.loading.spec_files import read_written
from ...schemas.runtime.trials import GenerateSetup, Generation, Trial, Unit
from ...schemas.spec.kinds.experiment_spec import ExperimentSpec
from ...storage.store import Store, StorePath
from ...workers.engine import change_vectors
from ...workers.hooked.hooked_engine import HookedEngine
from ..driver.in_process_runner import InProcessRunner
from .tries import Try

# No job is made of a try, and its items are in memory.
_UNUSED = {"name": "try", "items": {"bundled": "passages"}}


class TryRunner:
    """The hooked engine with all of a lens's layers, so that no try has to load anything."""

    plan: TrialPlan
    """That of the last try."""

    def __init__(self, model: str | Path | Mapping[str, Any], lens: Any, store: StorePath) -> None:
        spec = _validated({"kind": "generate", "model": model, "lens": lens, "formats": {"any": {"template": "?"}}})
        self._runner, self._is_ready = InProcessRunner(), False
        with about("model"):
            checkpoint = Checkpoint(spec.chosen_models[0], None, any(node.cards for node in self._runner.nodes()))
            check_hooked_engine_runs(checkpoint.read_config())
        self._read_resources = partial(ModelResources, spec, checkpoint, Store(store), {})
        self.resources = self._read_resources()
        self._hashes: dict[int, str] | None = None
        self.written = {"model": _shortest(checkpoint.spec, "id")} | (
            {"lens": _shortest(spec.lens, "source")} if spec.lens else {}
        )
        """The fields `model` and `lens` of a spec, with absolute paths."""
        checkpoint.fetch()
        self._engine()

    def lend(self) -> InProcessRunner:
        """Return the runner for other work, after which the lens must be put back."""
        self._is_ready = False
        return self._runner

    def _engine(self) -> HookedEngine:
        if not self._is_ready or not self._runner.engine:
            before, self._hashes = self._hashes, self._reread_the_lens()
            if before not in (None, self._hashes):
                warnings.warn("The lens has changed in its file, and tries now use the new one.", stacklevel=5)
            lens, checkpoint = self.resources.lens, self.resources.checkpoint
            options = lens.spec.fold_gain, lens.spec.centre, self.resources.words.masked
            setup = GenerateSetup(checkpoint.source, *options, phrases=lens.phrases)
            self._runner.load(setup, lens.matrices(self._hashes), checkpoint.weights_identity)
            self._is_ready = True
        assert isinstance(self._runner.engine, HookedEngine)
        return self._runner.engine

    def _reread_the_lens(self) -> dict[int, str]:
        """Open the lens as it is now, which a job may have fitted anew, and return the hashes of its layers."""
        if self._hashes is not None:
            self.resources.lens = self._read_resources().lens
        return self.resources.lens.hashes(self.resources.lens.layers) if self.resources.has_lens else {}

    def run(
        self, tried: Try, trusted: bool, finished: Callable[[Trial], Trial | None]
    ) -> list[tuple[Trial, Generation]]:
        """Run the trials that a try asks for, each as `finished` makes it. Refuse a prompt that a job would drop."""
        spec = _validated(tried.spec, FunctionReader(trusted, to_try=True))
        tried.calls.update(calls_in(spec))
        check_calls(tried.calls.items())
        engine = self._engine()
        self.resources.start_afresh()
        trials = self._plan(spec, tried, {})
        vectors = self.resources.used_vectors()
        engine.forget_prompts()
        if vectors or engine.lens.vectors:
            change_vectors(engine, vectors)
        if units := (norms := MeanNorms(spec, trials)).units:
            for unit in units:
                norms.take(unit, self._outputs(unit.trials))
            trials = self._plan(spec, tried, norms.sizes)
        ready = [finished(trial) for trial in trials]
        for trial in (trial for trial, made in zip(trials, ready, strict=True) if not made):
            raise InputError(f"prompt {trial.item} has none of those positions.")
        return list(zip(ready, self._outputs(ready), strict=True))  # type: ignore[arg-type]

    def _plan(self, spec: ExperimentSpec, tried: Try, norms: Mapping[str, list[float]]) -> list[Trial]:
        self.plan = TrialPlan(spec, tried.items, self.resources, norms)
        for item, drop in self.plan.dropped.items():
            raise InputError(f"prompt {item} can't be used: {drop}.")
        asked = (trial for key, trial in self.plan.by_key.items() if as_written(key.condition) in tried.arms)
        return sorted(asked, key=lambda trial: (int(trial.item), tried.arms.index(as_written(trial.key.condition))))

    def _outputs(self, trials: Iterable[Any]) -> list[Generation]:
        outputs: list[Generation] = []
        for event in list(self._runner.work_through([Unit("try", tuple(trials))])):
            for item, error in event.set_aside.items():
                raise RunError(f"item {quote(item)} in {error}")
            outputs += [output for _, finished in event.finished for output in finished]
        for output in (output for output in outputs if output.unusable):
            raise InputError(
                f"prompt {output.key.item} can't be used: conditions.{output.key.condition}: {output.unusable}."
            )
        return outputs


def _validated(written: Mapping[str, Any], functions: FunctionReader | None = None) -> ExperimentSpec:
    (spec,) = read_written(_UNUSED | dict(written), functions=functions).specs
    assert isinstance(spec, ExperimentSpec)
    return spec


def _shortest(section: Any, main: str) -> Any:
    """Return a model's or a lens's section as a user would write it."""
    fields = section.model_dump(mode="json", exclude_defaults=True)
    if fields.get("label") == fields[main]:
        del fields["label"]
    return fields if len(fields) > 1 else fields[main]
