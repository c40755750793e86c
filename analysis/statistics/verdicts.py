"""Decision rules: what a whole interval says of a margin, of an expectation, or of no difference."""

import operator

from ...schemas.spec.contrast_spec import ContrastSpec, Rule

_HOLDS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def describe(contrast: ContrastSpec, null: float) -> str | None:
    rules = [contrast.expect.strip()] if contrast.expect else []
    if contrast.margin:
        rules.append(f"within {f'{null:g} ' if null else ''}±{contrast.margin:g}")
    return ", ".join(rules) or None


def by_rules(contrast: ContrastSpec, null: float, low: float, high: float) -> str:
    verdicts = []
    if contrast.expect:
        comparison, bound = Rule.parse(contrast.expect)
        ends = [_HOLDS[comparison](end, bound) for end in (low, high)]
        verdicts.append("met" if all(ends) else "undecided" if any(ends) else "refuted")
    if contrast.margin:
        least, most = round(null - contrast.margin, 10), round(null + contrast.margin, 10)
        outside = high < least or low > most
        verdicts.append("equivalent" if least < low and high < most else "different" if outside else "undecided")
    return ", ".join(verdicts)


def by_sign(null: float, low: float, high: float) -> str:
    if low <= null <= high:
        return "undecided"
    if null:
        return f"{'above' if low > null else 'below'} {null:g}"
    return "positive" if low > 0 else "negative"
