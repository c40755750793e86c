"""Progress, on stderr: a live bar on a terminal, and now and then a line in a log."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from ...schemas.runtime.records import JobRecord
from ..terminal import say

_LOG_SECONDS = 15


class ProgressBar(AbstractContextManager["ProgressBar"]):
    """The progress of one stage through its `work`."""

    def __init__(self, record: JobRecord, work: int, note: Callable[[str], None]) -> None:
        """`note` takes a line now and then, bar or no bar."""
        self._record, self._total, self._note = record, work, note
        self._work = self._tokens = 0
        self._began = self._logged = time.monotonic()
        console = Console(stderr=True)
        columns = (bars.TextColumn(record.job), bars.BarColumn(20), bars.TextColumn("{task.description}"))
        self._bar = bars.Progress(*columns, console=console, disable=not console.is_interactive, refresh_per_second=2)
        self._task = self._bar.add_task(self._describe(), total=work)

    def begin(self) -> None:
        """Start the clock and show the bar, once the first replica has loaded."""
        self._began = self._logged = time.monotonic()
        self._bar.start()

    def __exit__(self, *_: object) -> None:
        """Stop the bar."""
        if not self._bar.disable:
            self._bar.stop()

    def advance(self, work: int, tokens: int) -> None:
        """Count more work and tokens as done, and log a line if one is due."""
        self._work += work
        self._tokens += tokens
        self._bar.update(self._task, completed=self._work, description=self._describe())
        if (work and self._work == self._total) or time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            self._note(self._describe())
            if self._bar.disable:
                say(f"{self._record.job}: {self._describe()}")

    def _describe(self) -> str:
        counts = f"{self._work / self._total:.0%}, {self._record.trials_done}/{self._record.trials} trials stored"
        if self._work <= 0:
            return counts
        elapsed = time.monotonic() - self._began
        left = timedelta(seconds=round(elapsed * (self._total - self._work) / self._work))
        return f"{counts}, {self._tokens / elapsed:.1f} tokens/s, {left} left"
