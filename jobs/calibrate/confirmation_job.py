"""A calibration's second job: the registered test of the chosen setting, on the items that the search has not seen."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ...analysis.design import WHOLE, Family
from ...analysis.statistics.setting_search import Measurement, why_unconfirmed
from ...prompts.items import Item
from ...schemas.errors import InputError, quote
from ...schemas.fields.doses import Setting
from ...schemas.runtime.records import JobRecord
from ...schemas.spec.contrast_spec import Rule
from ...schemas.spec.kinds.experiment_spec import ExperimentSpec
from ...storage.folder import Folder
from ...storage.store import Store
from ..experiment.experiment_job import ExperimentJob


class ConfirmationJob(ExperimentJob):
    """The experiment at one setting on the held-out items, which concludes with whether the effect held."""

    def __init__(
        self,
        spec: ExperimentSpec,
        store: Store,
        setting: str,
        held_out: Collection[str],
        omitted: Sequence[str],
        **arguments: Any,
    ) -> None:
        """`omitted` are the spec's contrasts that it can't estimate. `arguments` are an `ExperimentJob`'s others."""
        assert spec.calibrate and spec.calibrate.effect
        self._setting, self._held_out = setting, set(held_out)
        self._omitted = omitted
        self._effect, self._damage = spec.calibrate.effect, spec.calibrate.damage
        if not spec.registration.parent.is_dir() and isinstance(store.backend, Folder):  # As on a cluster's head.
            spec = spec.model_copy(update={"registration": Path(store.locate(spec.name, "registration.json"))})
        confirmatory = sum(contrast.confirmatory for contrast in spec.contrasts.values())
        super().__init__(spec, store, confirmatory=confirmatory, **arguments)
        self.join_family(Family(self.tests, 0))

    def _chosen(self, items: list[Item]) -> list[Item]:
        return [item for item in items if item.id in self._held_out]

    def _warnings_of_calibrate(self) -> list[str]:
        return [
            f"contrasts.{name} is left out, as it needs other settings than the chosen one." for name in self._omitted
        ]

    def register(self) -> None:
        """Register the test, unless that has been done. Refuse another test than the registered one."""
        design, record = self.registrable(), self.store.find_record(self.spec.name)
        assert design
        if not design.file.exists():
            if record and any(model.trials_done + model.trials_kept for model in record.models):
                raise InputError(
                    f"the held-out items have been used, and their registration {str(design.file)!r} is missing. "
                    "Restore it, or give the job a new name and new items."
                )
            design.register(0, amend=False)
        if (standing := design.standing(None)).contrasts.get(self._effect) != "registered":
            raise InputError(
                f"the search now chooses {self._setting}, but {str(design.file)!r} has registered another test of the "
                f"held-out items ({'; '.join(standing.changes[:3])}). A second test of them would not be a fresh "
                f"one. Undo the change, or give the job a new name and new items."
            )

    def conclude(self, record: JobRecord) -> None:
        super().conclude(record)
        if record.error or record.models[0].set_aside:
            return
        rows = [row for row in record.contrasts if not row.subgroup and row.token_limit == WHOLE]
        effect = next(row for row in rows if (row.contrast, row.setting) == (self._effect, self._setting))
        chosen = Setting.parse(self._setting)
        damage = [
            row for row in rows if row.contrast in self._damage and Setting.parse(row.setting).agrees_with(chosen)
        ]
        rule = Rule.parse(self.spec.contrasts[self._effect].expect or "")
        limits = {name: Rule.parse(text) for name, text in self._damage.items()}
        reason = why_unconfirmed(Measurement(effect, damage), rule, limits)
        numbers = f"{effect.spell(effect.estimate)} {effect.spell_interval()}"
        points = " points" * (effect.unit == "accuracy")
        result = f"{quote(self._effect)} at {self._setting} is {numbers}{points} on {effect.n:,} held-out items"
        record.confirmed = reason is None
        findings = [f"Not confirmed: {result}, and {reason}." if reason else f"Confirmed: {result}."]
        if effect.fresh_n is not None:
            findings.append(
                f"But an earlier job used {effect.n - effect.fresh_n:,} of those items. If what it showed has shaped "
                "this spec, they are no fresh test."
            )
        record.models[0].findings = findings
