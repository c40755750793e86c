"""Numbers as people and models write them, in figures or in words, read exactly."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212\u02d7\u2796\ufe58\ufe63\uff0d", "-"))
"""For `str.translate`: every dash and minus sign becomes a hyphen."""

_SUPERSCRIPTS = "\u2070\u00b9\u00b2\u00b3\u2074-\u2079"
_FRACTION = re.compile(
    rf"(?P<whole>(?<=\d))?(?P<fraction>[\u00bc-\u00be\u2150-\u215e]|[{_SUPERSCRIPTS}]{{1,3}}[/\u2044][\u2080-\u2089]+)"
)
_POWER = re.compile(rf"\u207b?[{_SUPERSCRIPTS}]+")
_COMMA = re.compile(r"(?<=\d)(?:\{,\}|,\\!) ?(?=\d)")
_THIN_SPACE = re.compile(r"(?<=\d)(?:\\[,; ]|[~\u00a0\u2009\u202f])(?=\d|\\[dt]?frac)|(?<=\d)['\u2019](?=\d{3}(?!\d))")
_DIGITS = r"(?:[1-9]\d{0,2}(?: \d{3})+(?![\d/])(?:[.,]\d+)*|\d+(?:[.,]\d+)*|(?<![.\w])\.\d+)"
_EXPONENT = r"\^[{(]?(?P<power>[-+]?\d{1,3})(?![\d/]|\.\d)[})]?"
_NUMERAL = re.compile(
    r"(?P<sign>(?<![\w)}\]%°-])-(?:\\?[$€£])?|\b[Nn]egative )?"  # In "9-4" the dash is no sign.
    rf"(?:(?:(?P<whole>\d+) ?)?\\[dt]?frac(?:\{{(?P<top>-?{_DIGITS})\}}\{{(?P<bottom>-?{_DIGITS})\}}|(?P<pair>\d\d))"
    r"|(?P<units>\d+) (?:and )?(?P<share>\d+)/(?P<of>\d+)(?![\d/]|\.\d)"
    rf"|(?:(?P<factor>{_DIGITS}) ?(?:\\times|\\cdot|[x*\u00d7\u00b7]) ?)?10{_EXPONENT}"
    rf"|(?P<decimal>{_DIGITS})(?:[eE](?P<exponent>[-+]?\d{{1,3}})(?!\d)|/(?P<over>{_DIGITS}))?)"
)
_UNAMBIGUOUS = re.compile(r"(?:(?!0)\d{1,3}(?:[, ]\d{3})+|(?!0)\d\d?(?:,\d\d)+,\d{3}|\d*)(?:\.\d+)?")
_LONGEST = 1000  # Characters. A model in a loop can write more digits than Python will convert.

# English words that are a number, or that change the value of the figures beside them.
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
# A fraction, or a remark on the answer.
_NO_UNIT = r"halves|thirds|quarters|\w+(?<!mon)ths|digits|numbers|parts|steps|words"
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
_POWER_WORD = re.compile(r"(?<=\d) (squared|cubed)\b(?! [a-z])")


class Numeral(NamedTuple):
    """A number in a text."""

    start: int
    end: int
    match: re.Match[str] | None
    """None where its digits may be part of another number."""

    @property
    def value(self) -> str | None:
        """The one spelling of its value. None for such as `1/0`, and for `1,5`, whose comma could mean two things."""
        try:
            return _spell(_value(self.match)) if self.match and self.end - self.start <= _LONGEST else None
        except (ValueError, ZeroDivisionError):
            return None


def plain(text: str) -> str:
    """Respell dashes, fractions, powers, separators and words such as "million", as `numerals` needs them."""

    def ascii_form(characters: str) -> str:
        return unicodedata.normalize("NFKC", characters).replace("\u2044", "/")

    text = _FRACTION.sub(lambda found: " " * (found["whole"] is not None) + ascii_form(found["fraction"]), text)
    text = _POWER.sub(lambda found: f"^{{{ascii_form(found[0])}}}", text)
    return _in_figures(_THIN_SPACE.sub(" ", text.translate(DASHES).replace("\u2044", "/")))


def for_numerals(text: str) -> str:
    """Make a text plain, and drop LaTeX's spellings of a comma and the powers in units such as cm^2."""
    return re.sub(r"(?<=[A-Za-z}])\^(?:\{-?\d\}|-?\d)", "", _COMMA.sub(",", plain(text)))


def numerals(text: str) -> list[Numeral]:
    """Find the numbers in a text from `for_numerals`."""
    found = []
    for match in _NUMERAL.finditer(text):
        digits = match["decimal"] or ""
        if digits.count(",") > 1 and "." not in digits and not _UNAMBIGUOUS.fullmatch(digits):  # A list: 1,2,3.
            for item in re.compile(r"\d+").finditer(text, *match.span("decimal")):
                in_doubt = len(item[0]) > 2  # Or a long number with a misplaced separator.
                found.append(Numeral(*item.span(), None if in_doubt else _NUMERAL.fullmatch(item[0])))
        else:
            found.append(Numeral(*match.span(), match))
    return found


def _in_figures(text: str) -> str:
    """Respell "3 million", "3 and a half", "minus 3" and "3 squared" in figures alone."""
    text = _SCALED.sub(_multiplied, _HALF.sub(" 1/2", _SIGN.sub(r"\1-", text)))
    return _POWER_WORD.sub(lambda power: "^{2}" if power[1] == "squared" else "^{3}", text)


def spelt_out(text: str) -> str | None:
    """Return in figures a text that is just a number word and maybe its unit: "twenty-five", "eight apples"."""
    spelt = _SPELT.fullmatch(text.strip(" *_").lower())
    if not spelt:
        return None
    value, unit = _VALUES[spelt[1].replace("-", " ")], spelt[2] or ""
    if re.fullmatch(_NO_UNIT, unit) or (value == 1 and unit and unit not in _ZEROS):  # "One" is also a pronoun.
        return None
    return _in_figures(f"{value} {unit}").split()[0]


def _multiplied(scaled: re.Match[str]) -> str:
    value = Decimal(scaled["digits"].replace(",", "")) + Decimal("0.5" if scaled["half"] else 0)
    zeros = sum(_ZEROS[scale] for scale in scaled["scales"].lower().split())
    return f"{value.scaleb(zeros).normalize():f}{scaled['close'] or ''}{scaled['text'] or ''}"


def _value(match: re.Match[str]) -> Fraction:
    if match["top"] or match["pair"]:
        top, bottom = match["top"] or match["pair"][0], match["bottom"] or match["pair"][1]
        value = int(match["whole"] or 0) + _decimal(top) / _decimal(bottom)
    elif match["units"]:
        if int(match["share"]) >= int(match["of"]):
            raise ValueError("not a mixed number")
        value = int(match["units"]) + Fraction(int(match["share"]), int(match["of"]))
    else:
        value = _decimal(match["decimal"] or match["factor"] or "1") / _decimal(match["over"] or "1")
        value *= Fraction(10) ** int(match["exponent"] or match["power"] or 0)
    return -value if match["sign"] else value


def _decimal(digits: str) -> Fraction:
    if not _UNAMBIGUOUS.fullmatch(digits.removeprefix("-")):
        raise ValueError("the separators are not those of thousands")
    return Fraction(re.sub("[, ]", "", digits))


def _spell(value: Fraction) -> str:
    """Write a value as a decimal if it is a short one, else as a fraction."""
    for places in range(20):
        if (scaled := abs(value) * 10**places).denominator == 1:
            digits = str(scaled).rjust(places + 1, "0")
            return "-" * (value < 0) + (f"{digits[:-places]}.{digits[-places:]}" if places else digits)
    return str(value)
