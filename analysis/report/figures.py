"""The figures of a job's estimates and cells. Each gives nothing where a job has no data of its kind."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...schemas.runtime.records import Estimate
from ..statistics.cautions import fragile_onset
from . import charts, trial_figures
from .charts import Figure as Figure
from .prose.contrast_text import gists_in, in_one_line, label_of, model_of, plain_verdict, spell_estimate
from .prose.definitions import of_metrics, unedited_levels
from .reported_job import ReportedJob, Rows
from .trial_figures import curves, dose_axis

_MOST_ESTIMATES = 80
_SEARCHED = " These are from a search, in which a setting that was dropped early has fewer items."
_OF_CELLS = {"accuracy": "accuracy", "truncated": "replies that were truncated", "edit_share": "edit share"}

_Members = list[tuple[ReportedJob, Estimate]]


def forests(jobs: Sequence[ReportedJob]) -> Iterator[Figure]:
    """Yield a forest plot for each quantity, with all jobs and models in it."""
    groups: dict[tuple[Any, ...], _Members] = defaultdict(list)
    for job in jobs:
        for name, rows in job.estimates.items():
            quantity = job.quantities[name]
            # Two jobs may mean different things by one metric's name.
            meaning = tuple(str(job.record.spec["metrics"].get(metric)) for metric in quantity.metrics)
            for row in (row for row in rows if row.window_start < 0 and not _on_a_dose_curve(job, row)):
                groups[quantity.label, _null(job, row), meaning].append((job, row))
    for (label, null, _), members in groups.items():
        shown = members
        if len(members) > _MOST_ESTIMATES:
            shown = [pair for pair in members if not pair[1].subgroup][:_MOST_ESTIMATES]
        caption = "Each mark is an estimate, and its line the 95% interval."
        caption += " The dashed line is no difference." * (null is not None)
        caption += " An arrow is an interval with no upper end." * any(_is_open(row) for _, row in shown)
        if len(shown) < len(members):
            caption += f" {len(members) - len(shown)} more, subgroups first, are only in the tables."
        marks = [_in_a_forest(job, row, len(jobs) > 1) for job, row in shown]
        for mark in marks if len({mark["series"] for mark in marks}) > 1 else ():
            mark["instead"] = mark["instead"] and f"{mark['series']}: {mark['instead']}"
        job, first = members[0]
        if first.stat == "onset":
            depths = {model.provenance["depth"] for job, _ in shown for model in job.record.models}
            caption += " An onset in the first window that was run may lie earlier."
            caption += " The models differ in depth, so their layers don't correspond." * (len(depths) > 1)
        title = f"{'Estimates' if null is None else 'Contrasts'}: {job.quantities[first.contrast].name}"
        yield Figure(title, caption + _key(shown), charts.forest(marks, label, null))


def _in_a_forest(job: ReportedJob, row: Estimate, of_several_jobs: bool) -> dict[str, Any]:
    whose = f"{job.record.job} · " * of_several_jobs
    label = " · ".join(filter(None, (row.contrast, label_of(job, row, with_model=False))))
    is_alone = len(job.record.models) == 1 and not of_several_jobs
    return _scaled(row) | {
        "label": label + " (may be noise)" * (is_alone and any(fragile_onset(row))),
        "series": whose + model_of(row) + " (provisional)" * row.provisional,
        "says": whose + _says(job, row),
        "instead": spell_estimate(row, "") * (row.estimate is None),
    }


def _name(job: ReportedJob, row: Estimate) -> str:
    return " · ".join(filter(None, (row.contrast, label_of(job, row))))


def _says(job: ReportedJob, row: Estimate) -> str:
    verdict, gists = plain_verdict(row, job.contrasts[row.contrast]), "; ".join(gists_in([row]))
    numbers = spell_estimate(row, job.quantities[row.contrast].unit)
    return f"{_name(job, row)}: {numbers}" + f", {verdict}" * bool(verdict) + f". Caution: {gists}" * bool(gists)


def _key(members: Iterable[tuple[ReportedJob, Estimate]]) -> str:
    """Return the sentences that define a figure's contrasts and metrics, and give their warnings."""
    rows: dict[tuple[ReportedJob, str], list[Estimate]] = defaultdict(list)
    for job, row in members:
        rows[job, row.contrast].append(row)
    contrasts = dict.fromkeys(in_one_line(job, name) for job, name in rows)
    metrics = dict.fromkeys(
        f"\n{metric}: {text.striptags()}"
        for job, name in rows
        for metric, text in of_metrics(job, job.quantities[name].metrics, briefly=True).items()
        if metric in job.record.spec["metrics"] and (metric in job.meanings or "select" not in text.lower())
    )
    warned: dict[str, dict[str, None]] = defaultdict(dict)
    for (job, name), estimates in rows.items():
        for gist, some in gists_in(estimates).items():
            which = [_name(job, row) for row in some] if len(some) <= 3 else [f"some of {name}"]
            warned[gist] |= dict.fromkeys([name] if len(some) == len(estimates) else which)
    cautions = "; ".join(f"{gist} ({', '.join(names)})" for gist, names in warned.items())
    searched = _SEARCHED * any(job.is_a_search for job, _ in rows)
    return f"{searched}\nKey: {'; '.join(contrasts)}.{''.join(metrics)}" + f"\nCaution: {cautions}." * bool(cautions)


def _on_a_dose_curve(job: ReportedJob, row: Estimate) -> bool:
    is_whole = not row.subgroup and row.token_limit < 0 and row.window_start < 0 and row.stat != "onset"
    return is_whole and row.dose is not None and row.contrast in job.dosed_contrasts


def _is_open(row: Estimate) -> bool:
    return row.low is not None and row.high is None


def _null(job: ReportedJob, row: Estimate) -> float | None:
    """Return where the line of no difference goes, on the figure's scale. A dose less itself has its fellows' line."""
    row = job.tested.get(row.contrast, row)
    if row.tested_against is not None:
        return row.tested_against * (100 if row.unit == "accuracy" else 1)
    return None if row.p is None else 1  # An older record does not say what a ratio was tested against.


def _scaled(row: Estimate) -> dict[str, Any]:
    values = {name: getattr(row, name) for name in ("estimate", "low", "high")}
    return {name: value and value * (100 if row.unit == "accuracy" else 1) for name, value in values.items()}


def cells(jobs: Sequence[ReportedJob]) -> Iterator[Figure]:
    """Yield bars of each cell's accuracy, truncation and edit share, for all the jobs together."""
    caption = "Means over each cell's trials, without intervals."
    caption += " Those of a sweep are over all its windows." * any(job.has_a_sweep for job in jobs)
    caption += _SEARCHED * any(job.is_a_search for job in jobs)
    hues = {(job, model.model): None for job in jobs for model in job.record.models}
    for name, panel in _OF_CELLS.items():
        rows = [
            {"panel": panel, "label": cell.cell, "value": value, "hue": list(hues).index((job, cell.model))}
            | {"series": (series := f"{job.record.job} · " * (len(jobs) > 1) + cell.model)}
            | {"says": f"{cell.cell} · {series}: {panel} {value:.1%}, over {cell.trials:,} trials"}
            for job in jobs
            for cell in job.cells
            if cell.token_limit < 0 and (value := getattr(cell, name)) is not None and (job, cell.model) in hues
        ]
        if rows and (name == "accuracy" or any(row["value"] for row in rows)):
            yield Figure("Cells", caption, charts.bars(rows))


def of_one_job(job: ReportedJob, overall: Iterable[Figure] = ()) -> Iterator[Figure]:
    """Yield a job's figures: curves of doses and windows, the `overall` ones, items and ranks; or an assessment."""
    if not job.experiment:
        yield from trial_figures.assessed(job)
        return
    yield from _doses(job)
    yield from trial_figures.arms_by_dose(job)
    if job.has_a_sweep:
        yield from list(_windows(job)) or trial_figures.accuracy_by_window(job)
    yield from overall
    for make in (trial_figures.paired_answers, trial_figures.paired_scores, trial_figures.of_readouts):
        yield from make(job)


def _point(job: ReportedJob, row: Estimate, series: str, x: float | None) -> dict[str, Any]:
    scaled = _scaled(row)
    panel = model_of(row) * (len(job.record.models) > 1)
    return {"panel": panel, "series": series, "x": x, "y": scaled.pop("estimate"), "says": _says(job, row), **scaled}


def _gaps(members: _Members) -> str:
    """Return a sentence on the estimates that are missing from a curve."""
    missing = [f"{_name(job, row)} has {spell_estimate(row, '')}" for job, row in members if row.estimate is None]
    return f" {'; '.join(missing[:6])}{f'; and {len(missing) - 6} more' * (len(missing) > 6)}." * bool(missing)


def _doses(job: ReportedJob) -> Iterator[Figure]:
    """Yield a figure for each quantity, with a curve for each contrast and for each band that it was run in."""
    groups: dict[tuple[str, float | None, str], _Members] = defaultdict(list)
    for row in (row for rows in job.estimates.values() for row in rows if _on_a_dose_curve(job, row)):
        groups[job.quantities[row.contrast].label, _null(job, row), dose_axis(row.setting)[0]].append((job, row))
    for (label, null, field), members in groups.items():
        rows = [_point(job, row, row.contrast + dose_axis(row.setting)[1], row.dose) for _, row in members]
        caption = "Estimates with their 95% intervals, at each dose." + " The level line is no difference." * (
            null is not None
        )
        title = f"Doses: {job.quantities[members[0][1].contrast].name}"
        yield from curves(title, caption + _gaps(members) + _key(members), rows, field, label, null=null)


def _windows(job: ReportedJob) -> Iterator[Figure]:
    """Yield a figure for each quantity that was swept, with the onsets of its curves."""
    groups: dict[tuple[str, str, float | None], _Members] = defaultdict(list)
    for name, estimates in job.estimates.items():
        is_an_onset = job.contrasts[name].stat == "onset"
        quantity = job.names.of_curve(job.contrasts[name]) if is_an_onset else job.quantities[name]
        for row in estimates:
            if (row.curve or row.window_start >= 0) and not row.subgroup and row.token_limit < 0:
                groups[quantity.name, quantity.label, 0 if is_an_onset else _null(job, row)].append((job, row))
    for (name, label, null), members in groups.items():
        rows = []
        for _, row in members:
            series = row.contrast + f" · {row.setting}" * bool(row.setting)
            rows += _onset_curve(job, row, series) if row.curve else [_point(job, row, series, row.window_start)]
        caption = "The edit is made in one window of layers at a time. Each mark has its 95% interval."
        if any(row.curve for _, row in members):
            caption += " A triangle above marks a curve's onset, and is hollow where that may be noise."
            caption += f" {unedited_levels(job)}".rstrip()
        caption += _gaps(members) + _key(members)
        yield from curves(f"Windows: {name}", caption, rows, "the window's first layer", label, null=null)


def _onset_curve(job: ReportedJob, row: Estimate, series: str) -> Rows:
    fragile = any(fragile_onset(row))
    onset = "no onset" if row.estimate is None else f"onset {row.spell(row.estimate)}" + ", may be noise" * fragile
    line = _point(job, row, f"{series} ({onset})", None) | {"line": series}
    rows = [
        line
        | {"x": point.window_start, "y": point.estimate, "low": point.low, "high": point.high}
        | {
            "says": f"{job.whose(row.model, series)} · window {point.window_start}: {point.estimate:+.3f} "
            f"(95% interval {point.low:+.3f} to {point.high:+.3f})"
        }
        for point in row.curve
    ]
    rows[0] |= {"onset": row.estimate, "fragile": fragile, "onset_says": line["says"]}
    return rows
