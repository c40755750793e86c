"""A calibration's first job. It runs every setting on a few items, and on twice as many each that is still hopeful.

Each decision follows from stored rows alone, so a job that resumes makes the same ones again.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ...analysis.design import ModelTrials
from ...analysis.statistics.setting_search import POWER, round_sizes
from ...analysis.statistics.verdicts import holds
from ...prompts.items import Item
from ...schemas.errors import quote
from ...schemas.runtime.records import JobRecord, ModelRecord, SearchOutcome
from ...schemas.runtime.trials import Key, Trial
from ...schemas.spec.calibrate_spec import CONFIRM, SEARCH
from ..experiment.experiment_job import ExperimentJob
from ..experiment.experiment_run import ExperimentRun
from ..experiment.remeasure import functions_among
from ..model_run import Stage
from ..resources.checkpoint import Checkpoint
from .item_split import split_items
from .search_goal import SearchGoal


class SearchRun(ExperimentRun):
    """A model's trials in rounds. A setting that is dropped has no trials in the rounds after."""

    def __init__(self, goal: SearchGoal, clusters: Sequence[Sequence[str]], *arguments: Any) -> None:
        """`clusters` has the items' ids in the order in which they are taken. `arguments` are an `ExperimentRun`'s."""
        self._goal, self._sizes = goal, round_sizes(len(clusters))
        rounds = (next(n for n, size in enumerate(self._sizes) if at < size) for at in range(len(clusters)))
        self._round_of = {item: number for number, cluster in zip(rounds, clusters, strict=True) for item in cluster}
        self._begin()
        super().__init__(*arguments)

    def _begin(self) -> None:
        self.search, self._round = self._goal.new_search(), 0
        self._last_rounds: dict[str, int] = {}  # Of the conditions that no living setting needs.

    @property
    def keys(self) -> list[Key]:
        last, final = self._last_rounds, len(self._sizes)
        return [key for key in super().keys if self._round_of[key.item] <= last.get(key.condition, final)]

    def items_by_the_end_of(self, setting: str) -> int:
        """Return how many items the search had taken, dropped ones too, in the last round of a setting."""
        last = min(self._last_rounds[name] for name in self._goal.conditions_at(setting))
        return sum(number <= last for number in self._round_of.values())

    def _runnable(self) -> list[Trial]:
        return [trial for trial in super()._runnable() if self._round_of[trial.item] <= self._round]

    def reconcile_with_store(self, earlier: ModelRecord | None) -> None:
        self._begin()
        super().reconcile_with_store(earlier)
        while self.search.alive and not self._runnable():
            self._end_round()

    def stages(self) -> Iterator[Stage]:
        while True:
            yield from super().stages()
            if not self.search.alive:
                return
            self._end_round()

    def _end_round(self) -> None:
        search, so_far = self.search, [key for key in self.keys if self._round_of[key.item] <= self._round]
        run = ModelTrials(self.label, self.checkpoint.depth, so_far)
        found = self._goal.measure(self.store, self.spec.name, run, search.alive)
        if (size := self._sizes[self._round]) < self._sizes[-1]:
            search.drop_hopeless(found, size / self._sizes[-1])
        else:
            search.choose(found)
        needed = {name for setting in search.alive for name in self._goal.conditions_at(setting)}
        self._last_rounds = dict.fromkeys(self.spec.conditions.keys() - needed, self._round) | self._last_rounds
        self._round += 1
        self._apply_filters()


class SearchJob(ExperimentJob):
    """The experiment on the searched part of the items, which concludes with a choice."""

    def _chosen(self, items: list[Item]) -> list[Item]:
        spec = self.spec
        assert spec.calibrate
        self.split = split_items(items, spec.calibrate.share, spec.seed, self.store, spec.name.removesuffix(SEARCH))
        held_out = set(self.split.held_out)
        return [item for item in items if item.id not in held_out]

    def _check(self) -> None:
        super()._check()
        assert self.spec.calibrate
        self.goal = SearchGoal(self.spec.calibrate, self._design, functions_among(self.spec.metrics))

    def _plan_model_run(self, checkpoint: Checkpoint) -> SearchRun:
        arguments = self.spec, self.store, self.items, checkpoint, self._earlier
        self._run = SearchRun(self.goal, self.split.searched, *arguments, {}, self._gpu)
        return self._run

    def registrable(self) -> None:
        return None

    def _warnings_of_calibrate(self) -> list[str]:
        unlimited = "calibrate.damage states no limit, so a setting that ruins the model may be chosen."
        either = "The effect has no 'expect', so the search takes a difference in either direction."
        return [unlimited] * (not self.goal.limits) + [either] * (len(self.goal.rules) > 1)

    def conclude(self, record: JobRecord) -> None:
        super().conclude(record)
        if record.error or self._run.record.set_aside:
            return
        search = self._run.search
        outcome = record.search = SearchOutcome(
            settings=search.settings,
            chosen=search.chosen,
            items_searched=len(self.items),
            items_held_out=len(self.split.held_out),
        )
        if best := search.best:
            # An estimate counts only the items that the filters kept, and that had a value.
            offered = self._run.items_by_the_end_of(best.setting)
            outcome.items_needed = math.ceil(search.items_needed(best) * offered / best.n)
            outcome.expect = str(search.rule_for(best)) if search.chosen else None
        self._run.record.findings = list(_findings(outcome, best.setting if best else ""))
        record.warnings += self._doubts(outcome)

    def _doubts(self, outcome: SearchOutcome) -> Iterator[str]:
        """Yield a warning for each limit that seems to have the wrong sign, and for a test of an earlier choice."""
        for row in (row for one in outcome.settings if one.effect.setting == outcome.chosen for row in one.damage):
            rule, null, ends = self.goal.limits[row.contrast], row.tested_against, {row.low or 0.0, row.high or 0.0}
            if null is not None and null not in ends and all(holds(rule._replace(bound=null), end) for end in ends):
                yield (
                    f"At the chosen setting {row.contrast} is {row.spell(row.estimate)}, which is on the side that "
                    f"its rule {quote(str(rule))} does not limit. Check the rule's direction."
                )
        if not outcome.chosen and self.store.find_record(tested := self.spec.name.removesuffix(SEARCH) + CONFIRM):
            yield f"The job {quote(tested)} tests what an earlier search chose, and not a choice of this one."


def _findings(outcome: SearchOutcome, best: str) -> Iterator[str]:
    early = sum(setting.fate.startswith("dropped") for setting in outcome.settings)
    yield (
        f"Exploratory: a search of {len(outcome.settings):,} settings, of which {early:,} were dropped early, on up to "
        f"{outcome.items_searched:,} items. The best of many settings tends to look stronger than it is."
    )
    yield f"It chose {outcome.chosen}." if outcome.chosen else "No setting qualifies."
    if needed := outcome.items_needed:
        which = "it" if outcome.chosen else f"the likeliest, {best},"
        yield (
            f"To confirm {which} with a chance of {POWER:.0%} takes about "
            f"{needed:,} items if its effect is as large as it seems, and up to {4 * needed:,} if it is half that. "
            f"{outcome.items_held_out:,} are held out. These counts are before any filter."
        )
