r"""Finding the answers that a reply declares. A declared answer is the answer, and the last declaration wins.

A reply declares with a box, with `####`, or in words ("the answer is", "Final answer:"). Each declaration ends where
the next begins, and looks back a fixed distance, so a reply that loops takes time in proportion to its length.
"""

import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from ...schemas.fields.places import CHANNEL, END, MESSAGE, REPLY_CHANNEL, THINKING
from .english import FILLER, MAYBE, NEGATION, SENTENCE_END

_BRACE = re.compile(r"\\(?:boxed|fbox)\s*\{|\\.|[{}]", re.DOTALL)
_VERB = r"(?:is|are|(?:would|should|must|will|has to|seems to|appears to) be)"
_CUE = re.compile(
    rf"""
    (?P<phrase>
        (?: \banswers?(?:\ (?:to|for)\ (?:the|this|that|your)(?:\ \w{{1,20}}){{1,3}}?|\ choice|\ option|\ here)?
          | \b(?:the|my)\ (?:(?:correct|best|right|final|closest|most\ \w{{1,20}})\ )?(?:option|choice) )
        \*{{0,2}}(?:,\ (?:then|therefore),)?\ {{1,3}}(?:{_VERB}(?:\b|(?=n['\u2019]t))|(?=can(?:not|['\u2019]t)\ be)|=) )
    | (?P<label>
        (?:\banswers?|(?:^|\b(?:correct|best|final)\ )(?:option|choice))[*_"]{{0,2}}\ ?[:\uff1a]
      | ^[\#*_\ ]{{0,8}}(?:final\ )?answer[*_\ ]{{0,4}}(?:$|[-\u2013\u2014]\ ) | <answer> )
    | (?P<hashes>(?<!\#)\#{{4}}(?!\#)(?![*_\ ]{{0,4}}(?:final\ )?answer))
    | (?P<correction>
        \b(?:wait|sorry|oops|actually|correction)\W{{1,4}}(?:(?:no|actually)\W{{1,4}})?
        (?:it\ is|it['\u2019]s|(?:it|that)\ should\ be|I\ meant?)\b )
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_WORD = re.compile(r"\w+")
_LOOK_BACK = 60
_SUPPOSED = re.compile(
    r"(?:\b(?:if|whether|unless|suppose|supposing|assume|assuming|check|checking|verify|ensure|make sure|"
    r"(?:to|me|us|'s) confirm|(?:might|may|could|would|to) (?:think|guess|assume|expect)|thought|hope|what)"
    r"(?: that)? (?:the|my|our|this|that)(?: \w+)?|\b(?:wrong|incorrect|previous|earlier|initial|original|tempting|"
    r"naive|common|other|another|first|possible|this|your)) $",
    re.IGNORECASE,
)
_DISCUSSED = re.compile(r"\b(?:of|for|explain|explaining|verifying) (?:the|my|our) (?:final )?$", re.IGNORECASE)
_DOUBTED = re.compile(r"(?:not|n['\u2019]t) (?:think|believe|mean)(?: that)?(?: the)?(?: \w+)? $", re.IGNORECASE)
_DENIAL = re.compile(rf"{FILLER}(?:{NEGATION}|neither|(?:less|more|greater|smaller) than)(?: be)?\b", re.IGNORECASE)
_INSTEAD = re.compile(r"\b(?:but(?: rather| it is| it's)?|it is|it['\u2019]s)\b", re.IGNORECASE)
_MARKUP = re.compile(r"\\(?:text\w*|q?quad)|\\[()\[\],;! ]|[$*{}~]")
_LINK = re.compile(
    rf"(?:[\w%°/^]+ ?){{0,2}}?(?:[,;]|[,;(]? ?\b(?P<word>and|or)\b)(?: {MAYBE})?(?P<variable> ?[a-z](?:_?\d)? ?=)?",
    re.IGNORECASE,
)
_CORRECTING = re.compile(r"\b(?:no|wait|sorry|oops|actually|rather|hmm)\b", re.IGNORECASE)
_BEFORE_ANSWER = re.compile(r"(?:[\s:\uff1a]|\*\*|__|[*_](?=\s*\n)|```\w*\n|(?<=\w)\u2014|\u2014 |\.\.\.|\u2026)*")
_DISPLAY = re.compile(r"\\\[.{0,1000}?\\\]|\$\$.{1,1000}?\$\$", re.DOTALL)
_LIST_LINE = re.compile(r"[ \t]*(?:[-*\u2022]|\d{1,3}[.)]) +(\S{1,40}(?: \S{1,40}){0,2})[ \t]*(?:\n|$)")


class Reply(NamedTuple):
    """The text that is graded: what follows the model's thinking."""

    text: str
    start: int = 0
    """Where the model's writing starts. Before it is the end of the prompt, such as a prefill."""
    truncated: bool = False

    @classmethod
    def after_thinking(cls, opening: str, text: str, truncated: bool) -> "Reply":
        """Join the end of the prompt and the text, and drop the thinking. Unclosed thinking leaves nothing."""
        whole, start = opening + text, len(opening)
        if CHANNEL in whole:
            thought, header, reply = whole.rpartition(CHANNEL + REPLY_CHANNEL)
            rest_of_header, mark, reply = reply.partition(MESSAGE) if header else ("", "", "")
            whole, start = reply.partition(END)[0], max(start - len(thought + header + rest_of_header + mark), 0)
        for opener, closer in THINKING.items():
            thought, closed, whole = whole.rpartition(closer)
            start = max(start - len(thought + closed), 0)
            if opener in whole:
                return cls("", 0, truncated)
        return cls(whole, start, truncated)

    @property
    def written(self) -> str:
        """The text without the end of the prompt."""
        return self.text[self.start :]


class Declaration(NamedTuple):
    """What a reply puts forward as its answer."""

    parts: tuple[str, ...]
    """One text, or several that are joined by "and", "or" or commas. Empty if a token limit cut the box short."""
    form: Literal["box", "phrase", "label", "heading"]
    """A phrase goes straight on to its answer. A label may have a sentence, and a heading may head the working."""
    hedged: bool = False
    """The parts are alternatives, and not a list."""
    denied: bool = False
    """As in "the answer is not 5"."""
    mid_sentence: bool = False
    """Only a space follows "the answer is", so a capital letter there opens no sentence."""


class FoundAnswer(NamedTuple):
    """What a grader makes of a declaration. With no `answer`, something was declared that is no single answer."""

    answer: str | None


def settle(
    reply: Reply, read: Callable[[str, Declaration], FoundAnswer | None], undeclared: Callable[[Reply], str | None]
) -> str | None:
    """Return the one answer of the last declaration that has any, or else what `undeclared` finds in the reply.

    `read` gets each part of a declaration, and returns None if it holds nothing of the grader's kind.
    """
    denied: set[str | None] = set()
    for declaration in declarations(reply):
        answers = {reading.answer for part in declaration.parts if (reading := read(part, declaration))}
        if declaration.denied:
            denied |= answers
        elif answers or not declaration.parts:
            return answers.pop() if len(answers) == 1 and not answers & denied else None
    answer = undeclared(reply)
    return None if answer in denied else answer


def declarations(reply: Reply) -> list[Declaration]:
    """Return the reply's declarations, the last one first."""
    boxes = list(_boxes(reply))
    found = [*_joined(reply, boxes), *_statements(reply, boxes)]
    return [declaration for _, declaration in sorted(found, key=lambda placed: placed[0], reverse=True)]


class _Box(NamedTuple):
    start: int
    end: int
    content: str | None
    """None if a token limit may have taken some of it."""


def _boxes(reply: Reply) -> Iterator[_Box]:
    """Yield the boxes that hold something and that the model wrote or finished. Of nested boxes, the inner one."""
    text, depth, opened = reply.text, 0, None
    for brace in _BRACE.finditer(text):
        if len(brace[0]) > 2:
            # If a line of the prompt ends after it, the prompt only speaks of a box.
            opened, depth = (None if text.find("\n", brace.end(), reply.start) >= 0 else brace), 1
        elif opened and brace[0] in "{}":
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                if brace.start() >= reply.start and (content := text[opened.end() : brace.start()].strip()):
                    yield _Box(opened.start(), brace.end(), content)
                opened = None
    if opened:  # A stop string may have taken the closing brace; a token limit may have taken digits.
        yield _Box(opened.start(), len(text), None if reply.truncated else text[opened.end() :].strip() or None)


def _joined(reply: Reply, boxes: list[_Box]) -> Iterator[tuple[int, Declaration]]:
    """Yield each run of boxes that "and", "or" or commas join, with its position."""
    parts: dict[str, None] = {}
    hedged = denied = False
    for box, following in zip(boxes, [*boxes[1:], None], strict=False):
        if box.content is None:
            yield box.start, Declaration((), "box")
            return
        if not parts:
            before = _MARKUP.sub("", reply.text[max(box.start - _LOOK_BACK, 0) : box.start])
            denied = bool(re.search(rf"{NEGATION}(?: be)? *$", before, re.IGNORECASE))
        parts[box.content] = None
        gap = " ".join(_MARKUP.sub(" ", reply.text[box.end : following.start]).split()) if following else ""
        if len(gap) < _LOOK_BACK and not _CORRECTING.search(gap) and (link := _LINK.fullmatch(gap)):
            hedged |= (link["word"] or "").lower() == "or" and not link["variable"]  # "x = 2 or x = 5" lists roots.
        else:
            yield box.start, Declaration(tuple(parts), "box", hedged, denied)
            parts, hedged = {}, False


def _statements(reply: Reply, boxes: list[_Box]) -> Iterator[tuple[int, Declaration]]:
    """Yield the declarations in words and after `####`, with their positions."""
    text, in_box = reply.text, bytearray(len(reply.text))
    for box in boxes:
        in_box[box.start : box.end] = b"\1" * (box.end - box.start)
    cues = [cue for cue in _CUE.finditer(text) if not in_box[cue.start()]]
    if not cues:
        return
    words = list(_WORD.finditer(text, reply.start))
    first_word, last_word = (words[0].start(), words[-1].end()) if words else (len(text), 0)
    previous = ""
    for cue, limit in zip(cues, [*(cue.start() for cue in cues[1:]), len(text)], strict=False):
        start = _BEFORE_ANSWER.match(text, cue.end(), limit).end()  # type: ignore[union-attr]
        before = text[max(cue.start() - _LOOK_BACK, 0) : cue.start()]
        said, end = _sentence(text, start, limit)
        after_box = bool(boxes) and boxes[0].start < cue.start()
        is_last = end >= last_word
        if (
            not said
            or (start < reply.start and (end <= reply.start or text[start : reply.start].strip(" $([\\\"'`*")))
            or _SUPPOSED.search(before)
            or (cue["label"] and _DISCUSSED.search(before))
            or (text[end : end + 1] == "?" and end < limit)
            or (cue["hashes"] and not _is_answer_line(text[cue.end() : limit], is_last and not reply.truncated))
            or (cue["correction"] and not (previous or after_box))
            or (after_box and re.match(r"(?:approximately|about|roughly|around)\b", said))  # The box, rounded.
            or (reply.truncated and end == len(text) and previous.startswith(said))  # A repeat that was cut short.
        ):
            continue
        if _DOUBTED.search(before):
            yield start, Declaration((said,), "phrase", denied=True)
        elif denial := _DENIAL.match(said):
            wrong, *instead = _INSTEAD.split(said[denial.end() :], maxsplit=1)
            yield start, Declaration((wrong.strip(" ,;"),), "phrase", denied=True)
            if instead:
                yield start + 1, Declaration((instead[0].strip(),), "phrase")
        elif previous and re.search(r"\bor (?:else )?the $", before):
            yield start, Declaration((previous, said), "phrase", hedged=True)
        elif cue["label"]:
            mid_sentence = re.search(r"\w (?:the|an|our) $", before)
            heads = (cue.start() <= first_word or mid_sentence) and not is_last
            yield start, Declaration((said,), "heading" if heads else "label")
        else:
            yield start, Declaration((said,), "phrase", mid_sentence=text[cue.end() : start] == " ")
        previous = said


def _sentence(text: str, start: int, limit: int) -> tuple[str, int]:
    """Return the sentence, displayed formula or list of short lines that starts here, and where it ends."""
    if display := _DISPLAY.match(text, start, limit):
        return " ".join(display[0].split()), display.end()
    lines, end = [], start
    while text[start - 1 : start] == "\n" and (line := _LIST_LINE.match(text, end, limit)):
        lines.append(line[1])
        end = line.end()
    if lines:
        return ", ".join(lines), end
    stop = SENTENCE_END.search(text, start, limit)
    end = stop.start() if stop else limit
    return text[start:end].strip(), end


def _is_answer_line(following: str, ends_reply: bool) -> bool:
    """Whether the text that follows a `####` is an answer, and not a Markdown heading."""
    line = following.partition("\n")[0].strip()
    lone = re.fullmatch(r"[-\u2010-\u2015\u2212$]{0,3}\d[\d,./]*%?|\(?[A-Z]\)?|(?i:yes|no|true|false)", line)
    return bool(line and (ends_reply or lone))
