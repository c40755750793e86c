"""What the analysis must know of a job, as plain data that is the same for every kind of job.

These classes are stored in a job's `analysis.json`, so their fields keep their names.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..schemas.fields.doses import Setting, as_written, setting_of
from ..schemas.runtime.records import Agreement
from ..schemas.runtime.trials import Key
from ..schemas.spec.contrast_spec import ContrastSpec

Cell = tuple[str, str]
"""A format and a condition."""

WHOLE = -1
"""The token limit of a text as it was generated."""
NO_WINDOW = -1
"""The `window_start` of a trial that is in no sweep."""


class DesignItem(NamedTuple):
    """An item as the analysis sees it. Items with the same `cluster` are resampled together."""

    id: str
    fields: dict[str, Any]
    cluster: str | None = None


class ControlPair(NamedTuple):
    """A control condition's edit, and the condition that it is a control for."""

    edit: str
    of: str


class Labels(NamedTuple):
    """A metric's values as they came from outside, each under as much of its trial's key as was given."""

    columns: list[str]
    """The parts of a key that the labels have: `model`, and those of `Key`."""
    values: list[tuple[tuple[str, ...], float | None]]
    boolean: bool
    of_what: dict[str, list[str | None]]
    """What was labelled, in the order of `values`, if the labels say: a `fingerprint`, or a hash of the `text`."""

    def key_of(self, model: str, key: Key) -> tuple[str, ...]:
        """Return what a trial's label stands under."""
        return tuple(model if name == "model" else str(getattr(key, name)) for name in self.columns)


class Family(NamedTuple):
    """The confirmatory tests of a whole spec file, as counted before a job runs."""

    size: int
    """All that are planned, or those that were registered if they are more."""
    elsewhere: int
    """Those that the file's other jobs plan."""


@dataclass(frozen=True, kw_only=True)
class Design:
    """A job's cells, items, metrics and contrasts: all that is known before it runs."""

    table: Literal["generations", "scores", "readouts"]
    """The job's main table."""
    cells: Mapping[str, Cell]
    items: Sequence[DesignItem]
    metrics: Mapping[str, str] = field(default_factory=dict)
    """Each one's SQL, which is empty for those in `functions` and `labels`."""
    contrasts: Mapping[str, ContrastSpec] = field(default_factory=dict)

    clean: Sequence[str] = ("clean",)
    """The conditions without an edit."""
    seeds: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The seeds of each condition that has any."""
    sweeps: Sequence[str] = ()
    """The conditions that run once for each window of layers."""
    controls: Mapping[str, ControlPair] = field(default_factory=dict)
    filtered_on: Sequence[Cell] = ()
    """Cells whose accuracy a filter has fixed, and which are at the floor or the ceiling on purpose."""

    graded: bool = False
    grade_at: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The shorter token limits at which each format is also graded."""
    candidates: Sequence[str] = ()
    concepts: Sequence[str] = ()
    side_tables: Sequence[str] = ()
    """Those of `readouts`, `ranks` and `edits` that the job writes."""

    confirmatory: int = 0
    """The confirmatory contrasts of the whole spec file, where it has more jobs than this one."""
    seed: int = 0
    family: Family | None = None

    functions: Sequence[str] = ()
    """The metrics that a user's function gives."""
    labels: Mapping[str, Labels] = field(default_factory=dict)
    finds_answers: bool = True
    """Whether the grader fills the column `answer`, as a user's function does not."""
    records_kl: bool = False

    def cluster_numbers(self) -> NDArray[np.int64]:
        """Return, for each item, the number of what is resampled: its cluster, or else itself."""
        names = [item.id if item.cluster is None else item.cluster for item in self.items]
        return np.unique(names, return_inverse=True)[1]

    def doses_of(self, cell: Cell) -> list[tuple[Setting, Cell]]:
        """Return the cells that a varied one stands for, each with its setting."""
        found = (other for other in self.cells.values() if (other[0], as_written(other[1])) == cell and other != cell)
        return [(setting_of(other[1]), other) for other in found]

    def name(self, cell: Cell) -> str:
        """Return the name that contrasts and tables give a cell."""
        return next(name for name in self.cells if self.cells[name] == cell)


@dataclass(frozen=True)
class ModelTrials:
    """The trials that one model has in a job, and how they were run."""

    model: str
    depth: int
    keys: Sequence[Key]
    """The trials that the present spec has, after its filters. Other stored rows are ignored."""
    engines: Mapping[str, str] = field(default_factory=dict)
    """The engine that ran each `format.condition`."""
    agreement: Agreement | None = None
