"""The items that the page's script lets one browse, each with its prompts and arms, as many as fit in a budget."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

from jinja2.utils import htmlsafe_json_dumps

from ...schemas.fields.doses import as_written, setting_of
from ...schemas.spec.kinds.score_spec import ScoreSpec
from ..quantities import Term
from .prose.definitions import fields_used, options_of, prompt_of, scored_by, shortened, tracked_by, words_of
from .reported_job import KEY, ReportedJob, Rows

_LONGEST_TEXT, _MOST_ORDERS = 200_000, 40
_REPEATS = ("seed", "sample")
_ARMS = {
    "generate": f"""SELECT {KEY}, text, token_ids, correct::INT AS correct, (finish_reason = 'length')::INT AS cut
                    FROM generations NATURAL JOIN _trials($job) WHERE job = $job""",
    "score": f"""SELECT {KEY}, any_value(rank = 1) FILTER (candidate = 'answer')::INT AS correct, 0 AS cut,
                     any_value(top_token) AS top, any_value(logprob) FILTER (candidate = $first) AS logprob,
                     string_agg(
                         printf('%s%s: rank %d, log p %.2f', chr(10), candidate, rank, logprob)
                         || if(tokens > 1, printf(' (%d tokens, %.2f each)', tokens, logprob / tokens), ''),
                         '' ORDER BY candidate
                     ) AS text
                 FROM scores NATURAL JOIN _trials($job) WHERE job = $job GROUP BY ALL""",
    "read": f"""SELECT DISTINCT {KEY}, '' AS text, NULL AS correct, 0 AS cut
                FROM readouts NATURAL JOIN _trials($job) WHERE job = $job""",
}
_OF_THESE = "item IN (SELECT unnest($items))"
_LOGARITHMS: dict[str, Callable[[float], float]] = {"": float, "ln": math.log, "log10": math.log10, "log2": math.log2}
trial_key = itemgetter(*KEY.split(", "))


class _Order(NamedTuple):
    """An effect to sort items by. `items` are those that have it, or None if all do."""

    terms: list[Term]
    items: set[str] | None = None


def as_json(data: Any) -> str:
    """Return data as JSON that is safe inside a page's `script`."""
    return str(htmlsafe_json_dumps(data, ensure_ascii=False, separators=(",", ":")))


def first_within(entries: Iterable[dict[str, Any]], budget: int) -> Rows:
    """Return the first entries whose JSON fits in the budget, and one at least."""
    fitting: Rows = []
    for entry in entries:
        if (budget := budget - len(as_json(entry).encode()) - 1) < 0 and fitting:
            break
        fitting.append(entry)
    return fitting


def worth_reading(rows: Rows, least_sizes: Iterable[float], budget: int) -> Rows:
    """Return the first rows that could fit in the budget, if each took no more than its least size."""
    return rows[: max(sum(total <= budget for total in accumulate(least_sizes)), 1)]


def items(job: ReportedJob, budget: int) -> dict[str, Any] | None:
    """Return the first items that fit in `budget` bytes, with their arms, or None if there are none."""
    if not (arms_sql := _ARMS.get(job.record.kind)):
        return None
    first = {"first": next(iter(job.spec.scored_names(0)), "A")} if isinstance(job.spec, ScoreSpec) else {}
    size = f"sum(strlen(text[:{_LONGEST_TEXT}]) + strlen(condition) + 22)"
    sql = f"SELECT model, item, ({size})::BIGINT AS size FROM ({arms_sql}) GROUP BY ALL"
    sizes = {(row["model"], row["item"]): row["size"] for row in job.rows(sql, **first)}
    if not (stored := [row for row in job.kept_items if (row["model"], row["item"]) in sizes]):
        return None
    read = worth_reading(stored, (sizes[row["model"], row["item"]] + 50 for row in stored), budget)
    names = list(dict.fromkeys(row["item"] for row in read))
    trials = job.by_cell(
        f"FROM ({arms_sql}) WHERE {_OF_THESE} ORDER BY window_start, seed, sample", items=names, **first
    )
    orders = _orders(job, first.get("first"))
    _add_values(job, trials, names, first.get("first"))
    arms: dict[tuple[str, str], Rows] = defaultdict(list)
    for row in trials:
        arms[row["model"], row["item"]].append(row)
    used = fields_used(job, {name for row in read for name in row["fields"]})
    about = {
        "total": len(stored),
        "graded": list(dict.fromkeys(row["cell"] for row in trials if row["correct"] is not None)),
        "orders": list(orders),
        "baselines": {cell: job.cell_names[form, job.baseline(form)] for (form, _), cell in job.cell_names.items()},
    }
    entries = (_entry(job, row, arms[row["model"], row["item"]], used, orders.values()) for row in read)
    return about | {"entries": first_within(entries, budget - len(as_json(about)))}


def _entry(job: ReportedJob, item: Mapping[str, Any], trials: Rows, used: set[str], orders: Iterable[_Order]) -> Any:
    assert job.experiment
    fields, formats = item["fields"], dict.fromkeys(row["format"] for row in trials)
    texts = [_as_text(value) for value in fields.values()]
    prompts = {form: shortened(prompt_of(job.experiment.formats[form], fields), _LONGEST_TEXT) for form in formats}
    words = {f"scored as {name}": words_of([template], fields) for name, template in scored_by(job).items()}
    words |= {f"tracked as {name}": text for form in formats for name, text in tracked_by(job, form, fields).items()}
    words |= {"options": options} if (options := options_of(job, fields)) else {}
    arms = list(_arms(job, trials))
    entry = {
        "name": job.whose(item["model"], item["item"]),
        "fields": [[name, text, int(name in used)] for name, text in zip(fields, texts, strict=True)],
        # A prompt that is one of the fields is given by that one's number.
        "prompts": {form: texts.index(text) if text in texts else text for form, text in prompts.items()},
        "words": words,
        "arms": arms,
        "notes": {n: row["notes"] for n, row in enumerate(trials) if row["notes"]},
        "effects": _effects(trials, orders),
    }
    return {key: value for key, value in entry.items() if value or key in ("fields", "arms")}


def _as_text(value: Any) -> str:
    return shortened(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), _LONGEST_TEXT)


def _add_values(job: ReportedJob, trials: Rows, names: list[str], candidate: str | None) -> None:
    """Give each trial the `values` of its metrics, and `notes` on those and on its tracked words."""
    by_key = {trial_key(row): row for row in trials}
    own = job.record.spec["metrics"]
    for row in trials:
        correct = None if "correct" in own else row["correct"]
        row["notes"], row["values"] = [], {"correct": correct, f"{candidate}.logprob": row.get("logprob")}
    used = (metric for quantity in job.quantities.values() for metric in quantity.metrics)
    if wanted := [name for name in dict.fromkeys([*own, *used]) if name != "correct" or name in own]:
        sql = f"""SELECT {KEY}, map_from_entries(list((metric, value))) AS metrics FROM metrics WHERE job = $job
                  AND token_limit < 0 AND metric IN (SELECT unnest($wanted)) AND {_OF_THESE} GROUP BY ALL"""
        shown = [name for name in wanted if name in own or not name.endswith((".logprob", ".rank"))]
        for row in job.rows(sql, items=names, wanted=wanted):
            if trial := by_key.get(trial_key(row)):
                trial["values"] |= (values := dict(row["metrics"]))
                trial["notes"] += filter(None, [", ".join(f"{name} {_spell(values.get(name))}" for name in shown)])
    for row in trials if "correct" in own else ():
        row["correct"] = None if (value := row["values"]["correct"]) is None else int(value > 0)
    sql = f"""SELECT {KEY}, concept, min([rank, layer, position]) AS best, avg(projection) AS along
              FROM _ranks($job) WHERE {_OF_THESE} GROUP BY ALL ORDER BY concept"""
    for row in job.rows(sql, items=names) if job.reads else ():
        if trial := by_key.get(trial_key(row)):
            rank, layer, position = row["best"]
            where = f"best rank {rank:,}, at layer {layer} and position {position}" if rank else ""
            trial["notes"].append(f"{row['concept']}: {where or 'mean projection ' + _spell(row['along'])}")


def _spell(value: float | None) -> str:
    return "none" if value is None else f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _arms(job: ReportedJob, rows: Rows) -> Iterator[list[Any]]:
    """Yield each arm as: cell, label, correct, cut off, its first differing token, and its text round that place."""
    baselines = {_pairing(row): row for row in reversed(rows) if row["condition"] == job.baseline(row["format"])}
    firsts = {row["cell"]: row for row in reversed(rows)}
    varying = {(row["cell"], name) for row in rows for name in _REPEATS if row[name] != firsts[row["cell"]][name]}
    for row in rows:
        label = "".join(f", {name} {row[name]}" for name in _REPEATS if row[name] or (row["cell"], name) in varying)
        label += f", window {row['window_start']}" * (row["window_start"] >= 0)
        baseline = baselines.get(_pairing(row)) or baselines.get((row["format"], row["sample"], -1), row)
        token, pieces = _parting(row, row if row["cell"] == baseline["cell"] else baseline)
        yield [row["cell"], label, row["correct"], row["cut"], token, *map(_as_text, pieces)]


def _pairing(row: Mapping[str, Any]) -> tuple[str, int, int]:
    return row["format"], row["sample"], row["window_start"]


def _parting(row: dict[str, Any], baseline: Mapping[str, Any]) -> tuple[int, list[str]]:
    """Return the number of the first token at which an arm's text parts from its baseline's, and the text in pieces.

    The middle one of three is what differs, and is empty where the text just ends. Like texts have 0, and one piece.
    """
    text, theirs = row["text"], baseline["text"]
    if "top" in row:
        return int(row["top"] != baseline["top"]), ["Likeliest next token: ", row["top"], text]
    if text == theirs:
        return 0, [text]
    token = len(os.path.commonprefix([row["token_ids"], baseline["token_ids"]])) + 1
    same = len(os.path.commonprefix([text, theirs]))
    word = next((word for word in re.finditer(r"\w+|\W", text) if word.end() > same), None)
    if theirs[same : same + 1].isspace():  # No mark in this text could show what it lacks.
        row["notes"].append(
            f"There, {baseline['cell']} has {json.dumps(theirs[same : same + 12], ensure_ascii=False)}."
        )
    return token, [text[: word.start()], word[0], text[word.end() :]] if word else [text, "", ""]


def _orders(job: ReportedJob, candidate: str | None) -> dict[str, _Order]:
    """Return the effects to sort items by: the contrasts that are sums, or else each edit against its baseline."""
    assert job.experiment
    cells = {".".join(key): cell for key, cell in job.cell_names.items()} | {
        cell: cell for cell in job.cell_names.values()
    }
    orders = {}
    for name, quantity in job.quantities.items():
        spec = job.contrasts[name]
        chosen = job.items_where(spec.where) if spec.where and quantity.terms else None
        varied = [term.cell for term in quantity.terms if term.cell not in cells]
        for setting in dict.fromkeys(
            setting_of(cell) for cell in cells if varied and as_written(cell) == varied[0]
        ) or [None]:
            found = [
                cells.get(term.cell) or cells.get(setting.name(term.cell) if setting else "") for term in quantity.terms
            ]
            if found and all(found):
                terms = [term._replace(cell=cell or "") for term, cell in zip(quantity.terms, found, strict=True)]
                whatever = f", whether or not {spec.given}" * bool(spec.given)
                label = f"{', '.join(quantity.metrics)} in {spec.of}" if spec.trend or spec.stat == "onset" else name
                orders[label + f" · {setting}" * bool(setting) + whatever] = _Order(terms, chosen)
    metric = f"{candidate}.logprob" if candidate else "correct" if job.experiment.answer else None
    for (form, condition), cell in job.cell_names.items() if metric and not orders else ():
        if condition != job.baseline(form):
            baseline = job.cell_names[form, job.baseline(form)]
            terms = [Term(1, cell, metric or ""), Term(-1, baseline, metric or "")]
            orders[f"{metric}: {cell} - {baseline}"] = _Order(terms)
    return dict(list(orders.items())[:_MOST_ORDERS])


def _effects(trials: Rows, orders: Iterable[_Order]) -> list[float | None]:
    """Return an item's value of each effect, as a mean over seeds and samples. Of a sweep's windows, the largest."""
    by_cell: dict[str, dict[int, Rows]] = defaultdict(lambda: defaultdict(list))
    for row in trials:
        by_cell[row["cell"]][row["window_start"]].append(row["values"])

    def value(term: Term, window: int) -> float:
        of_the_cell = by_cell[term.cell]
        found: list[Any] = [values.get(term.metric) for values in of_the_cell.get(window) or of_the_cell.get(-1, [])]
        if not found or None in found or (term.logarithm and min(found) <= 0):
            return math.nan
        return term.weight * sum(map(_LOGARITHMS[term.logarithm], found)) / len(found)

    effects: list[float | None] = []
    for terms, chosen in orders:
        has_it = chosen is None or trials[0]["item"] in chosen
        windows = {window for term in terms for window in by_cell[term.cell] if has_it}
        sums = (sum(value(term, window) for term in terms) for window in windows)
        largest = max((round(total, 9) for total in sums if not math.isnan(total)), key=abs, default=None)
        effects.append(None if largest is None else json.loads(f"{largest + 0.0:.4g}"))
    return effects
