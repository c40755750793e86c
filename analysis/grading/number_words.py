"""English words that are a number, or that change the value of the figures beside them."""

import re
from decimal import Decimal

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: value for value, word in enumerate(_SMALL.split())} | {
    f"{tens} {unit}".removesuffix(" zero"): 20 + 10 * place + value
    for place, tens in enumerate(_TENS.split())
    for value, unit in enumerate(_SMALL.split()[:10])
}
_SPELT = re.compile(rf"({'|'.join(sorted(_VALUES, key=len, reverse=True)).replace(' ', '[ -]')})(?: ([a-z]+))?")
_NO_UNIT = (
    r"halves|thirds|quarters|\w+(?<!mon)ths|digits|numbers|parts|steps|words"  # A fraction, or a remark on the answer.
)
_ZEROS = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SCALE = "|".join(_ZEROS)
_SCALED = re.compile(
    r"(?<![\w/^])(?<!\d[.,])(?P<digits>(?:[1-9]\d{0,2}(?:,\d{3}){1,3}|\d{1,12})(?:\.\d{1,12})?)(?P<half> 1/2)?"
    rf"(?P<close>\*\*|\$|\\\))?(?: |\\[ ,])?(?P<text>\\text\w*\{{ ?)?"
    rf"(?P<scales>(?:{_SCALE})(?: (?:{_SCALE}))?)\b",
    re.IGNORECASE,
)
_HALF = re.compile(r"(?<=\d) and (?:a|one)[ -]half\b")
_SIGN = re.compile(r"(^|\b(?:is|be|to|of|was|equals) |[=:] ?|\*\*)(?:minus|negative) (?=\$?\d)", re.IGNORECASE)
_POWER = re.compile(r"(?<=\d) (squared|cubed)\b(?! [a-z])")


def in_figures(text: str) -> str:
    """Respell "3 million", "3 and a half", "minus 3" and "3 squared" in figures alone."""
    text = _SCALED.sub(_multiplied, _HALF.sub(" 1/2", _SIGN.sub(r"\1-", text)))
    return _POWER.sub(lambda power: "^{2}" if power[1] == "squared" else "^{3}", text)


def spelt_out(text: str) -> str | None:
    """Return in figures a text that is just a number word and maybe its unit: "twenty-five", "eight apples"."""
    spelt = _SPELT.fullmatch(text.strip(" *_").lower())
    if not spelt:
        return None
    value, unit = _VALUES[spelt[1].replace("-", " ")], spelt[2] or ""
    if re.fullmatch(_NO_UNIT, unit) or (value == 1 and unit and unit not in _ZEROS):  # "One" is also a pronoun.
        return None
    return in_figures(f"{value} {unit}").split()[0]


def _multiplied(scaled: re.Match[str]) -> str:
    value = Decimal(scaled["digits"].replace(",", "")) + Decimal("0.5" if scaled["half"] else 0)
    zeros = sum(_ZEROS[scale] for scale in scaled["scales"].lower().split())
    return f"{value.scaleb(zeros).normalize():f}{scaled['close'] or ''}{scaled['text'] or ''}"
