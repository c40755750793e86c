"""Lettered options: from an item's options and its answer, the lines `A. …` for a prompt and the right letter."""

import re
from string import ascii_uppercase
from typing import Any

from ..schemas.errors import InputError, quote
from ..schemas.fields.field_paths import field_name, value_at
from ..schemas.fields.templates import as_text, field_text, render
from ..schemas.spec.items_spec import OptionsSpec


def with_options(fields: dict[str, Any], spec: OptionsSpec) -> dict[str, Any]:
    """Return the fields with `lettered` and `letters`, and with an answer also `gold_letter` and `gold_text`."""
    labels, texts = _options(fields, spec.of)
    letters = list(ascii_uppercase[: len(texts)])
    lines = (render(spec.line, {"letter": letter, "text": text}) for letter, text in zip(letters, texts, strict=True))
    added: dict[str, Any] = {"lettered": "\n".join(lines), "letters": letters}
    if spec.answer:
        right = _right_option(field_text(fields, spec.answer), spec, labels or letters, texts)
        added |= {"gold_letter": letters[right], "gold_text": texts[right]}
    for name in added:
        if (taken := field_name(name, fields)) in fields:
            raise InputError(f"it adds the field {quote(name)}, but the items have {quote(taken)}. Rename that one.")
    return fields | added


def lettered_options(fields: dict[str, Any], spec: OptionsSpec) -> dict[str, str]:
    """Return the text of each of an item's options, by its letter."""
    return dict(zip(ascii_uppercase, _options(fields, spec.of)[1], strict=False))


def _options(fields: dict[str, Any], paths: list[str]) -> tuple[list[str], list[str]]:
    """Return the options' labels in the source, if they have any, and their texts."""
    name = ", ".join(paths)
    if len(paths) == 1:
        labels, texts = _labels_and_texts(value_at(fields, name), name)
    else:
        labels, texts = [], [value_at(fields, path) for path in paths]
    while texts and texts[-1] is None:  # A table has columns for as many options as any item has.
        labels, texts = labels[: len(texts) - 1], texts[:-1]
    if None in texts:
        raise InputError(f"option {texts.index(None) + 1} of {quote(name)} is empty, and a later one is not. Fill it.")
    if not 2 <= len(texts) <= len(ascii_uppercase):
        raise InputError(f"{quote(name)} has {len(texts)} option(s), not 2 to 26. Leave such items out with 'where'.")
    return [as_text(label, name) for label in labels], [as_text(text, name) for text in texts]


def _labels_and_texts(given: Any, name: str) -> tuple[list[Any], list[Any]]:
    match given:
        case {"label": list(labels), "text": list(texts)}:
            if len(labels) != len(texts):
                raise InputError(f"{quote(name)} has {len(labels)} labels for {len(texts)} texts. Give each one.")
            return labels, texts
        case dict() if all(re.fullmatch(r"[A-Za-z]|[0-9]{1,2}", label) for label in given):
            return list(given), list(given.values())
        case list() if all(isinstance(option, dict) and {"label", "text"} <= option.keys() for option in given):
            return [option["label"] for option in given], [option["text"] for option in given]
        case list() if not any(isinstance(option, list | dict) for option in given):
            return [], given
    raise InputError(
        f"{quote(name)} holds {quote(given)}, not options. Name a list of texts, options with 'label' and 'text', "
        "or one field for each option. 'derive' can make such a list."
    )


def _right_option(answer: str, spec: OptionsSpec, labels: list[str], texts: list[str]) -> int:
    """Return the place, from 0, of the one option that the answer names."""
    if spec.answer_is == "text":
        wanted, names = answer.strip(), [text.strip() for text in texts]
    elif spec.answer_is == "label":
        wanted, *names = (label.strip().strip("().").upper() for label in (answer, *labels))
    else:
        first = 1 if spec.answer_is == "index_from_1" else 0
        wanted, names = answer.strip().removesuffix(".0"), [str(first + place) for place in range(len(texts))]
    if wanted not in names:
        raise InputError(
            f"the answer {quote(answer)} is none of {quote(names)}, as 'answer_is: {spec.answer_is}' needs. "
            "Correct 'answer_is', or leave such items out with 'where'."
        )
    if names.count(wanted) > 1:
        remedy = "Mend it, or leave it out with 'where'."
        raise InputError(f"the answer {quote(answer)} names {names.count(wanted)} options. {remedy}")
    return names.index(wanted)
