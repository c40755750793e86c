"""Paths into an item's fields, such as `question.choices[0].text`, wherever a spec names a field."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from ..errors import InputError, MissingField, quote, suggest

_STEP = re.compile(
    r"""\.(?P<key>[^.\[\]]+)|\[\s*(?P<index>-?[0-9]{1,9})\s*\]|\[(?P<quote>['"]?)(?P<inner>[^\]]+?)(?P=quote)\]"""
)


def field_name(name: str, names: Collection[str]) -> str:
    """Return the field that a spec means: the one so named, or else the only one that differs in case alone."""
    if name in names:
        return name
    alike = [other for other in names if other.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else name


def split_path(path: str, names: Collection[str]) -> tuple[str, str] | None:
    """Return the field among `names` at which a path starts and the steps after it, or None if there is none.

    The longest name wins, so a field that is named `a.b` comes before the key `b` of a field `a`.
    """
    for end in reversed([mark.start() for mark in re.finditer(r"[.\[]|\Z", path)]):
        if (name := field_name(path[:end], names)) in names:
            return name, path[end:]
    return None


def value_at(fields: Mapping[str, Any], path: str) -> Any:
    """Return the value of a field, or of a path into one. Refuse a path that leads nowhere."""
    if not (start := split_path(path, fields)):
        raise MissingField(f"there is no field {quote(path)}. {suggest(path, fields)}", path)
    reached, rest = start
    value = fields[reached]
    while rest:
        if not (step := _STEP.match(rest)):
            raise InputError(f"{quote(path)} is not a path. Write .key for a key, and [0] for a list's first entry.")
        if isinstance(value, dict):
            key = field_name(step["key"] or step["index"] or step["inner"], value)
            fault = None if key in value else f"has no key {quote(key)}. {suggest(key, value)}"
        elif isinstance(value, list):
            fits = step["index"] and -len(value) <= int(step["index"]) < len(value)
            fault = None if fits else f"is a list of {len(value)}. Name an entry by its number from 0, as in [0]."
        else:
            fault = f"holds {quote(value)}, which is neither an object nor a list."
        if fault:
            raise InputError(f"{quote(path)} leads nowhere: {quote(reached)} {fault}")
        value = value[key] if isinstance(value, dict) else value[int(step["index"])]
        reached, rest = reached + step[0], rest[step.end() :]
    return value
