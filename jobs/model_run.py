"""One model's share of a job: its trials, what the store already has of them, and the stages that run the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ..prompts.items import Item
from ..schemas.errors import InputError, quote
from ..schemas.runtime.hardware import Footprint
from ..schemas.runtime.records import ModelRecord
from ..schemas.runtime.trials import EngineName, Setup, Unit, digest
from ..schemas.spec.kinds.job_spec import JobSpec
from ..storage.store import Store
from .resources.checkpoint import ADAPTER_DECISION, Checkpoint

SpecOfKind = TypeVar("SpecOfKind", bound=JobSpec)

Decisions = dict[str, dict[str, Any]]
"""For each cell, the settings that its results depend on, by their path in the spec."""


@dataclass(frozen=True)
class Stage:
    """The work for one engine that can be planned from what is committed so far."""

    setup: Setup
    matrices: Mapping[int, Any] | None
    """The lens's, as arrays by layer. None is the logit lens."""
    units: Sequence[Unit]
    commit: Callable[[Unit, Any], None]
    """Stores a finished unit's output. The driver calls it."""


class ModelRun(ABC, Generic[SpecOfKind]):
    """A job's work on one model, which it hands to the driver a stage at a time."""

    def __init__(self, spec: SpecOfKind, store: Store, items: Sequence[Item], checkpoint: Checkpoint) -> None:
        self.spec, self.store, self.items, self.checkpoint = spec, store, items, checkpoint
        self.label = checkpoint.spec.label
        self.record = ModelRecord(model=self.label)
        """Set by `reconcile_with_store`, and kept up to date as units are committed."""
        self.dropped: dict[str, str] = {}
        """Why each dropped item was dropped."""
        self.drops: dict[str, int] = {}
        """How many items each rule dropped."""
        self.warnings = checkpoint.warnings
        self.activations: dict[str, Any] | None = None
        """The most `states` and `bytes` that it will store in the table `activations`, if it stores any."""

    @property
    @abstractmethod
    def trial_count(self) -> int:
        """The number of trials in the plan, stored or not."""

    @abstractmethod
    def preview(self) -> dict[str, Any]:
        """Return what `jsvc validate` shows: `prompts` by format, and `layers` by what uses them."""

    @abstractmethod
    def reconcile_with_store(self, earlier: ModelRecord | None) -> None:
        """Compare the plan with the store, refuse what would alter stored results, and set `record`."""

    @abstractmethod
    def pending(self) -> dict[EngineName, int]:
        """Return the number of trials that `reconcile_with_store` left for each engine that has any."""

    @abstractmethod
    def footprint(self, engine: EngineName) -> Footprint:
        """Estimate the memory that one replica needs on this engine."""

    @abstractmethod
    def stages(self) -> Iterator[Stage]:
        """Yield the stages that are left to run. Each must be committed before the next is asked for."""

    def do_without_vllm(self) -> bool:
        """Have the hooked engine's stages take over from the vLLM stage just handed out, if the spec allows that.

        Raises `InputError` where it is the stored results that don't.
        """
        return False

    def item_rows(self) -> list[dict[str, Any]]:
        """Return this model's rows of the `items` table."""
        kept = self._kept_items()
        earlier = self.store.read("items", self.spec.name, self.label) if kept else []
        rows = {row["item"]: row | {"in_spec": False} for row in earlier if row["item"] in kept}
        for item in self.items:
            error = self.record.set_aside.get(item.id)
            rows[item.id] = item.row(self.dropped.get(item.id)) | {"error": error, "in_spec": True}
        return list(rows.values())

    def _kept_items(self) -> Collection[str]:
        """Return the items that have stored results though the spec no longer has them."""
        return ()

    def _cut_into_units(self, stage: int | str, by_item: Mapping[str, Sequence[Any]], default_size: int) -> list[Unit]:
        size, groups = self.spec.unit_size or default_size, list(by_item.values())
        chunks = ([trial for group in groups[at : at + size] for trial in group] for at in range(0, len(groups), size))
        return [Unit(f"{stage}-{digest(chunk)[:16]}", tuple(chunk)) for chunk in chunks]

    def _continue_record(self, earlier: ModelRecord | None, stored: Collection[str], decisions: Decisions) -> None:
        """Start `record` from the earlier one, and refuse a changed setting of any cell that is `stored`."""
        kept = {cell: old for cell, old in earlier.decisions.items() if cell in stored} if earlier else {}
        settings = {path: value for cell in decisions.values() for path, value in cell.items()}
        for path, old in (pair for cell in kept.values() for pair in cell.items()):
            if settings.get(path, old) != old:
                raise changed(self.spec.name, f"{path} changed from {quote(old)} to {quote(settings[path])}")
        for cell in (cell for cell in kept.values() if "model.dtype" in cell):
            if (ADAPTER_DECISION in cell) != bool(self.checkpoint.adapter):
                raise changed(self.spec.name, f"model.adapter was {'added' if self.checkpoint.adapter else 'removed'}")
        for cell in (cell for cell in kept.values() if "grade.by" in cell):  # An unset option of a grader has no path.
            for path in sorted(path for path in cell.keys() ^ settings.keys() if path.startswith("grade.")):
                what = f"{path} changed from {quote(cell.get(path))} to {quote(settings.get(path))}"
                raise changed(self.spec.name, what)
        sums = {"tokens", "seconds", "startup_seconds", "peak_memory", "provenance", "agreement"}
        fields = earlier.model_dump(include=sums) if earlier and stored else {}
        fields |= {"items": len(self.items), "trials": self.trial_count, "decisions": kept | decisions}
        self.record = ModelRecord(model=self.label, **fields)
        self.record.provenance |= self.checkpoint.provenance | {"layers": self.preview()["layers"]}


def changed(job: str, what: str) -> InputError:
    """Return the error that refuses a change on which a job's stored results depend."""
    of_grading = what.startswith(("grade.", "items: the gold answer"))
    trust = " --trust-code" * any(
        sign in what for sign in ("grade.function", "grade.with", "'python'", "the grader gets")
    )
    remedy = (
        f"grade them anew with `jsvc regrade {job} --spec SPEC{trust}`" if of_grading else "give the job a new name"
    )
    return InputError(f"{what}, but the stored results of {quote(job)} depend on it. Undo the change, or {remedy}.")
