"""A methods paragraph, made from the resolved spec and the provenance, for a paper to start from."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby
from pathlib import PurePath
from typing import Any

from pydantic import TypeAdapter

from ...schemas.fields.doses import as_written, names_layers, setting_of
from ...schemas.fields.layers import describe_layers, resolve_layers
from ...schemas.functions.function_spec import Function
from ...schemas.runtime.records import JobRecord, ModelRecord
from ...schemas.spec.conditions import Condition
from ...schemas.spec.grade_spec import GradeSpec
from ...schemas.spec.items_spec import SOURCES
from ...schemas.spec.kinds.fit_spec import DEFAULT_RIDGE
from ..grading import GRADER_VERSION
from ..grading.grader import grader_for
from ..result_text import describe_registration, tests_in
from ..statistics.resampling import DRAWS, draws_for

_CONDITION: TypeAdapter[Condition] = TypeAdapter(Condition)
_REGIONS = {
    "all": "the whole text",
    "prompt": "the prompt",
    "user": "the user's text",
    "generated": "the generated text",
    "thinking": "the thinking",
    "reply": "the reply",
}

LayersRead = Mapping[str, Mapping[str, Collection[int]]]
"""The layers of a job's stored readouts, by format and model."""


def methods(record: JobRecord, layers_read: LayersRead | None = None) -> str:
    """Return a job's methods paragraph."""
    spec = record.spec
    version = next((v for model in record.models if (v := model.provenance.get("versions", {}).get("jsvc"))), "")
    models = "; ".join(_model(model, spec) for model in record.models)
    sentences = [f"We ran {models}, with {f'jsvc {version}'.strip()}.", *_items(record)]
    of_its_kind = {"fit": _fit, "assess": _assessment, "probe": _probe}.get(record.kind)
    sentences += of_its_kind(record) if of_its_kind else _experiment(record, layers_read or {})
    return " ".join(sentences)


def _model(model: ModelRecord, spec: Mapping[str, Any]) -> str:
    known, lens = model.provenance, model.provenance.get("lens", {})
    text = f"{model.model} (revision {known['model_revision'][:8]}, {known['depth']} layers, {known['dtype']})"
    if adapter := known.get("adapter"):
        text += f" with the adapter {_file(adapter)} (revision {known['adapter_revision'][:8]})"
    if not known.get("lens_hashes"):
        return text
    lenses = {chosen["label"]: chosen["lens"] for chosen in spec["models"] or [spec["model"]]}
    options = lenses.get(model.model) or spec["lens"] or {}
    facts, texts = (["templates of phrases"], "texts") if lens.get("method") == "template" else ([], "passages")
    facts += [f"fitted on {lens['n_prompts']} {texts}"] if lens.get("n_prompts") else []
    facts += [words for key, words in (("centre", "centred"), ("fold_gain", "gain folded in")) if options.get(key)]
    return f"{text} under the lens {_file(lens['source'])}" + f" ({', '.join(facts)})" * bool(facts)


def _file(source: str) -> str:
    return PurePath(source).name if PurePath(source).is_absolute() else source


def origin_of(items: Mapping[str, Any]) -> str:
    """Return the words that follow "The items came from"."""
    return next(source.phrase(items) for source in SOURCES if items.get(source.key))


def _items(record: JobRecord) -> Iterator[str]:
    """Yield the sentences on where the items came from, and how many the filters dropped."""
    items = record.spec["items"]
    where = f", where {items['where']}" if items["where"] else ""
    if record.kind != "assess":
        yield f"The {record.models[0].items:,} items came from {origin_of(items)}{where}."
        if items.get("occurrences"):
            yield "Each is the text before one occurrence of a phrase."
        for name, sql in items.get("derive", {}).items():
            yield f"The field {name} was derived as {sql}."
        if options := items.get("options"):
            yield f"The options in {', '.join(options['of'])} were lettered from A, in their order."
    for model in record.models:
        if drops := ", ".join(f"{count:,} by {rule}" for rule, count in model.drops.items() if count):
            yield f"Filters dropped {drops}" + f", for {model.model}" * (len(record.models) > 1) + "."


def _experiment(record: JobRecord, layers_read: LayersRead) -> Iterator[str]:
    spec = record.spec
    for name, form in spec["formats"].items():
        text = f"The format {name} gave {'a chat prompt' if form['chat'] else 'plain text'}"
        text += {True: " with thinking", False: " without thinking", None: ""}[form["thinking"]]
        if record.kind == "generate":
            sampled = "sampled at temperature {temperature:g}, top-p {top_p:g}, {samples} an item"
            decoding = sampled.format(**form["sampling"]) if form["sampling"] else "decoded greedily"
            text += f", {decoding}, for up to {form['max_new_tokens']} tokens{describe_stops(form['stop'])}"
        yield f"{text}."
    yield from (f"The condition {name} {text}" for name, text in describe_conditions(record).items())
    yield from _measures(spec)
    yield from _calibration(record)
    yield from describe_readouts(record, layers_read)
    if stored := spec.get("activations"):
        layers = _by_model({model.model: _resolved(stored["layers"], model) for model in record.models})
        yield f"States were stored at {layers}, on {_positions(stored['positions'])}."
    for name, metric in spec["metrics"].items():
        if isinstance(metric, dict) and "function" in metric:
            yield f"The metric {name} was worked out by the function {Function(metric['function']).short}."
        elif isinstance(metric, dict):
            yield f"The metric {name} took its labels from {origin_of(metric['labels'])}."
    yield from describe_grading(record)
    if vllm := sorted({cell for model in record.models for cell in model.engines if model.engines[cell] == "vllm"}):
        yield f"vLLM wrote {', '.join(vllm)}; all else ran on transformers."
    if spec["contrasts"]:
        unit = f"clusters of items by {spec['items']['cluster']}" if spec["items"]["cluster"] else "items"
        yield (
            f"Contrasts are paired by item. Intervals are 95% percentile bootstraps ({DRAWS:,} resamples of {unit}), "
            "and p-values come from two-sided sign-flip tests."
        )
        if any(row.estimate is not None and row.p is None and not row.rule for row in record.contrasts):
            yield "An estimate for which no value means no difference is given with its interval, and is not tested."
        for sentence in tests_in(record):
            yield sentence
            yield "Each dose, subgroup, window, token limit, model and pooled row that could get a verdict is one test."
            if (draws := max(draws_for(row.tests) for row in record.contrasts)) > DRAWS:
                yield f"Those tests used {draws:,} resamples."
        if record.registration:
            yield describe_registration(record.registration)[0]


def describe_stops(stops: Collection[str]) -> str:
    """Return the words on a format's stop strings, or "" if it has none."""
    return f", ending at {' or '.join(map(repr, stops))}" * bool(stops)


def describe_grading(record: JobRecord) -> Iterator[str]:
    """Yield the sentences on how a job's replies were graded, if they were."""
    if (grade := record.spec.get("grade")) and "function" in grade:
        yield grader_for(GradeSpec(**grade)).method
    elif grade:
        yield f"Final answers were graded by the rule '{grade['by']}'; a reply without one counted as wrong."
        is_current = all(model.provenance.get("grader_version") == GRADER_VERSION for model in record.models)
        yield grader_for(GradeSpec(**grade)).method if is_current else "An earlier version of jsvc's graders did so."


def describe_readouts(record: JobRecord, layers_read: LayersRead) -> Iterator[str]:
    """Yield a sentence on where each of a job's readouts was taken."""
    formats: dict[str, list[str]] = {}
    for name, form in record.spec["formats"].items():
        if readout := form["readout"] or record.spec["readout"]:
            read = {model: layers for model, layers in layers_read.get(name, {}).items() if record.for_model(model)}
            where = f"at {_by_model(read)}, " if read else ""  # A lens may lack some of `all` and `late`.
            spared = f", without the clean model's {readout['guard']} likeliest next tokens" * bool(readout["guard"])
            formats.setdefault(f"{where}on {_positions(readout['positions'])}{spared}", []).append(name)
    for place, names in formats.items():
        which = f", in {' and '.join(names)}" * (len(names) < len(record.spec["formats"]))
        yield f"The hidden state was read {place}{which}."


def _measures(spec: Mapping[str, Any]) -> Iterator[str]:
    if spec.get("continuations"):
        yield "A continuation's log-probability is the sum over its tokens, which were tokenised with the prompt."
    if choice := spec.get("multiple_choice"):
        score = "summed log-probability" if choice["by"] == "sum" else "mean log-probability per token"
        yield f"The model's choice was the option, written {choice['option']!r}, with the highest {score}."
    if "kl" in spec["record"]:
        where = "averaged over the generated tokens" if spec["kind"] == "generate" else "at the prompt's last position"
        yield f"The divergence is KL(clean ‖ edited) of the next token, in nats, {where}."


def _calibration(record: JobRecord) -> Iterator[str]:
    if record.search:
        yield f"We searched {len(record.search.settings):,} settings on a seeded part of the items."
    if record.confirmed is not None:
        yield "The setting was chosen on other items, from other clusters, and registered before these were run."


def describe_conditions(record: JobRecord) -> dict[str, str]:
    """Return what each condition with an edit did, as the words that follow its name. Doses go under the first."""
    texts = {}
    for _, (name, *doses) in groupby(record.spec.get("conditions", ()), as_written):
        if (condition := record.spec["conditions"][name])["edit"]:
            edits = ", and then ".join(_edit(edit, name, record) for edit in condition.get("edits", [condition]))
            also = f" It was also run at {'; '.join(_setting(dose, record) for dose in doses)}." * bool(doses)
            texts[name] = f"{edits}.{also}"
    return texts


def _edited(name: str, record: JobRecord) -> dict[str, Collection[int]]:
    return {model.model: model.provenance["layers"].get(name, ()) for model in record.models}


def layers_of(name: str, record: JobRecord) -> str:
    """Return words such as `layers 16-23` for a condition, or for a stage of a fit, a probe or an assessment."""
    return _by_model(_edited(name, record))


def _setting(name: str, record: JobRecord) -> str:
    setting = setting_of(name)
    is_a_band = any(names_layers(field) and re.search("[a-z%]", text) for field, text in setting.values)
    return f"{setting} ({layers_of(name, record)})" if is_a_band else str(setting)


def _edit(edit: Mapping[str, Any], name: str, record: JobRecord) -> str:
    text = _CONDITION.validate_python(edit).sentence()
    if not (layers := edit.get("layers")) and layers != 0:
        return text
    sweep, edited = layers if isinstance(layers, dict) else None, _edited(name, record)
    # A condition's layers are those of all its edits together.
    own = {
        model.model: set(_resolved(sweep["within"] if sweep else layers, model)) & {*edited[model.model]}
        for model in record.models
    }
    windows = f"each window of {sweep['window']} within " if sweep else ""
    return f"{text}, at {windows}{_by_model(own)}, on {_positions(edit['positions'])}"


def _resolved(layers: Any, model: ModelRecord) -> Collection[int]:
    depth = model.provenance["depth"]
    return resolve_layers(layers, depth, range(depth), "the model")


def _by_model(layers: Mapping[str, Collection[int]]) -> str:
    """Return words such as `layers 16-23`, with each model's numbers where they differ."""
    texts = {model: describe_layers(numbers) for model, numbers in layers.items()}
    word = "layer" if all(len(numbers) == 1 for numbers in layers.values()) else "layers"
    if len(set(texts.values())) == 1:
        return f"{word} {next(iter(texts.values()))}"
    return f"{word} {' and '.join(f'{text} of {model}' for model, text in texts.items())}"


def _positions(positions: Any) -> str:
    if isinstance(positions, dict) and "word" in positions:
        which = "each" if positions["occurrence"] == "all" else f"the {positions['occurrence']}"
        return f"{'every' if positions['token'] == 'all' else 'the last'} token of {which} {positions['word']}"
    if isinstance(positions, dict):
        tokens = {"-1": "the last token", "0": "the first token", ":": "every token"}
        index = _plain(positions["index"])
        return f"{tokens.get(index, f'the positions {index}')} of {_REGIONS[positions['in']]}"
    if (text := _plain(positions)) in ("last", "-1"):
        return "the last token of the prompt"
    if text in _REGIONS:
        return "every token" if text == "all" else f"every token of {_REGIONS[text]}"
    return f"the positions {text}" + " (negative ones count back from the prompt's end)" * ("-" in text)


def _plain(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _fit(record: JobRecord) -> Iterator[str]:
    if (spec := record.spec)["method"] == "template":
        yield (
            f"We fitted a template for each phrase at {layers_of('lens', record)}, on up to {spec['max_tokens']} "
            f"tokens before it, with a ridge of {spec.get('ridge') or DEFAULT_RIDGE:g}."
        )
        return
    method = {"j": "a J-lens", "r": "an R-lens", "jpp": "a J++ lens"}[spec["method"]]
    yield (
        f"We fitted {method} at {layers_of('lens', record)}, with the target block {spec['target']}, on up to "
        f"{spec['max_tokens']} tokens of each passage, skipping the first {spec['skip_first']}."
    )


def _assessment(record: JobRecord) -> Iterator[str]:
    spec = record.spec
    known = record.models[0].provenance["lenses"]
    yield f"The lenses were {', '.join(_file(lens['source']) for name, lens in known.items() if name != 'logit')}."
    yield f"We measured {_plain(spec['measures'])} at {layers_of('assessed', record)}, beside the logit lens."
    if "recall" in spec["measures"]:
        k, layers = spec["recall"]["k"], layers_of("recall", record)
        yield f"A word was recalled if it was in the top {k} at any of {layers}."
    if any(lens.get("method") == "template" for lens in known.values()):
        yield "Every lens ranked the template lens's phrases, and a lens of tokens went by their first tokens."


def _probe(record: JobRecord) -> Iterator[str]:
    spec = record.spec
    yield (
        f"At {layers_of('probe', record)}, the probe is the difference between the mean states of the two classes "
        f"of {spec['label']} on {_positions(spec['positions'])}, with {spec['held_out']:.0%} of each held out."
    )
