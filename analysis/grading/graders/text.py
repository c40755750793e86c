"""The grader `text`: the answer has the gold words, whatever their case, accents or punctuation.

Some gold answers turn up in any working, and so are held to more: yes or no and their like, lists, and symbols.
"""

import re
import unicodedata
from collections.abc import Iterator

from ....schemas.errors import InputError, quote
from ..declarations import Declaration, Reply, declarations
from ..english import MAYBE, REASON, SENTENCE_END, is_negated, without_filler
from ..grader import Grade, Grader
from ..numerals import DASHES
from .choice import ChoiceGrader

_PAIRS = ["yes no", "true false", "valid invalid", "correct incorrect", "plausible implausible"]
_OPPOSITES = {word: other for pair in _PAIRS for word, other in (pair.split(), pair.split()[::-1])}
_REMARK = re.compile(
    r"(?:(?:also|very|quite|always|already|well) )?(?:correct|right|wrong|incorrect|valid|reasonable|plausible|"
    r"consistent|unique|final|clear|obvious|simple|straightforward|easy|tricky|the same|unchanged|confirmed|verified|"
    r"accurate|sensible|complete|sound|helpful|known|certain|justified|as follows|below|above|here|"
    r"(?:based|derived|obtained|found|given|supported|shown|stated|determined|expected|calculated|written|hidden) .*|"
    r"in the (?:text|passage|question|form).*)"
    r"(?: (?:with|and|for|to|here|now|too|enough|if|once)\b.*)?",
    re.IGNORECASE,
)
"""What follows "the answer is" where it is about the answer, and is not the answer."""
_BREAK = re.compile(rf"[,;]|(?<=\S) \(| - |{REASON.pattern}", re.IGNORECASE)
_OR_BEFORE = re.compile(rf"(?:\bor(?: {MAYBE})?(?: the| an?| in)? |\w/)[\"'(]?$", re.IGNORECASE)
_OR_AFTER = re.compile(rf"[\"')]?(?:(?:(?:, \w+(?: \w+)?){{1,5}})?,? or\b| \(or {MAYBE}|/\w)", re.IGNORECASE)
_VERBS = "is|are|was|be|get|have|gives|becomes"
_SMALL_WORDS = f"the|an?|of|in|on|to|at|that|it|{_VERBS}"


class TextGrader(Grader):
    """Looks for the gold words in the declared answer, or else in the whole reply."""

    method = (
        "The gold words had to occur in the declared answer, or in the reply if it declared none, "
        "and not be denied or hedged."
    )

    def parse_gold(self, gold: str) -> str:
        """Return the gold answer as it is, without the space around it."""
        if not _words(gold) and not _symbols(gold):
            raise InputError(f"the gold answer {quote(gold)} has no word or symbol. Mend it, or leave the item out.")
        return gold.strip()

    def grade(self, gold: str, reply: Reply) -> Grade:
        """Compare the last declaration that is more than a remark, or else the reply."""
        if letter := re.fullmatch(r"\(([A-Z])\)", gold):
            return ChoiceGrader(self.spec).grade(letter[1], reply)
        words, denied = _words(gold), False
        for declaration in declarations(reply):
            answer = (" or " if declaration.hedged else ", ").join(declaration.parts)
            if not answer:
                return Grade(None, False)
            if declaration.denied:
                if _words(f"not {answer}")[: len(words)] == words and len(words) > 1:  # The gold is "not guilty".
                    return Grade(f"not {answer}", True)
                denied = denied or _is_gold(gold, answer)
            elif (right := _is_gold(gold, answer)) or _is_answer(gold, answer, declaration):
                return Grade(answer, right and not denied)
        written = reply.written.strip()
        return Grade(written or None, not denied and _is_in_reply(gold, written, reply.truncated))


def _is_answer(gold: str, said: str, declaration: Declaration) -> bool:
    """Whether a declaration that is not the gold answer is another answer, and not a remark or the working."""
    text = without_filler(_plain(said)).strip()
    head = _BREAK.split(text, maxsplit=1)[0].strip() or text
    if declaration.form == "box" or _OPPOSITES.get(gold.casefold()) in _words(head)[:1]:
        return True
    is_working = declaration.form == "heading" and len(head.split()) > 4
    return bool(head) and not is_working and not _REMARK.fullmatch(head)


def _is_gold(gold: str, said: str) -> bool:
    """Whether a declared answer is the gold one."""
    words = _words(gold)
    if not words:
        return _symbols(re.split(r"\w", re.sub(r"\\[a-z]+\{(.*)\}", r"\1", said[:1000]))[0]) == _symbols(gold)
    if words in (_words(said), _words(_plain(said))):
        return True
    text = without_filler(_plain(said))
    if _is_list(gold) and "and" not in words:
        text = re.sub(r"(,[^,]+?),? and ", r"\1, ", text)
    stop = _BREAK.search(text, 1)
    head = stop.start() if stop else len(text)
    if _words(text[:head]) == words and not _is_list(gold):  # Alone, even a symbol such as `IN` may change its case.
        return not _OR_AFTER.match(text, head)
    result = text.rfind("=", 0, head) if "=" not in gold else -1
    for start, end in _mentions(gold, text):
        if start < result:
            continue
        if re.compile(r" (?:and|&) \w+\W*$").match(text, end):
            return False
        if start < head:
            return _OPPOSITES.get(words[0]) not in _words(text[result + 1 : start]) or len(words) > 1
        # "The capital of France, Paris" first describes its answer, and "helium (He)" gives it two names.
        is_renamed = re.match(r"(?i:the|an?) ", text) or text.startswith(" (", head)
        return bool(is_renamed) and _words(text[head:]) in (words, ["which", "is", *words])
    return False


def _is_in_reply(gold: str, written: str, truncated: bool) -> bool:
    """Whether a reply that declares nothing gives the gold answer."""
    words, text = _words(gold), _plain(written)
    sentences = [sentence for sentence in SENTENCE_END.split(text if words else written) if sentence.strip()]
    ends = sentences[:1] + ([] if truncated else sentences[-1:])
    if not words:
        runs = [re.split(r"\w:?", sentence)[-1] for sentence in ends]
        return _symbols(gold) in map(_symbols, runs)
    if _words(text) == words:
        return True
    if _is_list(gold):
        return any(any(_mentions(gold, sentence)) for sentence in ends)
    mentions = list(_mentions(gold, text))
    if len(words) > 1 or words[0] not in _OPPOSITES:
        return bool(mentions)
    # With both of "true" and "false" about, the answer is the one that opens the reply or concludes it.
    either = rf"({words[0]}|{_OPPOSITES[words[0]]})"
    if opening := re.match(rf"\W*{either} ?(?:[,.!;:\n(]|- |because|since)", text, re.IGNORECASE):
        return opening[1].casefold() == words[0] and bool(mentions)
    is_finished = not truncated and text.endswith((".", "!"))
    if (len(mentions) < 2 or is_finished) and not any(_mentions(_OPPOSITES[words[0]], text)):
        return bool(mentions)
    closing = re.search(rf"(?:\b(?:is|to|so|therefore|thus),?|[=:.\n]) ?{either}\W{{0,3}}$", text[-40:], re.IGNORECASE)
    return closing is not None and not truncated and closing[1].casefold() == words[0]


def _mentions(gold: str, text: str) -> Iterator[tuple[int, int]]:
    """Yield each span of a plain text that asserts the gold words: not denied, asked, hedged or in a longer list."""
    words, found = _words(gold), list(_word_pattern(text).finditer(text))
    folded = [word[0].casefold() for word in found]
    keeps_case = re.fullmatch(r"[A-Z][A-Za-z]?", gold) and words != ["no"]  # "IN" is not in "in Ohio".
    is_list = _is_list(gold)
    for index, word in enumerate(folded):
        if word != words[0] or folded[index : index + len(words)] != words or (keeps_case and found[index][0] != gold):
            continue
        start, end = found[index].start(), found[index + len(words) - 1].end()
        before, after = text[max(start - 40, 0) : start], text[end : end + 120]
        stop = SENTENCE_END.search(after)
        if (
            is_negated(text, start)
            or _OR_BEFORE.search(before)
            or _OR_AFTER.match(after)
            or (stop and stop[0] == "?" and index > 0)
            or re.match(r" (?:is not|isn't) (?:the answer|it|correct|right)\b| is (?:wrong|incorrect)\b", after)
            or (words == ["no"] and re.match(r"[ -](?!(?:because|since|as|it|he|she|they|the|i)\b)\w", after, re.I))
            or (is_list and _goes_on(before, after, len(words)))
        ):
            continue
        yield start, end


def _is_list(gold: str) -> bool:
    """Whether the gold is a list: items between commas, or lower-case words that are sorted or make no phrase."""
    items = gold.replace(",", " ").split()
    if gold.count(", ") > 1:
        return True
    is_phrase = len(items) < 3 or any(re.fullmatch(_SMALL_WORDS, item) for item in items)
    return len(items) > 1 and gold == gold.lower() and (items == sorted(items) or ", " in gold or not is_phrase)


def _goes_on(before: str, after: str, length: int) -> bool:
    """Whether a list has another item on either side. Two words may be a phrase, and so follow an article."""
    earlier = re.search(r"(\w+)[ ,\"'<]+$", before)
    if earlier and not re.fullmatch(_SMALL_WORDS if length == 2 else _VERBS, earlier[1], re.IGNORECASE):
        return True
    return bool(re.match(rf"[ ,\"'<]+(?!(?:{REASON.pattern}|in|is) \w)\w", after))


def _plain(text: str) -> str:
    """Drop accents, Markdown's emphasis and LaTeX's commands for text, and make every dash a hyphen."""
    text = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.replace("\u2014", " - ")))
    return re.sub(r"\*\*|\\(?:text|math)[a-z]*\{|[`}]", "", text.translate(DASHES).replace("\u2019", "'"))


def _word_pattern(text: str) -> re.Pattern[str]:
    """Return the pattern of a word in this text. It keeps a number's sign and point, and the ends of C++ and C#."""
    marks = "".join(sorted(mark for mark in set(text) if unicodedata.category(mark)[0] == "M"))  # They are no \w.
    unspaced = r"\u3040-\u30ff\u3400-\u9fff"  # Scripts without spaces have a word for each character.
    return re.compile(rf"[{unspaced}]|(?<!\w)-?\d+(?:[.,]\d+)*(?!\w)|(?:[^\W_{unspaced}]|[{marks}\u0300])+(?:\+\+|#)?")


def _words(text: str) -> list[str]:
    text = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    text = text.replace("\u2014", " ").translate(DASHES)
    return _word_pattern(text).findall(text)


def _symbols(text: str) -> str:
    """Return the brackets and signs of a text, without the punctuation of the sentence around them."""
    text = re.sub(r"\*\*|\\[()\[\]](?=\s*$)|^\s*\\[(\[]|[\s.,;:!?\"'`\\\u2018-\u201d\u2026]", "", text)
    return text.strip("$") or text
