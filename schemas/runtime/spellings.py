"""Finds the single tokens that spell a word. Planning does it for a spec's words, and an engine for a function's."""

from collections.abc import Sequence
from typing import Any

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NAMES = {str(n): name for n, name in enumerate(_SMALL.split())}
_NAMES |= {str(20 + 10 * n): name for n, name in enumerate(_TENS.split())} | {"100": "hundred", "1000": "thousand"}


class Spellings:
    """A tokenizer's first `vocabulary` tokens, looked up by word."""

    entry = "single token"
    """What a word must be in order to have an id, for messages."""

    def __init__(self, tokenizer: Any, vocabulary: int) -> None:
        self._tokenizer, self._vocabulary = tokenizer, vocabulary
        self._known: dict[str, int | None] = {}

    def token(self, word: str, spaced: bool = True) -> int | None:
        """Return the token of a word's first spelling that is one token, or None if none is."""
        return next(iter(self.spellings(word, spaced)), None)

    def spellings(self, word: str, spaced: bool = True, named: bool = False) -> tuple[int, ...]:
        """Return the single tokens that spell a word: as written, lower-cased and capitalised.

        Each is tried with a leading space and then without; the other way round if not `spaced`.
        `named` adds a number's name, such as "seven" for 7.
        """
        word = word.strip()
        forms = [word, word.lower(), word.capitalize()] if word else []
        if named and word in _NAMES:
            forms += [_NAMES[word], _NAMES[word].capitalize()]
        texts = (space + form for form in forms for space in ((" ", "") if spaced else ("", " ")))
        return tuple(dict.fromkeys(token for token in map(self._single, texts) if token is not None))

    def _single(self, text: str) -> int | None:
        if text not in self._known:
            ids = self._tokenizer(text, add_special_tokens=False).input_ids
            whole = len(ids) == 1 and ids[0] < self._vocabulary and ids[0] != self._tokenizer.unk_token_id
            self._known[text] = ids[0] if whole else None
        return self._known[text]


class PhraseSpellings(Spellings):
    """A template lens's phrases, which take the place of tokens: a phrase's id is its row."""

    entry = "phrase of the template lens"

    def __init__(self, phrases: Sequence[str]) -> None:
        self._phrases = phrases
        self._rows: dict[str, list[int]] = {}
        for row, phrase in enumerate(phrases):
            self._rows.setdefault(tidy_phrase(phrase).casefold(), []).append(row)

    def spellings(self, word: str, spaced: bool = True, named: bool = False) -> tuple[int, ...]:
        """Return the rows of a phrase: as written, or if the lens lacks that, in any other case."""
        word = tidy_phrase(word)
        forms = [word, _NAMES[word]] if named and word in _NAMES else [word]
        return tuple(row for form in forms for row in self._rows_of(form))

    def _rows_of(self, phrase: str) -> list[int]:
        in_any_case = self._rows.get(phrase.casefold(), [])
        return [row for row in in_any_case if tidy_phrase(self._phrases[row]) == phrase] or in_any_case


def tidy_phrase(phrase: str) -> str:
    """Return a phrase with one space between its words, and none round them."""
    return " ".join(phrase.split())
