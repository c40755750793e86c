"""A methods paragraph, made from the resolved spec and the provenance, for a paper to start from."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import PurePath
from typing import Any

from pydantic import TypeAdapter

from ...schemas.fields.doses import as_written, setting_of
from ...schemas.fields.layers import describe_layers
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


def methods(record: JobRecord) -> str:
    """Return a job's methods paragraph."""
    spec = record.spec
    version = next((v for model in record.models if (v := model.provenance.get("versions", {}).get("jsvc"))), "")
    models = "; ".join(_model(model, spec) for model in record.models)
    sentences = [f"We ran {models}, with {f'jsvc {version}'.strip()}.", *_items(record)]
    sentences += {"fit": _fit, "assess": _assessment, "probe": _probe}.get(record.kind, _experiment)(record)
    return " ".join(sentences)


def _model(model: ModelRecord, spec: Mapping[str, Any]) -> str:
    known, lens = model.provenance, model.provenance.get("lens", {})
    text = f"{model.model} (revision {known['model_revision'][:8]}, {known['dtype']})"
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


def _origin(items: Mapping[str, Any]) -> str:
    return next(source.phrase(items) for source in SOURCES if items.get(source.key))


def _items(record: JobRecord) -> Iterator[str]:
    """Yield the sentences on where the items came from, and how many the filters dropped."""
    items = record.spec["items"]
    where = f", where {items['where']}" if items["where"] else ""
    if record.kind != "assess":
        yield f"The {record.models[0].items:,} items came from {_origin(items)}{where}."
        if items.get("occurrences"):
            yield "Each is the text before one occurrence of a phrase."
        for name, sql in items.get("derive", {}).items():
            yield f"The field {name} was derived as {sql}."
        if options := items.get("options"):
            yield f"The options in {', '.join(options['of'])} were lettered from A, in their order."
    for model in record.models:
        if drops := ", ".join(f"{count:,} by {rule}" for rule, count in model.drops.items() if count):
            yield f"Filters dropped {drops}" + f", for {model.model}" * (len(record.models) > 1) + "."


def _experiment(record: JobRecord) -> Iterator[str]:
    spec = record.spec
    for name, form in spec["formats"].items():
        text = f"The format {name} gave {'a chat prompt' if form['chat'] else 'plain text'}"
        text += {True: " with thinking", False: " without thinking", None: ""}[form["thinking"]]
        if record.kind == "generate":
            sampled = "sampled at temperature {temperature:g}, top-p {top_p:g}, {samples} an item"
            decoding = sampled.format(**form["sampling"]) if form["sampling"] else "decoded greedily"
            text += f", {decoding}, for up to {form['max_new_tokens']} tokens"
        yield f"{text}."
    for _, (name, *doses) in groupby(spec["conditions"], as_written):
        if (condition := spec["conditions"][name])["edit"]:
            edits = (_edit(edit, name, record, "edits" in condition) for edit in condition.get("edits", [condition]))
            yield f"The condition {name} {', and then '.join(edits)}."
        if doses:
            yield f"It was also run at {'; '.join(str(setting_of(dose)) for dose in doses)}."
    yield from _measures(spec)
    yield from _calibration(record)
    if readout := spec["readout"]:
        yield f"The lens was read at layers {_plain(readout['layers'])} and positions {_plain(readout['positions'])}."
    if stored := spec.get("activations"):
        yield f"States were stored at layers {_plain(stored['layers'])} and positions {_plain(stored['positions'])}."
    for name, metric in spec["metrics"].items():
        if isinstance(metric, dict) and "function" in metric:
            yield f"The metric {name} was worked out by the function {Function(metric['function']).short}."
        elif isinstance(metric, dict):
            yield f"The metric {name} took its labels from {_origin(metric['labels'])}."
    if (grade := spec.get("grade")) and "function" in grade:
        yield grader_for(GradeSpec(**grade)).method
    elif grade:
        yield f"Final answers were graded by the rule '{grade['by']}'; a reply without one counted as wrong."
        is_current = all(model.provenance.get("grader_version") == GRADER_VERSION for model in record.models)
        yield grader_for(GradeSpec(**grade)).method if is_current else "An earlier version of jsvc's graders did so."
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


def _edit(edit: Mapping[str, Any], name: str, record: JobRecord, in_a_list: bool) -> str:
    text = _CONDITION.validate_python(edit).sentence()
    if not (layers := edit.get("layers")) and layers != 0:
        return text
    resolved = {describe_layers(model.provenance["layers"].get(name, ())) for model in record.models}
    where = f"layers {resolved.pop() if len(resolved) == 1 and not in_a_list else _plain(layers)}"
    where = f"each window of {layers['window']} layers" if isinstance(layers, dict) else where
    return f"{text}, at {where} (positions: {_plain(edit['positions'])})"


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {entry}" for key, entry in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _fit(record: JobRecord) -> Iterator[str]:
    if (spec := record.spec)["method"] == "template":
        yield (
            f"We fitted a template for each phrase at layers {_layers(record, 'lens')}, on up to {spec['max_tokens']} "
            f"tokens before it, with a ridge of {spec.get('ridge') or DEFAULT_RIDGE:g}."
        )
        return
    method = {"j": "a J-lens", "r": "an R-lens", "jpp": "a J++ lens"}[spec["method"]]
    yield (
        f"We fitted {method} at layers {_layers(record, 'lens')}, with the target block {spec['target']}, on up to "
        f"{spec['max_tokens']} tokens of each passage, skipping the first {spec['skip_first']}."
    )


def _assessment(record: JobRecord) -> Iterator[str]:
    spec = record.spec
    known = record.models[0].provenance["lenses"]
    yield f"The lenses were {', '.join(_file(lens['source']) for name, lens in known.items() if name != 'logit')}."
    yield f"We measured {_plain(spec['measures'])} at layers {_layers(record, 'assessed')}, beside the logit lens."
    if "recall" in spec["measures"]:
        k, layers = spec["recall"]["k"], _layers(record, "recall")
        yield f"A word was recalled if it was in the top {k} at any of layers {layers}."
    if any(lens.get("method") == "template" for lens in known.values()):
        yield "Every lens ranked the template lens's phrases, and a lens of tokens went by their first tokens."


def _probe(record: JobRecord) -> Iterator[str]:
    spec = record.spec
    yield (
        f"At layers {_layers(record, 'probe')}, the probe is the difference between the mean states of the two classes "
        f"of {spec['label']} (positions: {_plain(spec['positions'])}), with {spec['held_out']:.0%} of each held out."
    )


def _layers(record: JobRecord, name: str) -> str:
    return " and ".join(dict.fromkeys(describe_layers(model.provenance["layers"][name]) for model in record.models))
