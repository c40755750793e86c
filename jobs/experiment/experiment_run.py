"""One model's part of an experiment, as stages.

The cells that filters ask about run first, and decide which items are left. Then come the means that `layer_mean`
controls need, then all other cells, and last the readouts beside them.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

from ...analysis.grading import GRADER_VERSION
from ...prompts.items import Item
from ...schemas.errors import InputError, quote
from ...schemas.runtime.hardware import Footprint
from ...schemas.runtime.records import ModelRecord
from ...schemas.runtime.trials import EngineName, Generation, Key, Trial, Unit, VllmSetup
from ...schemas.spec.kinds.experiment_spec import ExperimentSpec
from ...storage.store import Store
from ..model_run import ModelRun, Stage
from ..resources.checkpoint import Checkpoint
from ..resources.footprint import USUAL_REPLY, generation_footprint
from .agreement_check import AgreementCheck
from .commit.cell_settings import decisions_of
from .commit.field_changes import readout_name
from .commit.trial_store import Stored, TrialStore
from .mean_norms import Calibration, controls_of
from .plan.filters import Drop, drops_by_answer
from .plan.item_resolver import calibration_name
from .plan.model_resources import ModelResources
from .plan.readout_trials import most_items_in_a_unit, reading_of, refuse_too_many_rows
from .plan.trial_plan import TrialPlan
from .routing import route


class ExperimentRun(ModelRun[ExperimentSpec]):
    def __init__(
        self,
        spec: ExperimentSpec,
        store: Store,
        items: Sequence[Item],
        checkpoint: Checkpoint,
        earlier_jobs: Mapping[str, Any],
        confirmatory: Mapping[str, Collection[str]],
        gpu: bool,
    ) -> None:
        super().__init__(spec, store, items, checkpoint)
        self._confirmatory, self._gpu = confirmatory, gpu
        self._resources = ModelResources(spec, checkpoint, store, earlier_jobs)
        self._calibration: dict[str, list[float]] = {}
        self._make_plan()
        refuse_too_many_rows(spec, list(self._plan.by_key.values()), self._plan.readouts)
        self._trial_store = TrialStore(spec, store, items, self._resources)
        self.warnings += self._resources.lens.warnings + self._plan.warnings
        self._asked_about = {".".join(spec.cell(rule.cell)) for rule in spec.filters.values() if rule.cell}
        self._stored: set[Key] = set()
        self._check: AgreementCheck | None = None
        self._without_vllm = False
        self.outdated_grades = 0
        """How many stored trials an earlier version of the graders has graded, by the last survey."""
        self._drop(self._plan.dropped)

    def _make_plan(self) -> None:
        plan = self._plan = TrialPlan(self.spec, self.items, self._resources, self._calibration)
        self._trials = plan.by_key
        if self.spec.table == "readouts":
            readings = (reading_of(trial, plan.readouts[key.item, key.format]) for key, trial in plan.by_key.items())
            self._trials = {trial.key: trial for trial in readings if trial}

    def _drop(self, drops: Mapping[str, Drop]) -> None:
        self.dropped = {item: str(drop) for item, drop in drops.items()}
        self.drops = dict.fromkeys(self.spec.filters, 0) | Counter(drop.rule for drop in drops.values())

    @property
    def keys(self) -> list[Key]:
        """The trials of the items that are left."""
        return [key for key in self._trials if key.item not in self.dropped]

    def counted_trials(self) -> list[dict[str, Any]]:
        """The rows of `trials`. As in the results, an item that is set aside counts only in the cells that it fills."""
        unfilled = {(trial.item, trial.key.cell) for trial in self._waiting() if trial.item in self.record.set_aside}
        return [key._asdict() for key in self.keys if (key.item, key.cell) not in unfilled]

    @property
    def trial_count(self) -> int:
        return len(self._trials)

    def preview(self) -> dict[str, Any]:
        firsts = {name: (item, prompt) for (item, name), prompt in reversed(self._plan.prompts.items())}
        prompts = {
            name: {"item": firsts[name][0], "text": firsts[name][1].text, "tokens": len(firsts[name][1].ids)}
            for name in self.spec.formats
            if name in firsts
        }
        return {"prompts": prompts, "layers": self._plan.layers, "drops": self.drops}

    def reconcile_with_store(self, earlier: ModelRecord | None) -> None:
        provenance, rows = self._resources.reconcile_with_store(), self._trial_store.main_rows()
        read = rows if self.spec.table == "readouts" else self._trial_store.stored("readouts", "fingerprint")
        engines = {key.cell: row.get("engine", "hooked") for key, row in rows.items()}
        stored = {*engines, *(readout_name(key.format) for key in read)}
        self._continue_record(earlier, stored, decisions_of(self.spec, self._plan, self._resources))
        self._recalibrate(self._kept_calibration(earlier, rows) if earlier else {})
        self._stored = set(rows)
        self._confirm(rows, read)

        record = self.record
        record.unusable = dict(earlier.unusable) if earlier else {}
        record.engines = dict(route(self.spec, self._confirmatory, engines, self._gpu))
        record.provenance |= provenance | {"stop_ids": list(self.checkpoint.stop_ids)}
        if self.spec.table == "generations" and self.spec.answer:
            record.provenance["grader_version"] = GRADER_VERSION
        self._apply_filters()
        self._plan_the_check()

    def _confirm(self, rows: Stored, read: Stored) -> None:
        """Refuse items that are not those that the stored trials and readouts were made from."""
        trial_store, readings = self._trial_store, [trial for trial in self._readings() if trial.key in read]
        for key in rows.keys() & self._trials.keys():
            trial_store.confirm(self._trials[key], rows[key])
        for trial in readings:
            trial_store.confirm(trial, read[trial.key])
        # Rows that the spec no longer has can't be planned again, and they too are joined to the item's fields.
        lost = {(key.item, key.cell) for key in rows} - {(key.item, key.cell) for key in rows if key in self._trials}
        still_read = self._trials if rows is read else {trial.key for trial in readings}
        lost |= {(key.item, readout_name(key.format)) for key in read if key not in still_read}
        self.warnings += [w for w in trial_store.confirm_fields(lost, self.record.decisions) if w not in self.warnings]
        trial_store.check_side_files()
        self.outdated_grades = trial_store.count_outdated_grades(rows)

    def _kept_calibration(self, earlier: ModelRecord, stored: Collection[Key]) -> dict[str, list[float]]:
        """A mean stays while stored controls depend on it, whatever items come later."""
        controls = (
            (key, treatment)
            for key, trial in self._trials.items()
            if key in stored and earlier.calibration
            for treatment, _ in controls_of(self.spec, trial)
        )
        used = {calibration_name(key.format, treatment, key.window_start) for key, treatment in controls}
        absent = any(key not in self._trials for key in stored)  # Their means can't be told, so all stay.
        return {name: sizes for name, sizes in earlier.calibration.items() if absent or name in used}

    def _recalibrate(self, calibration: dict[str, list[float]]) -> None:
        self.record.calibration = calibration
        if calibration != self._calibration:
            self._calibration = calibration
            self._make_plan()

    def _apply_filters(self) -> None:
        """With what is stored by now. The trials that dropped an item still count as the job's."""
        record, drops = self.record, dict(self._plan.dropped)
        if self._asked_about:
            answers = {key: right for key, right in self._trial_store.correct().items() if key in self._trials}
            drops |= drops_by_answer(self.spec, answers)
        for key, trial in self._trials.items() if record.unusable else ():
            if key not in self._stored and (reason := record.unusable.get(self._trial_store.fingerprint(trial))):
                drops.setdefault(key.item, Drop(f"conditions.{key.condition}", reason))
        self._drop(drops)
        record.drops, record.trials_done = self.drops, len(self._stored & self._trials.keys())
        record.trials = record.trials_done + len(self._waiting())
        record.trials_kept = len(self._stored) - record.trials_done

    def _plan_the_check(self) -> None:
        record = self.record
        on_vllm = [self._trials[key] for key in self.keys if record.engines[key.cell] == "vllm"]
        if any(trial.key not in self._stored for trial in on_vllm):
            record.agreement = None
        mixed = on_vllm and (len(on_vllm) < len(self.keys) or self._plan.readouts)
        self._check = AgreementCheck(on_vllm) if mixed and not record.agreement else None

    def item_rows(self) -> list[dict[str, Any]]:
        fields = self._trial_store.fields_to_store
        return [
            row | {"fields": Item(row["item"], fields[row["item"]]).row()["fields"]} if row["item"] in fields else row
            for row in super().item_rows()
        ]

    def _kept_items(self) -> Collection[str]:
        return {key.item for key in self._stored} - {item.id for item in self.items}

    def _waiting(self) -> list[Trial]:
        return [self._trials[key] for key in self.keys if key not in self._stored]

    def _readings(self) -> list[Trial]:
        """Beside the stored trials."""
        readouts = self._plan.readouts
        if not readouts or self.spec.table == "readouts":
            return []
        texts = self._trial_store.stored("generations", "token_ids") if self.spec.table == "generations" else {}
        readings = (
            reading_of(trial, readouts[key.item, key.format], texts[key]["token_ids"] if texts else ())
            for key, trial in self._trials.items()
            if key in self._stored and (key.item, key.format) in readouts
        )
        return list(filter(None, readings))

    def _unread(self) -> list[Trial]:
        read = self._trial_store.stored("readouts") if (readings := self._readings()) else {}
        return [trial for trial in readings if trial.key not in read and trial.item not in self.dropped]

    def pending(self) -> dict[EngineName, int]:
        waiting = self._waiting()
        counts = Counter(self.record.engines[trial.key.cell] for trial in waiting)
        reading = self._unread() or any((trial.item, trial.key.format) in self._plan.readouts for trial in waiting)
        besides = {"vllm": self._check and self._check.probes, "hooked": self._check or reading}
        engines: tuple[EngineName, ...] = ("vllm", "hooked")
        return {engine: counts[engine] for engine in engines if counts[engine] or besides[engine]}

    @property
    def _longest(self) -> int:
        return max(trial.work for trial in self._trials.values())

    def footprint(self, engine: EngineName) -> Footprint:
        hooked = engine == "hooked"
        usual = max(len(trial.prompt_ids) for trial in self._trials.values()) + USUAL_REPLY
        return generation_footprint(self.checkpoint, self._longest, self._resources.lens_layers * hooked, hooked, usual)

    def stages(self) -> Iterator[Stage]:
        """The engines take turns, each on all the cards, so no cluster is too small for both."""
        if first := [trial for trial in self._waiting() if trial.key.cell in self._asked_about]:
            yield from self._on("vllm", "filters", first)
            yield from self._on("hooked", "filters", first)
            self._apply_filters()
            self._plan_the_check()
        if units := (calibration := Calibration(self.spec, self._runnable())).units:
            yield Stage(*self._resources.setup(masks=True), units, calibration.take)
            self._recalibrate(self._calibration | calibration.sizes)

        waiting, probes = self._runnable(), self._check.probes if self._check and not self._without_vllm else ()
        yield from self._on("vllm", "trials", waiting, probes)
        check = self._check  # Only now: it is planned anew if vLLM did not start.
        texts = (
            self._trial_store.stored("generations", "token_ids", items={key.item for key in check.keys})
            if check
            else {}
        )
        replays = check.replays({key: row["token_ids"] for key, row in texts.items()}) if check else ()
        # Where vLLM wrote all the text, one start of the hooked engine both checks and reads it.
        if hooked := [trial for trial in waiting if self.record.engines[trial.key.cell] == "hooked"]:
            yield from self._on("hooked", "trials", hooked, replays)
        self._apply_filters()
        yield from self._on("hooked", "readouts", self._unread(), () if hooked else replays)

    def do_without_vllm(self) -> bool:
        if self.spec.engine != "auto":
            return False
        stored = {key.cell: cast(EngineName, self.record.engines[key.cell]) for key in self._stored}
        engines = route(self.spec, self._confirmatory, stored, gpu=False)
        if bound := [trial.key.cell for trial in self._waiting() if engines[trial.key.cell] == "vllm"]:
            raise InputError(
                f"The hooked engine can't take over {quote(bound[0])}, whose results go with those that vLLM has "
                "stored. Submit this again where vLLM starts, or give the job a new name."
            )
        self.record.engines, self._without_vllm = dict(engines), True
        self._plan_the_check()
        return True

    def _runnable(self) -> list[Trial]:
        """Not those of an item whose filter trial has failed: nobody knows whether it is to be dropped."""
        return [trial for trial in self._waiting() if trial.item not in self.record.set_aside]

    def _on(
        self, engine: EngineName, name: str, trials: Iterable[Trial], checks: Sequence[Unit] = ()
    ) -> Iterator[Stage]:
        pending: dict[str, list[Trial]] = {}
        for trial in trials:
            if engine == ("hooked" if trial.readout else self.record.engines[trial.key.cell]):
                pending.setdefault(trial.item, []).append(trial)
        # Batches span units, so small units cost only files: a few hundred at most.
        size = min(max(-(-len(pending) // 400), min(len(pending) // 8, 8), 1), most_items_in_a_unit(pending))
        if units := [*checks, *self._cut_into_units(f"{name}-{engine}", pending, size)]:
            if engine == "vllm":
                yield Stage(VllmSetup(self.checkpoint.source, self._longest), None, units, self._commit)
            else:
                masks = any(trial.readout for own in pending.values() for trial in own)
                yield Stage(*self._resources.setup(masks), units, self._commit)

    def _commit(self, unit: Unit, outputs: Sequence[Generation]) -> None:
        if self._check and self._check.take(unit, outputs):
            self.record.agreement = self._check.result if self._check.result.texts else None
            return
        pairs = list(zip(unit.trials, outputs, strict=True))
        refused = {trial.item: (trial, output.unusable) for trial, output in reversed(pairs) if output.unusable}
        self.record.unusable |= {self._trial_store.fingerprint(trial): reason for trial, reason in refused.values()}
        if done := [(trial, output) for trial, output in pairs if trial.item not in refused]:
            self._trial_store.commit(unit.name, done, self._plan)
            new = {trial.key for trial, _ in done} - self._stored
            self._stored |= new
            self.record.trials_done += len(new)

    @property
    def emptiness(self) -> str | None:
        """Why no item is left, if none is."""
        if self.keys:
            return None
        if not self.dropped:
            return "no format takes any item"
        item, reason = next(iter(self.dropped.items()))
        return f"all {len(self.dropped)} items were dropped, as {quote(item)} was by {reason}"
