"""The rows of a JSON or JSON Lines file."""

from collections.abc import Iterator
from typing import Any

from ....schemas.errors import InputError, about, quote, suggest
from ....schemas.fields.field_paths import value_at
from ....schemas.loading.documents import parse_json


def numbered_lines(text: str) -> Iterator[tuple[str, str]]:
    """Yield each line that is not blank, after its place."""
    # Not `splitlines`, which also splits at characters that JSON allows inside a string.
    return ((f"line {number}", line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def json_rows(text: str, suffix: str, under: str | None) -> dict[str, dict[str, Any]]:
    """Return a file's rows by their place. An item that is a string becomes the field `text`."""
    try:
        rows = _json_list(text, under) if suffix == ".json" else _json_lines(text)
    except InputError as error:
        hint = " A .json file holds one list of items, and a .jsonl file one item a line."
        raise InputError(f"{error}{hint if 'not valid JSON' in str(error) else ''}") from None
    for place, row in rows.items():
        if not isinstance(row, str | dict):
            raise InputError(f"{place}: an item is an object or a string, not {quote(row)}.")
    return {place: {"text": row} if isinstance(row, str) else row for place, row in rows.items()}


def _json_lines(text: str) -> dict[str, Any]:
    rows = {}
    for place, line in numbered_lines(text):
        with about(place):
            rows[place] = parse_json(line)
    return rows


def _json_list(text: str, under: str | None) -> dict[str, Any]:
    parsed = parse_json(text)
    if under:
        with about("under"):
            if not isinstance(parsed, dict):
                raise InputError("the file holds no object. Remove 'under'.")
            if not isinstance(parsed := value_at(parsed, under), list):
                raise InputError(f"{quote(under)} holds {quote(parsed)}, not a list of items. Name the list.")
    elif isinstance(parsed, dict):
        parsed = parsed["items"] if isinstance(parsed.get("items"), list) else _only_list(parsed)
    if not isinstance(parsed, list):
        raise InputError("it must hold a list of items, or an object with such a list. Name a deeper one with 'under'.")
    return {f"item {number}": row for number, row in enumerate(parsed)}


def _only_list(parsed: dict[str, Any]) -> list[Any] | None:
    """Return an object's one list of items. Lists of keywords or the like may stand beside one of objects."""
    lists = {name: value for name, value in parsed.items() if isinstance(value, list) and value}
    lists = {name: value for name, value in lists.items() if any(isinstance(row, dict) for row in value)} or lists
    if len(lists) > 1:
        raise InputError(
            f"it has several lists, so say with 'under' which is the list of items. {suggest('', lists)} "
            "If they are a table's columns, save it with one object for each row."
        )
    return next(iter(lists.values()), None)
