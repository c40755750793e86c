"""A try: some prompts under some edits, as the spec and the items that a job would have."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...prompts.items import Item
from ...schemas.errors import InputError, quote
from ...schemas.fields.templates import ItemFields
from ...schemas.functions.function_spec import CallSpec
from .scratch_files import ScratchFiles, as_json_lines, rows_of

FORMAT = "prompt"
"""The name of a try's one format."""

Prompts = str | Mapping[str, Any] | Iterable[str | Mapping[str, Any]]
"""A text, or an item's fields, or a list of either."""


@dataclass(frozen=True)
class Try:
    """What was asked of a workbench. Each result keeps it, so that it can be written out as a spec."""

    spec: dict[str, Any]
    """As a spec file would have it, without `name` and `items`."""
    items: list[Item]
    arms: list[str]
    """The conditions that were asked for. The spec may have others, which those are `of`."""
    folder: Path
    """Where its relative paths start."""
    scratch: ScratchFiles
    calls: dict[str, CallSpec] = field(default_factory=dict)
    """Its functions as they were when it ran, by their path in the spec."""


def is_one(prompts: Any) -> bool:
    """Say whether this is one prompt, as a data frame's row is and its column is not."""
    is_a_row = getattr(prompts, "ndim", 0) == 1 and hasattr(prompts, "keys") and prompts.index.inferred_type == "string"
    return is_a_row or isinstance(prompts, str | Mapping) or not isinstance(prompts, Iterable)


def items_of(prompts: Any) -> list[Item]:
    """Return prompts as items, with the ids that a file's rows would have."""
    listed = [dict(prompts) if hasattr(prompts, "keys") else prompts] if is_one(prompts) else rows_of(prompts)
    if not listed:
        raise InputError("there is no prompt.")
    for prompt in (prompt for prompt in listed if not isinstance(prompt, str | Mapping)):
        raise InputError(f"a prompt is a text, or a mapping of an item's fields, and not {quote(prompt)}.")
    if all(isinstance(prompt, Mapping) and prompt.keys() == {"role", "content"} for prompt in listed):
        raise InputError("these are the turns of one conversation. Give them as messages=, with the prompt {}.")
    lines = as_json_lines([{"text": prompt} if isinstance(prompt, str) else dict(prompt) for prompt in listed])
    rows = list(map(json.loads, lines.split("\n")[:-1]))
    names = {name for row in rows for name in row}
    return [Item(str(number), ItemFields(row, names)) for number, row in enumerate(rows)]


def names_arms(edit: Any) -> bool:
    """Say whether an argument `edit` is several conditions by name. An edit that lacks its key `edit` is not."""
    if not isinstance(edit, Mapping) or not edit or ("edit" in edit and isinstance(edit["edit"], str | None)):
        return False
    return all(inner is None or callable(inner) or isinstance(inner, Mapping | list | tuple) for inner in edit.values())


def conditions_of(edit: Any) -> tuple[dict[str, Any], list[str]]:
    """Return a spec's `conditions` for an argument `edit`, and the names of those that it asks for.

    It is one condition, or a mapping of several by name. An `of` may hold its condition in place of a name.
    """
    asked = dict(edit) if names_arms(edit) else {"clean": {}} if edit is None or edit == {} else {"edited": edit}
    conditions = dict(asked)

    def written(part: Any) -> Any:
        if isinstance(part, list | tuple):
            return list(map(written, part))
        if not isinstance(part, Mapping) or isinstance(part.get("of", ""), str):
            return {} if part is None else part
        if not (of := next((other for other in asked if asked[other] is part["of"]), None)):
            of = unused_name("treatment", conditions)
            asked[of] = conditions[of] = part["of"]
            conditions[of] = written(part["of"])
        return {**part, "of": of}

    arms = list(asked)
    for name in arms:
        conditions[name] = written(asked[name])
    return conditions, arms


def named_words(words: Any, what: str, taken: Iterable[str] = ()) -> tuple[dict[str, Any], dict[str, str]]:
    """Return candidates or tracked words under names that a spec allows, and by those names as they were given."""
    if not isinstance(words, Iterable):
        raise InputError(f"{quote(words)} is no {what}, nor a list of them. Is an argument out of place?")
    pairs = (
        words.items()
        if isinstance(words, Mapping)
        else [(w, w) for w in ([words] if isinstance(words, str) else words)]
    )
    written, given = dict[str, Any](), dict[str, str]()
    for label, word in dict(pairs).items():
        name = unused_name("_".join(re.findall(r"\w+", str(label))) or what, dict.fromkeys(taken) | written)
        written[name], given[name] = str(word) if type(word) is int else word, label
    return written, given


def unused_name(name: str, taken: Mapping[str, Any]) -> str:
    """Return the name, with a number if it is taken."""
    names = (name if n == 1 else f"{name}{n}" for n in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)
