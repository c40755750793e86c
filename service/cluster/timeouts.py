"""How long the driver waits for a replica before it takes it for frozen. Ray itself would wait for ever."""

import os

from ...schemas.errors import InputError, quote
from ...schemas.runtime.hardware import LINK_ADVICE, Placement

# Bytes a second, from the slowest network and disk that are worth waiting for.
_DOWNLOAD, _READ = 5e6, 1e8


def patience_seconds() -> int:
    """Return JSVC_PATIENCE, the seconds from which the time limits are worked out."""
    given = os.environ.get("JSVC_PATIENCE", "120")
    if not given.isdecimal() or not int(given):
        raise InputError(f"JSVC_PATIENCE is {quote(given)}. Give whole seconds, such as 120.")
    return int(given)


class Timeouts:
    """The time limit of each call to a replica, from the model's size and from how long its steps have taken."""

    def __init__(self, placement: Placement) -> None:
        base, size = patience_seconds(), placement.devices * placement.device_bytes
        self.for_a_node = 10 * base
        self._limits = {"fetch": 10 * base + size / _DOWNLOAD, "load": 10 * base + size / _READ, "join": base}
        self._limits["change"] = self._limits["load"]  # It may have to wait for the last stage's loading.
        self._step: float = base
        self._linked = placement.devices > 1

    def note(self, seconds: float) -> None:
        """Note that a healthy call took this long, so that a step may take ten times as long."""
        self._step = max(self._step, 10 * seconds)

    def overdue(self, call: str | None, seconds: float) -> TimeoutError | None:
        """Return the error for a call that has gone unanswered for `seconds`, or None if it still has time.

        A step that is overdue doubles the limit for later ones.
        """
        if seconds <= (limit := self._limits.get(str(call), self._step)):
            return None
        if call not in self._limits:
            self._step *= 2  # It may only have been slow.
            return TimeoutError(f"it did not answer for {limit:.0f} s")
        doing = {"fetch": "getting the model", "join": "checking the copies between its devices"}
        advice = LINK_ADVICE if self._linked and call != "fetch" else "If it is only slow, raise JSVC_PATIENCE."
        return TimeoutError(f"it was still {doing.get(str(call), 'loading')} after {limit:.0f} s. {advice}")
