"""Fills templates in with an item's fields. Each is replaced once, so an item's text is never read as a template."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ..errors import InputError, MissingField, quote
from .field_paths import split_path, value_at
from .template_syntax import parse_template, stays_text, stray_paths


class ItemFields(dict[str, Any]):
    """An item's fields, with the names of those that other items of its source have.

    Where only some items have `a`, `{a.b}` is thus an error for the rest, and not text in their prompts.
    """

    def __init__(self, fields: Mapping[str, Any], source_names: Collection[str] = ()) -> None:
        super().__init__(fields)
        self.source_names = source_names


def field_text(fields: dict[str, Any], name: str) -> str:
    """Return a field, or a path into one, as text for a prompt or an id. A gap is an error, not the word 'None'."""
    return as_text(value_at(fields, name), name)


def as_text(value: Any, name: str) -> str:
    """Return text as it is, and a number or a truth value as JSON writes it. `name` is the field's, for the error."""
    if value is None or isinstance(value, list | dict) or value != value:
        remedy = ""
        if value and isinstance(value, list):
            remedy = f" Name an entry, as in {name}[0], or make text of it with items.options or items.derive."
        elif value and isinstance(value, dict):
            remedy = f" Name a key, as in {quote(f'{name}.{next(iter(value))}')}."
        raise InputError(f"the field {quote(name)} holds {quote(value)}, not text or a number.{remedy}")
    return value if isinstance(value, str) else json.dumps(value)


def render(template: str, fields: dict[str, Any]) -> str:
    """Return the template's text, with each field or path replaced by the item's value."""
    return "".join(_filled(text, fields) if in_braces else text for text, in_braces in parse_template(template))


def _filled(path: str, fields: dict[str, Any]) -> str:
    if not stays_text(path, fields):
        return field_text(fields, path)
    if isinstance(fields, ItemFields) and (start := split_path(path, fields.source_names)):
        raise MissingField(
            f"there is no field {quote(start[0])} for {quote(path)}, though other items have it. "
            "Add it, or leave such items out with 'where'.",
            start[0],
        )
    return f"{{{path}}}"


def require_fields(templates: Any, items_fields: Iterable[Mapping[str, Any]]) -> None:
    """Raise `MissingField` for a path that starts at no item's field, so that what is `optional` is skipped for it."""
    if stray := stray_paths(templates, {name for fields in items_fields for name in fields}):
        raise MissingField(f"there is no field {quote(stray[0])}.", stray[0])


def list_in(template: str, fields: dict[str, Any]) -> list[Any] | None:
    """Return the list that a template names, if it is one field or path alone and that holds a list."""
    match parse_template(template):
        case [(path, True)] if split_path(path, fields):
            return value if isinstance(value := value_at(fields, path), list) else None
    return None


def render_words(templates: Sequence[str], fields: dict[str, Any]) -> list[str]:
    """Return one word for each template, or all the entries of a list that it names."""
    words = []
    for template in templates:
        if (listed := list_in(template, fields)) is None:
            words.append(render(template, fields))
        else:
            words += [as_text(entry, f"{template[1:-1]}[{index}]") for index, entry in enumerate(listed)]
    return words
