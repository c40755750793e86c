"""One model's work in an experiment, as stages.

The cells that filters ask about run first, and decide which items are left. Then come the means that `layer_mean`
controls need, then all other cells, and last the readouts and activations beside them.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

from ...analysis.grading import GRADER_VERSION
from ...prompts.items import Item
from ...schemas.errors import InputError, about, quote
from ...schemas.runtime.hardware import Footprint
from ...schemas.runtime.quantisation import quantisation_of
from ...schemas.runtime.records import ModelRecord
from ...schemas.runtime.trials import EngineName, Generation, Key, Trial, Unit, VllmSetup
from ...schemas.spec.kinds.experiment_spec import ExperimentSpec
from ...storage.store import Store
from ..model_run import ModelRun, Stage
from ..resources.checkpoint import Checkpoint
from ..resources.earlier_jobs import Jobs
from ..resources.footprint import USUAL_REPLY, generation_footprint
from ..resources.weights.model_support import check_engine_runs
from .agreement_check import AgreementCheck
from .commit.cell_settings import decisions_of
from .commit.field_changes import ACTIVATIONS, readout_name
from .commit.resume_checks import check_lost_cells, check_side_files
from .commit.trial_store import Stored, TrialStore
from .mean_norms import MeanNorms, controls_of
from .plan.filters import Drop, drops_by_answer
from .plan.item_resolver import norms_name, random_key
from .plan.model_resources import ModelResources
from .plan.readout_trials import most_items_in_a_unit, reading_of, refuse_too_many_rows, size_of_activations
from .plan.trial_plan import TrialPlan
from .rereadings import Rereadings
from .routing import route

_READ = ("readouts", "activations")


class ExperimentRun(ModelRun[ExperimentSpec]):
    """Plans one model's trials, finds those that the store lacks, hands them out in stages and commits them."""

    def __init__(
        self,
        spec: ExperimentSpec,
        store: Store,
        items: Sequence[Item],
        checkpoint: Checkpoint,
        earlier_jobs: Jobs,
        confirmatory: Mapping[str, Collection[str]],
        gpu: bool,
    ) -> None:
        """`confirmatory` has the cells of each such contrast, which must stay on one engine."""
        super().__init__(spec, store, items, checkpoint)
        self._confirmatory, self._gpu = confirmatory, gpu
        self._resources = ModelResources(spec, checkpoint, store, earlier_jobs)
        self._mean_norms: dict[str, list[float]] = {}
        self._make_plan()
        trials = list(self._plan.by_key.values())
        refuse_too_many_rows(spec, trials, self._plan.readouts)
        self.activations = size_of_activations(spec, trials, self._plan.activations, checkpoint.width)
        self._trial_store = TrialStore(spec, store, items, self._resources)
        self.warnings += self._resources.lens.warnings + self._plan.warnings
        self._filter_cells = {".".join(spec.cell(rule.cell)) for rule in spec.filters.values() if rule.cell}
        self._stored: set[Key] = set()
        self._agreement: AgreementCheck | None = None
        self._without_vllm = False
        self._fields_to_store: dict[str, dict[str, Any]] = {}
        self.outdated_grades = 0
        """How many stored trials an earlier version of the graders has graded, as `reconcile_with_store` found."""
        self._drop(self._plan.dropped)

    def _make_plan(self) -> None:
        plan = self._plan = TrialPlan(self.spec, self.items, self._resources, self._mean_norms)
        self._trials = plan.by_key
        if self.spec.table == "readouts":
            readings = (reading_of(trial, plan.readouts[key.item, key.format]) for key, trial in plan.by_key.items())
            self._trials = {trial.key: trial for trial in readings if trial}

    def _rereadings(self, table: str) -> Rereadings:
        return Rereadings(table, self.spec.table, self._plan, self._trial_store)

    @property
    def vectors_from_files(self) -> list[str]:
        """A hash of each vector that its trials take from a file."""
        return sorted(self._resources.from_files)

    def _drop(self, drops: Mapping[str, Drop]) -> None:
        self.dropped = {item: str(drop) for item, drop in drops.items()}
        self.drops = dict.fromkeys(self.spec.filters, 0) | Counter(drop.rule for drop in drops.values())

    @property
    def keys(self) -> list[Key]:
        """The keys of the trials of all items that are not dropped."""
        return [key for key in self._trials if key.item not in self.dropped]

    def counted_trials(self) -> list[dict[str, Any]]:
        """Return the rows of the table `trials`.

        As in the results, an item that is set aside counts only in the cells that it fills.
        """
        unfilled = {(trial.item, trial.key.cell) for trial in self._waiting() if trial.item in self.record.set_aside}
        return [key._asdict() for key in self.keys if (key.item, key.cell) not in unfilled]

    @property
    def trial_count(self) -> int:
        return len(self._trials)

    def preview(self) -> dict[str, Any]:
        firsts: dict[str, Any] = {}
        for (item, form), prompt in self._plan.prompts.items():
            firsts.setdefault(form, {"item": item, "text": prompt.text, "tokens": len(prompt.ids)})
        prompts = {form: firsts[form] for form in self.spec.formats if form in firsts}
        size = {"activations": self.activations} if self.activations else {}
        return {"prompts": prompts, "layers": self._plan.layers, "drops": self.drops, **size}

    def reconcile_with_store(self, earlier: ModelRecord | None) -> None:
        provenance, rows = self._resources.hash_used(), self._trial_store.main_rows()
        read = rows if self.spec.table == "readouts" else self._trial_store.stored("readouts", "fingerprint")
        engines = {key.cell: row.get("engine", "hooked") for key, row in rows.items()}
        states = self._trial_store.stored_activations()
        stored = {*engines, *(readout_name(key.format) for key in read), *[ACTIVATIONS] * bool(states)}
        self._continue_record(earlier, stored, decisions_of(self.spec, self._plan, self._resources))
        self._set_norms(self._kept_norms(earlier, rows) if earlier and earlier.calibration else {})
        self._stored = set(rows)
        self._check_stored(rows, read)
        for trial in self._rereadings("activations").of(states.keys() & rows.keys()):
            self._trial_store.confirm(trial, states[trial.key])

        # vLLM's kernels may quantise the activations too, so its clean text would be another model's than the edited.
        record, quantised = self.record, bool(quantisation_of(self.checkpoint.read_config()))
        record.unusable = dict(earlier.unusable) if earlier else {}
        record.engines = dict(route(self.spec, self._confirmatory, engines, self._gpu and not quantised))
        record.provenance |= provenance | {"stop_ids": list(self.checkpoint.stop_ids)}
        if self.spec.table == "generations" and self.spec.answer:
            record.provenance["grader_version"] = GRADER_VERSION
        self._apply_filters()
        self._plan_agreement_check()

    def _check_stored(self, rows: Stored, read: Stored) -> None:
        """Refuse items that are not those that the stored trials and readouts were made from."""
        trial_store, readings = self._trial_store, self._rereadings("readouts").of(rows.keys() & read.keys())
        for key in rows.keys() & self._trials.keys():
            trial_store.confirm(self._trials[key], rows[key])
        for trial in readings:
            trial_store.confirm(trial, read[trial.key])
        # Rows that the spec no longer has can't be planned again, and they too are joined to the item's fields.
        lost = {(key.item, key.cell) for key in rows} - {(key.item, key.cell) for key in rows if key in self._trials}
        still_read = self._trials if rows is read else {trial.key for trial in readings}
        lost |= {(key.item, readout_name(key.format)) for key in read if key not in still_read}
        self._fields_to_store, warnings = check_lost_cells(self.spec.name, trial_store, lost, self.record.decisions)
        self.warnings += [warning for warning in warnings if warning not in self.warnings]
        check_side_files(self.spec, self.store, self.label)
        self.outdated_grades = trial_store.count_outdated_grades(rows)

    def _kept_norms(self, earlier: ModelRecord, stored: Collection[Key]) -> dict[str, list[float]]:
        """Return the mean norms that stored controls depend on. They stay, whatever items come later."""
        used = set()
        for key in self._trials.keys() & stored:
            treatments = (treatment for treatment, _ in controls_of(self.spec, self._trials[key]))
            used |= {norms_name(key.format, treatment, key.window_start) for treatment in treatments}
        absent = any(key not in self._trials for key in stored)  # Their means can't be told, so all stay.
        return {name: sizes for name, sizes in earlier.calibration.items() if absent or name in used}

    def _set_norms(self, norms: dict[str, list[float]]) -> None:
        """Record the mean norms, and plan the trials again if they have changed."""
        self.record.calibration = norms
        if norms != self._mean_norms:
            self._mean_norms = norms
            self._make_plan()

    def _apply_filters(self) -> None:
        """Drop items by what is stored by now, and count the trials. Those that dropped an item still count."""
        record, drops = self.record, dict(self._plan.dropped)
        if self._filter_cells:
            answers = {key: right for key, right in self._trial_store.correct().items() if key in self._trials}
            drops |= drops_by_answer(self.spec, answers)
        for key, trial in self._trials.items() if record.unusable else ():
            if key not in self._stored and (reason := record.unusable.get(self._trial_store.fingerprint(trial))):
                drops.setdefault(key.item, Drop(f"conditions.{key.condition}", reason))
        self._drop(drops)
        record.drops, record.trials_done = self.drops, len(self._stored & self._trials.keys())
        record.trials = record.trials_done + len(self._waiting())
        record.trials_kept = len(self._stored) - record.trials_done

    def _plan_agreement_check(self) -> None:
        """Plan the check between engines, if the job uses both and its last result no longer holds."""
        record = self.record
        on_vllm = [self._trials[key] for key in self.keys if record.engines[key.cell] == "vllm"]
        if any(trial.key not in self._stored for trial in on_vllm):
            record.agreement = None
        mixed = on_vllm and (len(on_vllm) < len(self.keys) or self._plan.readouts or self._plan.activations)
        self._agreement = AgreementCheck(on_vllm) if mixed and not record.agreement else None

    def item_rows(self) -> list[dict[str, Any]]:
        fields, rows = self._fields_to_store, super().item_rows()
        for row in rows:
            if row["item"] in fields:
                row["fields"] = Item(row["item"], fields[row["item"]]).row()["fields"]
        return rows

    def _kept_items(self) -> Collection[str]:
        return {key.item for key in self._stored} - {item.id for item in self.items}

    def _waiting(self) -> list[Trial]:
        return [self._trials[key] for key in self.keys if key not in self._stored]

    def _unread(self, table: str) -> list[Trial]:
        return self._rereadings(table).unread(self._stored, self.dropped)

    def pending(self) -> dict[EngineName, int]:
        waiting = self._waiting()
        counts = Counter(self.record.engines[trial.key.cell] for trial in waiting)
        to_read = self._plan.readouts | self._plan.activations
        reading = any((trial.item, trial.key.format) in to_read for trial in waiting) or any(map(self._unread, _READ))
        besides = {"vllm": self._agreement and self._agreement.probes, "hooked": self._agreement or reading}
        engines: tuple[EngineName, ...] = ("vllm", "hooked")
        return {engine: counts[engine] for engine in engines if counts[engine] or besides[engine]}

    @property
    def _longest(self) -> int:
        return max(trial.length for trial in self._trials.values())

    def footprint(self, engine: EngineName) -> Footprint:
        checkpoint, resources, hooked = self.checkpoint, self._resources, engine == "hooked"
        with about(f"model {quote(self.label)}"):
            check_engine_runs(checkpoint.read_config(), engine, bool(checkpoint.adapter))
        usual = max(len(trial.prompt_ids) for trial in self._trials.values()) + USUAL_REPLY
        layers, rows = resources.lens_layers * hooked, len(resources.lens.phrases)
        return generation_footprint(checkpoint, self._longest, layers, hooked, usual, rows)

    def stages(self) -> Iterator[Stage]:
        """Yield the stages. The engines take turns, each on all the cards, so no cluster is too small for both."""
        if first := [trial for trial in self._waiting() if trial.key.cell in self._filter_cells]:
            yield from self._stage("vllm", "filters", first)
            yield from self._stage("hooked", "filters", first)
            self._apply_filters()
            self._plan_agreement_check()
        if units := (norms := MeanNorms(self.spec, self._runnable())).units:
            yield Stage(*self._resources.setup(masks=True), units, norms.take)
            self._set_norms(self._mean_norms | norms.sizes)

        waiting, probes = self._runnable(), self._agreement.probes if self._agreement and not self._without_vllm else ()
        yield from self._stage("vllm", "trials", waiting, probes)
        replays = []
        if check := self._agreement:  # Only now: it is planned anew if vLLM did not start.
            texts = self._trial_store.stored("generations", "token_ids", items={key.item for key in check.keys})
            replays = check.replays({key: row["token_ids"] for key, row in texts.items()})
        # Where vLLM wrote all the text, one start of the hooked engine both checks and reads it.
        if hooked := [trial for trial in waiting if self.record.engines[trial.key.cell] == "hooked"]:
            # A step with a user's function in it can't be captured, so on a card the other cells run apart from those.
            apart = {trial.key for trial in hooked if self._gpu and _calls_a_function(trial)}
            yield from self._stage("hooked", "functions", [trial for trial in hooked if trial.key in apart])
            yield from self._stage("hooked", "trials", [trial for trial in hooked if trial.key not in apart], replays)
        self._apply_filters()
        yield from self._stage("hooked", "readouts", self._unread("readouts"), () if hooked else replays)
        yield from self._stage("hooked", "activations", self._unread("activations"))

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
        self._plan_agreement_check()
        return True

    def _runnable(self) -> list[Trial]:
        """Return the waiting trials, but for items that are set aside.

        If a filter trial has failed, nobody knows whether its item is to be dropped.
        """
        return [trial for trial in self._waiting() if trial.item not in self.record.set_aside]

    def _stage(self, engine: EngineName, name: str, trials: list[Trial], extra: Sequence[Unit] = ()) -> Iterator[Stage]:
        """Yield a stage for the `extra` units and for those trials that this engine runs, unless there are none."""
        pending: dict[str, list[Trial]] = {}
        for trial in trials:
            if engine == ("hooked" if trial.readout else self.record.engines[trial.key.cell]):
                pending.setdefault(trial.item, []).append(trial)
        # In a seeded random order, so that the items that are done at any moment are a fair sample.
        pending = {item: pending[item] for item in sorted(pending, key=partial(random_key, "order", self.spec.seed))}
        # Batches span units, so small units cost only files: a few hundred at most.
        most = most_items_in_a_unit(pending, self.checkpoint.width)
        size = min(max(-(-len(pending) // 400), min(len(pending) // 8, 8), 1), most)
        if units := [*extra, *self._cut_into_units(f"{name}-{engine}", pending, size)]:
            if engine == "vllm":
                yield Stage(VllmSetup(self.checkpoint.source, self._longest), None, units, self._commit)
            else:
                masks = any(trial.readout for of_item in pending.values() for trial in of_item)
                commit = partial(self._commit, to_main_table=name != "activations")
                yield Stage(*self._resources.setup(masks), units, commit)

    def _commit(self, unit: Unit, outputs: Sequence[Generation], to_main_table: bool = True) -> None:
        """Store a unit's rows, but none of an item that the engine has refused. The check's units store none."""
        if self._agreement and self._agreement.take(unit, outputs):
            self.record.agreement = self._agreement.result if self._agreement.result.texts else None
            return
        pairs = list(zip(unit.trials, outputs, strict=True))
        refused = {trial.item: (trial, output.unusable) for trial, output in reversed(pairs) if output.unusable}
        self.record.unusable |= {self._trial_store.fingerprint(trial): reason for trial, reason in refused.values()}
        done = [(trial, output) for trial, output in pairs if trial.item not in refused]
        self._trial_store.commit_activations(unit.name, done)
        if done and to_main_table:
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


def _calls_a_function(trial: Trial) -> bool:
    return trial.edit is not None and any(single.needs.function for single in trial.edit.evaluated())
