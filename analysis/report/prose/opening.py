"""The sentences that a report opens with: what was done, what was found, and how sure that is."""

from collections import Counter
from collections.abc import Iterator

from markupsafe import Markup

from ....schemas.spec.calibrate_spec import CONFIRM, SEARCH
from ...result_text import describe_provisional, describe_registration, tests_in
from ..methods import origin_of
from ..reported_job import ReportedJob
from .contrast_text import gists_in
from .definitions import (
    code,
    counted,
    in_brief,
    listed,
    meaning_of,
    of_formats,
    of_metrics,
    of_words,
    say,
    unedited_levels,
    with_meanings,
)
from .findings import choice_of, finding, whole_rows

_MOST_CONTRASTS, _MOST_CELLS = 6, 8
_OFTEN = 0.25
_WHAT_IT_DID = {
    "generate": "{} wrote replies to {}",
    "score": "{} was scored on how likely it finds given answers to {}",
    "read": "The hidden states of {} were read through a lens on {}",
    "probe": "A probe was learnt from the hidden states of {} on {}",
    "fit": "A lens was fitted for {} on {}",
}


def what_was_done(job: ReportedJob) -> Markup:
    """Return a sentence or two on a job's models and items."""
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
        text += say(" Those are all answered {}.", listed(answers)) if rules and kept else ""
    if record.spec.get("multiple_choice") and (options := [len(row["fields"]["letters"]) for row in job.kept_items]):
        chance = sum(1 / count for count in options) / len(options)
        text += f" They are multiple choice, and guessing would get {chance:.0%} right."
    if len(formats := job.experiment.formats) > 1:
        text += say(" The prompts have the formats {}.", listed(map(code, formats)))
    if job.reads and record.kind != "read":
        text += " Its hidden states were also read through a lens."
    if any(model.provenance.get("lens", {}).get("method") == "template" for model in record.models):
        text += " The lens is a template lens, so its words are whole phrases."
    return text


def glosses(job: ReportedJob) -> dict[str, Markup]:
    """Return a few words on each condition, and on each format or word that the spec gives a meaning."""
    conditions = with_meanings(job, in_brief(job)) if job.has_an_edit else {}
    others = (name for name in (*of_formats(job), *of_words(job)) if name in job.meanings)
    return {name: meaning_of(job, name) for name in others} | conditions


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
    whole = [row for name in names for row in whole_rows(job, name)]
    shared = [gist for gist, some in gists_in(whole).items() if len(some) == len(whole) and len(names) > 1]
    found += [(name, finding(job, name, not is_one_choice, shared)) for name in names]
    if is_one_choice:
        chosen = ", so they were chosen by their results" * bool(job.contrasts[names[0]].given)
        found.append(("", say("These rest only on the items for which {}{}.", choice_of(job, names[0]), chosen)))
    if shared:
        found.append(("", say('<span class="caution"><b>Caution</b> on all of these: {}.</span>', "; ".join(shared))))
    if rest := [name for name in job.contrasts if job.estimates[name] and name not in names]:
        found.append(("", say("The results below also have {}.", listed(map(code, rest)))))
    return found + [("", text) for text in _levels(job)]


def metrics_named(job: ReportedJob) -> dict[str, Markup]:
    """Define the metrics that the findings name, but for accuracy."""
    metrics = (metric for name in _leading(job) for metric in job.metrics_of(name) if metric != "correct")
    return {} if job.is_a_search else of_metrics(job, metrics, briefly=True)


def _leading(job: ReportedJob) -> list[str]:
    """Return the contrasts that the opening has room for, with the confirmatory ones first."""
    names = (name for name in job.contrasts if job.estimates[name])
    return sorted(names, key=lambda name: not job.contrasts[name].confirmatory)[:_MOST_CONTRASTS]


def how_sure(job: ReportedJob) -> Iterator[str]:
    """Yield the sentences on how far the findings can be trusted, beyond each one's own interval."""
    record = job.record
    if job.is_a_search:
        confirmation = record.job.removesuffix(SEARCH) + CONFIRM
        yield f"A search proves nothing. Its choice, if any, is tested on other items by the job {confirmation}."
        return
    if any("undecided" in (row.verdict or "") for name in _leading(job) for row in whole_rows(job, name)):
        yield "“Not shown” does not mean “absent”: the true value may be anywhere in the interval."
    if sum(spec.stat == "onset" for spec in job.contrasts.values()) > 1:
        yield "Onsets are not tested against each other, and equal ones don't show that edits act at the same depth."
    yield from filter(None, [unedited_levels(job)])
    if any(condition["edit"] == "matched_random" for condition in record.spec.get("conditions", {}).values()):
        yield "To beat a random edit would show that the directions matter, not that the edit spares other abilities."
    if record.contrasts and record.registration and record.registration.registered:
        yield describe_registration(record.registration)[0]
    elif record.contrasts:
        yield "These results are exploratory, as the design was not registered."
    yield from tests_in(record)
    if (looks := sum(bool(row.verdict) and not row.threshold for row in record.contrasts)) >= 10:
        yield f"Each of {looks:,} verdicts is taken alone, so about one in twenty may show an effect by chance."
    if job.experiment and not job.contrasts:
        yield "The spec compares nothing, so no difference is tested."
    if job.reads and not job.has_an_edit:
        yield "A readout shows that a word is present in the hidden state, and not that the model uses it."
    if job.meanings or (job.experiment and job.experiment.question):
        yield "Words in italics are the authors' own, and are neither checked nor registered."


def state_of(job: ReportedJob) -> list[str]:
    """Return the warnings that a job has not finished, or nothing if it has."""
    record = job.record
    if record.state == "done":
        return []
    state = "is still running" if record.state == "running" else f"has not finished ({record.state})"
    stored = [f"This job {state}, and the page shows what was stored so far.", *filter(None, [record.error])]
    return [*describe_provisional(record), *stored]


def _levels(job: ReportedJob) -> Iterator[Markup]:
    """Yield the cells' accuracies, where replies were often cut off, and the tracked words' ranks."""

    def shares(name: str, least: float = 0) -> Markup | None:
        found = [(getattr(cell, name), job.whose(cell.model, cell.cell)) for cell in job.cells if cell.token_limit < 0]
        found = [(share, cell) for share, cell in found if share is not None and share >= least]
        if len(found) > _MOST_CELLS:
            return say("{:.1%} to {:.1%} in {} cells", min(found)[0], max(found)[0], len(found))
        return listed(say("{:.1%} in {}", share, code(cell)) for share, cell in found) if found else None

    of_accuracy = any("correct" in quantity.metrics for quantity in job.quantities.values())
    is_news = of_accuracy or not job.contrasts or job.record.kind == "generate"
    if is_news and not job.has_a_sweep and (accuracies := shares("accuracy")):
        yield say("Over all the items that were run, the accuracy is {}.", accuracies)
    if truncated := shares("truncated", _OFTEN):
        yield say("Many replies were cut off before their end: {}.", truncated)
    sql = """SELECT model, format, condition, concept, median(rank) AS rank FROM best_ranks($job)
             WHERE window_start < 0 GROUP BY ALL ORDER BY ALL"""
    if job.reads and 0 < len(rows := job.by_cell(sql)) <= 2 * _MOST_CELLS:
        ranks: dict[str, list[Markup]] = {}
        for row in rows:
            text = say("{:,.0f} for {}", row["rank"], code(row["concept"]))
            ranks.setdefault(job.whose(row["model"], row["cell"]), []).append(text)
        parts = (say("{} in {}", listed(texts), code(cell)) for cell, texts in ranks.items())
        sentence = "A tracked word's best rank, at any layer and position read, has a median of {}."
        yield say(sentence + " These are not tested, and a longer text has more chances.", Markup("; ").join(parts))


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
