"""What both generating engines share: when a text has ended, and when a unit has."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal

from ..schemas.runtime.trials import Decoding, EngineProgress, Generation, Key, Unit

Detokenise = Callable[[Sequence[int]], str]


def ending(
    ids: Sequence[int], decoding: Decoding, detokenise: Detokenise
) -> tuple[str, Literal["stop", "length"]] | None:
    """Return the text and why it ended, if its last token ends it.

    The text has neither the stop token nor the stop string.
    """
    if ids[-1] in decoding.stop_ids:
        return detokenise(ids[:-1]), "stop"
    if decoding.stop and may_complete(ids[-1], decoding.stop, detokenise):
        # A token holds a byte at least, so a stop string that has just ended lies within this tail.
        tail = detokenise(ids[-max(len(stop.encode()) for stop in decoding.stop) - 4 :])
        text = detokenise(ids) if any(stop in tail for stop in decoding.stop) else ""
        if places := [text.index(stop) for stop in decoding.stop if stop in text]:
            return text[: min(places)], "stop"
    return (detokenise(ids), "length") if len(ids) == decoding.max_new_tokens else None


@lru_cache(1 << 16)
def may_complete(token: int, stops: tuple[str, ...], detokenise: Detokenise) -> bool:
    """Say whether a stop string might end in this token. Only a no is certain."""
    # Alone, a token may lose its leading space, and part of a character shows as U+FFFD.
    piece = " " + detokenise([token])
    return "\ufffd" in piece or any(stop[-1:] in piece for stop in stops)


class Outputs:
    """Holds ended trials until their whole unit has ended, and counts the work done since the last report."""

    def __init__(self) -> None:
        self.work = self.tokens = 0
        self._units: dict[str, dict[Key, Generation | str | None]] = {}

    def expect(self, unit: Unit) -> None:
        """Note the trials that must end before this unit is finished."""
        self._units[unit.name] = dict.fromkeys(trial.key for trial in unit.trials)

    def finish(self, unit: str, generation: Generation) -> None:
        """Take a trial's output."""
        self._units[unit][generation.key] = generation

    def fail(self, unit: str, key: Key, error: str) -> None:
        """Note a trial's error. Its whole item is then left out of the unit's output."""
        self._units[unit][key] = f"{key.cell}: {error}"

    def give_up(self, unit: str, key: Key, reason: str, unusable: bool) -> None:
        """End a trial of the hooked engine without a result. Its item is dropped if `unusable`, and else fails."""
        if unusable:
            self.finish(unit, Generation(key, "hooked", (), "", "stop", 0.0, unusable=reason))
        else:
            self.fail(unit, key, reason)

    def progress(self) -> EngineProgress:
        """Hand over the finished units and the counts, and start counting afresh."""
        progress = EngineProgress({}, self.work, self.tokens)
        self.work = self.tokens = 0
        for name in [name for name, outputs in self._units.items() if all(outputs.values())]:
            outputs = self._units.pop(name)
            errors = {key.item: output for key, output in reversed(outputs.items()) if isinstance(output, str)}
            progress.finished[name] = [output for key, output in outputs.items() if key.item not in errors]
            if errors:
                progress.failed[name] = errors
        return progress
