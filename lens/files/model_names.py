"""What two names of models say about whether a lens of the one suits the other.

Tools record a Hub id, its last part alone, a short name of their own, or the folder that they loaded.
"""

import re
from typing import Literal

Relation = Literal["same", "related", "unknown", "other"]

NAMES_NO_MODEL = (
    "does not say which model it was fitted on, so it passes on any model of its width. "
    "Record the model with `jsvc lens convert --fitted-on`."
)

_IN_THE_HUB_CACHE = re.compile(r"models--([^/]+?)--([^/]+)/snapshots/[^/]+$")
_SPELLINGS = {r"^gpt2-small$": "gpt2", r"^meta-(?=llama)": "", r"-instruct\b": "-it", r"-pt\b": "-base"}
# What tells a model from its instruct twin, or from a copy in another precision or format.
_VARIANT = re.compile(
    r"-(base|it|chat|hf|mlx|gguf|awq|gptq|dwq|qat|bnb|unsloth|quantized|\d+-?bits?|(bf|fp|mxfp|nvfp|nf|int|q)\d+)(?=-|$)"
)


def compare_models(one: str, other: str) -> Relation:
    """Return how two models are related, going by their names.

    `related` are a base model and its instruct twin, a quantised copy, and one name under two owners. `unknown` is
    where the names differ but one is a folder's, which may hold any model.
    """
    (place, name), (other_place, other_name) = _split(one), _split(other)
    folders = [_is_folder(place), _is_folder(other_place)]
    if _letters(name) == _letters(other_name):
        if place == other_place or not (place and other_place) or sum(folders) == 1:
            return "same"
        return "unknown" if all(folders) else "related"
    if _letters(_VARIANT.sub("", name)) == _letters(_VARIANT.sub("", other_name)):
        return "related"
    return "unknown" if any(folders) else "other"


def _split(model: str) -> tuple[str, str]:
    """Return the owner or the parent folder with its slash, and the last part in one spelling."""
    model = model.strip().replace("\\", "/").rstrip("/").removeprefix("https://huggingface.co/")
    if cached := _IN_THE_HUB_CACHE.search(model):
        model = f"{cached[1]}/{cached[2]}"
    owner, slash, name = model.rpartition("/")
    name = name.lower().replace("_", "-")
    for spelling, usual in _SPELLINGS.items():
        name = re.sub(spelling, usual, name)
    place = owner + slash
    return place if _is_folder(place) else place.lower(), name


def _is_folder(place: str) -> bool:
    return bool(place) and not re.fullmatch(r"\w[\w.-]*/", place)


def _letters(name: str) -> str:
    """Drop the hyphens, but for those that keep two numbers apart."""
    return re.sub(r"(?<!\d)-|-(?!\d)", "", name)
