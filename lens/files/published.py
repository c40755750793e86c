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
    """One published lens: its model and method, where it is, how it was fitted, and by whom."""

    model: str
    """The Hub id of the model that it was fitted on."""
    method: str
    source: str
    prompts: int | None
    target: str | None
    by: str


PUBLISHED = [Published(**json.loads(line)) for line in Path(__file__).with_suffix(".jsonl").read_text().splitlines()]

# The Hub still answers to these older ids.
_RENAMED = {"gpt2": "openai-community/gpt2"}


def _hub_id(model: str) -> str:
    """Return a Hub id in one spelling. Choosing a lens needs the very id, so this is stricter than `compare_models`."""
    return _RENAMED.get(model, model).lower().replace("/meta-llama-3.1", "/llama-3.1")


def lenses_for(model: str) -> list[Published]:
    """Return the lenses fitted on this model, and then those fitted on its base or instruct twin."""

    def stem(name: str) -> str:
        return re.sub(r"-(base|pt|it|instruct)$", "", _hub_id(name))

    related = [lens for lens in PUBLISHED if stem(lens.model) == stem(model)]
    return sorted(related, key=lambda lens: _hub_id(lens.model) != _hub_id(model))


def choose(model: str, method: str) -> Published:
    """Return the lens that `published:METHOD` means for a model, or refuse if there is none."""
    related = lenses_for(model)
    if chosen := next((lens for lens in related if lens.method == method), None):
        return chosen
    others = " or ".join(dict.fromkeys(f"published:{lens.method}" for lens in related))
    raise InputError(
        f"no published {quote(method)} lens is known for {quote(model)}. Fit one with `kind: fit`, or "
        + (f"use {others}." if others else "name a source from `jsvc lens list`.")
    )


def recognise(source: str) -> Published | None:
    """Return the published lens that a source names, if any.

    It goes by the path on the Hub at any revision, or by the name of a downloaded file where that includes the model's.
    """
    for lens in PUBLISHED:
        path = lens.source.partition("@")[0]
        if source.partition("@")[0] == path or Path(source).name == Path(path).name != "lens.pt":
            return lens
    return None
