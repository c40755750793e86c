"""The figures that are drawn straight from a job's rows. They describe the data, and have no intervals."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from ...schemas.fields.doses import Setting, as_written, names_layers, setting_of
from ...schemas.spec.kinds.score_spec import ScoreSpec
from . import charts
from .charts import Extent, Figure
from .prose.definitions import tracked_by
from .reported_job import ReportedJob, Rows

_MOST_PANELS, _MOST_POINTS = 24, 300
_PAIRED = {"right in both": "#56b4e9", "lost": "#d55e00", "gained": "#009e73", "wrong in both": "#a6a6a6"}
_DAMAGE = {"kl": "kl, in nats", "repetition": "repetition, as a share"}
_BY_LAYER = {
    "recall": ("recall", "the share of the items' unspoken words that are near the top at this layer"),
    "next_token": ("next token", "how often the model's next token is among the top words"),
    "kurtosis": ("excess kurtosis", "high where a few words stand out from the rest"),
    "autocorrelation": ("autocorrelation", "high where neighbouring tokens have the same top word"),
    "dimensions": ("dimensions", "the share of them that hold 90% of the directions' variance"),
    "occupancy": ("occupancy", "about how many lens directions a hidden state holds"),
    "variance_explained": ("variance explained", "the share of a hidden state that those directions explain"),
    "held_out_accuracy": ("held-out accuracy", "the share of the held-out items that are put in the right class"),
}
_SHARES = ("recall", "next_token", "dimensions", "variance_explained", "held_out_accuracy")


def curves(
    title: str,
    caption: str,
    rows: Rows,
    x: str,
    y: str,
    *,
    ranks: bool = False,
    null: float | None = None,
    extent: Extent | None = None,
) -> Iterator[Figure]:
    """Yield a chart for each `panel` of the rows, all on one scale, and with one colour for each `line` or `series`."""
    ends = [row[end] for row in rows for end in ("y", "low", "high") if row.get(end) is not None]
    if not ends:
        return
    ends += [1] if ranks else [] if null is None else [null]
    hues = list(dict.fromkeys(row.get("line", row["series"]) for row in rows))
    panels, rest = _panels([row | {"hue": hues.index(row.get("line", row["series"]))} for row in rows])
    for of_a_panel in panels:
        said = [row if "says" in row else row | {"says": _says(row, x)} for row in of_a_panel]
        yield Figure(
            title, caption + rest, charts.lines(said, x, y, ranks, null=null, extent=extent or (min(ends), max(ends)))
        )


def _says(row: dict[str, Any], x: str) -> str:
    value = f"{row['y']:,.1f}" if abs(row["y"]) >= 1000 else f"{row['y']:.4g}"
    return f"{row['series']}, {x} {row['x']:g}: {value}"


def _panels(rows: Rows) -> tuple[list[Rows], str]:
    """Return the rows of each of the first panels, and a sentence on the rest."""
    panels: dict[str, Rows] = defaultdict(list)
    for row in rows:
        panels[row["panel"]].append(row)
    rest = len(panels) - _MOST_PANELS
    return list(panels.values())[:_MOST_PANELS], f" {rest} more panels are left out." * (rest > 0)


def dose_axis(setting: str) -> tuple[str, str]:
    """Return the field that a setting's dose is of, and its other values as the end of a label."""
    values = Setting.parse(setting).values
    fields = [field for field, _ in values if not names_layers(field)] or [values[0][0]]
    return ", ".join(fields), "".join(f" · {field}={text}" for field, text in values if field not in fields)


def arms_by_dose(job: ReportedJob) -> Iterator[Figure]:
    """Yield the curves of each edit beside its controls: in the contrasts' metrics, in damage and in size."""
    settings = {cell: setting_of(name) for (_, name), cell in job.cell_names.items() if not job.is_swept(name)}
    dosed = {cell: setting for cell, setting in settings.items() if setting.dose is not None}
    if len({setting.dose for setting in dosed.values()}) < 2 or job.is_a_search:  # Its doses have different items.
        return
    means = _cell_means(job)
    names = dict.fromkeys(metric for quantity in job.quantities.values() for metric in quantity.metrics)
    panels = {name: (name, f"mean ({job.names.unit_of(name)})".removesuffix(" ()")) for name in names}
    panels |= {"correct": ("accuracy", "share of trials")} | {
        name: (f"damage: {name}", label) for name, label in _DAMAGE.items()
    }
    panels["edit_share"] = "size of the edit", "edit share"
    is_measured = any(metric in _DAMAGE or metric.endswith("perplexity") for _, _, metric in means)
    caption = "Each arm's mean over all its items, without intervals. An arm without doses is a level line."
    caption += " A control should have the edit's size." + " This job has no measure of damage." * (not is_measured)
    for field in dict.fromkeys(dose_axis(str(setting))[0] for setting in dosed.values()):
        doses = {cell: setting for cell, setting in dosed.items() if dose_axis(str(setting))[0] == field}
        every = sorted({setting.dose for setting in doses.values() if setting.dose is not None})
        places = {cell: (as_written(cell) + dose_axis(str(at))[1], [at.dose]) for cell, at in doses.items()}
        places |= {cell: (cell, [*every]) for cell, setting in settings.items() if not setting.values}
        hues = list(dict.fromkeys(series for series, _ in places.values()))
        for model in job.record.models[: _MOST_PANELS // 4]:
            for metric, (panel, label) in panels.items():
                rows = [
                    {
                        "panel": job.whose(model.model, panel),
                        "series": series,
                        "hue": hues.index(series),
                        "x": x,
                        "y": y,
                    }
                    for cell, (series, xs) in places.items()
                    if (y := means.get((model.model, cell, metric))) is not None
                    for x in xs
                ]
                if any(row["y"] for row in rows):
                    extent = (0, 1) if metric == "correct" else None
                    svg = charts.lines([row | {"says": _says(row, field)} for row in rows], field, label, extent=extent)
                    yield Figure(f"Each arm by {field}", caption, svg)


def _cell_means(job: ReportedJob) -> dict[tuple[str, str, str], float | None]:
    """Return the means by model, cell and metric. Until a job ends, only its cells' summaries have any."""
    sql = """SELECT model, format, condition, metric, avg(value) AS mean FROM metrics
             WHERE job = $job AND token_limit < 0 GROUP BY ALL"""
    means = {(row["model"], row["cell"], row["metric"]): row["mean"] for row in job.by_cell(sql)}
    for cell in (cell for cell in job.cells if cell.token_limit < 0):
        own = {"correct": cell.accuracy, "kl": cell.kl, "repetition": cell.repetition, "edit_share": cell.edit_share}
        means |= {
            (cell.model, cell.cell, name): mean for name, mean in (own | cell.metrics).items() if mean is not None
        }
    return means


def accuracy_by_window(job: ReportedJob) -> Iterator[Figure]:
    """Yield each swept cell's accuracy by window."""
    sql = f"""SELECT model, format, condition, window_start AS x, 100 * avg(correct) AS y FROM ({job.outcomes})
              WHERE window_start >= 0 AND correct IS NOT NULL GROUP BY ALL ORDER BY ALL"""
    rows = [row | {"panel": row["model"], "series": row["cell"]} for row in job.by_cell(sql)]
    caption = "The edit is made in one window of layers at a time. The means are over all items, without intervals."
    yield from curves("Windows: accuracy", caption, rows, "the window's first layer", "accuracy (%)", extent=(0, 100))


def _pairs(job: ReportedJob, sql: str, **parameters: Any) -> Iterator[dict[str, Any]]:
    """Yield each item's row in each cell, with its `value` as `y`, and that in the format's `baseline` as `x`."""
    rows = job.by_cell(sql, **parameters)
    values = {(row["model"], row["item"], row["format"], row["condition"]): row["value"] for row in rows}
    for row in rows:
        baseline = job.baseline(row["format"])
        before = values.get((row["model"], row["item"], row["format"], baseline))
        if row["condition"] != baseline and before is not None:
            label = job.whose(row["model"], f"{row['cell']} against {baseline}")
            yield row | {"panel": label, "baseline": baseline, "x": before, "y": row["value"]}


def paired_answers(job: ReportedJob) -> Iterator[Figure]:
    """Yield how many items each edit lost and gained."""
    sql = f"""SELECT model, item, format, condition, avg(correct) AS value FROM ({job.outcomes})
              WHERE window_start < 0 AND correct IS NOT NULL GROUP BY ALL ORDER BY ALL"""
    counts: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(_PAIRED))
    for label, before, after in map(itemgetter("panel", "x", "y"), _pairs(job, sql)):
        shares = before * after, before * (1 - after), (1 - before) * after, (1 - before) * (1 - after)
        counts[label] = [count + share for count, share in zip(counts[label], shares, strict=True)]
    rows = [
        {"label": label, "series": series, "value": value, "says": f"{label}: {round(value, 1):,g} items {series}"}
        for label, values in counts.items()
        for series, value in zip(_PAIRED, values, strict=True)
    ]
    caption = (
        "An item is lost if it is wrong in the first arm and right in the second, and gained in the opposite case. "
        "One with several seeds or samples is shared out by them."
    )
    yield from [Figure("Items, paired", caption, charts.stacks(rows, _PAIRED))] if rows else ()


def paired_scores(job: ReportedJob) -> Iterator[Figure]:
    """Yield each item's log-probability of a scored text, with each edit against without."""
    sql = """SELECT model, item, format, condition, avg(logprob) AS value
             FROM (FROM scores WHERE job = $job) NATURAL JOIN _trials($job)
             WHERE window_start < 0 AND candidate = $candidate GROUP BY 1, 2, 3, 4 ORDER BY model, hash(item)"""
    for candidate in job.spec.scored_names(0)[:2] if isinstance(job.spec, ScoreSpec) and not job.is_a_search else ():
        rows, seen = Rows(), Counter[str]()
        for row in _pairs(job, sql, candidate=candidate):
            seen[row["panel"]] += 1
            if seen[row["panel"]] <= _MOST_POINTS:
                rows.append(row | {"says": "{item}: {x:.2f} to {y:.2f}".format(**row)})
        if rows:
            values, (panels, rest) = [row[axis] for row in rows for axis in "xy"], _panels(rows)
            sampled = f" A panel has a fixed sample of {_MOST_POINTS}." * (max(seen.values()) > _MOST_POINTS)
            caption = f"A dot is an item. Below the diagonal, its {candidate} is less likely in the first arm."
            for panel in panels:
                x, y = (f"log p({candidate}) in {arm}, in nats" for arm in (panel[0]["baseline"], panel[0]["cell"]))
                svg = charts.scatter(panel, x, y, extent=(min(values), max(values)))
                yield Figure(f"Items, paired: log p({candidate})", caption + sampled + rest, svg)


def of_readouts(job: ReportedJob) -> Iterator[Figure]:
    """Yield the tracked words' ranks by layer and along the generated text, and the projections on vectors."""
    if not job.reads:
        return

    def by_concept(sql: str) -> Rows:
        rows = (row for row in job.by_cell(sql) if not job.is_swept(row["condition"]))
        return [row | {"panel": job.whose(row["model"], row["cell"]), "series": row["concept"]} for row in rows]

    tracked = {name: words for form, _ in job.cell_names for name, words in tracked_by(job, form).items()}
    swept = " Swept arms are left out, as each window has a curve of its own: see their readouts." * job.has_a_sweep
    key = f"{swept}\nKey: {'; '.join(f'{name} = {words}' for name, words in tracked.items())}."
    rows = by_concept(
        """SELECT model, format, condition, concept, layer AS x, median(best) AS y, avg(along) AS projection FROM (
               SELECT model, item, format, condition, seed, sample, window_start, concept, layer,
                   min(rank) AS best, avg(projection) AS along
               FROM _ranks($job) GROUP BY ALL
           ) GROUP BY ALL ORDER BY ALL"""
    )
    axis = "median rank (1 is the top, on a log scale)"
    caption = f"A tracked word's best rank among the positions read, as the median over a cell's trials.{key}"
    yield from curves("Rank by layer", caption, [row for row in rows if row["y"]], "layer", axis, ranks=True)
    projected = [row | {"y": row["projection"]} for row in rows if row["projection"] is not None]
    caption = "The mean over a cell's trials and positions. A state's norm grows with depth, and so may this."
    caption += swept
    yield from curves("Projection by layer", caption, projected, "layer", "projection", null=0)

    if job.record.kind != "generate":
        return
    rows = by_concept("SELECT *, 10 * stage - 5 AS x FROM chain_stages($job, stages := 10)")
    caption = (
        "By tenths of the model's thinking, or else of its reply, at the best layer read. Each text weighs the same. "
        f"A word also ranks high where the model is just writing it.{key}"
    )
    x, ranks = "% of the way through the text", [row | {"y": row["median_rank"]} for row in rows]
    yield from curves("Rank along the chain", caption, ranks, x, axis, ranks=True)
    shares = [row | {"y": 100 * row["top_share"]} for row in rows]
    yield from curves("Top-10 share along the chain", caption, shares, x, "positions with it in the top 10 (%)", null=0)


def assessed(job: ReportedJob) -> Iterator[Figure]:
    """Yield a lens's recall beside its baselines, and its measures or a probe's accuracy by layer."""
    rows = job.rows("FROM assessments WHERE job = $job ORDER BY model, lens = 'logit', lens, task, layer")
    rows = [
        row | {"series": job.whose(row["model"], row["lens"])} for row in rows if job.record.for_model(row["model"])
    ]
    hues = list(dict.fromkeys(row["series"] for row in rows))
    rows = [row | {"hue": hues.index(row["series"])} for row in rows]
    panels = {
        "recall": "the item's own words",
        "recall_shuffled": "baseline: another item's words",
        "recall_unrelated": "baseline: random words",
    }
    for measure, panel in panels.items():
        recall = [
            row
            | {"panel": panel, "label": (task := "mean of tasks" if row["task"] == "*" else row["task"])}
            | {"says": f"{row['series']} · {task}: {row['value']:.1%} of {panel.rpartition(': ')[2]}"}
            for row in rows
            if row["measure"] == measure and row["layer"] == -1
        ]
        if recall:
            caption = f"How often a lens has a word in its top {job.record.spec['recall']['k']}, at the best layer."
            yield Figure(
                "Recall", f"{caption} A good lens finds an item's own words, and not others.", charts.bars(recall)
            )
    for measure, (panel, meaning) in _BY_LAYER.items():
        points = [
            row | {"panel": panel, "x": row["layer"], "y": row["value"]}
            for row in rows
            if row["measure"] == measure and row["layer"] >= 0 and (measure != "recall" or row["task"] == "*")
        ]
        extent = (0, 1) if measure in _SHARES else None
        yield from curves(
            "By layer", "Each measure at each layer, without intervals.", points, "layer", meaning, extent=extent
        )
