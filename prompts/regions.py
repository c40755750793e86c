"""Finds the positions that a spec names, such as `user`, `thinking` or a word, among the tokens of one prompt."""

import re
from functools import cached_property
from typing import Any

from ..schemas.errors import InputError, Unusable, quote
from ..schemas.fields.places import THINKING, Chain, Places, Region, Spans, spans_of, within
from ..schemas.fields.positions import AtWord, Positions, Within, parse_index, resolve_positions
from ..schemas.fields.templates import render
from .items import Item
from .tokenising import Prompt, Prompter
from .words import whole_word


class Regions:
    """The named regions of one prompt and of the model's text.

    The model's text is what it generates. Where it generates nothing, the prefill stands for it.
    """

    def __init__(self, prompter: Prompter, item: Item, prompt: Prompt, max_new_tokens: int) -> None:
        self._prompter, self._item, self._prompt, self._new = prompter, item, prompt, max_new_tokens

    def resolve(self, positions: Positions) -> Places:
        """Return the places that `positions` names here, or raise `Unusable` if there are none."""
        if isinstance(positions, AtWord):
            return self._word(positions)
        region, index = (positions.region, positions.index) if isinstance(positions, Within) else (positions, None)
        if region in ("thinking", "reply", "generated") or (region == "all" and index is not None):
            places = self._in_model_text(str(region), index)
        else:
            places = self._user() if region == "user" else resolve_positions(region, len(self._prompt.ids), self._new)
            places = within(places, *parse_index(index) or ((), (None, None)))
        if not places:
            asked = region if index is None else {"in": region, "index": index}
            raise Unusable(f"the prompt has no position for {quote(asked)}")
        return places

    def _in_model_text(self, name: str, index: Any) -> Places:
        """Return a region whose end may be known only once the model has generated."""
        prompter, length = self._prompter, len(self._prompt.ids)
        if name == "thinking" and not (self._markers or prompter.channels):
            raise InputError("this model has no tokens that open and close its thinking. Use 'generated'.")
        if name == "thinking" and self._new and not (self.chain.open_at_start or prompter.format.thinking):
            raise InputError("the model does not think in this format. Set 'thinking: true', or use 'generated'.")
        if name != "all" and not self._new and not prompter.format.prefill:
            raise InputError(f"nothing is generated here, so {quote(name)} means the 'prefill', and there is none.")
        if name != "all" and self._new:
            resolve_positions("generated", length, self._new)  # Refuses a limit of one token, which is never read.
        chain, name = (Chain(0), "generated") if name == "all" else (self.chain, name)
        region = Region(chain, name, *parse_index(index) or ())
        return region if self._new else region.spans(self._prompt.ids)

    @cached_property
    def _markers(self) -> tuple[str, str] | None:
        """The tokens that open and close this model's thinking, if it has them."""
        known = self._prompter.added_tokens
        return next((pair for pair in THINKING.items() if all(marker in known for marker in pair)), None)

    @cached_property
    def chain(self) -> Chain:
        """Where the model's text starts, the ids that mark its thinking, and whether it starts within that."""
        prompt, before = self._prompt, self._prompt.opening
        start = len(prompt.ids)
        if not self._new:
            prefill = prompt.text[prompt.prefill_at :]
            before, ends = before[: len(before) - len(prefill)], [end for _, end in self._offsets]
            start = next((n for n, end in enumerate(ends) if end > prompt.prefill_at), start)
        if self._prompter.channels or not self._markers:
            return Chain(start, channels=self._prompter.channels)
        opener, closer = self._markers
        ids, is_open = self._prompter.added_tokens, opener in before.rpartition(closer)[2]
        return Chain(start, opener=ids[opener], closer=ids[closer], open_at_start=is_open)

    @cached_property
    def _offsets(self) -> list[tuple[int, int]]:
        return self._prompter.offsets(self._prompt)

    def _tokens(self, low: int, high: int) -> list[int]:
        return [n for n, (start, end) in enumerate(self._offsets) if start < high and end > low]

    def _user(self) -> Spans:
        return spans_of(self._tokens(*self._prompter.contents(self._prompt)[-1]))

    def _word(self, asked: AtWord) -> Spans:
        """Return a word's tokens in what the spec and the item wrote, but not in the chat template's own text."""
        prompt, word = self._prompt, render(asked.word, self._item.fields).strip()
        if not word:
            raise Unusable(f"the word {quote(asked.word)} is empty")
        written = [*self._prompter.contents(prompt), (prompt.prefill_at, len(prompt.text))]
        matches = re.finditer(whole_word(word), prompt.text)
        found = [hit.span() for hit in matches if any(low <= hit.start() < high for low, high in written)]
        if not found:
            raise Unusable(f"the word {quote(word)} is not in the prompt")
        chosen = {"first": found[:1], "last": found[-1:], "all": found}[asked.occurrence]
        tokens = (self._tokens(*span)[-1 if asked.token == "last" else 0 :] for span in chosen)
        return spans_of(sorted({token for of_a_word in tokens for token in of_a_word}))
