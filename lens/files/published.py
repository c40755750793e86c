"""The published lenses, in `published.jsonl`. Of several for one model and method, the first is the default.

The paths come from Neuronpedia's card, and their makers' and users' code.
None of the files has been opened with jsvc.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from ...schemas.errors import InputError, quote


@dataclass(frozen=True)
class Published:
    model: str
    """What it was fitted on."""
    method: str
    source: str
    prompts: int | None
    target: str | None
    by: str


PUBLISHED = [Published(**json.loads(line)) for line in Path(__file__).with_suffix(".jsonl").read_text().splitlines()]

# The Hub still answers to these older ids.
_RENAMED = {"gpt2": "openai-community/gpt2"}


def _canonical(model: str) -> str:
    return _RENAMED.get(model, model).lower().replace("/meta-llama-3.1", "/llama-3.1")


def same_model(one: str, other: str) -> bool:
    return _canonical(one) == _canonical(other)


def lenses_for(model: str) -> list[Published]:
    """Those fitted on this model, and then those fitted on its base or instruct twin."""

    def stem(name: str) -> str:
        return re.sub(r"-(base|pt|it|instruct)$", "", _canonical(name))

    related = [each for each in PUBLISHED if stem(each.model) == stem(model)]
    return sorted(related, key=lambda each: not same_model(each.model, model))


def choose(model: str, method: str) -> Published:
    related = lenses_for(model)
    if chosen := next((each for each in related if each.method == method), None):
        return chosen
    others = " or ".join(dict.fromkeys(f"published:{each.method}" for each in related))
    raise InputError(
        f"no published {quote(method)} lens is known for {quote(model)}. Fit one with `kind: fit`, or "
        + (f"use {others}." if others else "name a source from `jsvc lens list`.")
    )


def recognise(source: str) -> Published | None:
    """By its path on the Hub at any revision, or by the name of a downloaded file where that includes the model's."""
    for each in PUBLISHED:
        path = each.source.partition("@")[0]
        if source.partition("@")[0] == path or Path(source).name == Path(path).name != "lens.pt":
            return each
    return None
