"""Turns an item and a format into the token ids of a prompt. This is the only place where prompts are tokenised."""

import os
import re
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

from ..schemas.errors import InputError, Unusable, about, first_line, quote
from ..schemas.fields.places import CHANNEL, END, MESSAGE, REPLY_CHANNEL, START, THINKING_CHANNEL, Channels
from ..schemas.fields.templates import list_in, render
from ..schemas.spec.format_spec import FormatSpec
from .items import Item

# Some chat templates write today's date, which would change every prompt at midnight. They get Llama 3.1's fixed one.
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_DATE = date(2024, 7, 26)

MOST_CHARACTERS = 2_000_000
"""The limit on a prompt's text, so that one far past any model's context is refused without being tokenised."""

Messages = list[dict[str, str]]


@dataclass(frozen=True)
class Prompt:
    """One item in one format, as text and as token ids."""

    text: str
    ids: tuple[int, ...]
    opening: str
    """The part of the prompt that the model's text carries on from, where a box or a thinking block may be open."""
    messages: Messages
    prefill_at: int
    """The index in `text` at which the prefill starts."""
    given_ids: int = 0
    """How many of the last ids came as they are from the item."""


def tokenise_raw(tokenizer: Any, text: str) -> tuple[int, ...]:
    """Return the ids of plain text, with the tokenizer's default special tokens. Refuse a doubled start token."""
    ids = tuple(tokenizer(text, verbose=False).input_ids)
    if ids[:2] == (tokenizer.bos_token_id,) * 2:
        raise InputError(f"the text starts with {quote(tokenizer.bos_token)}, which the tokenizer adds too. Drop it.")
    return ids


class Prompter:
    """Makes the prompts of one format, for one tokenizer."""

    def __init__(self, form: FormatSpec, tokenizer: Any) -> None:
        self.format, self._tokenizer = form, tokenizer
        self._turn_start = ""
        if not form.chat:
            return
        if not tokenizer.chat_template:
            raise InputError("the model has no chat template. Set 'chat: false'.")
        self._template = _TODAY.sub(lambda call: repr(_DATE.strftime(call[2])), tokenizer.get_chat_template())
        sample = [{"role": "user", "content": "?"}]
        if form.thinking is not None and self._chat(sample, thinking=True) == self._chat(sample, thinking=False):
            raise InputError(f"the model's chat template ignores 'thinking: {str(form.thinking).lower()}'. Drop it.")
        asked, answering = (self._chat(sample, bool(form.thinking), reply) for reply in (False, True))
        self._turn_start = answering.removeprefix(os.path.commonprefix([asked, answering]))

    def prompt(self, item: Item, answer: str = "", template: str | None = None) -> Prompt:
        """Return an item's prompt. `answer` decides on a trailing space; `template` replaces the user's last turn."""
        form, messages = self.format, self._messages(item, template)
        body = self._chat(messages, bool(form.thinking)) if form.chat else messages[0]["content"]
        with about("prefill"):
            given = self._token_ids(item)
            prefill = render(form.prefill, item.fields) if given is None else ""
            if body.endswith(MESSAGE) and form.chat and prefill.startswith(CHANNEL):
                raise InputError("'thinking' opens the channel already. Start the prefill with the message's text.")
        text = body + prefill
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"the prompt is too long: {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}.")
        if form.trailing_space != "keep" and (prefill or not form.chat):
            text = text.rstrip(" ") + " " * (form.trailing_space == "auto" and self._takes_a_lone_space(answer))
        if not text and not given:
            raise InputError("the prompt is empty.")
        ids = tuple(self._encode(text).input_ids) if form.chat else tokenise_raw(self._tokenizer, text)
        text += "".join(self._pieces(given or ()))
        opening = self._turn_start + text[len(body) :] if form.chat else text
        return Prompt(text, (*ids, *(given or ())), opening, messages, min(len(body), len(text)), len(given or ()))

    def continuation(self, prompt: Prompt, text: str) -> tuple[int, ...]:
        """Return the ids that follow the prompt's own when it is tokenised together with a text."""
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"it is too long: {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}.")
        own = tuple(self._encode(prompt.text).input_ids) if prompt.given_ids else prompt.ids
        whole = tuple(self._encode(prompt.text + text).input_ids)
        if (same := len(os.path.commonprefix([own, whole]))) < len(own):
            before, after = (quote(self._pieces(ids[same : same + 4])) for ids in (own, whole))
            raise Unusable(
                f"joining {quote(text)} to the prompt changes its last tokens, from {before} to {after}. "
                "End the prompt with a whole word, and start the continuation with the space"
            )
        if whole == own:
            raise Unusable(f"{quote(text)} has no token")
        return whole[len(own) :]

    def _messages(self, item: Item, template: str | None) -> Messages:
        form = self.format
        turns = [("system", "system", form.system)] if form.system is not None else []
        turns += [("messages", turn.role, turn.content) for turn in form.messages]
        turns += [("template", "user", form.template)] if form.template else []
        if template:
            turns[-1] = ("donor", "user", template)
        messages = []
        for key, role, content in turns:
            with about(key):
                messages.append({"role": role, "content": render(content, item.fields)})
        return messages

    def _token_ids(self, item: Item) -> list[int] | None:
        """Return the ids that the prefill names, if any. A stored chain's text might be tokenised to other ids."""
        ids = list_in(self.format.prefill, item.fields)
        if ids and not all(type(token) is int and 0 <= token < len(self._tokenizer) for token in ids):
            raise InputError(f"{quote(ids)} is neither text nor a list of this model's token ids.")
        return ids

    def _takes_a_lone_space(self, answer: str) -> bool:
        """Return whether the space before an answer is a token by itself, as before a digit but not a word."""
        first = self._tokenizer(" " + answer.strip(), add_special_tokens=False).input_ids[:1]
        return not self._tokenizer.decode(first).strip()

    def _encode(self, text: str, **more: bool) -> Any:
        return self._tokenizer(text, add_special_tokens=not self.format.chat, verbose=False, **more)

    def _pieces(self, ids: Any) -> list[str]:
        return [self._tokenizer.decode([token], clean_up_tokenization_spaces=False) for token in ids]

    def offsets(self, prompt: Prompt) -> list[tuple[int, int]]:
        """Return the start and end of each token in the prompt's text."""
        sizes = map(len, self._pieces(prompt.ids[len(prompt.ids) - prompt.given_ids :]))
        tokenised = prompt.text[: prompt.prefill_at] if prompt.given_ids else prompt.text
        spans = self._encode(tokenised, return_offsets_mapping=True).offset_mapping
        return [*spans, *pairwise(accumulate(sizes, initial=len(tokenised)))]

    def contents(self, prompt: Prompt) -> list[tuple[int, int]]:
        """Return the start and end of each message's content in the prompt's text.

        A chat template may trim the content, so it is found by putting a mark in its place.
        """
        if not self.format.chat:
            return [(0, prompt.prefill_at)]
        spans, mark = [], "\ue000"
        for n, message in enumerate(prompt.messages):
            marked = [*prompt.messages[:n], message | {"content": mark}, *prompt.messages[n + 1 :]]
            before, found, after = self._chat(marked, bool(self.format.thinking)).partition(mark)
            spans.append((len(before), prompt.prefill_at - len(after)) if found else (0, 0))
        return spans

    @cached_property
    def added_tokens(self) -> dict[str, int]:
        """The ids of the tokens added to the vocabulary, such as `<think>`, by their text."""
        return self._tokenizer.get_added_vocab()

    @cached_property
    def channels(self) -> Channels | None:
        """The tokens by which the model writes on channels, if it does so."""
        ids = self.added_tokens
        if not all(token in ids for token in (START, CHANNEL, MESSAGE, END)):
            return None
        reply = self._tokenizer(CHANNEL + REPLY_CHANNEL, add_special_tokens=False).input_ids
        return Channels((ids[START], ids[CHANNEL], ids[END]), ids[MESSAGE], tuple(reply))

    def _chat(self, messages: Messages, thinking: bool, reply: bool = True) -> str:
        options = {"chat_template": self._template, "add_generation_prompt": reply, "enable_thinking": thinking}
        try:
            text = self._tokenizer.apply_chat_template(messages, tokenize=False, **options)
        except Exception as error:  # A template raises what it likes, as Gemma 2's does at a system message.
            raise InputError(f"the model's chat template refuses this: {first_line(error)}.") from None
        if reply and self.channels and text.endswith(START + "assistant"):  # gpt-oss's template has no switch.
            text += CHANNEL + (THINKING_CHANNEL if thinking else REPLY_CHANNEL) + MESSAGE
        return text
