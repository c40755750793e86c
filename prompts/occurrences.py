"""Finds phrases in passages, and cuts each passage just before them: the texts of a template lens."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from ..schemas.fields.template_syntax import parse_template
from ..schemas.fields.templates import field_text, render, render_words
from ..schemas.runtime.spellings import tidy_phrase
from ..schemas.spec.items_spec import OccurrencesSpec
from .words import whole_word


def fixed_phrases(spec: OccurrencesSpec) -> list[str]:
    """Return the phrases that are the same for every row, as they name no field."""
    fixed = (template for template in spec.of if not any(in_braces for _, in_braces in parse_template(template)))
    return [tidy_phrase(render(template, {})) for template in fixed]


class OccurrenceFinder:
    """Searches one row after another, and counts what it has found."""

    def __init__(self, spec: OccurrencesSpec) -> None:
        self._spec, self._counts = spec, Counter[str]()
        self._fixed = tuple(fixed) if len(fixed := fixed_phrases(spec)) == len(spec.of) else None

    @property
    def has_enough(self) -> bool:
        """Whether no further row could add an item."""
        return bool(self._fixed) and all(self._counts[phrase] == self._spec.most for phrase in self._fixed or ())

    def cut(self, fields: dict[str, Any]) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield the place of each phrase in a row, with the row's fields as they are for it.

        Of phrases that overlap, the earlier counts, and then the longer. One that opens the text has no text before it.
        """
        spec = self._spec
        text = field_text(fields, spec.field)
        phrases = self._fixed or tuple(map(tidy_phrase, render_words(spec.of, fields)))
        others = {name: value for name, value in fields.items() if name != spec.field}
        for found in _pattern(phrases).finditer(text):
            before = text[max(found.start() - spec.characters, 0) : found.start()].rstrip(" ")
            if before.strip() and self._counts[phrase := tidy_phrase(found[0])] != spec.most:
                self._counts[phrase] += 1
                yield found.start(), others | {"text": before, "phrase": phrase}


@lru_cache(1024)
def _pattern(phrases: tuple[str, ...]) -> re.Pattern[str]:
    longest_first = sorted(filter(None, phrases), key=len, reverse=True)
    return re.compile(
        "|".join(whole_word(phrase, any_case=False).replace(r"\ ", r"\s+") for phrase in longest_first) or "(?!)"
    )
