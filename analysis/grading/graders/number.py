"""The grader `number`: the answer is one number, and equals the gold one exactly."""

import re

from ....schemas.errors import InputError, quote
from ..declarations import Declaration, FoundAnswer, Reply, declarations, settle
from ..english import MAYBE, PRECISION, REASON, is_negated, without_filler
from ..grader import Grade, Grader
from ..numerals import Numeral, for_numerals, numerals, spelt_out

_MARKUP = re.compile(r"\*\*|\\(?:text|math)\w*|\\(?:left|right|displaystyle)|\\[()\[\],;! ]|\\?\$|[`\"]")
_NEARLY = re.compile(r"\\approx|\u2248")
_NOT_RATIONAL = re.compile(r"\\(?:sqrt|pi)|[\u221a\u03c0]|\bsqrt|(?<!\d)(?<!\d )(?:\\pm|±)")
_OPEN_ENDED = re.compile(r"[<>\u2264\u2265]|\\[lg](?:eq?|t)(?![a-z])|\d[xyzn]\b")
_SMALLER_UNIT = re.compile(r" ?[a-z]+(?:,| and)? \d+ ?(?:minute|min|second|inch|ounce|cent)(?:e?s)?\b")
_UNIT = r"(?P<unit>\\?%|[ {°]*[A-Za-z]+\}?)?"
_ALTERNATIVE = re.compile(rf"{_UNIT}[ ,(*$]*\b(?:or|and/or)(?:,? {MAYBE},?)?[ *$€£]*")
_RANGE_OR_LIST = re.compile(r" ?(?:,|,? ?and|to|--?) ?[€£]?")
_OPERATOR = re.compile(r"[ )}]*(?:[-+*/x^\u00d7\u00f7\u00b7]|\\times|\\cdot|\\div|plus|minus|times|divided by)[ ({]*")
_LEAD = re.compile(r"[\s*_'({\[~+€£¥₹]*(?:(?:a total of|the number|USD|Rs\.?) ?)?")
_CIRCUMSTANCE = re.compile(r"\b(?:for|in|after|from|per|over|on|with|at|among|across)(?: the| all| each)? +$", re.I)


class NumberGrader(Grader):
    """Reads integers, decimals, fractions, mixed numbers and powers of ten, with or without a unit."""

    method = "The declared answer, or else the last number, had to equal the gold number exactly."

    def parse_gold(self, gold: str) -> str:
        """Return the number in its one spelling. It may end a worked solution, after `####` or in a box."""
        reply = Reply.after_thinking("", gold, False)
        boxes = [found.parts for found in declarations(reply) if found.form == "box"]
        parts = boxes[0] if boxes else re.findall(r"####[ \t]*([^\s#]+)[ \t\r]*$", gold, re.M)[-1:] or [reply.text]
        values = {_alone(part) for part in parts}
        if len(values) == 1 and (value := values.pop()):
            return value
        if any(re.search(r"\d,\d|\d\.\d+\.\d", for_numerals(part)) and len(part.split()) == 1 for part in parts):
            raise InputError(
                f"the gold answer {quote(gold)} is ambiguous: its separators could mark decimals, thousands or a list. "
                "Write one number, with a point for decimals and nothing between thousands."
            )
        raise InputError(
            rf"the gold answer {quote(gold)} is not one number, and has none after '####' or in \boxed{{}}."
        )

    def grade(self, gold: str, reply: Reply) -> Grade:
        """Compare the declared number, or else the last one."""
        answer = settle(reply, _read, last_number)
        return Grade(answer, answer == gold)


def last_number(reply: Reply) -> str | None:
    """Return the last number that the reply does not deny, unless it is one of two alternatives or an exponent."""
    text = for_numerals(reply.text)
    start = len(for_numerals(reply.text[: reply.start]))
    found = [numeral for numeral in numerals(text) if numeral.end > start]
    while found and is_negated(text, found[-1].start):
        found.pop()
    if not found or text[: found[-1].start].endswith(("^", "^{", "sqrt{", "sqrt(", "\u221a")):
        return None
    return None if len(found) > 1 and _is_hedge(text, *found[-2:]) else found[-1].value


def _read(said: str, declaration: Declaration) -> FoundAnswer | None:
    if declaration.form == "box":
        is_letter = re.fullmatch(r"\W*[A-J]\W*", _MARKUP.sub("", said))
        return None if is_letter else FoundAnswer(_alone(said))
    text = without_filler(_MARKUP.sub("", for_numerals(said)).strip())
    if spelt := spelt_out(text):
        return FoundAnswer(spelt)
    if re.match(r"(?i:unknown|undefined|impossible|none|between)\b|\\boxed", text):
        return None if text.startswith("\\") else FoundAnswer(None)
    reason = REASON.search(text)
    clause = re.split(r";|(?<=[\w%]) \((?!or\b)|, (?=[A-Za-z])(?!or |and \d)| - (?=[A-Za-z])", text, maxsplit=1)[0]
    clause = clause[: reason.start() if reason else None]
    if declaration.form == "heading" and (len(numerals(clause)) > 1 or len(clause.split()) > 4):
        return None
    exact, *rounded = _NEARLY.split(clause)
    sides = [*reversed(exact.split("=")), *rounded]
    readings = [reading for side in sides if (reading := _leading(side))]
    if readings:
        return next((reading for reading in readings if reading.answer), readings[0])
    if declaration.form == "label" or text.startswith("that "):
        return _in_sentence(text, for_numerals(said))
    return None


def _alone(text: str) -> str | None:
    """Return the number of a box or gold answer, which must hold one number alone after any '='."""
    text = re.sub(r"^[ $]*- +", "-", re.split(r"(?<![<>])=", for_numerals(text))[-1])
    if _OPEN_ENDED.search(text):
        return None
    found = numerals(text)
    return found[0].value if len(found) == 1 and not _NOT_RATIONAL.search(text) else None


def _leading(text: str) -> FoundAnswer | None:
    """Read the number that a text starts with. One that starts a sum, a range, a list or a hedge is no answer."""
    found = numerals(text := PRECISION.sub("", text))
    if not found:
        return None
    first, lead = found[0], text[: found[0].start]
    if _NOT_RATIONAL.search(text[: first.end + 6]) or _SMALLER_UNIT.match(text, first.end):
        return FoundAnswer(None)
    if not _LEAD.fullmatch(lead):
        return None
    if len(found) > 1:
        gap = text[first.end : found[1].start]
        is_sum = _OPERATOR.fullmatch(gap) or re.search(r"[+*\u00d7\u00f7]|\\times", gap)
        if is_sum or _RANGE_OR_LIST.fullmatch(gap) or not gap.strip(" :") or _is_hedge(text, first, found[1]):
            return FoundAnswer(None)
    return FoundAnswer(first.value)


def _in_sentence(text: str, marked_up: str) -> FoundAnswer | None:
    """Read a whole sentence: its one number in bold, or else its last that is not a circumstance ("after 3 days")."""
    bold = [numeral for span in marked_up.split("**")[1:-1:2] for numeral in numerals(span)]
    found = [numeral for numeral in numerals(text) if not is_negated(text, numeral.start)]
    if len(found) > 1 and (_is_hedge(text, *found[-2:]) or _is_range(text, *found[-2:])):
        return FoundAnswer(None)
    if len(bold) == 1:
        return FoundAnswer(bold[0].value)
    main = [numeral for numeral in found if not _CIRCUMSTANCE.search(text, max(numeral.start - 20, 0), numeral.start)]
    return FoundAnswer((main or found)[-1].value) if found else None


def _is_range(text: str, first: Numeral, second: Numeral) -> bool:
    """Whether two values are the ends of a range, as in "3-4 hours" and "between 3 and 4"."""
    gap = text[first.end : second.start]
    return gap in ("-", "--") or (gap.strip(" $") == "and" and text[: first.start].rstrip(" $").endswith("between"))


def _is_hedge(text: str, first: Numeral, second: Numeral) -> bool:
    """Whether "or" joins two values. "2 hours or 120 minutes" and "0.5 or 50%" each say one thing twice."""
    link = _ALTERNATIVE.fullmatch(text, first.end, second.start) if second.start - first.end < 60 else None
    if not link or first.value == second.value:
        return False
    following = re.compile(_UNIT).match(text, second.end)
    units = [(unit or "").strip(" \\{}").removesuffix("s") for unit in (link["unit"], following and following["unit"])]
    return units[0] == units[1] or not (all(units) or (units[1] == "%" and "." in (first.value or "")))
