"""What a job's own names stand for: its formats, conditions, metrics, tracked words and filters."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from markupsafe import Markup

from ....schemas.errors import InputError
from ....schemas.fields.doses import as_written, names_layers, setting_of
from ....schemas.fields.template_syntax import fields_named, texts_in, without_grader_options
from ....schemas.fields.templates import render, render_words
from ....schemas.spec.format_spec import FormatSpec
from ....schemas.spec.kinds.score_spec import ScoreSpec
from ....schemas.spec.metric_spec import FunctionMetric, LabelMetric
from ..methods import describe_conditions, describe_grading, describe_stops, layers_of, origin_of
from ..reported_job import ReportedJob

Definitions = dict[str, Markup]

_OF_A_SCORED_TEXT = {
    "logprob": "The log-probability that the model continues the prompt with {}",
    "log_odds": "The log-odds that the model continues the prompt with {}",
    "per_token": "The mean log-probability of the tokens of {}, after the prompt",
    "perplexity": "How surprised the model is by {}: its perplexity, which damage to the model raises",
    "tokens": "The number of tokens in {}",
    "rank": "The rank of {} among the model's next tokens",
}
_OF_AN_OPTION = {"rank": "The rank of {} among the item's options", "log_odds": "The log-odds of {} against the others"}
_OF_A_TRIAL = {
    "kl": "The divergence of the next token's probabilities from the clean model's, a measure of damage",
    "length": "The number of tokens in the reply",
    "repetition": "The repetition in the reply",
    "edit_share": "The edit share",
    "concept": "A tracked word's name. The table ranks has each one's rank by the lens at each layer and position read",
    "progress": "How far a position is through the model's thinking, or else its reply, from 0 to 1",
    "content": "Whether a position's token is more than white space",
    "written": "Whether the model has written the tracked word by that position",
}


def say(template: str, *values: object) -> Markup:
    """Return our own HTML with the values filled in. Those that are not `Markup` are escaped."""
    return Markup(template).format(*values)


def code(name: object) -> Markup:
    """Return a name or an expression of the user's, set off from our own words."""
    return say("<code>{}</code>", name)


def listed(parts: Iterable[str]) -> Markup:
    """Return `a, b and c`."""
    *others, last = list(parts) or [""]
    return say("{} and {}", Markup(", ").join(others), last) if others else say("{}", last)


def counted(count: int, noun: str) -> str:
    """Return `1 item` or `5,000 items`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shortened(text: str, most: int) -> str:
    """Return a text, without its middle if it has more than `most` characters."""
    if (rest := len(text) - most) <= 0:
        return text
    return f"{text[: most // 2]} [{rest:,} characters are left out] {text[len(text) - most // 2 :]}"


def prompt_of(form: FormatSpec, fields: dict[str, Any] | None = None) -> str:
    """Return a format's prompt before any chat template, for an item or else with its fields in braces."""
    turns = [("system", form.system), *((turn.role, turn.content) for turn in form.messages), ("user", form.template)]
    given = [(role, text) for role, text in (*turns, ("start of the reply", form.prefill)) if text]
    with suppress(InputError):  # The item lacks a field, and so did not run in this format.
        texts = [(role, text if fields is None else render(text, fields)) for role, text in given]
        if len(texts) == 1 or not form.chat:
            return "".join(text for _, text in texts)
        return "\n".join(f"[{role}] {text}" for role, text in texts)
    return ""


def words_of(templates: Iterable[str], fields: dict[str, Any]) -> str:
    """Return an item's words for some templates, as one text."""
    with suppress(InputError):
        return ", ".join(render_words(list(templates), fields))
    return ""


def tracked_by(job: ReportedJob, form: str, fields: dict[str, Any] | None = None) -> dict[str, str]:
    """Return the words or the vector of each concept that a format tracks, for an item or else as templates."""
    tracked = {}
    for name, concept in (
        readout.track.items() if job.experiment and (readout := job.experiment.readout_of(form)) else ()
    ):
        words = ", ".join(concept.words) if fields is None else words_of(concept.words, fields)
        tracked[name] = words if concept.words else "a vector, and no word"
    return tracked


def scored_by(job: ReportedJob) -> dict[str, str]:
    """Return the template of each word or text whose probability a job stores."""
    return job.spec.candidates | job.spec.continuations if isinstance(job.spec, ScoreSpec) else {}


def meaning_of(job: ReportedJob, name: str) -> Markup:
    """Return what the spec's `meanings` say of a name, set off as its authors' own words. Most names have none."""
    return say('<i class="own">{}</i>', text) if (text := job.meanings.get(name)) else Markup()


def with_meanings(job: ReportedJob, definitions: Definitions) -> Definitions:
    """Return the definitions, each after its authors' own words for it."""
    return {name: (meaning_of(job, name) + " " + text).strip() for name, text in definitions.items()}


def in_brief(job: ReportedJob) -> Definitions:
    """Return a few words on what each condition does, with all its doses under one name."""
    definitions, conditions = Definitions(), job.experiment.conditions if job.experiment else {}
    for name, condition in conditions.items():
        setting = setting_of(name)
        varied = [field for field, _ in setting.values]
        parts = [  # A varied number goes by its name, as the words stand for all its values.
            part.model_copy(
                update={key: key for key, value in part if key in varied and isinstance(value, int | float)}
            )
            for part in condition.parts or [condition]
        ]
        texts = (Markup(part.in_brief).format(edit=part, of=code(as_written(part.treatment or ""))) for part in parts)
        text = Markup(", and then ").join(texts)
        if condition.edit and condition.treatment is None:
            is_one_of_several = as_written(name) in definitions
            if not (is_one_of_several and any(map(names_layers, varied))):
                text += (
                    f", {'in one window at a time of' if job.is_swept(name) else 'at'} {layers_of(name, job.record)}"
                )
            elif job.is_swept(name):
                text += ", in one window of layers at a time"
            if varied:
                text += f", with several values of {' and '.join(varied)}" if is_one_of_several else f", with {setting}"
        own_words = (job.docstrings.get(part.function.short) for part in parts if hasattr(part, "function"))
        definitions[as_written(name)] = Markup(": ").join([text, *(say("<q>{}</q>", own) for own in own_words if own)])
    return definitions


def of_formats(job: ReportedJob) -> Definitions:
    """Define each format by its template."""
    definitions = {}
    for name, form in job.experiment.formats.items() if job.experiment else ():
        text = say("<q>{}</q>, as {}", shortened(prompt_of(form), 600), "a chat turn" if form.chat else "plain text")
        text += ", with thinking" * bool(form.thinking)
        if job.record.kind == "generate":
            text += f"; {'a sampled' if form.sampling else 'the likeliest'} reply of up to {form.max_new_tokens} tokens"
            text += describe_stops(form.stop)
        definitions[name] = text + (say(". Only for items where {}.", code(form.where)) if form.where else ".")
    return definitions


def of_conditions(job: ReportedJob) -> Definitions:
    """Define each condition by what it did, with all its doses under one name."""
    texts, definitions = describe_conditions(job.record), Definitions()
    for name, condition in job.experiment.conditions.items() if job.experiment else ():
        if name in texts:
            subject = f"At {setting}, it" if (setting := str(setting_of(name))) else "It"
            functions = (part.function.short for part in condition.parts if hasattr(part, "function"))
            own_words = Markup().join(_own_words(job, function) for function in functions)
            definitions[as_written(name)] = say("{} {}{}", subject, texts[name], own_words)
        elif not condition.edit:
            definitions[name] = Markup("The model as it is, with no edit.")
    return definitions


def _own_words(job: ReportedJob, function: str) -> Markup:
    return say(" In its authors' words: <q>{}</q>", text) if (text := job.docstrings.get(function)) else Markup()


def of_words(job: ReportedJob) -> Definitions:
    """Define each scored text and each tracked concept by its templates."""
    definitions = {name: say("<q>{}</q>, whose probability is stored.", text) for name, text in scored_by(job).items()}
    for form in job.experiment.formats if job.experiment else ():
        for name, words in tracked_by(job, form).items():
            definitions.setdefault(name, say("Tracked in the hidden state: <q>{}</q>.", words))
    return definitions


def fields_used(job: ReportedJob, names: Collection[str]) -> set[str]:
    """Return the fields that the spec's templates name, and those that are an argument of a user's function."""
    edits = (
        edit for condition in job.record.spec["conditions"].values() for edit in condition.get("edits", [condition])
    )
    arguments = {*texts_in([edit.get("with") for edit in edits])}
    return fields_named(without_grader_options(job.record.spec), names) | arguments.intersection(names)


def options_of(job: ReportedJob, fields: dict[str, Any]) -> str:
    """Return an item's lettered options and the right one, if the job scores them."""
    if not job.record.spec.get("multiple_choice"):
        return ""
    return fields.get("lettered", "") + f"\nThe right one is {fields.get('gold_letter')}." * ("gold_letter" in fields)


def example_fields(job: ReportedJob) -> Definitions:
    """Return the fields of the first item that the spec's templates name, each under its name in braces."""
    fields = job.kept_items[0]["fields"] if job.experiment and job.kept_items else {}
    used = fields_used(job, fields) if fields else set()
    texts = {f"{{{name}}}": words_of([f"{{{name}}}"], fields) for name in fields if name in used}
    texts["options"] = options_of(job, fields)
    return {name: say("<q>{}</q>", shortened(text, 300)) for name, text in texts.items() if text}


def of_metrics(job: ReportedJob, metrics: Iterable[str], briefly: bool = False) -> Definitions:
    """Define these metrics, and then all that they are made of. `briefly`, a name's meaning stands for all that."""
    definitions, waiting = Definitions(), list(metrics)
    for name in waiting:
        if briefly and name in job.meanings:
            definitions[name] = meaning_of(job, name)
            continue
        if name not in definitions and (text := _metric(job, name)):
            definitions |= with_meanings(job, {name: text})
        waiting += [part for part in job.names.parts_of(name) if part not in waiting]
    return definitions


def _metric(job: ReportedJob, name: str) -> Markup | None:
    assert job.experiment
    written, (word, _, column) = job.experiment.metrics.get(name), name.rpartition(".")
    if isinstance(written, FunctionMetric):
        function = written.function.short
        return say("What the function {} gives for a trial.{}", code(function), _own_words(job, function))
    if isinstance(written, LabelMetric):
        return say("A label from outside jsvc, taken from {}.", origin_of(written.labels.model_dump(mode="json")))
    if written:
        return code(written) + ", over one trial's own rows." * ("select" in written.lower())
    if name == "correct":
        return _correct(job)
    if word in (scored := scored_by(job)) and column in _OF_A_SCORED_TEXT:
        is_worst = column == "rank" and word in job.record.spec.get("continuations", ())
        return say(f"{_OF_A_SCORED_TEXT[column]}{', at its worst token' * is_worst}.", say("<q>{}</q>", scored[word]))
    if isinstance(job.spec, ScoreSpec) and word in job.spec.scored_names() and column in _OF_A_SCORED_TEXT:
        option = "the right option" if word == "answer" else f"option {word}"
        return say(f"{(_OF_A_SCORED_TEXT | _OF_AN_OPTION)[column]}{_by_what(job) * (column in _OF_AN_OPTION)}.", option)
    if column == "rank" and word:
        return say("The best rank that the lens gives {}, at any layer and position read.", code(word))
    if name == "depth":
        depths = (job.whose(model.model, str(model.provenance["depth"])) for model in job.record.models)
        return say("The model's number of layers, which is {}.", listed(depths))
    return say("{}.", _OF_A_TRIAL[name]) if name in _OF_A_TRIAL else None


def _by_what(job: ReportedJob) -> str:
    is_per_token = (job.record.spec.get("multiple_choice") or {}).get("by") == "per_token"
    return ", going by each option's mean log-probability per token" * is_per_token


def _correct(job: ReportedJob) -> Markup:
    assert job.experiment
    if not isinstance(job.spec, ScoreSpec):
        grading = " ".join(describe_grading(job.record))
        text = say("Whether the reply gave the gold answer, <q>{}</q>. {}", job.experiment.answer, grading)
        text += (
            _own_words(job, grade.function.short)
            if (grade := getattr(job.spec, "grade", None)) and grade.function
            else ""
        )
    elif job.spec.multiple_choice and "answer" not in scored_by(job):
        text = say("Whether the right option was the likeliest{}.", _by_what(job))
    else:
        text = say("Whether <q>{}</q> was the model's likeliest continuation.", job.spec.answer)
    return text + " Its mean is the accuracy."


def unedited_levels(job: ReportedJob) -> str:
    """Return a sentence on where the curves of a job's onsets would lie with no edit, or "" if that is not known."""
    onsets = (job.quantities[name] for name, spec in job.contrasts.items() if spec.stat == "onset")
    terms = (quantity.terms[0] for quantity in onsets if len(quantity.plain_cells) == 1)
    levels = [
        f"{metric} is {round(mean, 9):.3g} in {job.whose(cell.model, clean)}"
        for metric, clean in dict.fromkeys((term.metric, _clean_beside(job, term.cell)) for term in terms)
        for cell in job.cells
        if cell.cell == clean and cell.token_limit < 0 and (mean := cell.metrics.get(metric)) is not None
    ]
    effect = "So an edit may have a large effect before its onset, or without one."
    return f"With no edit, over all items, the mean of {'; '.join(levels)}. {effect}" * bool(levels)


def _clean_beside(job: ReportedJob, name: str) -> str:
    """Return the clean cell in the format of a cell that a contrast names, or "" if there is none."""
    form = next((form for (form, _), cell in job.cell_names.items() if name in (as_written(cell), cell)), None)
    if form is None or job.record.spec["conditions"][job.baseline(form)]["edit"]:
        return ""
    return job.cell_names[form, job.baseline(form)]


def of_filters(job: ReportedJob) -> Iterator[tuple[str, Markup]]:
    """Yield the name of each filter, with what it asked of an item."""
    for name, rule in job.experiment.filters.items() if job.experiment else ():
        if rule.cell:
            text = say("the model answers it {} in {}", "rightly" if rule.correct else "wrongly", code(rule.cell))
        elif words := rule.single_token or rule.distinct:
            text = say("{} {}", listed(words), "all differ" if rule.distinct else "take one token each")
        else:
            text = code(rule.sql)
        yield name, say("It keeps an item if {}.", text)
