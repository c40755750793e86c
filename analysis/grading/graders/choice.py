"""The grader `choice`: the answer is the letter of one option."""

import re

from ....schemas.errors import InputError, quote
from ..declarations import Declaration, FoundAnswer, Reply, settle
from ..english import MAYBE, is_negated, without_filler
from ..grader import Grade, Grader

# Words that follow a letter, and never the article "a" or the pronoun "I".
_AFTER_LETTER = (
    r"(?:is|or|and|but|because|since|as|for|which|given|due|based|here|with|seems|looks|fits|matches|appears|has|"
    r"describes|explains|gives|says|states|according|from|by|in|on|although|though|while|when|if|then|the|it|this)\b"
)
_ALONE = r"(?![\w'\u2019]|-\w|\.\w| ?[=+^<>])"
_CAPITAL = rf"(?![AI] (?!{_AFTER_LETTER})[a-z])[A-Z]{_ALONE}"
# Past "j" a small letter is more likely a variable.
_SMALL = rf"(?:[a-z](?=[)\]])|[b-hj]{_ALONE}|[ai]{_ALONE}(?! (?!{_AFTER_LETTER})[\w\"']))"
_NAME = r"(?i:option|choice|letter) "
_LEADING = re.compile(rf"[\s\"'\u201c]*(?:(?:the )?{_NAME}[(\[]?([A-Za-z]){_ALONE}|[(\[]? ?({_CAPITAL}|{_SMALL}))")
_MARKED = re.compile(rf"(?<!\w)\(([A-Za-z])\)|\b{_NAME}([A-Z]|[b-j]){_ALONE}")
# After one of these nouns, a letter is part of a name.
_IN_NAME = "".join(rf"(?<!\b(?i:{noun}) )" for noun in ("vitamin", "hepatitis", "type", "group", "plan", "point"))
_NAMED = re.compile(rf"(?<![\w'\u2019.°-])(?<!\d ){_IN_NAME}({_CAPITAL})")
_SECOND = re.compile(
    rf"[)\]]?(?:[ ,(]{{1,3}}or(?:,? {MAYBE},?)? (?:{_NAME})?\(?(?:{_CAPITAL}|{_SMALL})"
    rf"|(?:,|,? and| ?[/&]) ?(?:{_NAME})?\(?(?:[A-Z]|[b-j]){_ALONE}(?!\)? (?!or |and |are correct)[a-z])"
    rf"|(?:(?!\b(?:not|either)\b)[^.,;\n]){{0,80}}?,? or (?:\([A-Za-z]|[A-Z])\))"
)
_REJECTED = re.compile(
    r"[)\]]? (?:is|seems) (?:not|wrong|incorrect|false|tempting)|\)? isn['\u2019]t|[):] (?i:wrong|incorrect)\b"
)
_PICKED_BEFORE = re.compile(r"\b(?:choose|pick|select|go with|it is|it's|it must be) \(?$", re.IGNORECASE)
_PICKED_AFTER = re.compile(r"\)? is (?:the )?(?:correct|right|best|answer)\b|[):] (?i:correct)(?:[.,!\n]|$)")


class ChoiceGrader(Grader):
    """Reads a letter in either case, with or without brackets, and tells "A" and "I" from the English words."""

    method = "The letter that a reply declared, or else started with or alone named, had to be the gold letter."

    def parse_gold(self, gold: str) -> str:
        """Return the letter, as a capital."""
        if letter := settle(Reply.after_thinking("", gold, False), _read, _opening):
            return letter
        raise InputError(f"the gold answer {quote(gold)} is not one letter. Give the items a field that holds it.")

    def grade(self, gold: str, reply: Reply) -> Grade:
        """Compare the declared letter, or else the one that the reply settles on."""
        answer = settle(reply, _read, _undeclared)
        return Grade(answer, answer == gold)


def _plain(text: str) -> str:
    text = re.sub(r"\\[a-z]+|\\[()\[\]]|[*_`{}$]", "", re.sub(r"<([A-Z])>", r"(\1)", text))
    return re.sub(r"(?:\\[ ,;]|[~ ])+", " ", text).strip()


def _read(said: str, declaration: Declaration) -> FoundAnswer | None:
    text = without_filler(_plain(said))
    if declaration.form == "heading" and _REJECTED.search(text):
        return None
    if first := _LEADING.match(text):
        return FoundAnswer(None if _SECOND.match(text, first.end()) else (first[1] or first[2]).upper())
    if declaration.form == "heading":
        return None
    if declaration.form == "box" and (labelled := re.fullmatch(r"(?:[\w ]{1,20}(?::| is) ?)?([A-Za-z])", text)):
        return FoundAnswer(labelled[1].upper())
    letters = {_letter(found) for found in _standing(_MARKED, text)}
    if not letters and declaration.mid_sentence and said.startswith("A "):  # The article would be a small "a".
        return FoundAnswer("A")
    return FoundAnswer(letters.pop() if len(letters) == 1 else None) if letters else None


def _opening(gold: Reply) -> str | None:
    """Return the letter that a gold answer starts with. One further on, as in "World War I", is an option's text."""
    text = _plain(gold.text)
    return _undeclared(gold) if _LEADING.match(text) or len(re.findall(r"\w", text)) == 1 else None


def _undeclared(reply: Reply) -> str | None:
    """Return the letter that the reply is, or calls right, or starts with, or else the only one that it names."""
    text = _plain(reply.written)
    if alone := re.fullmatch(r"\W*([A-Za-z])\W*", text):
        return alone[1].upper()
    marked, named = _standing(_MARKED, text), _standing(_NAMED, text)
    picked = [
        found
        for found in sorted([*marked, *named], key=re.Match.end)
        if _PICKED_AFTER.match(text, found.end()) or _PICKED_BEFORE.search(text, *_before(found))
    ]
    first = re.match(r"[(\[]?([A-Za-z])(?:[)\]]|[.:](?!\w)|\n| [-\u2013\u2014] (?=[A-Za-z]{2}))", text)
    lists_options = first and first[1] in "Aa" and re.search(r"(?:\n\(?[Bb][).:]| \(?[Bb]\)) ", text)
    if first and not lists_options and not _REJECTED.match(text, first.end(1)):
        return None if _SECOND.match(text, first.end(1)) else first[1].upper()
    if picked:
        last = picked[-1]
        hedged = _SECOND.match(text, last.end()) or re.compile(r"\b(?:or|and) \(?$").search(text, *_before(last))
        return None if hedged else _letter(last)
    letters = {_letter(found) for found in marked or named}
    is_hedged = any(_SECOND.match(text, found.end()) or text.endswith("or ", 0, found.start()) for found in marked)
    return letters.pop() if len(letters) == 1 and not is_hedged else None


def _standing(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """Find the letters that the text names and does not reject."""
    return [
        found
        for found in pattern.finditer(text)
        if not is_negated(text, found.start()) and not _REJECTED.match(text, found.end())
    ]


def _before(found: re.Match[str]) -> tuple[int, int]:
    return max(found.start() - 20, 0), found.start()


def _letter(found: re.Match[str]) -> str:
    return found[found.lastindex or 0].upper()
