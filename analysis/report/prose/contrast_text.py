"""A contrast for a reader who has not seen the spec: what it is, its rows, its verdicts in words, and its warnings."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from markupsafe import Markup

from ....schemas.runtime.records import POOLED, Estimate
from ....schemas.spec.contrast_spec import ContrastSpec, Rule
from ...result_text import describe_verdict, spell_probability, warnings_of
from ..reported_job import ReportedJob
from .definitions import code, counted, meaning_of, of_metrics, say

UNINTERPRETABLE = "random words move it about as much, so it can't be interpreted"
_GISTS = {
    "can't be interpreted": UNINTERPRETABLE,
    "may be noise": "the onset may be noise",
    "Without a clean condition": "the random words can't be compared",
    "repeat themselves": "the model may only be looping",
    "at the floor": "the clean model gets almost nothing right",
    "at the ceiling": "the clean model gets almost everything right",
    "not matched in size": "the control differs from the edit in size",
    "hurts more than": "the control is no more accurate than the edit, so no damage is shown to be specific",
    "The grader failed": "the grader failed on some replies",
    "Too few items": "there are too few items for a verdict, or for an interval to be trusted",
    "Too few": "with so few independent items, the interval is likely too narrow",
    "has no width": "all items have the same value, so the interval overstates the certainty",
    "Noise alone moves": "noise alone would move this mean",
    "sign-flip test does not": "the interval and the test disagree",
    "different engines": "its cells ran on different engines",
    "already used by": "an earlier job used some or all of these items",
    "are left out": "items without a value are left out",
}
"""Each kind of warning in a few words, by a phrase of its text."""
_SIDES = {"<": "below", "<=": "at most", ">": "above", ">=": "at least"}
_MOST_ROWS = 400
_A_SLIGHT_GAP = 3
"""In points, between the shares of two arms' replies that were cut off."""


def gist_of(warning: str) -> str:
    """Return a warning in a few words."""
    if warning.startswith("Truncation differs") and (shares := re.findall(r"([\d.]+)% of ", warning)):
        is_slight = max(map(float, shares)) - min(map(float, shares)) < _A_SLIGHT_GAP
        return f"replies were cut off {'slightly ' * is_slight}more often in one arm"
    return next((gist for phrase, gist in _GISTS.items() if phrase in warning), warning.rstrip("."))


def gists_in(rows: Iterable[Estimate]) -> dict[str, list[Estimate]]:
    """Return the estimates that have each kind of warning."""
    warned: dict[str, list[Estimate]] = {}
    for row in rows:
        for gist in dict.fromkeys(map(gist_of, warnings_of(row))):
            warned.setdefault(gist, []).append(row)
    return warned


def spell_value(row: Estimate, value: float | None) -> str:
    """Return one of an estimate's numbers. A level or a ratio has no plus sign, as it is no gain."""
    text = row.spell(value).removesuffix(".000") if value != 0 else "0"
    text = f"{value:+,.1f}".removesuffix(".0") if value and abs(value) >= 100 and row.unit == "metric" else text
    return text if row.tested_against == 0 else text.removeprefix("+")


def spell_range(row: Estimate) -> str:
    """Return an estimate's interval, in which a missing end shows as open."""
    if row.clusters == 1:
        return "none"  # Resampling one thing gives that thing.
    if row.high is None:
        return "" if row.low is None else f"{spell_value(row, row.low)} or more, with no upper end"
    return f"{spell_value(row, row.low)} to {spell_value(row, row.high)}"


def with_unit(number: str, unit: str) -> str:
    """Return a number as text, followed by its unit."""
    if unit in ("rank", "layer") or unit.startswith("share"):
        return f"layer {number}" if unit == "layer" else number
    return f"{number}{' ' * (unit != '%')}{unit}".strip()


def spell_estimate(row: Estimate, unit: str) -> str:
    """Return an estimate with its interval and its number of items, or why there is none."""
    if row.estimate is None:
        return f"no estimate, as {row.note}"
    items = counted(row.n, "pair") + " of an item and a model" if row.model == POOLED else counted(row.n, "item")
    items += f", with {row.left_out:,} left out" * bool(row.left_out and not row.provisional)
    interval = "no interval" if row.clusters == 1 else f"95% interval {spell_range(row)}"
    return f"{with_unit(spell_value(row, row.estimate), unit)} ({interval}; {items})"


def plain_verdict(row: Estimate, spec: ContrastSpec) -> str:
    """Return what a verdict says of the value, as words that can follow "it is". Without one, return ""."""
    null = spell_value(row, row.tested_against) if row.tested_against else "zero"
    if not row.verdict or not row.rule:
        sides = {"positive": "above zero", "negative": "below zero", "undecided": f"not shown to differ from {null}"}
        return sides.get(row.verdict or "", row.verdict or "")
    words, rules = [], row.rule.split(", ")
    for rule, verdict in zip(rules, row.verdict.split(", "), strict=False):
        if rule.startswith("within"):
            margin = f"{row.spell(spec.margin).removeprefix('+')} of {null if rule[7] == '±' else rule.split()[1]}"
            words.append({"equivalent": "", "different": "not "}.get(verdict, "not shown to be ") + f"within {margin}")
        else:
            comparison, bound = Rule.parse(rule)
            side = f"{_SIDES[comparison]} {spell_value(row, bound) if bound else 'zero'}"
            forms = {"met": "{}, as the spec expects", "refuted": "not {}, against what the spec expects"}
            words.append(forms.get(verdict, "not shown to be {}, though the spec expects that").format(side))
    return ", and ".join(words)


def model_of(row: Estimate) -> str:
    """Return the model that an estimate is of."""
    return "all models pooled" if row.model == POOLED else row.model


def label_of(job: ReportedJob, row: Estimate, with_model: bool = True) -> str:
    """Return what tells an estimate from its contrast's others, such as `k=3 · topic: art`."""
    parts = [
        model_of(row) * (with_model and len(job.record.models) > 1),
        row.setting,
        f"{job.contrasts[row.contrast].by}: {row.subgroup}" * bool(row.subgroup),
        f"window {row.window_start}" * (row.window_start >= 0),
        f"token limit {row.token_limit}" * (row.token_limit > 0),
    ]
    return " · ".join(filter(None, parts))


def in_one_line(job: ReportedJob, name: str) -> str:
    """Return a contrast's definition for the key of a figure."""
    spec = job.contrasts[name]
    parts = [("", spec.of), (" over ", spec.per), (", where ", spec.where), (", given ", spec.given)]
    return f"{name} = " + "".join(word + text for word, text in parts if text)


def card(job: ReportedJob, name: str) -> dict[str, Any]:
    """Return all that the page says of one contrast."""
    spec, rows = job.contrasts[name], job.estimates[name]
    whole = [row for row in rows if not row.subgroup and row.window_start < 0]
    shown = rows if len(rows) <= _MOST_ROWS else [*whole, *(row for row in rows if row not in whole)][:_MOST_ROWS]
    texts, gists = dict.fromkeys(text for row in shown for text in warnings_of(row)), list(gists_in(shown))
    numbers = {text: n for n, text in enumerate(sorted(texts, key=lambda text: gists.index(gist_of(text))), 1)}
    kinds: dict[str, dict[int, str]] = {}
    for text, number in numbers.items():
        kinds.setdefault(gist_of(text), {})[number] = text
    return {
        "name": name,
        "meaning": meaning_of(job, name),
        "facts": list(_facts(job, spec, name, rows)),
        "metrics": of_metrics(job, job.metrics_of(name)),
        "table": _table(job, name, shown, numbers) if shown else {},
        "rows": len(shown),
        "rest": len(rows) - len(shown),
        "warnings": kinds,
    }


def _facts(job: ReportedJob, spec: ContrastSpec, name: str, rows: Sequence[Estimate]) -> Iterator[tuple[str, Markup]]:
    quantity = job.quantities[name]
    is_used = spec.metric in job.metrics_of(name)
    yield (
        "Expression",
        code(spec.of) + (say(", where a cell stands for the metric {}", code(spec.metric)) if is_used else ""),
    )
    if spec.per:
        yield "Divided by", say("the {} of {}", spec.stat, code(spec.per))
    is_a_ratio = any(row.tested_against == 1 for row in rows)
    unit = quantity.unit or ("a ratio, where 1 is no change" if is_a_ratio else "the metric's" * bool(quantity.terms))
    yield "Estimate", say("{}.", quantity.name) + f" Unit: {unit}." * bool(unit)
    left: dict[str, int] | None = Counter(row["model"] for row in job.kept_items)
    if spec.where:
        kept, left = left, _meeting(job, spec.where)
        counts = _counts({model: ({count}, kept[model]) for model, count in left.items()} if left and kept else {})
        yield "Where", say("Only items whose fields meet {}{}.", code(spec.where), counts)
    if spec.given:
        whole = [row for row in rows if not row.subgroup and row.token_limit < 0]
        sizes = {model: {row.n for row in whole if row.model == model} for model in left or ()}
        counts = _counts({model: (found, left[model]) for model, found in sizes.items() if found and left})
        counts += " with a value" * (bool(counts) and any(row.left_out for row in whole))
        yield "Given", say("Only items for which {} holds{}.", code(spec.given), counts)
    if spec.confirmatory:
        yield "Standing", Markup("Confirmatory.")


def _meeting(job: ReportedJob, where: str) -> dict[str, int] | None:
    """Count each model's kept items that meet a contrast's `where`."""
    if (chosen := job.items_where(where)) is None:
        return None
    models = [row["model"] for row in job.kept_items if row["item"] in chosen]
    return {model.model: models.count(model.model) for model in job.record.models}


def _counts(by_model: dict[str, tuple[set[int], int]]) -> str:
    """Return words such as ", which leaves 15 of 35 items". Doses and windows may each leave another number."""
    texts = []
    for model, (left, before) in by_model.items():
        some = f"{min(left):,}" + f" to {max(left):,}" * (len(left) > 1)
        texts.append(f"{some} of {counted(before, 'item')}" + f" for {model}" * (len(by_model) > 1))
    return f", which leaves {'; '.join(texts)}" if texts else ""


def _table(job: ReportedJob, name: str, rows: Sequence[Estimate], warnings: dict[str, int]) -> dict[str, list[Any]]:
    spec, unit = job.contrasts[name], job.quantities[name].unit
    registered = job.record.registration and job.record.registration.registered
    labels = {label_of(job, row) for row in rows}

    def verdict(row: Estimate) -> Markup | None:
        if row.stat == "onset" and not row.rule:
            return None
        if not row.verdict:
            reason = row.note if row.note != "nothing to test against" else "it is compared with nothing"
            return say("no verdict{}", f": {reason}" * bool(reason and row.estimate is not None))
        return say("<b>{}</b> <small>stored as {}</small>", plain_verdict(row, spec), code(describe_verdict(row)))

    def estimate(row: Estimate) -> str:
        if row.estimate is None:
            return f"none: {row.note}"
        number = with_unit(spell_value(row, row.estimate), unit if unit in ("%", "points", "nats", "layer") else "")
        return number + (f" ({row.depth_share or 0:.0%} of the depth)" if unit == "layer" == row.unit else "")

    columns: dict[str, Callable[[Estimate], Any]] = {
        "for": lambda row: label_of(job, row) or "all items" * (len(labels) > 1),
        "estimate": estimate,
        "95% interval": spell_range,
        "verdict": verdict,
        "note": lambda row: row.note if row.stat == "onset" and not row.rule and row.estimate is not None else None,
        "items": lambda row: f"{row.n:,}",
        "clusters": lambda row: f"{row.clusters:,}" * (row.clusters != row.n),
        "left out": lambda row: row.left_out_why,
        "p": lambda row: spell_probability(row.p),
        "p needed": lambda row: spell_probability(row.threshold),
        "standing": lambda row: row.registration * bool(registered),
        "see warning": lambda row: ", ".join(map(str, sorted(warnings[text] for text in warnings_of(row)))),
    }
    table = {heading: [value(row) or "" for row in rows] for heading, value in columns.items()}
    return {heading: values for heading, values in table.items() if any(values)}
