"""The units that wait for a replica, and what becomes of those whose replica fails.

A replica holds several units, so one failure convicts none. A unit is simply retried at first, then runs alone. If it
fails alone it is halved, until the one item at fault is left and can be set aside.
"""

from collections import Counter, deque
from collections.abc import Collection, Iterable

from ....schemas.runtime.trials import Unit

_STRIKES_TO_RUN_ALONE = 2


class Backlog:
    """A queue of units, in which those that were on failing replicas are suspects and run alone."""

    def __init__(self, units: Iterable[Unit]) -> None:
        self._trusted, self._suspects = deque(units), deque[Unit]()
        self._strikes: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._trusted) + len(self._suspects)

    def _is_suspect(self, unit: Unit) -> bool:
        return self._strikes[unit.name] >= _STRIKES_TO_RUN_ALONE

    def take(self, held: Collection[Unit]) -> Unit | None:
        """Return the next unit for a replica that holds these, if any. Suspects go last, so as to hold nothing up."""
        if self._trusted and not any(map(self._is_suspect, held)):
            return self._trusted.popleft()
        return self._suspects.popleft() if self._suspects and not held else None

    def put_back(self, units: Collection[Unit]) -> None:
        """Return units to the front of the queue, without counting a failure against them."""
        for unit in reversed(list(units)):
            (self._suspects if self._is_suspect(unit) else self._trusted).appendleft(unit)

    def blame(self, units: Collection[Unit]) -> Unit | None:
        """Take back the units of a replica that failed. Return the one that is given up, if any."""
        convicted = next(filter(self._is_suspect, units), None)
        if not convicted:
            self._strikes.update(unit.name for unit in units)
            self.put_back(units)
        elif len(items := convicted.items) > 1:
            for letter, others in (("a", items[len(items) // 2 :]), ("b", items[: len(items) // 2])):
                half = Unit(convicted.name + letter, convicted.without(set(others)).trials)
                self._strikes[half.name] = _STRIKES_TO_RUN_ALONE
                self._suspects.append(half)
            return None
        return convicted
