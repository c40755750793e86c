"""The sentences that a report opens with: what was done, what was found, and how sure that is.

Each claim is a verdict put into words. An estimate that has none is given as a number, and nothing is made of it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from markupsafe import Markup

from ...schemas.fields.layers import describe_layers
from ...schemas.runtime.records import POOLED, Estimate
from ...schemas.spec.calibrate_spec import CONFIRM, SEARCH
from ..quantities import SHARE
from ..result_text import describe_provisional, describe_registration, tests_in
from .contrast_text import (
    UNINTERPRETABLE,
    gists_in,
    label_of,
    plain_verdict,
    spell_estimate,
    spell_range,
    spell_value,
    with_unit,
)
from .definitions import code, counted, in_brief, listed, of_metrics, say
from .methods import origin_of
from .reported_job import ReportedJob

_MOST_CONTRASTS, _MOST_LABELS, _MOST_CELLS = 6, 5, 8
_WHAT_IT_DID = {
    "generate": "{} wrote replies to {}",
    "score": "{} was scored on how likely it finds given answers to {}",
    "read": "The hidden states of {} were read through a lens on {}",
    "probe": "A probe was learnt from the hidden states of {} on {}",
    "fit": "A lens was fitted for {} on {}",
}


def what_was_done(job: ReportedJob) -> Markup:
    """Return a sentence or two on a job's models, items and conditions."""
    record = job.record
    names = [model.model for model in record.models]
    models = (
        say("Each of {}", listed(names)) if len(names) > 1 and record.kind in ("generate", "score") else listed(names)
    )
    if record.kind == "assess":
        lenses = [name for name in record.models[0].provenance["lenses"] if name != "logit"]
        which = (
            say("The lenses {} were", listed(map(code, lenses)))
            if lenses[1:]
            else say("The lens {} was", code(*lenses))
        )
        return say("{} assessed on {}, beside the logit lens as a baseline.", which, models)
    items = f"{counted(record.models[0].items, 'item')} from {origin_of(record.spec['items'])}"
    text = say(f"{_WHAT_IT_DID[record.kind]}.", models, items)
    if not job.experiment:
        return text
    kept = Counter(row["model"] for row in job.kept_items)
    if (sizes := {kept[name] for name in names}) != {record.models[0].items}:
        some = f"{min(sizes):,}" + f" to {max(sizes):,}, by model" * (len(sizes) > 1)
        text += f" Those that did not suit were dropped, which left {some}."
        rules = [rule for rule in job.experiment.filters.values() if rule.cell]
        answers = (say("{} in {}", "rightly" if rule.correct else "wrongly", code(rule.cell)) for rule in rules)
        text += say(" Those are all answered {}.", listed(answers)) if rules else ""
    if len(formats := job.experiment.formats) > 1:
        text += say(" Each was put in the formats {}.", listed(map(code, formats)))
    if any(condition.edit for condition in job.experiment.conditions.values()):
        glossed = [say("{} ({})", code(name), words) for name, words in in_brief(job).items()]
        text += say(" The {} {}.", "conditions are" if glossed[1:] else "condition is", listed(glossed))
    if job.reads and record.kind != "read":
        text += " Its hidden states were also read through a lens."
    if any(model.provenance.get("lens", {}).get("method") == "template" for model in record.models):
        text += " The lens is a template lens, so its words are whole phrases."
    return text


def what_was_found(job: ReportedJob) -> list[tuple[str, Markup]]:
    """Return the main findings, each with the name of its contrast, or with "" if it has none."""
    record = job.record
    if job.is_a_search or not job.experiment:
        return [("", text) for text in _without_contrasts(job)]
    found = [("", say("<b>{}</b>", line)) for line in record.models[0].findings if record.confirmed is not None]
    names = _leading(job)
    # What all of them have in common is said once.
    choices = {(job.contrasts[name].where, job.contrasts[name].given) for name in names}
    is_one_choice = len(names) > 1 and len(choices) == 1 and any(*choices)
    whole = [row for name in names for row in _whole(job, name)]
    shared = [gist for gist, count in gists_in(whole).items() if count == len(whole) and len(names) > 1]
    found += [(name, _finding(job, name, not is_one_choice, shared)) for name in names]
    if is_one_choice:
        found.append(("", say("These rest only on the items for which {}.", _choice(job, names[0]))))
    if shared:
        found.append(("", say('<span class="caution"><b>Caution</b> on all of these: {}.</span>', "; ".join(shared))))
    if rest := [name for name in job.contrasts if job.estimates[name] and name not in names]:
        found.append(("", say("The results below also have {}.", listed(map(code, rest)))))
    return found + [("", text) for text in _levels(job)]


def metrics_named(job: ReportedJob) -> dict[str, Markup]:
    """Define the metrics that the findings name, but for accuracy."""
    specs = [job.contrasts[name] for name in _leading(job)] * (not job.is_a_search)
    names = (name for spec in specs for name in job.names.metrics_in(spec.metric, spec.of, spec.per, spec.given))
    return of_metrics(job, (name for name in names if name != "correct"))


def _leading(job: ReportedJob) -> list[str]:
    """Return the contrasts that the opening has room for, with the confirmatory ones first."""
    names = (name for name in job.contrasts if job.estimates[name])
    return sorted(names, key=lambda name: not job.contrasts[name].confirmatory)[:_MOST_CONTRASTS]


def _whole(job: ReportedJob, name: str) -> list[Estimate]:
    return [row for row in job.estimates[name] if not row.subgroup and row.token_limit < 0] or job.estimates[name]


def _choice(job: ReportedJob, name: str) -> Markup:
    return listed(
        say("{} holds", code(text)) for text in (job.contrasts[name].where, job.contrasts[name].given) if text
    )


def how_sure(job: ReportedJob) -> Iterator[str]:
    """Yield the sentences on how far the findings can be trusted, beyond each one's own interval."""
    record = job.record
    if job.is_a_search:
        confirmation = record.job.removesuffix(SEARCH) + CONFIRM
        yield f"A search proves nothing. Its choice, if any, is tested on other items by the job {confirmation}."
        return
    if any("undecided" in (row.verdict or "") for name in _leading(job) for row in _whole(job, name)):
        yield "“Not shown” does not mean “absent”: the true value may be anywhere in the interval."
    if sum(spec.stat == "onset" for spec in job.contrasts.values()) > 1:
        yield "Onsets are not tested against each other, and equal ones don't show that edits act at the same depth."
    if record.contrasts and record.registration and record.registration.registered:
        yield describe_registration(record.registration)[0]
    elif record.contrasts:
        yield "These results are exploratory, as the design was not registered."
    yield from tests_in(record)
    if (looks := sum(bool(row.verdict) and not row.threshold for row in record.contrasts)) >= 10:
        yield f"Each of {looks:,} verdicts is taken alone, so about one in twenty may show an effect by chance."
    if job.experiment and not job.contrasts:
        yield "The spec compares nothing, so no difference is tested."
    if job.reads and not any(condition["edit"] for condition in record.spec["conditions"].values()):
        yield "A readout shows that a word is present in the hidden state, and not that the model uses it."


def state_of(job: ReportedJob) -> list[str]:
    """Return the warnings that a job has not finished, or nothing if it has."""
    record = job.record
    if record.state == "done":
        return []
    state = "is still running" if record.state == "running" else f"has not finished ({record.state})"
    stored = [f"This job {state}, and the page shows what was stored so far.", *filter(None, [record.error])]
    return [*describe_provisional(record), *stored]


def _finding(job: ReportedJob, name: str, with_its_choice: bool, said_elsewhere: Sequence[str]) -> Markup:
    """Return one contrast's verdicts and numbers over all its items: pooled if it has such rows, or else by model."""
    spec, quantity = job.contrasts[name], job.quantities[name]
    whole = _whole(job, name)
    rows = [row for row in whole if row.model == POOLED] or whole
    if spec.stat == "onset":
        subject = say("The first window in which the {} is above zero", _of_cells(job, name, onset=True))
    else:
        subject = say("The {}", _of_cells(job, name))
    if with_its_choice and (choice := _choice(job, name)):
        subject = say("{}, among the items for which {},", subject.removesuffix(","), choice)

    claims: dict[str, list[Estimate]] = {}
    for row in rows:
        claims.setdefault(_claim(job, row), []).append(row)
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
    if rows[0].model == POOLED:
        text += " That is over all the models together" + _agreement(rows, whole)
    if gists := {gist: n for gist, n in gists_in(whole).items() if gist not in said_elsewhere}:
        cautions = (gist + f" (in {n} of {len(whole)} estimates)" * (n < len(whole)) for gist, n in gists.items())
        text += say(' <span class="caution"><b>Caution:</b> {}.</span>', "; ".join(cautions))
    return text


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
        claim += say(" (so {} in {})", "lower" if words.startswith("below") else "higher", code(cells[0]))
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


def _agreement(pooled: Sequence[Estimate], rows: Sequence[Estimate]) -> str:
    verdicts = {(row.setting, row.window_start): row.verdict for row in pooled if row.verdict}
    alone = [row for row in rows if row.model != POOLED and (row.setting, row.window_start) in verdicts]
    same = sum(row.verdict == verdicts[row.setting, row.window_start] for row in alone)
    return f", and {same} of the {len(alone)} estimates on one model have the same verdict." if alone else "."


def _levels(job: ReportedJob) -> Iterator[Markup]:
    """Yield the accuracies that the differences are of, where there are few enough for a sentence."""
    cells = [cell for cell in job.cells if cell.token_limit < 0 and cell.accuracy is not None]
    of_accuracy = not job.contrasts or any("correct" in quantity.metrics for quantity in job.quantities.values())
    if of_accuracy and not job.has_a_sweep and 0 < len(cells) <= _MOST_CELLS:
        parts = (say("{:.1%} in {}", cell.accuracy, code(job.whose(cell.model, cell.cell))) for cell in cells)
        yield say("Over all the items that were run, the accuracy is {}.", listed(parts))
    sql = """SELECT model, format, condition, concept, median(rank) AS rank FROM best_ranks($job)
             WHERE window_start < 0 GROUP BY ALL ORDER BY ALL"""
    if job.reads and 0 < len(rows := job.by_cell(sql)) <= 2 * _MOST_CELLS:
        ranks: dict[str, list[Markup]] = {}
        for row in rows:
            text = say("{:,.0f} for {}", row["rank"], code(row["concept"]))
            ranks.setdefault(job.whose(row["model"], row["cell"]), []).append(text)
        parts = (say("{} in {}", listed(texts), code(cell)) for cell, texts in ranks.items())
        yield say(
            "A tracked word's best rank, at any layer and position read, has a median of {}.", Markup("; ").join(parts)
        )


def _without_contrasts(job: ReportedJob) -> Iterator[Markup]:
    """Yield the findings of a search, a fit, an assessment or a probe, but for their tables."""
    for model in job.record.models:
        whose = f"{model.model}: " * (len(job.record.models) > 1)
        lines = [line for line in model.findings if not is_tabular(line) and not line.endswith(":")]
        findings = "\n".join(lines).replace("\n  ", " ").splitlines()  # An indented line belongs to the one above.
        for line in findings[:1] if job.record.kind == "probe" else findings:
            yield say("{}{}", whose, line.partition(" Use it with ")[0])
        sql = """FROM assessments WHERE job = $job AND model = $model AND measure = 'held_out_accuracy'
                 ORDER BY value, -layer"""
        if findings[1:] and (rows := job.rows(sql, model=model.model)):
            worst, best = (f"{row['value']:.0%} (layer {row['layer']})" for row in (rows[0], rows[-1]))
            text = f"{findings[1].partition(', by layer')[0]}, runs from {worst} to {best}."
            yield say("{}{} There is no interval, and the best of many layers flatters it.", whose, text)


def is_tabular(line: str) -> bool:
    """Say whether a line of a job's findings is a row of a table."""
    return "  " in line.strip()
