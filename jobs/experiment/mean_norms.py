"""For `match: layer_mean`: the mean norm of a treatment's change at each layer, over the job's first items."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ...schemas.edits.interface.edit import Edit
from ...schemas.runtime.trials import Generation, Trial, Unit
from ...schemas.spec.kinds.experiment_spec import ExperimentSpec
from .plan.item_resolver import norms_name

_ITEMS = 16


def controls_of(spec: ExperimentSpec, trial: Trial) -> Iterator[tuple[str, Edit]]:
    """Yield the trial's edits that match a mean norm, each with the name of its treatment."""
    parts = spec.conditions[trial.key.condition].parts
    for written, edit in zip(parts, trial.edit.parts if trial.edit else (), strict=True):
        if written.treatment and edit.needs.mean_norms:
            yield written.treatment, edit


class MeanNorms:
    """Measures the mean norms that some trials still lack. The trials that it runs for this store no row."""

    def __init__(self, spec: ExperimentSpec, trials: Iterable[Trial]) -> None:
        self._sums: dict[str, Counter[int]] = defaultdict(Counter)
        self._counts: dict[str, Counter[int]] = defaultdict(Counter)
        self._samples: dict[str, dict[str, Trial]] = defaultdict(dict)
        for trial in trials:
            for treatment, edit in controls_of(spec, trial):
                name = norms_name(trial.key.format, treatment, trial.key.window_start)
                treated, sizes = edit.needs.mean_norms or (None, ())
                if not sizes and len(self._samples[name]) < _ITEMS:
                    key = trial.key._replace(condition=treatment, seed=0)
                    self._samples[name].setdefault(trial.item, replace(trial, key=key, edit=treated, record_edits=True))

    @property
    def units(self) -> list[Unit]:
        """One unit of trials for each treatment that is to be measured."""
        return [Unit(name, tuple(sample.values())) for name, sample in self._samples.items()]

    def take(self, unit: Unit, outputs: Sequence[Generation]) -> None:
        """Add the norms of a unit's changes to the sums."""
        for output in outputs:
            name = norms_name(output.key.format, output.key.condition, output.key.window_start)
            for change in output.recordings.changes if output.recordings else ():
                self._sums[name][change.layer] += float(change.sizes.sum(dtype=float))  # type: ignore[assignment]
                self._counts[name][change.layer] += len(change.sizes)

    @property
    def sizes(self) -> dict[str, list[float]]:
        """Each treatment's mean norm by layer, rounded so that the batch's order of summing does not show."""
        sizes = {}
        for name, sample in self._samples.items():
            if edit := next(iter(sample.values())).edit:
                sizes[name] = [float(f"{self._sums[name][n] / max(self._counts[name][n], 1):.4g}") for n in edit.layers]
        return sizes
