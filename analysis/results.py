"""From a job's stored rows to its results: each cell's summary, and each contrast's estimates with their warnings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ..schemas.errors import quote
from ..schemas.runtime.records import POOLED, CellSummary, Estimate
from ..schemas.spec.metric_spec import FunctionMetric
from ..storage.store import Store
from .design import NO_WINDOW, WHOLE, Cell, Design, ModelTrials
from .metrics.item_columns import ItemColumns
from .metrics.metric_grids import Mask, Measured, MetricGrid, measure
from .metrics.metric_table import metric_rows
from .metrics.stored_rows import StoredRows
from .metrics.trial_metrics import CORRECT, Metrics
from .statistics.cautions import Cautions
from .statistics.contrasts import NO_VALUE, Contrast, ContrastValues
from .statistics.estimates import Sample, estimate, samples
from .statistics.family import count_tests, family_size, untested
from .statistics.reuse import used_before

Functions = Mapping[str, FunctionMetric] | None
"""The users' functions that a design names as metrics."""


@dataclass
class Results:
    """A job's summaries of cells, its estimates, and its warnings."""

    cells: list[CellSummary] = field(default_factory=list)
    estimates: list[Estimate] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Those that belong to no one estimate."""
    metrics: dict[str, pa.Table] = field(default_factory=dict)
    """Each model's rows of the table `metrics`."""


def check_design(design: Design) -> dict[str, list[Cell]]:
    """Refuse a metric or a contrast that can't be worked out; return the cells that each contrast compares."""
    cells: dict[str, list[Cell]] = {}
    for contrast in compile_design(design)[1]:
        cells[contrast.name] = list(dict.fromkeys([*cells.get(contrast.name, ()), *contrast.cells]))
    return cells


def plan_tests(design: Design, runs: Sequence[ModelTrials]) -> tuple[int, list[str]]:
    """Return the number of a job's confirmatory tests, and a warning for each such contrast that makes none."""
    if not any(spec.confirmatory for spec in design.contrasts.values()):
        return 0, []
    contrasts = compile_design(design)[1]
    return count_tests(design, contrasts, runs), untested(contrasts)


def analyse(
    store: Store, job: str, design: Design, runs: Sequence[ModelTrials], functions: Functions = None
) -> Results:
    """Work out a job's results from its stored rows, for each model and pooled. It writes nothing."""
    metrics, contrasts = compile_design(design, functions)
    models, results = [], Results()
    for run in runs:
        rows = StoredRows.stored(store, job, design, run)
        models.append(model := measure(design, metrics, run, rows))
        results.cells += [cell for limit in model for cell in _summarise(design, model[limit])]
        results.metrics[run.model] = metric_rows(metrics, rows.keys, {limit: model[limit].by_trial for limit in model})
    results.warnings += [*_undefined(results.cells), *untested(contrasts)]
    tests = family_size(design, contrasts, runs)
    estimator = _Estimator(design, used_before(store, job, design, results.warnings.append) if contrasts else {})
    for contrast in contrasts:
        if contrast.unpaired:
            names = ", ".join(contrast.unpaired[:8])
            results.warnings.append(f"contrasts.{contrast.name} leaves out {names}: its other cells lack that dose.")
        contrast.tests = tests if tests and contrast.is_a_confirmatory_test else None
        for limit in contrast.limits:
            values = [contrast.values(model[limit]) for model in models]
            for of_a_model in values:
                results.estimates += estimator.rows(contrast, [of_a_model])
            if any(model.windows != [NO_WINDOW] for model in values) and len({run.depth for run in runs}) > 1:
                if limit == WHOLE:
                    results.warnings.append(f"{contrast.name} is not pooled: it is a sweep, and the depths differ.")
            elif len(values) > 1:
                results.estimates += estimator.rows(contrast, values)
    results.warnings = list(dict.fromkeys(results.warnings))  # A contrast comes once for each dose.
    order = [*(run.model for run in runs), POOLED]
    results.estimates.sort(key=lambda row: order.index(row.model))
    return results


def compile_design(design: Design, functions: Functions = None) -> tuple[Metrics, list[Contrast]]:
    """Return a job's metrics and its contrasts, checked. A contrast of varied cells comes once for each setting."""
    fields = ItemColumns(design.items)
    metrics = Metrics(design, fields, functions)
    written = (Contrast(name, spec, design, metrics, fields) for name, spec in design.contrasts.items())
    return metrics, [at_a_setting for contrast in written for at_a_setting in contrast.at_each_setting()]


def _summarise(design: Design, measured: Measured) -> Iterator[CellSummary]:
    for name, cell in design.cells.items():
        grid, limit = measured.grids.get(cell), measured.limit
        if grid and grid.complete.any() and (limit == WHOLE or limit in design.grade_at.get(cell[0], ())):
            shown = [metric for metric in design.metrics if metric != CORRECT and metric in grid.metrics]
            gaps = {metric: int(np.isnan(values[grid.complete]).sum()) for metric, values in grid.metrics.items()}
            yield CellSummary(
                model=measured.run.model,
                cell=name,
                token_limit=limit,
                trials=int(grid.complete.sum()) * len(grid.windows) * len(grid.seeds) * grid.samples,
                accuracy=_mean(grid, CORRECT),
                unparsed=_mean(grid, "no answer"),
                truncated=_mean(grid, "cut off"),
                edit_share=_mean(grid, "edit share"),
                kl=_mean(grid, "kl from clean"),
                length=_mean(grid, "text length"),
                repetition=_mean(grid, "text repetition"),
                metrics={metric: _mean(grid, metric) for metric in shown},
                undefined={metric: gaps[metric] for metric in (CORRECT, *shown) if gaps.get(metric)},
            )


def _mean(grid: MetricGrid, metric: str) -> float | None:
    values = grid.metrics.get(metric)
    return None if values is None or np.isnan(values).all() else float(np.nanmean(values))


def _undefined(cells: Sequence[CellSummary]) -> Iterator[str]:
    whole = [cell for cell in cells if cell.token_limit == WHOLE]
    for metric in dict.fromkeys(name for cell in whole for name in cell.undefined):
        count = sum(cell.undefined.get(metric, 0) for cell in whole)
        names = ", ".join(dict.fromkeys(cell.cell for cell in whole if metric in cell.undefined))
        yield f"The metric {quote(metric)} is NULL or not finite in {count:,} trials of {names}. Its means omit them."


class _Estimator:
    """Makes a contrast's rows of the `contrasts` table. `used` has the items that each earlier job has used."""

    def __init__(self, design: Design, used: Mapping[str, Mask]) -> None:
        self._design, self._used, self._clusters = design, used, design.cluster_numbers()

    def rows(self, contrast: Contrast, values: Sequence[ContrastValues]) -> Iterator[Estimate]:
        """Yield the estimates of each subgroup, on one model or pooled over several, with their warnings."""
        for subgroup, members in contrast.subgroups.items():
            rows = []
            for sample in samples(values, members):
                estimates = estimate(contrast, sample, self._clusters, self._design.seed)
                for row in estimates:
                    row.subgroup, row.model = subgroup, POOLED if len(values) > 1 else row.model
                    row.warnings = list(Cautions(self._design, contrast, sample, row)) if row.n else []
                    _count_left_out(row, sample, members)
                self._add_fresh(estimates, contrast, sample)
                rows += [row for row in estimates if row.n or row.left_out or not subgroup]
            yield from sorted(rows, key=lambda row: row.window_start)

    def _add_fresh(self, rows: Sequence[Estimate], contrast: Contrast, sample: Sample) -> None:
        """Add to each row its estimate on the items that no earlier job has used, if any has been."""
        jobs = {job: used for job, used in self._used.items() if any((used & items).any() for items in sample.items)}
        if not jobs:
            return
        unused = sample.within(~np.logical_or.reduce(list(jobs.values())))
        for row, fresh in zip(rows, estimate(contrast, unused, self._clusters, self._design.seed), strict=True):
            row.fresh_n, row.fresh_estimate = fresh.n, fresh.estimate
            row.fresh_low, row.fresh_high = fresh.low, fresh.high
            numbers = f"{fresh.spell(fresh.estimate)} {fresh.spell_interval()}"
            alone = f"On the {fresh.n} fresh ones alone: {fresh.note if fresh.estimate is None else numbers}."
            row.warnings.append(
                f"{row.n - fresh.n} of its {row.n} items were already used by {', '.join(map(quote, jobs))}. "
                + (alone if fresh.n else "None is fresh.")
            )


def _count_left_out(row: Estimate, sample: Sample, members: Mask) -> None:
    window = row.window_start if row.window_start in sample.windows else sample.windows[0]
    counts: dict[str, int] = {}
    for values in sample.values:
        for reason, items in values.left_out.items():
            counts[reason] = counts.get(reason, 0) + int(items[members, values.windows.index(window)].sum())
    row.left_out = sum(counts.values())
    row.left_out_why = "; ".join(f"{count} {reason}" for reason, count in counts.items() if count) or None
    if counts.get(NO_VALUE):
        row.warnings.append(f"Items {NO_VALUE} are left out: {counts[NO_VALUE]}. The rest may not be like them.")
