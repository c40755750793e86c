"""Finds the single tokens that stand for words, and the tokens of a vocabulary that are words."""

import re
from functools import cached_property
from typing import Any

import pyarrow as pa

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NAMES = {str(n): name for n, name in enumerate(_SMALL.split())}
_NAMES |= {str(20 + 10 * n): name for n, name in enumerate(_TENS.split())} | {"100": "hundred", "1000": "thousand"}


def whole_word(word: str) -> str:
    """Return a pattern that finds a word in any case, but not inside a longer word.

    Chinese and Japanese have no spaces, so their characters do not make a word longer.
    """
    letter = r"[^\W\u3040-\u30ff\u3400-\u9fff]"
    before, after = (bool(re.match(letter, end)) for end in (word[0], word[-1]))
    return "(?i)" + f"(?<!{letter})" * before + re.escape(word) + f"(?!{letter})" * after


class Words:
    """A tokenizer's first `vocabulary` tokens, looked up by word."""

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

    @cached_property
    def texts(self) -> list[str]:
        """The text of each token, decoded by itself."""
        ids = [[token] for token in range(self._vocabulary)]
        return self._tokenizer.batch_decode(ids, clean_up_tokenization_spaces=False)

    @cached_property
    def column(self) -> pa.Array:
        """The tokens' texts as an Arrow array, for taking many at once."""
        return pa.array(self.texts)

    @cached_property
    def masked(self) -> tuple[int, ...]:
        """The tokens that are no words: those without a letter or digit, and control tokens, even if not special."""
        added = {token for token in self._tokenizer.added_tokens_decoder if token < self._vocabulary}
        control = {token for token in added if re.fullmatch(r"\s*[<\[].*[>\]]\s*", self.texts[token])}
        control |= {*self._tokenizer.all_special_ids}
        return tuple(n for n, text in enumerate(self.texts) if n in control or not any(map(str.isalnum, text)))

    @cached_property
    def pool(self) -> tuple[int, ...]:
        """The tokens that random words are drawn from: a space and three or more letters.

        A vocabulary with few of those, such as one of bytes, offers all that are not `masked`.
        """
        words = tuple(n for n, text in enumerate(self.texts) if re.fullmatch(r" [^\W\d_]{3,}", text))
        return words if len(words) >= 1000 else tuple(sorted({*range(self._vocabulary)} - {*self.masked}))
