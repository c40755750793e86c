"""The English that the graders know: where a sentence ends, and how a reply denies, hedges or gives a reason."""

import re

NEGATION = r"(?:\b(?:not|never|nor|cannot|rather than|instead of)|(?:\bcan)?n['\u2019]t)"
MAYBE = r"(?:maybe|possibly|perhaps|probably|else|even|also)(?: about)?"
FILLER = (
    r"(?:[ ,]{0,3}(?i:therefore|thus|then|hence|indeed|clearly|obviously|simply|just|actually|probably|"
    r"(?:most )?likely|definitely|certainly|still|now|of course|in fact|I (?:think|believe)|either|exactly|equal to|"
    r"approximately|approx\.|about|roughly|around|(?:simple|clear|this|as follows|the following):)"
    r"(?!\w)){0,4}[ ,]{0,3}"
)
"""Words that may come between "the answer is" and the answer. It also matches where there are none."""

REASON = re.compile(
    r"\b(?:because|since|as|which|where|when|while|whereas|but|although|though|given|so|not|rather than|instead of)\b",
    re.IGNORECASE,
)
"""A word that ends the answer and starts a remark on it."""

PRECISION = re.compile(r" to \d\d? (?:decimal|significant|sig\b|places?\b|[ds]\.?[pf]\b)")
"""As in "3.14 to 2 decimal places", which is no range."""

# A look-behind has a fixed length, so there is one for each length of the name before an initial.
_AFTER_NAME = "|".join(rf"(?<=\b[A-Z][a-z]{{{length}}} [A-Z])" for length in range(2, 9))
_INITIAL = (
    rf"(?<=\b[A-Z])\. [A-Z]\.|(?:{_AFTER_NAME}|(?<=[A-Z]\. [A-Z]))\. (?!(?:The|This|That|It|So|Option)\b)[A-Z][a-z]"
)
SENTENCE_END = re.compile(
    r"\n|</answer>|\u3002|(?:(?<!\\)[!?]|(?=\.)"
    r"(?<!\b(?:St|Mt|Mr|Ms|Dr|Jr|vs|Rs))(?<!\bMrs)(?<!\bapprox)(?<!\b[A-Za-z]\.[A-Za-z])"  # Abbreviations.
    rf"(?!{_INITIAL})\.)(?=[*_\"'\u201d)]{{0,3}}(?:\s|$))"
)

_NEGATED = re.compile(
    rf"(?:{NEGATION}|\bneither|\bno longer|\bnon-)"
    r"(?: (?:be|in|the|an?|to|equal|really|actually|exactly|logically|deductively|option|choice)){0,3}"
    r"[ *_\"'`$(\\]*$",
    re.IGNORECASE,
)


def is_negated(text: str, position: int) -> bool:
    """Whether the word at this position comes right after "not" or its like."""
    return bool(_NEGATED.search(text, max(position - 40, 0), position))


def without_filler(text: str) -> str:
    """Drop opening words such as "therefore" and "probably"."""
    return re.sub(rf"^{FILLER}", "", text)
