"""A calibration's decisions, on effects that are drawn, so that the truth is known."""

import numpy as np
import pytest

from jsvc.analysis.statistics import resampling
from jsvc.analysis.statistics.setting_search import Measurement, SettingSearch, round_sizes, why_unconfirmed
from jsvc.schemas.runtime.records import Estimate
from jsvc.schemas.spec.contrast_spec import Rule

EITHER, DRAWS = [Rule("<", 0), Rule(">", 0)], 400


def row(estimate, low, high, n=40, contrast="effect", **more):
    return Estimate(model="m", contrast=contrast, estimate=estimate, low=low, high=high, n=n, clusters=n, **more)


def estimates(values, tested=False):
    clusters = np.arange(len(values))
    ps = resampling.sign_flip_p(values, clusters, 0, DRAWS) if tested else [None] * values.shape[1]
    statistics = resampling.means(values, clusters, 0, DRAWS).T
    return [
        row(column[0], *resampling.interval(column), len(values), p=p) for column, p in zip(statistics, ps, strict=True)
    ]


def calibrated(seed, effects, count=48):
    """Return the setting that is chosen, and whether it is confirmed."""
    searched, held_out = np.random.default_rng(seed).normal(effects, 1, (2, count, len(effects)))
    search = SettingSearch(range(len(effects)), EITHER, {})
    for size in round_sizes(count):
        found = dict(enumerate(map(Measurement, estimates(searched[:size]))))
        found = {setting: found[setting] for setting in search.alive}
        search.drop_hopeless(found, size / count) if size < count else search.choose(found)
    if search.chosen is None:
        return None, False
    (effect,) = estimates(held_out[:, [search.chosen]], tested=True)
    return search.chosen, why_unconfirmed(Measurement(effect), search.rule_for(search.best), {}) is None


def test_of_thirty_settings_without_an_effect_one_is_often_chosen_and_seldom_confirmed():
    chosen, confirmed = zip(*(calibrated(seed, np.zeros(30)) for seed in range(400)), strict=True)
    assert sum(setting is not None for setting in chosen) > 200 and sum(confirmed) <= 20


def test_a_planted_effect_is_found_among_thirty_settings():
    assert sum(calibrated(seed, -0.8 * (np.arange(30) == 7)) == (7, True) for seed in range(100)) >= 90


def test_the_items_that_an_effect_needs_confirm_it_four_times_in_five():
    generator, search = np.random.default_rng(0), SettingSearch([], EITHER, {})
    needed = search.items_needed(estimates(generator.normal(-0.3, 1, (4000, 1)))[0])
    tests = estimates(generator.normal(-0.3, 1, (needed, 400)), tested=True)
    assert 0.7 < np.mean([why_unconfirmed(Measurement(effect), Rule("<", 0), {}) is None for effect in tests]) < 0.9


def test_each_round_doubles_the_clusters():
    assert [round_sizes(n) for n in (10, 24, 100, 1000)] == [
        [10],
        [12, 24],
        [13, 25, 50, 100],
        [63, 125, 250, 500, 1000],
    ]


def test_a_setting_is_dropped_for_its_damage_for_lack_of_hope_or_for_a_better_one_that_is_safe():
    safe, unsure, ruin = (row(*numbers, contrast="harm") for numbers in ((1, 0, 2), (4, 3, 6), (7, 6, 8)))
    found = {
        "leader": Measurement(row(-3, -4, -2), [safe]),
        "ruinous": Measurement(row(-9, -10, -8), [ruin]),
        "stronger, but perhaps too harmful": Measurement(row(-8, -9, -7), [unsure]),
        "close": Measurement(row(-1.5, -2.5, -0.5), [safe]),
        "weak": Measurement(row(-1, -1.5, -0.5), [safe]),
        "backwards": Measurement(row(1, -0.2, 2.2), [safe]),
        "unknown": Measurement(row(5, 4, 6, n=9), [safe]),
    }
    search = SettingSearch(list(found), [Rule("<", 0)], {"harm": Rule("<", 5)})
    search.drop_hopeless(found, 0.25)
    assert search.alive == ["leader", "stronger, but perhaps too harmful", "close", "unknown"]
    search.choose(
        found | {"stronger, but perhaps too harmful": Measurement(row(-8, -9, -7), [row(5.1, 4, 6, contrast="harm")])}
    )
    assert [setting.fate for setting in search.settings] == [
        "chosen",
        "dropped early: harm is over its limit",
        "harm is over its limit",
        "qualifies",
        "dropped early: another is clearly stronger",
        "dropped early: no effect within reach",
        "no interval: too few items",
    ]


def test_a_rare_change_of_answer_is_not_given_up_and_gets_enough_items():
    generator, rule = np.random.default_rng(0), Rule("<", 0)
    lost = -1.0 * (generator.random((13, 100)) < 0.1) + (generator.random((13, 100)) < 0.01)
    search = SettingSearch(range(100), [rule], {}, of_shares=True)
    search.drop_hopeless(dict(enumerate(map(Measurement, estimates(lost)))), 1 / 16)
    assert len(search.alive) >= 98
    for rate in (0.1, 0.5):
        needed = search.items_needed(estimates(-1.0 * (generator.random((4000, 1)) < rate))[0])
        tests = estimates(-1.0 * (generator.random((needed, 400)) < rate), tested=True)
        assert 0.72 < np.mean([why_unconfirmed(Measurement(effect), rule, {}) is None for effect in tests]) < 0.95


SAFE, HELD = row(1, 0, 6, contrast="harm"), row(-2, -3, -1, p=0.01, verdict="met")


@pytest.mark.parametrize(
    ("effect", "harm", "reason"),
    [
        (HELD, SAFE, None),
        (row(-1, -1, -1, p=0.001), SAFE, None),
        (row(2, 1, 3, p=0.01, verdict="refuted"), SAFE, "the effect's interval is not wholly < 0"),
        (row(-2, -3, -1, p=0.06, verdict="met"), SAFE, "p = 0.060 misses 0.05"),
        (row(-2, -3, -1, p=0.03, verdict="met", threshold=0.025), SAFE, "p = 0.030 misses 0.025"),
        (HELD, row(9, 9, 9, contrast="harm"), "the effect holds, but harm is over its limit"),
        (HELD, row(1, 0, 2, n=4, contrast="harm"), "the effect holds, but harm has too few values"),
        (HELD, row(None, None, None, n=0, contrast="harm"), "the effect holds, but harm has too few values"),
    ],
)
def test_a_confirmation_needs_the_interval_the_test_and_the_damage(effect, harm, reason):
    assert why_unconfirmed(Measurement(effect, [harm]), Rule("<", 0), {"harm": Rule("<", 5)}) == reason
