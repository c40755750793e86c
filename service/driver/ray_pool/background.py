"""A thread that talks to Ray, and so must have ended before the cluster does."""

import threading
from collections.abc import Callable


class Background:
    """A thread whose end can be waited for even through a Ctrl-C."""

    def __init__(self, name: str, work: Callable[[], None]) -> None:
        """Start the work."""
        self._ended = threading.Event()
        threading.Thread(target=self._run, args=[work], name=name, daemon=True).start()

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        finally:
            self._ended.set()

    def wait(self) -> None:
        """Wait for the work to end, and only then heed a Ctrl-C.

        A call to Ray after its shutdown would start a new cluster, and one without our quiet settings.
        """
        interruption = None
        while not self._ended.is_set():
            try:
                self._ended.wait()
            except (KeyboardInterrupt, SystemExit) as error:
                interruption = error
        if interruption:
            raise interruption
