"""The pool feeds its replicas on a thread of its own, so that they work on while the driver grades and writes.

Grading and writing stay on the caller's thread, where Ctrl-C reaches them and a grader may use signals.
"""

import pickle
import threading
from collections import deque
from contextlib import closing

from ..runner import RunnerEvent, RunnerEvents
from .background import Background

# Of outputs that are not yet committed. One may always wait, however large, so that a fit's sums overlap too.
_MOST_BYTES = 1 << 28


class Feeder:
    """A queue of events from the pool's thread to the caller's, which holds only so many bytes of outputs."""

    def __init__(self, most_bytes: int = _MOST_BYTES) -> None:
        self._most_bytes, self._bytes = most_bytes, 0
        self._changed = threading.Condition()
        self._queue: deque[tuple[RunnerEvent, int]] = deque()
        self._stopped = self._ended = False
        self._error: BaseException | None = None

    def say(self, message: str) -> None:
        """Pass on a message of the pool's, in its place among the events."""
        self._put(RunnerEvent(message=message))

    def run(self, stream: RunnerEvents) -> RunnerEvents:
        """Yield all the pool's events, and then raise its error, if any. Closing this stops the pool, and waits."""
        thread = Background("feeder", lambda: self._feed(stream))
        try:
            while self._wait_for_event():
                yield self._queue[0][0]
                with self._changed:  # Only now is it committed, and its room free.
                    self._bytes -= self._queue.popleft()[1]
                    self._changed.notify_all()
        finally:
            with self._changed:
                self._stopped = True
                self._changed.notify_all()
            thread.wait()
        if self._error:
            raise self._error

    def _wait_for_event(self) -> bool:
        """Return True once an event is queued, or False if no more will come."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._ended)
            return bool(self._queue)

    def _feed(self, stream: RunnerEvents) -> None:
        try:
            with closing(stream):
                for event in stream:
                    if not self._put(event):
                        break
        except BaseException as error:
            self._error = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def _put(self, event: RunnerEvent) -> bool:
        """Queue the event once there is room for it. Return False if the reader has gone."""
        size = _output_bytes(event) if event.finished else 0
        with self._changed:
            self._changed.wait_for(
                lambda: self._stopped or not size or not self._bytes or self._bytes + size <= self._most_bytes
            )
            self._queue.append((event, size))
            self._bytes += size
            self._changed.notify_all()
            return not self._stopped


def _output_bytes(event: RunnerEvent) -> int:
    """Return the size of the event's outputs, as they travelled. Arrays are counted, and not copied."""
    arrays: list[pickle.PickleBuffer] = []
    rest = pickle.dumps([output for _, output in event.finished], protocol=5, buffer_callback=arrays.append)
    return len(rest) + sum(memoryview(array).nbytes for array in arrays)
