"""The passes over stored trials that fill `readouts` and `activations`, each under the trial's own edit."""

from collections.abc import Collection

from ...schemas.runtime.trials import Key, Trial
from .commit.trial_store import TrialStore
from .plan.readout_trials import reading_of
from .plan.trial_plan import TrialPlan


class Rereadings:
    """The trials that read one model's stored trials again, for one of those tables."""

    def __init__(self, table: str, main_table: str, plan: TrialPlan, trial_store: TrialStore) -> None:
        self.table, self._main_table, self._trial_store = table, main_table, trial_store
        self._by_key = plan.by_key
        of_tables = {"readouts": {} if main_table == "readouts" else plan.readouts, "activations": plan.activations}
        self.planned = of_tables[table]
        """By item and format. A `read` job's readouts are its main trials, and so not among them."""

    def of(self, stored: Collection[Key]) -> list[Trial]:
        """Return the trial that reads each of these, unless its text has none of the positions."""
        if not self.planned or not stored:
            return []
        texts = self._trial_store.stored("generations", "token_ids") if self._main_table == "generations" else {}
        readings = []
        for key, trial in self._by_key.items():
            if key in stored and (planned := self.planned.get((key.item, key.format))):
                readings.append(reading_of(trial, planned, texts[key]["token_ids"] if texts else ()))
        return list(filter(None, readings))

    def unread(self, stored: Collection[Key], dropped: Collection[str]) -> list[Trial]:
        """Return those that the table lacks, but for dropped items."""
        read = self._trial_store.stored(self.table) if (readings := self.of(stored)) else {}
        return [trial for trial in readings if trial.key not in read and trial.item not in dropped]
