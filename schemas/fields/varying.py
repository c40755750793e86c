"""Writes out `{vary: [...]}`: a spec's conditions, before they are validated, become one for each setting."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from ..errors import InputError, about, quote
from .doses import Setting, names_layers, paired

MOST_SETTINGS = 1000

_Path = tuple[str | int, ...]
_Members = list[tuple[Setting, Any]]


def one_for_each_setting(conditions: Any) -> Any:
    """Return the conditions with each that varies something, or is `of` one that does, at all its settings."""
    if not isinstance(conditions, Mapping):
        return conditions
    known: dict[str, _Members] = {}

    def members(name: str) -> _Members:
        if name not in known:
            known[name] = [(Setting(), conditions[name])]  # Where `of` goes in a circle, which validation refuses.
            treatments = {path: of for path, of in _treatments(conditions[name]) if of in conditions}
            followed = {
                path: [(setting, setting.name(of)) for setting, _ in members(of)] for path, of in treatments.items()
            }
            with about(name):
                known[name] = _at_each_setting(conditions[name], followed)
        return known[name]

    return {setting.name(name): condition for name in conditions for setting, condition in members(name)}


def _at_each_setting(condition: Any, followed: Mapping[_Path, _Members]) -> _Members:
    """Return a condition at each setting. `followed` has the names that each of its `of` may take."""
    varied, ways = dict(_varied(condition, ())), paired(followed.values())
    if not ways:
        raise InputError("the conditions that it is 'of' have no setting in common. Vary them over the same values.")
    inherited = {field for setting, _ in ways[0] for field, _ in setting.values}
    if not varied and not inherited:
        return [(Setting(), condition)]
    if (count := len(ways) * math.prod(map(len, varied.values()))) > MOST_SETTINGS:
        raise InputError(f"it has {count:,} settings, and the limit is {MOST_SETTINGS:,}. Vary fewer values.")
    short = [_field(path, whole=False) for path in varied]
    fields = [
        _field(path, short.count(name) > 1 or name in inherited) for path, name in zip(varied, short, strict=True)
    ]
    members = []
    for way, *chosen in product(ways, *(values.items() for values in varied.values())):
        pairs = [pair for setting, _ in way for pair in setting.values]  # type: ignore[misc]
        pairs += [(field, text) for field, (text, _) in zip(fields, chosen, strict=True)]
        written = condition
        for path, (_, value) in zip([*followed, *varied], [*way, *chosen], strict=True):
            written = _with(written, path, value)
        members.append((Setting.of(pairs), written))
    return members


def _treatments(condition: Any) -> Iterator[tuple[_Path, str]]:
    """Yield each `of` in a condition, with its path."""
    if isinstance(condition, list):
        yield from (((n, *path), of) for n, part in enumerate(condition) for path, of in _treatments(part))
    elif isinstance(condition, dict) and condition.get("edit") == "several":
        yield from ((("edits", *path), of) for path, of in _treatments(condition.get("edits")))
    elif isinstance(condition, dict) and isinstance(condition.get("of"), str):
        yield ("of",), condition["of"]


def _varied(section: Any, path: _Path) -> Iterator[tuple[_Path, dict[str, Any]]]:
    """Yield the path of each `{vary: [...]}` in a section, with its values by their text."""
    if isinstance(section, dict) and "vary" in section:
        with about(".".join(map(str, (*path, "vary")))):
            yield path, _values(section, path)
    elif isinstance(section, dict | list):
        for key, inner in section.items() if isinstance(section, dict) else enumerate(section):
            yield from _varied(inner, (*path, key))


def _values(section: dict[str, Any], path: _Path) -> dict[str, Any]:
    given = section["vary"]
    values = given.tolist() if hasattr(given, "tolist") else given
    if "edit" in section or not any(isinstance(key, str) for key in path):
        raise InputError("it stands in place of one number of an edit, as in 'strength: {vary: [0.5, 1, 2]}'.")
    if len(section) > 1 or not isinstance(values, list | tuple | range) or not values:
        raise InputError(f"{quote(section)} won't do. Write a list of values alone, as in {{vary: [1, 2, 4]}}.")
    if path[-1] == "seeds":
        raise InputError("each of a control's 'seeds' is a trial already. Give their number, or a list of them.")
    by_text = {_text(value, names_layers(str(path[-1]))): value for value in values}
    if len(by_text) < len(values):
        raise InputError(f"{quote(values)} has a value twice.")
    return by_text


def _text(value: Any, of_layers: bool) -> str:
    """Return a value as it stands in a condition's name, where 1 and 1.0 are the same."""
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300:
        return repr(float(value) + 0.0).removesuffix(".0")
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value).replace(" ", "")
    if of_layers and isinstance(value, str | list) and re.fullmatch(r"[\w%.,-]+", text):
        return text
    if of_layers:
        raise InputError(f"{quote(value)} names no layers. Write a band such as medium, a range, a layer or a list.")
    raise InputError(
        f"{quote(value)} is no number. Only numbers and 'layers' can be varied; write a condition for each."
    )


def _field(path: _Path, whole: bool) -> str:
    """Return what a varied field is called in a setting: its own key, or its whole path where that is ambiguous."""
    last = max(n for n, key in enumerate(path) if isinstance(key, str))
    return ".".join(re.sub(r"\W", "_", str(key)) for key in (path if whole else path[last:]))


def _with(section: Any, path: _Path, value: Any) -> Any:
    """Return a copy of a section with a value at a path. The section itself may be shared, through a YAML alias."""
    if not path:
        return value
    copy = section.copy()
    copy[path[0]] = _with(section[path[0]], path[1:], value)
    return copy
