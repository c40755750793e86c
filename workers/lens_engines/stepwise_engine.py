"""An engine that takes one unit at a time, and pauses often.

On a large model one trial of a fit takes minutes, and the driver must hear from the replica meanwhile.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from typing import Any, Generic, TypeVar

from torch import Tensor

from ...schemas.runtime.hardware import Site
from ...schemas.runtime.trials import EngineProgress, LensSetup, Unit
from ..model.model_adapter import ModelAdapter

SetupOfKind = TypeVar("SetupOfKind", bound=LensSetup)
Output = TypeVar("Output")
Steps = Generator[int | None, None, Output]
"""A generator that yields at each pause: the work done since the last, or None if it keeps no count."""


class TrialFailed(Exception):
    """A trial can't be done. Its arguments are the item to set aside, and what went wrong."""


def finite(values: Tensor, item: str, what: str) -> Tensor:
    """Return the values, or fail the item if any is not finite."""
    if not values.isfinite().all():
        raise TrialFailed(item, f"{what} is not finite. Check the model's weights.")
    return values


class StepwiseEngine(ABC, Generic[SetupOfKind]):
    """The base of an `Engine` whose work is a generator, `_run`, that yields wherever it can pause."""

    def __init__(self, adapter: ModelAdapter, setup: SetupOfKind, matrices: Mapping[int, Any], site: Site) -> None:
        self._adapter, self._setup, self._matrices, self._site = adapter, setup, matrices, site
        self._units: deque[Generator[EngineProgress, None, None]] = deque()

    @abstractmethod
    def _run(self, trials: Sequence[Any]) -> Steps[Any]:
        """Return the output of these trials."""

    def add(self, unit: Unit) -> None:
        self._units.append(self._attempt(unit))

    @property
    def has_room(self) -> bool:
        return not self._units

    def step(self) -> EngineProgress:
        progress = next(self._units[0])
        if progress.finished:
            self._units.popleft()
        return progress

    def _attempt(self, unit: Unit) -> Generator[EngineProgress, None, None]:
        """Run a unit.

        After a failure it starts again without that trial, which spares every other unit a copy of its sums.
        """
        errors: dict[str, str] = {}
        output, left = None, unit.work
        while output is None and (trials := unit.without(errors).trials):
            steps = self._run(trials)
            try:
                while True:
                    work = min(next(steps) or 0, left)
                    left -= work
                    yield EngineProgress({}, work, work)
            except StopIteration as end:
                output = end.value
            except TrialFailed as failure:
                errors.update([failure.args])
        yield EngineProgress({unit.name: output}, left, left, {unit.name: errors} if errors else {})
