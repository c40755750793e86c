"""What a search looks for: each setting's contrasts of effect and of damage, and their estimates on stored rows."""

from collections.abc import Collection, Mapping

from ...analysis.design import WHOLE, Design, ModelTrials
from ...analysis.metrics.metric_grids import measure
from ...analysis.metrics.stored_rows import StoredRows
from ...analysis.results import Functions, compile_design
from ...analysis.statistics.contrasts import Contrast
from ...analysis.statistics.estimates import estimate, samples
from ...analysis.statistics.setting_search import Measurement, SettingSearch
from ...analysis.statistics.verdicts import holds
from ...schemas.errors import InputError, quote
from ...schemas.fields.doses import setting_of
from ...schemas.runtime.records import Estimate
from ...schemas.spec.calibrate_spec import CalibrateSpec
from ...schemas.spec.contrast_spec import Rule
from ...storage.store import Store


class SearchGoal:
    """A spec's `calibrate`, checked against its design. Settings go by their text."""

    def __init__(self, asked: CalibrateSpec, design: Design, functions: Functions) -> None:
        self._design = design
        self._metrics, contrasts = compile_design(design, functions)
        self.limits = {name: Rule.parse(rule) for name, rule in asked.damage.items()}
        self._effects = {str(one.setting): one for one in contrasts if one.name == asked.effect}
        first = next(iter(self._effects.values()))
        if not first.setting.values:
            raise InputError(f"calibrate.effect: {quote(asked.effect)} names no condition that is varied or swept.")
        if asked.effect in self.limits:
            raise InputError(f"calibrate: {quote(asked.effect)} is both the effect and damage. Add another contrast.")
        self.rules = _rules_of(list(self._effects.values()))
        self._damage: dict[str, list[Contrast]] = {}
        for text, effect in self._effects.items():
            own = [one for one in contrasts if one.name in self.limits and one.setting.agrees_with(effect.setting)]
            for name in self.limits.keys() - {one.name for one in own}:
                raise InputError(f"calibrate.damage: {quote(name)} has no estimate at {text}. Vary its cells alike.")
            self._damage[text] = own
        self._refuse_limits_in_points(contrasts)
        needed = {name for setting in self._effects for name in self.conditions_at(setting)}
        for name in (name for _, name in design.cells.values() if name not in needed):
            raise InputError(
                f"calibrate: {quote(name)} goes with no setting of {quote(asked.effect)}. Vary it over the same "
                "values, or move it to another job."
            )

    def _are_shares(self, contrast: Contrast) -> bool:
        written = contrast.written
        of_truths = all(self._metrics.by_name[metric].boolean for metric in contrast.metrics)
        return of_truths and not written.per and not written.trend

    def _refuse_limits_in_points(self, contrasts: list[Contrast]) -> None:
        for contrast in (one for one in contrasts if one.name in self.limits and self._are_shares(one)):
            if abs(bound := self.limits[contrast.name].bound) >= 1:
                advice = f"accuracy is a fraction, so {bound:g} points are {bound / 100:g}"
                raise InputError(f"calibrate.damage.{contrast.name}: {advice}.")

    def new_search(self) -> SettingSearch:
        """Return a search in which every setting is alive."""
        first = next(iter(self._effects.values()))
        return SettingSearch(list(self._effects), self.rules, self.limits, self._are_shares(first))

    def conditions_at(self, setting: str) -> set[str]:
        """Return the conditions that run for a setting: those that agree with it, and any others that it needs."""
        effect = self._effects[setting]
        needed = {name for one in (effect, *self._damage[setting]) for _, name in (*one.cells, *one.given_cells)}
        needed |= {name for _, name in self._design.filtered_on}
        names = (name for _, name in self._design.cells.values())
        return needed | {name for name in names if setting_of(name).agrees_with(effect.setting)}

    def measure(self, store: Store, job: str, run: ModelTrials, settings: Collection[str]) -> Mapping[str, Measurement]:
        """Return the estimates of these settings on a model's trials, as the job's own results would have them."""
        design, clusters = self._design, self._design.cluster_numbers()
        measured = measure(design, self._metrics, run, StoredRows.stored(store, job, design, run))[WHOLE]

        def row(contrast: Contrast) -> Estimate:
            (sample,) = samples([contrast.values(measured)], contrast.subgroups[""])
            return estimate(contrast, sample, clusters, design.seed)[0]

        return {text: Measurement(row(self._effects[text]), [*map(row, self._damage[text])]) for text in settings}


def _rules_of(effects: list[Contrast]) -> list[Rule]:
    """Return where an effect may lie: as its `expect` says, or else on either side of no difference."""
    first, null = effects[0], next((one.null for one in effects if one.null is not None), None)
    if first.written.expect:
        rule = Rule.parse(first.written.expect)
        if null is not None and null != rule.bound and holds(rule, null):
            raise InputError(f"calibrate.effect: no difference at all meets {quote(str(rule))}. Expect an effect.")
        return [rule]
    if null is None:
        raise InputError(
            f"calibrate.effect: no value of {quote(first.name)} means 'no difference'. Compare the edit with its "
            "control, or give the contrast an 'expect'."
        )
    return [Rule("<", null), Rule(">", null)]
