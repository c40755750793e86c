"""The decisions of a calibration: which settings to drop, which to choose, and whether it held on fresh items.

An effect's *margin* is how far the near end of its 95% interval lies beyond the bound, and its *reach* how far the far
end does. The search chooses the largest margin, so an effect must be both large and certain. Nothing here controls the
error of so many looks. That is left to the one test on items that the search has not seen.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

from ...schemas.runtime.records import Estimate, SearchedSetting
from ...schemas.spec.contrast_spec import Rule
from .resampling import ALPHA
from .verdicts import FEWEST_FOR_A_VERDICT, holds

POWER = 0.8
_MOST_ROUNDS, _SMALLEST_ROUND = 5, 12
# An outcome that none of n items shows may still have a rate of this many in n. A bootstrap gives it none.
_UNSEEN = -math.log(ALPHA / 2)
# The sign-flip test needs six items that differ. Where this many are expected, there are six with the chance `POWER`.
_DIFFERING = 7.9


class Measurement(NamedTuple):
    """One setting's estimates on some items."""

    effect: Estimate
    damage: Sequence[Estimate] = ()


def round_sizes(clusters: int) -> list[int]:
    """Return how many clusters the search has used by the end of each round. Each round doubles them."""
    sizes = (-(-clusters // 2**halvings) for halvings in reversed(range(1, _MOST_ROUNDS)))
    return [*(size for size in sizes if size >= _SMALLEST_ROUND), clusters]


class SettingSearch:
    """The state of a search. `rules` say where an effect may lie: one for a direction, or two for either."""

    def __init__(
        self, settings: Sequence[str], rules: Sequence[Rule], limits: Mapping[str, Rule], of_shares: bool = False
    ) -> None:
        """`limits` has the rule of each contrast of damage. `of_shares` says that the effect is of true and false."""
        self._rules, self._limits, self._of_shares = rules, limits, of_shares
        self.alive = list(settings)
        self.chosen: str | None = None
        self._last: dict[str, Measurement] = {}
        self._fates = dict.fromkeys(settings, "")

    def drop_hopeless(self, found: Mapping[str, Measurement], share_done: float) -> None:
        """Drop each setting that is clearly too damaging, that could not qualify, or that another clearly beats."""
        self._last |= found
        known = {name: self._widened(found[name]) for name in self.alive if _has_an_interval(found[name].effect)}
        safe = (one.effect for one in known.values() if all(all(self._ends_within(row)) for row in one.damage))
        leader = max(map(self._margin, safe), default=0.0)
        for name, (effect, damage) in known.items():
            reach, margin = self._reach(effect), self._margin(effect)
            if harm := [row.contrast for row in damage if _has_an_interval(row) and not any(self._ends_within(row))]:
                self._fates[name] = f"dropped early: {harm[0]} is over its limit"
            elif reach == margin:  # Items that are all alike so far say little of the rest.
                continue
            elif reach <= (reach - margin) / 2 * math.sqrt(share_done):  # Half the width that all items will give.
                self._fates[name] = "dropped early: no effect within reach"
            elif reach < leader:
                self._fates[name] = "dropped early: another is clearly stronger"
        self.alive = [name for name in self.alive if not self._fates[name]]

    def _widened(self, found: Measurement) -> Measurement:
        """Return a measurement whose effect, if it is of shares, allows for outcomes too rare to have been seen."""
        effect, least = found.effect, self._of_shares * _UNSEEN / found.effect.clusters
        assert effect.estimate is not None and effect.low is not None and effect.high is not None
        ends = {"low": min(effect.low, effect.estimate - least), "high": max(effect.high, effect.estimate + least)}
        return found._replace(effect=effect.model_copy(update=ends))

    def choose(self, found: Mapping[str, Measurement]) -> None:
        """End the search: of the settings that qualify, choose the one with the largest margin."""
        self._last |= found
        for name in self.alive:
            effect, damage = found[name]
            if not _has_an_interval(effect):
                self._fates[name] = f"no interval: {effect.note or 'too few items'}"
            elif harm := _beyond_the_limits(damage, self._limits):
                self._fates[name] = harm
            elif self._margin(effect) <= 0:
                self._fates[name] = "no clear effect"
        qualified = [name for name in self.alive if not self._fates[name]]
        self.chosen = max(qualified, key=lambda name: self._margin(found[name].effect), default=None)
        self._fates |= {name: "chosen" if name == self.chosen else "qualifies" for name in qualified}
        self.alive = []

    @property
    def settings(self) -> list[SearchedSetting]:
        """Each setting's last estimates, and what became of it."""
        return [
            SearchedSetting(effect=effect, damage=list(damage), fate=self._fates[name])
            for name, (effect, damage) in self._last.items()
        ]

    @property
    def best(self) -> Estimate | None:
        """The effect of the chosen setting; without one, the likeliest on the right side, within the limits."""
        if self.chosen is not None:
            return self._last[self.chosen].effect
        effects = (effect for effect, damage in self._last.values() if not _beyond_the_limits(damage, self._limits))
        hopeful = (row for row in effects if _has_an_interval(row) and self._beyond(row, row.estimate) > 0)
        return max(hopeful, key=self._margin, default=None)

    def rule_for(self, effect: Estimate) -> Rule:
        """Return the rule on whose side an effect lies."""
        return max(self._rules, key=lambda rule: _past(rule, effect.estimate))

    def items_needed(self, effect: Estimate) -> int:
        """Return how many items like an estimate's would confirm it with the chance `POWER`, were it exact."""
        z = NormalDist().inv_cdf
        error = (self._reach(effect) - self._margin(effect)) / (2 * z(1 - ALPHA / 2))
        size = self._beyond(effect, effect.estimate)
        needed = effect.n * ((z(1 - ALPHA / 2) + z(POWER)) * error / size) ** 2
        needed = max(needed + 1 / size, _DIFFERING / size) if self._of_shares else needed  # A count is not normal.
        return math.ceil(max(needed, effect.n * FEWEST_FOR_A_VERDICT / effect.clusters))

    def _beyond(self, effect: Estimate, value: float | None) -> float:
        return _past(self.rule_for(effect), value)

    def _margin(self, effect: Estimate) -> float:
        return min(self._beyond(effect, effect.low), self._beyond(effect, effect.high))

    def _reach(self, effect: Estimate) -> float:
        return max(self._beyond(effect, effect.low), self._beyond(effect, effect.high))

    def _ends_within(self, damage: Estimate) -> list[bool]:
        return [end is not None and holds(self._limits[damage.contrast], end) for end in (damage.low, damage.high)]


def why_unconfirmed(found: Measurement, rule: Rule, limits: Mapping[str, Rule]) -> str | None:
    """Say why the estimates on the held-out items don't confirm a setting, or return None if they do."""
    effect, damage = found
    if not _has_an_interval(effect):
        return f"the effect has no interval ({effect.note})"
    # Where every item moves alike there is no verdict, and `p` decides alone.
    if min(_past(rule, effect.low), _past(rule, effect.high)) <= 0 or not (effect.verdict or "met").startswith("met"):
        return f"the effect's interval is not wholly {rule}"
    if effect.p is not None and effect.p > (effect.threshold or ALPHA):
        return f"p = {effect.p:.3f} misses {effect.threshold or ALPHA:.3g}"
    return f"the effect holds, but {harm}" if (harm := _beyond_the_limits(damage, limits)) else None


def _beyond_the_limits(damage: Sequence[Estimate], limits: Mapping[str, Rule]) -> str | None:
    """Say which estimate of damage is not known to be within its limit, if any."""
    for row in damage:
        if row.estimate is None or not _has_an_interval(row):
            return f"{row.contrast} has too few values"
        if not holds(limits[row.contrast], row.estimate):
            return f"{row.contrast} is over its limit"
    return None


def _has_an_interval(row: Estimate) -> bool:
    return row.clusters >= FEWEST_FOR_A_VERDICT and None not in (row.estimate, row.low, row.high)


def _past(rule: Rule, value: float | None) -> float:
    """Return how far a value lies beyond a rule's bound, which is negative where it falls short."""
    assert value is not None
    return value - rule.bound if rule.comparison.startswith(">") else rule.bound - value
