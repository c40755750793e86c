"""Finds the single tokens that stand for words, and the tokens of a vocabulary that are words."""

import re
from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa

from ..schemas.runtime.spellings import PhraseSpellings, Spellings


def whole_word(word: str, any_case: bool = True) -> str:
    """Return a pattern that finds a word, but not inside a longer word.

    Chinese and Japanese have no spaces, so their characters do not make a word longer.
    """
    letter = r"[^\W\u3040-\u30ff\u3400-\u9fff]"
    before, after = (bool(re.match(letter, end)) for end in (word[0], word[-1]))
    return "(?i)" * any_case + f"(?<!{letter})" * before + re.escape(word) + f"(?!{letter})" * after


class Words(Spellings):
    """A tokenizer's first `vocabulary` tokens, looked up by word, and those of them that are words."""

    @cached_property
    def texts(self) -> list[str]:
        """The text of each token, decoded by itself."""
        ids = [[token] for token in range(self._vocabulary)]
        return self._tokenizer.batch_decode(ids, clean_up_tokenization_spaces=False)

    def text(self, token: int) -> str:
        """Return one token's text, without the second that decoding them all takes."""
        return self._tokenizer.decode([token], clean_up_tokenization_spaces=False)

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


class Phrases(PhraseSpellings, Words):
    """The `Words` of a template lens. None is masked, and any may be drawn at random."""

    def __init__(self, phrases: Sequence[str]) -> None:
        super().__init__(phrases)
        self.texts, self.masked, self.pool = list(phrases), (), tuple(range(len(phrases)))

    def text(self, token: int) -> str:
        return self.texts[token]
