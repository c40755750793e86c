"""The report's figures. Each looks at a job's data, and gives nothing if there are none of its kind."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...schemas.fields.doses import Setting, names_layers
from ...schemas.runtime.records import POOLED, Estimate
from ...schemas.spec.kinds.score_spec import ScoreSpec
from ..result_text import describe_quantity
from . import charts
from .reported_job import ReportedJob, Rows

_MOST_ESTIMATES, _MOST_PANELS, _MOST_POINTS = 80, 24, 300
_PAIRED = {"right in both": "#9ecae1", "lost": "#d55e00", "gained": "#009e73", "wrong in both": "#d9d9d9"}
_CURVES = {
    "recall": "recall",
    "next_token": "next token among the top words",
    "kurtosis": "excess kurtosis",
    "autocorrelation": "autocorrelation",
    "dimensions": "share of dimensions used",
    "occupancy": "occupancy",
    "variance_explained": "variance explained",
    "held_out_accuracy": "held-out accuracy",
}


class Figure(NamedTuple):
    """A chart as SVG, with its title and caption."""

    title: str
    caption: str
    svg: str


def forests(jobs: Sequence[ReportedJob]) -> Iterator[Figure]:
    """Yield a forest plot of the estimates for each quantity and null, with all jobs and models in it."""
    groups: dict[tuple[str, float | None], list[tuple[ReportedJob, Estimate]]] = defaultdict(list)
    for job in jobs:
        for row in job.record.contrasts:
            if row.estimate is not None and row.window_start < 0 and not _on_a_dose_curve(job, row):
                groups[_quantity(row), _null(row)].append((job, row))
    for (quantity, null), members in groups.items():
        unit, shown = members[0][1].unit, members
        if len(members) > _MOST_ESTIMATES:
            shown = [pair for pair in members if not pair[1].subgroup][:_MOST_ESTIMATES]
        rows = []
        for job, row in shown:
            subgroup = f" · {row.subgroup}" * bool(row.subgroup)
            limit = f" · at {row.token_limit} tokens" * (row.token_limit > 0)
            series = f"{job.record.job} · " * (len(jobs) > 1) + ("pooled" if row.model == POOLED else row.model)
            rows.append({"label": _with_setting(row) + subgroup + limit, "series": series, **_scaled(row, unit)})
        caption = "Estimates with their 95% bootstrap intervals."
        if len(shown) < len(members):
            caption += f" {len(members) - len(shown)} more, subgroups first, are left out of the figure."
        title = f"{'Estimates' if null is None and unit != 'layer' else 'Contrasts'}: {quantity}"
        yield Figure(title, caption, charts.forest(rows, "first layer" if unit == "layer" else quantity, null))


def _quantity(row: Estimate) -> str:
    return "accuracy, in points" if (row.unit, row.stat) == ("accuracy", "mean") else describe_quantity(row)


def _with_setting(row: Estimate) -> str:
    return row.contrast + f" · {row.setting}" * bool(row.setting)


def _on_a_dose_curve(job: ReportedJob, row: Estimate) -> bool:
    is_whole = not row.subgroup and row.token_limit < 0 and row.window_start < 0
    return is_whole and row.dose is not None and row.contrast in job.dosed_contrasts


def _null(row: Estimate) -> float | None:
    """Return where the line of no difference goes, on the figure's scale."""
    if row.tested_against is not None:
        return row.tested_against * (100 if row.unit == "accuracy" else 1)
    return None if row.p is None else 1  # An older record does not say what a ratio was tested against.


def _scaled(row: Estimate, unit: str) -> dict[str, float | None]:
    values = {name: getattr(row, name) for name in ("estimate", "low", "high")}
    return {name: value and value * (100 if unit == "accuracy" else 1) for name, value in values.items()}


def cells(jobs: Sequence[ReportedJob]) -> Iterator[Figure]:
    """Yield bars of each cell's accuracy, truncation and edit share, for all the jobs together."""
    rows = [
        {"panel": name.replace("_", " "), "label": cell.cell, "value": value}
        | {"series": f"{job.record.job} · " * (len(jobs) > 1) + cell.model}
        for name in ("accuracy", "truncated", "edit_share")
        for job in jobs
        for cell in job.cells
        if cell.token_limit < 0 and (value := getattr(cell, name)) is not None
    ]
    panels = {row["panel"] for row in rows if row["value"] or row["panel"] == "accuracy"}
    if panels:
        caption = "Shares of each cell's trials. The edit share is the edit's norm over the state's."
        yield Figure("Cells", caption, charts.bars([row for row in rows if row["panel"] in panels]))


def of_one_job(job: ReportedJob) -> Iterator[Figure]:
    """Yield the figures that belong to one job: doses, sweeps, paired items, ranks, or a lens's assessment."""
    of_cells = (_doses, _windows, _paired_answers, _paired_scores, _by_layer, _along_chains)
    for make in of_cells if job.cell_names else [_assessed]:
        yield from make(job)


def _lines(title: str, caption: str, rows: Rows, x: str, y: str | None, ranks: bool = False) -> Iterator[Figure]:
    if rows:
        rows, rest = _first_panels(rows)
        yield Figure(title, caption + rest, charts.lines(rows, x, y, ranks))


def _first_panels(rows: Rows) -> tuple[Rows, str]:
    rest = list(dict.fromkeys(row["panel"] for row in rows))[_MOST_PANELS:]
    return [row for row in rows if row["panel"] not in rest], f" {len(rest)} more panels are left out." * bool(rest)


def _doses(job: ReportedJob) -> Iterator[Figure]:
    """Yield a figure for each quantity, with a curve for each contrast and for each band that it was run in."""
    groups: dict[tuple[str, str], Rows] = defaultdict(list)
    for row in job.record.contrasts:
        if row.estimate is not None and _on_a_dose_curve(job, row):
            values = Setting.parse(row.setting).values
            fields = [field for field, _ in values if not names_layers(field)] or [values[0][0]]
            bands = "".join(f" · {text}" for field, text in values if field not in fields)
            scaled = _scaled(row, row.unit)
            line = {"panel": row.model if len(job.record.models) > 1 else "", "series": row.contrast + bands}
            point = {"x": row.dose, "y": scaled["estimate"], "low": scaled["low"], "high": scaled["high"]}
            groups[_quantity(row), ", ".join(fields)].append(line | point)
    for (quantity, field), rows in groups.items():
        yield from _lines(f"Doses: {quantity}", "Estimates with their 95% bootstrap intervals.", rows, field, quantity)


def _windows(job: ReportedJob) -> Iterator[Figure]:
    by_metric: dict[str, Rows] = defaultdict(list)
    for row in job.record.contrasts:
        if not row.subgroup and row.token_limit < 0:
            line = {"panel": row.model if len(job.record.models) > 1 else "", "series": _with_setting(row)}
            points: Sequence[Any] = row.curve or [row] * (row.window_start >= 0 and row.estimate is not None)
            by_metric[row.metric] += [
                line
                | {"x": point.window_start, "y": point.estimate, "low": point.low, "high": point.high}
                | {"onset": row.estimate if row.curve and point is points[0] else None}
                for point in points
            ]
    caption = "With 95% intervals. A dashed line marks an onset: the first window in which the curve is above zero."
    for metric, rows in by_metric.items():
        yield from _lines(f"Windows: {metric}", caption, rows, "the window's first layer", metric)
    if not any(by_metric.values()):
        sql = """SELECT model, format, condition, window_start AS x, avg(correct::INT) AS y FROM outcomes($job)
                 WHERE window_start >= 0 AND correct IS NOT NULL GROUP BY ALL ORDER BY ALL"""
        rows = [row | {"panel": row["model"], "series": row["cell"]} for row in job.by_cell(sql)]
        yield from _lines("Windows: accuracy", "Over all kept items.", rows, "the window's first layer", "accuracy")


def _pairs(job: ReportedJob, sql: str, **parameters: Any) -> Iterator[tuple[str, float, float]]:
    """Yield, for each item and cell: a label, the `value` in the format's baseline, and that in the cell."""
    rows = job.by_cell(sql, **parameters)
    values = {(row["model"], row["item"], row["format"], row["condition"]): row["value"] for row in rows}
    baselines = {form: job.baseline(form) for form, _ in job.cell_names}
    for row in rows:
        baseline = baselines[row["format"]]
        before = values.get((row["model"], row["item"], row["format"], baseline))
        if row["condition"] != baseline and before is not None:
            yield job.whose(row["model"], f"{row['cell']} against {baseline}"), before, row["value"]


def _paired_answers(job: ReportedJob) -> Iterator[Figure]:
    sql = """SELECT model, item, format, condition, avg(correct::INT) AS value FROM outcomes($job)
             WHERE window_start < 0 AND correct IS NOT NULL GROUP BY ALL ORDER BY ALL"""
    counts: Counter[tuple[str, str]] = Counter()
    for label, before, after in _pairs(job, sql):
        shares = before * after, before * (1 - after), (1 - before) * after, (1 - before) * (1 - after)
        counts.update(dict(zip(((label, series) for series in _PAIRED), shares, strict=True)))
    if counts:
        rows = [{"label": label, "series": series, "value": value} for (label, series), value in counts.items()]
        caption = "What became of each item's answer. An item with several seeds or samples is shared among them."
        yield Figure("Items, paired", caption, charts.stacks(rows, _PAIRED))


def _paired_scores(job: ReportedJob) -> Iterator[Figure]:
    sql = """SELECT model, item, format, condition, avg(logprob) AS value
             FROM (FROM scores WHERE job = $job) NATURAL JOIN _trials($job)
             WHERE window_start < 0 AND candidate = $candidate GROUP BY 1, 2, 3, 4 ORDER BY hash(item), model"""
    for candidate in job.spec.scored_names(0)[:2] if isinstance(job.spec, ScoreSpec) else ():
        rows, seen = [], Counter[str]()
        for label, before, after in _pairs(job, sql, candidate=candidate):
            seen[label] += 1
            rows += [{"panel": label, "x": before, "y": after}] if seen[label] <= _MOST_POINTS else []
        if rows:
            rows, rest = _first_panels(rows)
            sampled = f" A panel has a fixed sample of {_MOST_POINTS}." * (max(seen.values()) > _MOST_POINTS)
            caption = f"A point is an item. Below the line, the edit made the word less likely.{sampled}{rest}"
            yield Figure(f"Items, paired: log p({candidate})", caption, charts.scatter(rows, "baseline", "edited"))


def _by_concept(job: ReportedJob, sql: str) -> Rows:
    return [row | {"panel": job.whose(row["model"], row["cell"]), "series": row["concept"]} for row in job.by_cell(sql)]


def _by_layer(job: ReportedJob) -> Iterator[Figure]:
    sql = """SELECT model, format, condition, concept, layer AS x, median(best) AS y, avg(along) AS projection FROM (
                 SELECT model, item, format, condition, seed, sample, window_start, concept, layer,
                     min(rank) AS best, avg(projection) AS along
                 FROM _ranks($job) GROUP BY ALL
             ) GROUP BY ALL ORDER BY ALL"""
    rows = _by_concept(job, sql)
    caption = "The median, over trials, of the best rank among the positions read. Higher is more present."
    yield from _lines("Rank by layer", caption, [row for row in rows if row["y"]], "layer", "rank", ranks=True)
    projected = [row | {"y": row["projection"]} for row in rows if row["projection"] is not None]
    yield from _lines("Projection by layer", "The mean, on a probe's direction.", projected, "layer", "projection")


def _along_chains(job: ReportedJob) -> Iterator[Figure]:
    rows = _by_concept(job, "SELECT *, 10 * stage - 5 AS x FROM chain_stages($job, stages := 10)")
    caption, x = "By tenths of the chain, at the best layer read. Each chain weighs the same.", "% of the chain"
    ranks = [row | {"y": row["median_rank"]} for row in rows]
    yield from _lines("Rank along the chain", caption, ranks, x, "median rank", ranks=True)
    shares = [row | {"y": row["top_share"]} for row in rows]
    yield from _lines("Top-10 share along the chain", caption, shares, x, "share of positions in the top 10")


def _assessed(job: ReportedJob) -> Iterator[Figure]:
    rows = job.rows("FROM assessments WHERE job = $job ORDER BY model, lens = 'logit', lens, task, layer")
    rows = [row | {"series": job.whose(row["model"], row["lens"])} for row in rows]
    rows = [row for row in rows if job.record.for_model(row["model"])]
    panels = {"recall": "the item's own words", "recall_shuffled": "another item's", "recall_unrelated": "random words"}
    recall = [
        row | {"panel": panel, "label": "mean of tasks" if row["task"] == "*" else row["task"]}
        for measure, panel in panels.items()
        for row in rows
        if row["measure"] == measure and row["layer"] == -1
    ]
    if recall:
        caption = "How often a word is among the top words at the best layer, beside two baselines."
        yield Figure("Recall", caption, charts.bars(recall, one_scale=True))
    curves = [
        row | {"panel": panel, "x": row["layer"], "y": row["value"]}
        for measure, panel in _CURVES.items()
        for row in rows
        if row["measure"] == measure and row["layer"] >= 0 and (measure != "recall" or row["task"] == "*")
    ]
    yield from _lines("By layer", "Each measure at each layer.", curves, "layer", None)
