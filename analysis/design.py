"""What the analysis must know of a job, as plain data. It is the same for every kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..schemas.runtime.records import Agreement
from ..schemas.runtime.trials import Key
from ..schemas.spec.contrast_spec import ContrastSpec

Cell = tuple[str, str]
"""A format and a condition."""

WHOLE = -1
"""The token limit of a text as it was generated."""
NO_WINDOW = -1


class DesignItem(NamedTuple):
    id: str
    fields: dict[str, Any]
    cluster: str | None = None


class ControlPair(NamedTuple):
    edit: str
    of: str
    """The condition that it matches."""


class Family(NamedTuple):
    """The confirmatory tests of a whole spec file, as counted before a job runs."""

    size: int
    """All that are planned, or those that were registered if they are more."""
    elsewhere: int
    """Those that the file's other jobs plan."""


@dataclass(frozen=True, kw_only=True)
class Design:
    """All that is known before a run."""

    table: Literal["generations", "scores", "readouts"]
    """The main one."""
    cells: Mapping[str, Cell]
    items: Sequence[DesignItem]
    metrics: Mapping[str, str] = field(default_factory=dict)
    contrasts: Mapping[str, ContrastSpec] = field(default_factory=dict)

    clean: Sequence[str] = ("clean",)
    """The conditions without an edit."""
    seeds: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By each condition that has seeds."""
    sweeps: Sequence[str] = ()
    controls: Mapping[str, ControlPair] = field(default_factory=dict)
    filtered_on: Sequence[Cell] = ()
    """Cells whose accuracy a filter has fixed, and which are at the floor or the ceiling on purpose."""

    graded: bool = False
    grade_at: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By format."""
    candidates: Sequence[str] = ()
    concepts: Sequence[str] = ()
    side_tables: Sequence[str] = ()
    """Those of `readouts`, `ranks` and `edits` that the job writes."""

    confirmatory: int = 0
    """The confirmatory contrasts of the whole spec file, where it has more jobs than this one."""
    family: Family | None = None
    seed: int = 0

    def cluster_numbers(self) -> NDArray[np.int64]:
        """For each item, the number of what is resampled: its cluster, or else itself."""
        names = [item.id if item.cluster is None else item.cluster for item in self.items]
        return np.unique(names, return_inverse=True)[1]

    def name(self, cell: Cell) -> str:
        return next(name for name, each in self.cells.items() if each == cell)


@dataclass(frozen=True)
class ModelTrials:
    """One model's part."""

    model: str
    depth: int
    keys: Sequence[Key]
    """The trials that the present spec has, after its filters. Other stored rows are ignored."""
    engines: Mapping[str, str] = field(default_factory=dict)
    """By `format.condition`."""
    agreement: Agreement | None = None
