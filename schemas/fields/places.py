"""Positions as an engine gets them: numbers, or a region that depends on what the model goes on to write."""

from collections.abc import Sequence
from dataclasses import dataclass

Spans = tuple[tuple[int, int], ...]
"""Sorted, disjoint, half-open ranges of positions."""

NEVER = 1 << 62
"""A position beyond every real one."""

THINKING = {"<think>": "</think>", "<|channel>": "<channel|>"}
"""What opens and closes a block of thinking. The second pair is Gemma 4's."""

START, CHANNEL, MESSAGE, END = "<|start|>", "<|channel|>", "<|message|>", "<|end|>"
"""The tokens of gpt-oss's messages: `<|start|>assistant<|channel|>final<|message|>The text.<|end|>`."""
REPLY_CHANNEL, THINKING_CHANNEL = "final", "analysis"


@dataclass(frozen=True)
class Channels:
    """The token ids by which gpt-oss cuts its text into messages, each on a channel.

    What is on the channel `final` is the reply, and all else is thinking. A message's header belongs to neither.
    """

    before_header: tuple[int, ...]
    """The tokens that end a message's text."""
    after_header: int
    reply: tuple[int, ...]
    """The tokens that name the reply's channel in a header."""

    def spans(self, tokens: Sequence[int], start: int, thinking: bool) -> Spans:
        """Return the positions of the thinking from `start` on, or else those of the reply."""
        marks = {*self.before_header, self.after_header}
        found, low, in_text, is_reply = [], 0, True, True
        for high in (*(at for at, token in enumerate(tokens) if token in marks), len(tokens)):
            found += [(max(low, start), high)] if in_text and is_reply != thinking and max(low, start) < high else []
            if in_text := high < len(tokens) and tokens[high] == self.after_header:
                is_reply = tuple(tokens[max(low - 1, 0) : high][: len(self.reply)]) == self.reply
            low = high + 1
        return tuple(found)


@dataclass(frozen=True)
class Chain:
    """The markers that tell thinking from reply in the text that a model writes, from position `start` on.

    `opener` and `closer` are the tokens round a block of thinking, and belong to neither. `open_at_start` says that the
    prompt has already opened one. A model with `channels` has none of the three.
    """

    start: int
    opener: int | None = None
    closer: int | None = None
    open_at_start: bool = False
    channels: Channels | None = None

    def spans(self, tokens: Sequence[int], thinking: bool) -> Spans:
        """Return the positions of the thinking in these tokens, or else those of the reply."""
        if self.channels:
            return self.channels.spans(tokens, self.start, thinking)
        found, at, inside = [], self.start, self.open_at_start
        while at < len(tokens):
            try:
                end = tokens.index(self.closer if inside else self.opener, at)
            except ValueError:
                end = len(tokens)
            found += [(at, end)] if inside == thinking and at < end else []
            at, inside = end + 1, not inside
        return tuple(found)


@dataclass(frozen=True)
class Region:
    """Positions in the model's own text, which are known only as it is written.

    `indices`, or else the slice `bounds`, choose some of them by their place in the region.
    """

    chain: Chain
    name: str
    """`generated`, `thinking` or `reply`."""
    indices: tuple[int, ...] = ()
    bounds: tuple[int | None, int | None] = (None, None)

    @property
    def needs_its_end(self) -> bool:
        """Whether it counts back from the region's end, which a text still being written lacks."""
        return any(index is not None and index < 0 for index in (*self.indices, *self.bounds))

    def spans(self, tokens: Sequence[int]) -> Spans:
        """Return its positions in the tokens so far."""
        if self.name == "generated":
            whole: Spans = ((self.chain.start, len(tokens)),) if self.chain.start < len(tokens) else ()
        else:
            whole = self.chain.spans(tokens, self.name == "thinking")
        return within(whole, self.indices, self.bounds)


Places = Spans | Region


def within(spans: Spans, indices: Sequence[int], bounds: tuple[int | None, int | None]) -> Spans:
    """Return some of the positions, chosen by their place among all. An index past the end names none."""
    if not indices and bounds == (None, None):
        return spans
    every = positions_of(spans)
    chosen = {every[index] for index in indices if -len(every) <= index < len(every)}
    return spans_of(sorted(chosen) if indices else every[slice(*bounds)])


def positions_of(spans: Spans) -> list[int]:
    """Return every position in the spans."""
    return [position for low, high in spans for position in range(low, high)]


def spans_of(positions: Sequence[int]) -> Spans:
    """Return sorted positions as spans."""
    spans: list[tuple[int, int]] = []
    for position in positions:
        start = spans.pop()[0] if spans and spans[-1][1] == position else position
        spans.append((start, position + 1))
    return tuple(spans)


def next_switch(places: Places, tokens: Sequence[int], position: int) -> int:
    """Return the next position at which being among the places may change, unless a switching token comes first."""
    if not isinstance(places, Region):
        return min((edge for span in places for edge in span if edge > position), default=NEVER)
    if places.indices or places.bounds != (None, None) or tokens[position] in switching_tokens(places):
        return position + 1
    return places.chain.start if position < places.chain.start else NEVER


def switching_tokens(places: Places) -> frozenset[int]:
    """Return the tokens at which a region of thinking or reply begins or ends."""
    if not isinstance(places, Region):
        return frozenset()
    if channels := places.chain.channels:
        return frozenset([*channels.before_header, channels.after_header])
    return frozenset(token for token in (places.chain.opener, places.chain.closer) if token is not None)


def steps_in(places: Places, tokens: Sequence[int], start: int, stop: int) -> list[int]:
    """Return which of the positions from `start` to `stop` are among the places, counted from `start`."""
    spans = places.spans(tokens) if isinstance(places, Region) else places
    return [step for low, high in spans for step in range(max(low, start) - start, min(high, stop) - start)]
