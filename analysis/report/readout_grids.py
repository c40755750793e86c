"""The readouts that the page's script draws as grids of layers and positions, as many as fit in a budget."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .browser_data import as_json, first_within, trial_key, worth_reading
from .prose.definitions import prompt_of, shortened, tracked_by
from .reported_job import KEY, ReportedJob, Rows

_LONGEST_PROMPT = 20_000
_A_RANK, _A_TRIAL = 6, 300
"""About how many bytes a rank takes, and all that a trial has beside its cells."""


def grids(job: ReportedJob, budget: int) -> dict[str, Any] | None:
    """Return the top words and tracked ranks of the first trials that fit in `budget` bytes, or None if there are none.

    To fit more trials, it first keeps fewer of the top words. A trial that is too long by itself keeps its end.
    """
    sql = f"""SELECT {KEY}, count(*) AS cells, count(DISTINCT layer) AS layers, max(len(top_tokens)) AS top
              FROM (FROM readouts WHERE job = $job) NATURAL JOIN _read_trials($job) GROUP BY ALL ORDER BY ALL"""
    order = {(row["model"], row["item"]): n for n, row in enumerate(job.kept_items)}
    found = (row for row in job.by_cell(sql) if (row["model"], row["item"]) in order) if job.reads else ()
    if not (trials := sorted(found, key=lambda row: order[row["model"], row["item"]])):
        return None
    sql = """SELECT avg(strlen(to_json(word))) AS size
             FROM (SELECT unnest(top_tokens) AS word FROM readouts WHERE job = $job LIMIT 20000)"""
    a_word = (job.rows(sql)[0]["size"] or 0) + 1
    ranks = {form: 3 + _A_RANK * len(tracked_by(job, form)) for form, _ in job.cell_names}

    def size(trial: dict[str, Any], top: int) -> float:
        return _A_TRIAL + trial["cells"] * (ranks[trial["format"]] + a_word * min(top, trial["top"]))

    stored = max(trial["top"] for trial in trials)
    least, a_place = sum(size(trial, 0) for trial in trials), a_word * sum(trial["cells"] for trial in trials)
    top = min(stored, max(1, int((0.95 * budget - least) / a_place)))
    most_positions = max(1, min(int(0.8 * budget * row["cells"] / row["layers"] / size(row, top)) for row in trials))
    read = worth_reading(trials, (min(0.6 * size(trial, top), budget / 2) for trial in trials), budget)
    about = {"total": len(trials), "top": top, "stored_top": stored}
    return about | {"entries": first_within(_entries(job, read, top, most_positions), budget - len(as_json(about)))}


def _entries(job: ReportedJob, trials: Rows, top: int, most_positions: int) -> Iterator[dict[str, Any]]:
    assert job.experiment
    names = list(dict.fromkeys(trial["item"] for trial in trials))
    of_these, end = "job = $job AND item IN (SELECT unnest($items))", f"-{most_positions}:"
    sql = f"""SELECT {KEY}, list(layer ORDER BY layer) AS layers, any_value(tokens) AS tokens,
                  to_json(list(words ORDER BY layer)) AS words
              FROM (SELECT {KEY}, layer, list(top_tokens[:{top}] ORDER BY position)[{end}] AS words,
                        to_json(list([to_json(position), to_json(token)] ORDER BY position)[{end}]) AS tokens
                    FROM readouts WHERE {of_these} GROUP BY ALL) GROUP BY ALL"""
    words = {trial_key(row): row for row in job.rows(sql, items=names)}
    sql = f"""SELECT {KEY}, concept, to_json(list(ranks ORDER BY layer)) AS ranks
              FROM (SELECT {KEY}, concept, layer,
                        list(coalesce(rank::JSON, round(projection, 2)::JSON) ORDER BY position)[{end}] AS ranks
                    FROM ranks WHERE {of_these} GROUP BY ALL) GROUP BY ALL"""
    ranks: dict[Any, dict[str, str]] = defaultdict(dict)
    for row in job.rows(sql, items=names):
        ranks[trial_key(row)][row["concept"]] = row["ranks"]
    sql = f"SELECT {KEY}, len(prompt_ids) AS start FROM generations WHERE {of_these}"
    starts = {trial_key(row): row["start"] for row in job.rows(sql, items=names)}
    fields = {(row["model"], row["item"]): row["fields"] for row in job.kept_items}
    for trial in trials:
        key, item = trial_key(trial), fields[trial["model"], trial["item"]]
        label = "".join(f", {name} {trial[name]}" for name in ("seed", "sample") if trial[name])
        label += f", window {trial['window_start']}" * (trial["window_start"] >= 0)
        readout, tracked = job.experiment.readout_of(trial["format"]), tracked_by(job, trial["format"], item)
        yield {
            "name": job.whose(trial["model"], f"{trial['item']} · {trial['cell']}{label}"),
            "item": job.whose(trial["model"], trial["item"]),
            "arm": trial["cell"] + label,
            "prompt": shortened(prompt_of(job.experiment.formats[trial["format"]], item), _LONGEST_PROMPT),
            "generated_from": starts.get(key),
            "positions": trial["cells"] // trial["layers"],
            "layers": words[key]["layers"],
            "tokens": json.loads(words[key]["tokens"]),
            "words": json.loads(words[key]["words"]),
            "tracked": [
                [name, text, json.loads(ranks[key][name]), bool(readout and readout.track[name].vectors)]
                for name, text in tracked.items()
                if name in ranks[key]
            ],
        }
