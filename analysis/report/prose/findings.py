"""One contrast's result as a sentence, for the opening of a report.

Each claim is a verdict put into words. An estimate that has none is given as a number, and nothing is made of it.
"""

from collections.abc import Sequence

from markupsafe import Markup

from ....schemas.fields.layers import describe_layers
from ....schemas.runtime.records import POOLED, Estimate
from ...quantities import SHARE
from ...statistics.cautions import fragile_onset
from ..reported_job import ReportedJob
from .contrast_text import (
    UNINTERPRETABLE,
    gist_of,
    gists_in,
    label_of,
    plain_verdict,
    spell_estimate,
    spell_range,
    spell_value,
    with_unit,
)
from .definitions import code, listed, say

_MOST_LABELS = 5


def whole_rows(job: ReportedJob, name: str) -> list[Estimate]:
    """Return a contrast's estimates over all its items and whole replies, or its others if it has none."""
    return [row for row in job.estimates[name] if not row.subgroup and row.token_limit < 0] or job.estimates[name]


def choice_of(job: ReportedJob, name: str) -> Markup:
    """Return the words for a contrast's `where` and `given`."""
    return listed(
        say("{} holds", code(text)) for text in (job.contrasts[name].where, job.contrasts[name].given) if text
    )


def finding(job: ReportedJob, name: str, with_its_choice: bool, said_elsewhere: Sequence[str]) -> Markup:
    """Return one contrast's verdicts and numbers over all its items: pooled if it has such rows, or else by model."""
    spec, quantity = job.contrasts[name], job.quantities[name]
    whole = whole_rows(job, name)
    rows = [row for row in whole if row.model == POOLED] or whole
    if spec.stat == "onset":
        subject = say("The first window in which the {} is above zero", _of_cells(job, name, onset=True))
    else:
        subject = say("The {}", _of_cells(job, name))
    if with_its_choice and (choice := choice_of(job, name)):
        subject = say("{}, among the items for which {},", subject.removesuffix(","), choice)

    claims: dict[str, list[Estimate]] = {}
    for row in rows:
        claims.setdefault(_claim(job, row), []).append(row)
    if len(rows) == 1 and rows[0].model != POOLED and len(job.record.models) > 1:
        subject = say("For {} alone, t{}", rows[0].model, subject[1:])
    if len(rows) == 1 and (row := rows[0]).estimate is None:
        text = say("{} has {}.", subject, spell_estimate(row, ""))
    elif len(rows) == 1:
        at = say(", at {}", code(row.setting)) if row.setting else ""
        claim, is_news = _claim(job, row), row.note and row.note != "nothing to test against"
        numbers = spell_estimate(row, quantity.unit).replace("layer", "that from layer", spec.stat == "onset")
        text = say("{} is {}{}{}{}.", subject, claim, ": " * bool(claim), numbers, at)
        text += (
            say(" {}: {}.", "Note" if claim or spec.stat == "onset" else "It has no verdict", row.note)
            if is_news
            else ""
        )
    else:
        parts = (say("{} {}", claim, _where(job, some, rows)) for claim, some in claims.items())
        text = say("{} is {}.", subject, Markup("; and ").join(parts))
        if len(rows) > _MOST_LABELS:
            text = (text + " It" if any(claims) else subject) + f" {_span(job, rows, quantity.unit)}"
    firsts = {min(layers) for by_model in job.layers_read.values() for layers in by_model.values()} - {0}
    if quantity.unit == "layer" and spec.stat != "onset" and (edge := firsts & {row.estimate for row in rows}):
        text += f" Layer {min(edge):.0f} is the first that was read, so the true one may lie earlier."
    if rows[0].model == POOLED:
        text += " That is over all the models together" + _agreement(job, rows, whole)
    warned = gists_in(whole).items()
    if cautions := [_caution(job, gist, some, whole) for gist, some in warned if gist not in said_elsewhere]:
        text += say(' <span class="caution"><b>Caution:</b> {}.</span>', "; ".join(cautions))
    return text


def _caution(job: ReportedJob, gist: str, some: Sequence[Estimate], rows: Sequence[Estimate]) -> str:
    """Return a kind of warning, and which of a contrast's `rows` the `some` that have it are."""
    if len(rows) == 1 and gist in map(gist_of, fragile_onset(rows[0])):
        return "t" + next(fragile_onset(rows[0]))[1:].rstrip(".")
    if len(some) == len(rows):
        return gist
    which = f"for {', '.join(label_of(job, row) for row in some)}"
    return f"{gist} ({which if len(some) <= 3 else f'in {len(some)} of {len(rows)} estimates'})"


def _of_cells(job: ReportedJob, name: str, onset: bool = False) -> Markup:
    """Return a contrast's quantity with its cells, such as "accuracy in a, minus that in b,"."""
    spec, quantity = job.contrasts[name], job.quantities[name]
    cells, (metric, *_) = quantity.plain_cells, quantity.metrics or ("",)
    if not cells or spec.trend or quantity.terms[0].logarithm or (len(cells) == 2 and spec.stat == "median"):
        what = job.names.of_curve(spec).name if onset else quantity.name
        expression = f"({spec.of}) over ({spec.per})" if spec.per else spec.of
        if f"({spec.of})" in what:
            return code(spec.of).join(what.split(f"({spec.of})"))
        return say("{}, {},", what, code(expression))
    stat = "mean" if onset else spec.stat
    what = "accuracy" if (metric, stat) == ("correct", "mean") else say("{} of {}", stat, code(metric))
    if (
        stat == "mean"
        and job.names.unit_of(metric) == SHARE
        and metric in job.record.spec["metrics"].keys() - {"correct"}
    ):
        what = say("share of trials with {}", code(metric))
    return say("{} in {}", what, code(cells[0])) + (say(", minus that in {},", code(cells[1])) if cells[1:] else "")


def _claim(job: ReportedJob, row: Estimate) -> Markup:
    if UNINTERPRETABLE in gists_in([row]):
        return Markup("<b>not to be interpreted</b>")
    words, cells = plain_verdict(row, job.contrasts[row.contrast]), job.quantities[row.contrast].plain_cells
    claim = say("<b>{}</b>{}", words, " so far" * row.provisional) if words else Markup()
    if len(cells) == 2 and row.stat in ("mean", "median") and words.startswith(("below zero", "above zero")):
        is_lower, (metric,) = words.startswith("below"), job.quantities[row.contrast].metrics
        if job.names.unit_of(metric) == "rank":
            return claim + say(" (so {} the top in {})", "nearer" if is_lower else "further from", code(cells[0]))
        claim += say(" (so {} in {})", "lower" if is_lower else "higher", code(cells[0]))
    return claim


def _where(job: ReportedJob, some: Sequence[Estimate], rows: Sequence[Estimate]) -> str:
    """Say which of a contrast's rows these are, with their estimates if it has few."""
    labels = [label_of(job, row, row.model != POOLED) for row in some]
    if len(rows) <= _MOST_LABELS:
        unit = job.quantities[rows[0].contrast].unit
        values = (
            "unknown" if row.estimate is None else with_unit(spell_value(row, row.estimate), unit) for row in some
        )
        ranges = (f", interval {spell_range(row)}" * (row.estimate is not None) for row in some)
        forms = "for {0} ({1}{2})" if some[0].verdict else "{1} (for {0}{2})"
        return listed(map(forms.format, labels, values, ranges))
    which = "" if some[0].verdict else "without a verdict "
    if len({(row.model, row.setting) for row in rows}) == 1:
        windows = describe_layers({row.window_start for row in some})
        return f"{which}in the window{'s' * (len(some) > 1)} from layer {windows}"
    return which + (f"for {', '.join(labels)}" if len(some) <= _MOST_LABELS else f"in {len(some)} of {len(rows)} cases")


def _span(job: ReportedJob, rows: Sequence[Estimate], unit: str) -> str:
    if not (known := sorted((row for row in rows if row.estimate is not None), key=lambda row: row.estimate or 0)):
        return "has no estimate."
    least, most = (
        f"{with_unit(spell_value(row, row.estimate), unit)} ({label_of(job, row, row.model != POOLED)})"
        for row in (known[0], known[-1])
    )
    missing = f", and has no estimate in {len(rows) - len(known)} of {len(rows)} cases" * (len(known) < len(rows))
    return f"runs from {least} to {most}{missing}." if known[1:] else f"is {least}{missing}."


def _agreement(job: ReportedJob, pooled: Sequence[Estimate], rows: Sequence[Estimate]) -> Markup:
    """Return the end of a sentence on whether each model has the pooled verdict, and what those have that don't."""
    verdicts = {(row.setting, row.window_start): row.verdict for row in pooled if row.verdict}
    alone = [row for row in rows if row.model != POOLED and (row.setting, row.window_start) in verdicts]
    others: dict[str, list[Estimate]] = {}
    for row in (row for row in alone if row.verdict != verdicts[row.setting, row.window_start]):
        others.setdefault(_claim(job, row), []).append(row)
    if not others:
        return say("{}.", ", and each model alone has the same verdict" * bool(alone))
    parts = (say("{} {}", claim, _where(job, some, alone)) for claim, some in others.items())
    return say(". On one model alone, it is {}.", Markup("; and ").join(parts))
