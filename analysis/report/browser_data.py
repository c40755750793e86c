"""The data that the page's script lets one browse: items with their arms, and grids of top words, within a budget."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any

from ...schemas.fields.template_syntax import fields_named, without_grader_options
from .reported_job import ReportedJob, Rows

_LONGEST_TEXT, _MOST_POSITIONS, _MOST_GRIDS = 6000, 120, 40
_KEY = "model, item, format, condition, seed, sample, window_start"
_REPEATS = ("seed", "sample", "window_start")
_ARMS = {
    "generate": f"""SELECT {_KEY}, text, token_ids, correct, finish_reason = 'length' AS cut
                    FROM generations NATURAL JOIN _trials($job) WHERE job = $job""",
    "score": f"""SELECT {_KEY}, any_value(rank = 1) FILTER (candidate = 'answer') AS correct, false AS cut,
                     [any_value(top_id)] AS token_ids, any_value(top_token) || string_agg(
                         printf('%s%s: rank %d, log p %.2f', chr(10), candidate, rank, logprob), '' ORDER BY candidate
                     ) AS text
                 FROM scores NATURAL JOIN _trials($job) WHERE job = $job AND window_start < 0 GROUP BY ALL""",
}


def items(job: ReportedJob, budget: int) -> dict[str, Any] | None:
    """Return the first items that fit in about `budget` bytes, with their arms, or None if there are none."""
    if not (arms_sql := _ARMS.get(job.record.kind)):
        return None
    size = f"sum(strlen(to_json(text[:{_LONGEST_TEXT}])) + 90)"
    sql = f"SELECT model, item, {size} AS size FROM ({arms_sql}) GROUP BY ALL"
    sizes = {(row["model"], row["item"]): int(row["size"]) for row in job.rows(sql)}
    kept = job.rows("SELECT model, item, fields FROM items WHERE job = $job AND dropped IS NULL")
    order = {name: n for n, name in enumerate(dict.fromkeys(row["item"] for row in kept))}
    stored = sorted((row for row in kept if (row["model"], row["item"]) in sizes), key=lambda row: order[row["item"]])
    if not stored:
        return None
    costs = (sizes[row["model"], row["item"]] + min(len(row["fields"]), 4 * _LONGEST_TEXT) for row in stored)
    shown = _first_within(stored, costs, budget)

    arms: dict[tuple[str, str], Rows] = defaultdict(list)
    sql = f"FROM ({arms_sql}) WHERE item IN (SELECT unnest($items)) ORDER BY window_start, seed, sample"
    for row in job.by_cell(sql, items=[row["item"] for row in shown]):
        arms[row["model"], row["item"]].append(row)
    names = {name for row in shown for name in json.loads(row["fields"])}
    used = fields_named(without_grader_options(job.record.spec), names)
    entries = []
    for row in shown:
        place = row["model"], row["item"]
        fields = [[name, _shortened(value), name in used] for name, value in json.loads(row["fields"]).items()]
        entries.append({"name": job.whose(*place), "fields": fields, "arms": _arms(job, arms[place])})
    graded = dict.fromkeys(arm["cell"] for rows in arms.values() for arm in rows if arm["correct"] is not None)
    return {"entries": entries, "total": len(stored), "graded": list(graded)}


def _first_within(rows: Rows, costs: Iterable[int], budget: int) -> Rows:
    """Return the first rows whose costs fit in the budget, and one at least."""
    return rows[: max(sum(total <= budget for total in accumulate(costs)), 1)]


def _shortened(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    rest = len(text) - _LONGEST_TEXT
    return text if rest <= 0 else f"{text[:_LONGEST_TEXT]} [{rest:,} more characters are left out]"


def _arms(job: ReportedJob, rows: Rows) -> list[list[Any]]:
    """Return each arm as: cell, label, correct, cut off, its first differing token, and its text round that word."""
    baselines = {(row["format"], row["sample"]): row for row in rows if row["condition"] == job.baseline(row["format"])}
    arms = []
    for row in rows:
        same_cell = [other for other in rows if other["cell"] == row["cell"]]
        varying = (name for name in _REPEATS if any(other[name] != row[name] for other in same_cell))
        label = "".join(f", {name.removesuffix('_start')} {row[name]}" for name in varying)
        baseline, text = baselines.get((row["format"], row["sample"]), row), _shortened(row["text"])
        token, pieces = 0, [text]
        if row["token_ids"] != baseline["token_ids"]:
            token = len(os.path.commonprefix([row["token_ids"], baseline["token_ids"]])) + 1
            same = len(os.path.commonprefix([text, baseline["text"]]))
            word = next((word for word in re.finditer(r"\w+|\S", text) if word.end() > same), None)
            pieces = [text[: word.start()], word[0], text[word.end() :]] if word and same < _LONGEST_TEXT else pieces
        arms.append([row["cell"], label, row["correct"], row["cut"], token, *pieces])
    return arms


def grids(job: ReportedJob, budget: int) -> dict[str, Any] | None:
    """Return the top words of the first trials that fit in about `budget` bytes, each at its last positions."""
    sql = f"""SELECT {_KEY}, count(DISTINCT position) AS positions, count(DISTINCT layer) AS layers
              FROM (FROM readouts WHERE job = $job AND len(top_tokens) > 0)
              NATURAL JOIN _read_trials($job) GROUP BY ALL ORDER BY ALL"""
    trials = sorted(job.by_cell(sql), key=lambda row: (len(row["item"]), row["item"]))
    if not trials:
        return None
    costs = (60 * row["layers"] * min(row["positions"], _MOST_POSITIONS) for row in trials[:_MOST_GRIDS])
    shown = _first_within(trials, costs, budget)
    sql = f"""SELECT {_KEY}, layer, position, token, top_tokens[:5] AS words FROM readouts
              WHERE job = $job AND item IN (SELECT unnest($items))
              QUALIFY dense_rank() OVER (PARTITION BY {_KEY} ORDER BY position DESC) <= {_MOST_POSITIONS}
              ORDER BY ALL"""
    key = itemgetter(*_KEY.split(", "))
    cells = {trial: list(rows) for trial, rows in groupby(job.rows(sql, items=[row["item"] for row in shown]), key)}
    entries = []
    for trial in shown:
        by_layer = {layer: list(rows) for layer, rows in groupby(cells[key(trial)], itemgetter("layer"))}
        label = "".join(f", {name} {trial[name]}" for name in _REPEATS if trial[name] > 0)
        entry = {
            "name": job.whose(trial["model"], f"{trial['item']} · {trial['cell']}{label}"),
            "positions": trial["positions"],
            "tokens": [[row["position"], row["token"]] for row in next(iter(by_layer.values()))],
            "layers": list(by_layer),
            "words": [[row["words"] for row in rows] for rows in by_layer.values()],
        }
        entries.append(entry)
    return {"entries": entries, "total": len(trials)}
