"""The grader `math`: the answer is an expression, and math-verify finds it equal to the gold one."""

import re

from ....schemas.errors import InputError, quote
from ..declarations import Declaration, Reply, declarations
from ..english import MAYBE, PRECISION, is_negated, without_filler
from ..grader import Grade, Grader
from ..math_verify_process import compare
from ..numerals import for_numerals, numerals, plain, spelt_out
from .number import last_number

_MIXED = re.compile(r"(?<![\w.^_/])(\d{1,100}) +(\d{1,100})/(\d{1,100})(?![\d^]|\.\d)")
_SCIENTIFIC = re.compile(r"(?<![\w.])(\d{1,100}(?:\.\d{1,100})?)[eE]([-+]?\d{1,3})(?![\w.])")
_TOKEN = re.compile(
    r"\$\$?(?P<dollars>[^$]+)\$\$?(?!\d)|\\[(\[](?P<brackets>.+?)\\[)\]]|(?P<noise>\\?\$|\*\*|`)"
    rf"|,? (?P<link>and|or|to(?= \$?\d))(?: {MAYBE})? |\\text\w*\{{[^}}]*\}}|\\[A-Za-z]+"
    r"|(?P<prose>(?<![\w{])(?!(?:sqrt|pi|sin|cos|tan|log|ln|exp)\b)"
    r"(?:[A-Za-z]{2,}\b(?! ?[-+=^/] ?\d)|[aI] (?=[a-z]{2}))"
    r"|;| \((?=[A-Za-z]{2})|(?<=\d) \((?=[^)]*=)| - (?=[A-Za-z]{3})|\\approx|\u2248)|."
)
_REMARK = re.compile(r"[a-z]|(?:[<>]|\\[lg]eq?\b).*")  # "The answer is $n$ itself", "The answer is $> 0$".
_SPACED_THOUSANDS = re.compile(r"(?<=\d) (?=\d{3}(?![\d/]))")
_RANGE = re.compile(r"\d[\d.]*(?:--?|\\text\{ ?(?:--?|to) ?\})\d[\d.]*(?:\\?%| ?\\text\{[^}]*\})?")
_ROOT = re.compile(r"\u221a ?(?:(\d+(?:\.\d+)?|[a-z])|\(([^()]*)\))")
_LONGEST = 5000  # Characters of running text that are searched for a formula.


class MathGrader(Grader):
    """Compares by value, so that `0.5` is right for one half. Several boxes make a list."""

    method = "The declared answer, or else the last expression, had to equal the gold one according to math-verify."

    def parse_gold(self, gold: str) -> str:
        """Return the gold answer's LaTeX. It may be in the box of a worked solution."""
        reply = Reply.after_thinking("", gold, False)
        boxes = [", ".join(found.parts) for found in declarations(reply) if found.form == "box"]
        final = boxes or re.findall(r"####[ \t]*([-$]*\d[\d,./]*)[ \t]*$", gold, re.MULTILINE)[-1:] or [reply.text]
        latex = re.sub(r"^\$+(.*[^\\$])\$+$", r"\1", final[0].strip(), flags=re.DOTALL)
        # Compared with something else, so that it must parse and not merely equal its own text.
        if compare("0", rf"\boxed{{{_latex(latex)}}}").answer is None:
            raise InputError(f"math-verify can't parse the gold answer {quote(gold)}. Mend it, or leave the item out.")
        return latex

    def grade(self, gold: str, reply: Reply) -> Grade:
        """Compare the last declared formula, or else the reply's last expression."""
        denied: dict[str, None] = {}
        for declaration in declarations(reply):
            if not declaration.parts:
                return Grade(None, False)
            formulas = declaration if declaration.form == "box" else _formulas(declaration, gold)
            if formulas and declaration.denied:
                denied |= dict.fromkeys(formulas.parts)
            elif formulas:
                result = _grade_formulas(gold, formulas)
                break
        else:
            result = _grade_undeclared(gold, reply)
        if result.correct and any(_grade_formula(gold, formula).correct for formula in denied):
            return Grade(None, False)
        return result


def _formulas(declaration: Declaration, gold: str) -> Declaration | None:
    """Return the formulas that a declaration in words starts with, up to its first word of prose."""
    parts, hedged = [], declaration.hedged
    for said in declaration.parts:
        text = without_filler(PRECISION.sub(" rounded ", plain(said[:_LONGEST])))
        if re.fullmatch(r"(?:\\text\{)?[A-Za-z]{2,}\}?", gold) and re.fullmatch(r"\W*[A-Za-z]+\W*", text):
            return declaration._replace(parts=(rf"\text{{{re.sub('[^A-Za-z]', '', text)}}}",))
        text = spelt_out(text) or text
        if declaration.form == "label" and re.match(r"[A-Za-z]{2,} [A-Za-z]", text):  # "Answer: The roots are …"
            text = re.split(r"\b(?:is|are|equals)\b:?", text)[-1]
        parts.append("")
        for token in _TOKEN.finditer(text):
            if token["prose"]:
                if declaration.form == "heading" and len(text[token.start() :].split()) > 3:
                    return None
                break
            if token["link"]:
                hedged |= token["link"] != "and" and "=" not in parts[-1]  # "x = 2 or x = 5" lists roots.
                parts.append("")
            elif not token["noise"]:
                parts[-1] += token["dollars"] or token["brackets"] or token[0]
    parts = [part.strip(" ,:*\"'").rstrip(".") for part in parts if re.search(r"\w", part)]
    parts = [part for part in parts if part == gold or not _REMARK.fullmatch(part)]
    if declaration.form == "heading" and any(re.search(r"\d ?=", part) for part in parts):
        return None
    return declaration._replace(parts=tuple(dict.fromkeys(parts)), hedged=hedged) if parts else None


def _grade_formulas(gold: str, formulas: Declaration) -> Grade:
    """Grade several formulas: right if each is the gold one, or if they are no hedge and the gold is their list."""
    first, *others = formulas.parts
    result = _grade_formula(gold, first)
    if not others or (result.correct and all(_grade_formula(gold, other).correct for other in others)):
        return result
    if formulas.hedged:
        return Grade(None, False)
    # math-verify would take the last of "x = 2, x = 5" for the whole.
    values = [re.sub(r"^[a-z](?:_\{?\d\}?)? ?= ?", "", part) for part in formulas.parts]
    return _grade_formula(gold, ", ".join(formulas.parts if "=" in gold else values))


def _grade_formula(gold: str, formula: str) -> Grade:
    if plain(formula) == plain(gold):
        return Grade(formula, True)
    if _RANGE.fullmatch(plain(formula)):  # math-verify would subtract.
        return Grade(None, False)
    if re.fullmatch(r"-?0(?:,|\{,\})\d{3,}", formula):  # math-verify would read 0,125 as 125.
        return Grade(None, False)
    found, equal, error = compare(_latex(gold), rf"\boxed{{{_latex(formula)}}}")
    return Grade(formula if found or error else None, equal, error)


def _grade_undeclared(gold: str, reply: Reply) -> Grade:
    text = reply.written.strip()[-_LONGEST:]
    if text == gold:
        return Grade(text, True)
    digits = for_numerals(text)
    if (found := numerals(digits)) and not re.search(r"[$\\^]", digits[max(found[-1].start - 40, 0) :]):
        # math-verify knows no denial, hedge, mixed number or decimal comma in running text.
        last, number = found[-1], last_number(Reply(text))
        if number is None:
            return Grade(None, False)
        if is_negated(digits, last.start) or re.search("[ eE]", digits[last.start : last.end]):
            return _grade_formula(gold, number)
    result = Grade(*compare(_latex(gold), _latex(text))) if text else Grade(None, False)
    return Grade(None, False) if _RANGE.fullmatch(result.answer or "") else result


def _latex(text: str) -> str:
    """Respell what math-verify would misread: dashes, `1 000`, `90°`, `3 1/2`, `½`, `√2` and `1e-7`."""
    text = _SPACED_THOUSANDS.sub("", plain(text)).replace("°", r"^\circ ")
    text = _ROOT.sub(r"\\sqrt{\1\2}", _MIXED.sub(r"\1\\frac{\2}{\3}", text))
    return _SCIENTIFIC.sub(r"\1 \\times 10^{\2}", text)
