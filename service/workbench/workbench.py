"""`Workbench`. A try is planned as a job would be and runs on the same engine, so it gives a job's numbers."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...jobs.experiment.plan.readout_trials import reading_of
from ...schemas.errors import InputError, quote, suggest
from ...schemas.loading.spec_files import SpecSource
from ...schemas.runtime.trials import Generation, Trial
from ...schemas.spec.format_spec import FormatSpec, SamplingSpec
from ...storage.store import StorePath
from .. import api
from ..grid import grid_fields
from .scratch_files import ScratchFiles
from .tries import FORMAT, Prompts, Try, conditions_of, is_one, items_of, named_words, names_arms
from .try_results import GeneratedText, HiddenStates, NextTokenScores, Origin, SubmittedJobs, TriedGrid, TryResults
from .try_runner import TryRunner

_OF_WRITING = ("max_new_tokens", "stop", "sampling")
_KEYWORDS = ("template", "messages", "chat", "system", "prefill", "thinking", "trailing_space", *_OF_WRITING)


class Workbench:
    """A model and its lens, loaded once in this process, with no Ray.

    `model` and `lens` are as in a spec, and `store` as for `submit`. Further keywords are defaults for every try: a
    format's fields, such as `chat=False`, and `seed`. With `trust_code`, a function may be named as `file.py:name`.

    Each try takes a prompt or a list of them. A prompt is a text, or an item's fields with a `template`. `edit` is
    anything that a spec's condition can be, or several of those by name. One trial gives one result, and more a list.
    """

    def __init__(
        self,
        model: str | Path | Mapping[str, Any],
        lens: str | Path | Mapping[str, Any] | None = None,
        store: StorePath = None,
        *,
        trust_code: bool = False,
        **defaults: Any,
    ) -> None:
        self._store, self._defaults = store, _checked(defaults) | {"trust_code": trust_code}
        self._scratch, self._runner = ScratchFiles(), TryRunner(model, lens, store)
        _warn(self._runner.resources.checkpoint.warnings + self._runner.resources.lens.warnings, level=3)

    def generate(self, prompt: Prompts, edit: Any = None, **keywords: Any) -> Any:
        """Have the model write. A result has `text`, `token_ids`, `finish_reason` and `edit_share`."""

        def result(_: Trial, output: Generation, origin: Origin) -> GeneratedText:
            return GeneratedText(output.text, list(output.token_ids), output.finish_reason, output.edit_share, origin)

        return self._try({"kind": "generate"}, prompt, edit, keywords, result)

    def score(
        self,
        prompt: Prompts,
        candidates: Sequence[str] | Mapping[str, str] = (),
        edit: Any = None,
        *,
        continuations: Sequence[str] | Mapping[str, str] = (),
        top: int = 10,
        **keywords: Any,
    ) -> Any:
        """Score one-token words, and `continuations` of any length, as what comes next.

        A result has `logprob`, `rank` and `tokens` for each, and `kl` and `top` for the next token.
        """
        words, of_words = named_words(candidates, "candidate")
        longer, of_longer = named_words(continuations, "continuation", taken=words)
        if len({*(labels := [*of_words.values(), *of_longer.values()])}) < len(labels):
            raise InputError("a candidate and a continuation have the same name. Give them as mappings, named apart.")
        texts = self._runner.resources.words.texts
        if type(top) is not int or not 1 <= top <= len(texts):
            raise InputError(f"top: {quote(top)} is not a number from 1 to {len(texts):,}.")

        def result(trial: Trial, output: Generation, origin: Origin) -> NextTokenScores:
            scores = output.recordings.scores if output.recordings else None
            assert scores and output.recordings
            columns = scores.logprobs, scores.ranks, [*[1] * len(words), *map(len, trial.continuations)]
            logprob, rank, tokens = (dict(zip(labels, column, strict=True)) for column in columns)
            likeliest = [(texts[token], value) for token, value in scores.likeliest]
            return NextTokenScores(logprob, rank, output.recordings.kl, likeliest, output.edit_share, tokens, origin)  # type: ignore[arg-type]

        scored = {name: given for name, given in (("candidates", words), ("continuations", longer)) if given}
        return self._try({"kind": "score", **scored}, prompt, edit, keywords, result, top)

    def read(
        self,
        prompt: Prompts,
        edit: Any = None,
        track: Sequence[str] | Mapping[str, Any] = (),
        *,
        layers: Any = "all",
        top: int = 5,
        vocabulary: str = "words",
        **keywords: Any,
    ) -> Any:
        """Read the lens at each position. A result is a `Reader`'s grid. `track` is some words, or as in a spec."""
        written, given = named_words(track or (), "word")
        readout = {"layers": layers, "top": top, "vocabulary": vocabulary, "track": written}
        resources = self._runner.resources

        def result(trial: Trial, output: Generation, origin: Origin) -> TriedGrid:
            assert output.recordings
            planned, readings = self._runner.plan.readouts[trial.item, FORMAT], output.recordings.readings
            words, projected = [given[name] for name in planned.concepts], _by_layer(readings, "projections")
            grid = grid_fields(trial.prompt_ids, readings, words, resources.words.texts, resources.lens.phrases)
            projections = {
                given[name]: {layer: values[:, n].tolist() for layer, values in projected.items()}
                for n, name in enumerate(planned.probes)
            }
            return TriedGrid(*grid, list(resources.lens.warnings), projections, origin=origin)

        return self._try({"kind": "read", "readout": readout}, prompt, edit, keywords, result)

    def activations(
        self, prompt: Prompts, layers: Any, edit: Any = None, *, positions: Any = "all", **keywords: Any
    ) -> Any:
        """Return the prompt's hidden states after any edit. A result has a `[positions, d]` tensor by layer."""
        texts = self._runner.resources.words.texts

        def result(trial: Trial, output: Generation, origin: Origin) -> HiddenStates:
            assert output.recordings
            states = _by_layer(readings := output.recordings.readings, "states")
            at = next(iter(_by_layer(readings, "positions").values())).tolist()
            tensors = {layer: torch.from_numpy(array) for layer, array in states.items()}
            return HiddenStates(tensors, at, [texts[trial.prompt_ids[position]] for position in at], origin)

        stored = {"layers": layers, "positions": positions}
        return self._try({"kind": "read", "activations": stored}, prompt, edit, keywords, result)

    def submit(self, spec: SpecSource, *, trust_code: bool | None = None, **options: Any) -> SubmittedJobs:
        """Run a spec here, with the rows and fingerprints that `jsvc submit` gives, which can resume or extend it.

        A mapping may leave out the workbench's model and lens, list its `items`, and hold tensors as `vectors`.
        `options` are those of the function `submit`, such as `limit`.
        """
        return SubmittedJobs(self._run_here(api.submit, spec, trust_code, options))

    def calibrate(self, spec: SpecSource, *, trust_code: bool | None = None, **options: Any) -> SubmittedJobs:
        """Run the function `calibrate` here, on a spec as `submit` takes it. Return the records of its jobs."""
        result = self._run_here(api.calibrate, spec, trust_code, options)
        return SubmittedJobs(filter(None, (result.search, result.confirmation)))

    def _run_here(self, call: Callable[..., Any], spec: SpecSource, trust_code: bool | None, options: Any) -> Any:
        if not isinstance(spec, str | Path):
            spec = [self._completed(job) for job in ([spec] if isinstance(spec, Mapping) else spec)]
        trusted = self._defaults["trust_code"] if trust_code is None else trust_code
        options = {"store": self._store, "address": ""} | options
        return call(spec, runner=self._runner.lend(), trust_code=trusted, **options)

    def close(self) -> None:
        """Free the model. The next try would load it again."""
        self._runner.lend().close()

    def _completed(self, job: Any) -> Any:
        if not isinstance(job, Mapping):
            return job
        written = self._runner.written
        has_another = job.keys() & {"models", "like"} or job.get("model", written["model"]) != written["model"]
        ours = {} if has_another else dict(written)
        if job.get("kind") not in ("generate", "score", "read"):
            ours.pop("lens", None)
        return self._scratch.in_place_of_values(ours | dict(job))

    def _described(
        self, fields: dict[str, Any], prompts: Prompts, edit: Any, keywords: Mapping[str, Any]
    ) -> tuple[Try, bool]:
        """Return a call's arguments as a try, and whether the functions that it names are trusted."""
        writes = fields["kind"] == "generate"
        form = {name: value for name, value in self._defaults.items() if writes or name not in _OF_WRITING}
        form |= _checked(keywords)
        trusted, seed = form.pop("trust_code"), {"seed": form.pop("seed")} if "seed" in form else {}
        form = form if form.keys() & {"template", "messages"} else {"template": "{text}"} | form
        conditions, arms = conditions_of(edit)
        written = {"kind": fields["kind"], **self._runner.written, **seed, "formats": {FORMAT: form}, **fields}
        spec = self._scratch.in_place_of_values(written | {"conditions": conditions})
        return Try(spec, items_of(prompts), arms, Path.cwd(), self._scratch), trusted

    def _try(
        self,
        fields: dict[str, Any],
        prompts: Prompts,
        edit: Any,
        keywords: Mapping[str, Any],
        result: Callable[[Trial, Generation, Origin], Any],
        top: int = 0,
    ) -> Any:
        """Run a try of the kind that `fields` gives, and return `result` of each trial."""
        tried, trusted = self._described(fields, prompts, edit, keywords)

        def finished(trial: Trial) -> Trial | None:
            if fields["kind"] == "read":
                return reading_of(trial, self._runner.plan.readouts[trial.item, FORMAT])
            return replace(trial, likeliest=top, kl=True) if top else trial

        results: TryResults[Any] = TryResults()
        results.of_one_prompt = is_one(prompts)
        is_a_text = tried.spec["formats"][FORMAT].get("template") == "{text}"
        for trial, output in self._runner.run(tried, trusted, finished):
            whole = self._runner.plan.prompts[trial.item, FORMAT].text
            prompt = str(tried.items[int(trial.item)].fields["text"]) if is_a_text else whole
            results.append(result(trial, output, Origin(trial.key, prompt, tried)))
        _warn(self._runner.plan.warnings, level=4)
        return results[0] if len(results) == 1 and results.of_one_prompt and not names_arms(edit) else results


def _checked(keywords: Mapping[str, Any]) -> dict[str, Any]:
    for name in keywords.keys() - {*_KEYWORDS, "seed", "trust_code"}:
        advice = "Use `submit` for that." if name in FormatSpec.model_fields else suggest(name, [*_KEYWORDS, "seed"])
        if name in SamplingSpec.model_fields:
            advice = f"Write sampling={{{name!r}: ...}}."
        raise InputError(f"a try takes no keyword {quote(name)}. {advice}")
    return dict(keywords)


def _by_layer(readings: Sequence[Any], column: str) -> dict[int, Any]:
    """Join the pieces in which a long prompt was read."""
    layers = sorted({reading.layer for reading in readings})
    return {n: np.concatenate([getattr(reading, column) for reading in readings if reading.layer == n]) for n in layers}


def _warn(messages: Sequence[str], level: int) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=level)
