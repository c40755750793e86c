"""Where a verdict is decided: what a whole interval says of an expectation, of a margin, or of no difference."""

import operator

from ...schemas.runtime.records import Estimate
from ...schemas.spec.contrast_spec import ContrastSpec, Rule
from .contrasts import Contrast
from .resampling import Floats, interval, varies

FEWEST_FOR_A_VERDICT = 10
"""Items, or clusters of them."""
_HOLDS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def decide(row: Estimate, contrast: Contrast, statistic: Floats, values: Floats) -> None:
    """Give an estimate its verdict, or a note on why it has none or a weaker one.

    `statistic` has the estimate in each resample, and `values` has the items' values that its `p` comes from.
    """
    spec, (low, high) = contrast.written, interval(statistic)
    resampled = "items" if row.n == row.clusters else "clusters"
    if contrast.null is None and not row.rule and spec.stat != "onset":
        row.note = "nothing to test against"
    elif row.clusters < FEWEST_FOR_A_VERDICT:
        row.note = f"fewer than {FEWEST_FOR_A_VERDICT} {resampled}"
    # A median or an onset can be the same in every resample though the items differ.
    elif not varies(statistic) and (spec.stat == "mean" or (values == values[0]).all()):
        row.note = f"no variation among the {resampled}"
    elif row.rule:
        row.verdict = by_rules(spec, contrast.margin_centre, low, high)
        # The threshold is for `p`, which tests no rule. A rule is held to it through a wider interval.
        wider = interval(statistic, contrast.threshold) if contrast.threshold else (low, high)
        if (strict := by_rules(spec, contrast.margin_centre, *wider)) != row.verdict:
            row.verdict, row.note = strict, f"{row.verdict} at 95%, but not at the Bonferroni threshold"
    elif row.p is not None and contrast.null is not None:
        row.verdict = by_sign(contrast.null, low, high)
        if contrast.threshold and row.p > contrast.threshold and row.verdict != "undecided":
            row.verdict, row.note = "undecided", "p misses the Bonferroni threshold"


def describe(contrast: ContrastSpec, null: float) -> str | None:
    """Return a contrast's rules in words, such as `< -0.10, within ±0.05`, or None if it has none."""
    rules = [contrast.expect.strip()] if contrast.expect else []
    if contrast.margin:
        rules.append(f"within {f'{null:g} ' if null else ''}±{contrast.margin:g}")
    return ", ".join(rules) or None


def holds(rule: Rule, value: float) -> bool:
    """Say whether a value meets a rule."""
    return _HOLDS[rule.comparison](value, rule.bound)


def by_rules(contrast: ContrastSpec, null: float, low: float, high: float) -> str:
    """Return what an interval says of the contrast's `expect`, and of its `margin` round `null`."""
    verdicts = []
    if contrast.expect:
        ends = [holds(Rule.parse(contrast.expect), end) for end in (low, high)]
        verdicts.append("met" if all(ends) else "undecided" if any(ends) else "refuted")
    if contrast.margin:
        least, most = round(null - contrast.margin, 10), round(null + contrast.margin, 10)
        outside = high < least or low > most
        verdicts.append("equivalent" if least < low and high < most else "different" if outside else "undecided")
    return ", ".join(verdicts)


def by_sign(null: float, low: float, high: float) -> str:
    """Return the side of `null` on which the whole interval lies, or "undecided" if it holds `null`."""
    if low <= null <= high:
        return "undecided"
    if null:
        return f"{'above' if low > null else 'below'} {null:g}"
    return "positive" if low > 0 else "negative"
