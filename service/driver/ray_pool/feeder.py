"""The pool feeds its replicas on a thread of its own, so that they work on while the driver grades and writes.

Grading and writing stay on the caller's thread, where Ctrl-C reaches them and a grader may use signals.
"""

import pickle
import threading
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from typing import TYPE_CHECKING

from .background import Background

if TYPE_CHECKING:
    from .pool import PoolEvent

# Of outputs that are not yet committed. One may always wait, however large, so that a fit's sums overlap too.
_MOST_BYTES = 1 << 28


class Feeder:
    def __init__(self, say: Callable[[str], None], most_bytes: int = _MOST_BYTES) -> None:
        """`say` is called on the reader's thread, as it may write to the store."""
        self._say, self._most_bytes = say, most_bytes
        self._changed = threading.Condition()
        self._queue: deque[tuple[PoolEvent | str, int]] = deque()
        self._bytes = 0
        self._stopped = self._ended = False
        self._error: BaseException | None = None

    def say(self, message: str) -> None:
        """For the pool: pass a message on, in its place among the news."""
        self._put(message, 0)

    def run(self, stream: Generator["PoolEvent", None, None]) -> Generator["PoolEvent", None, None]:
        """Yield all the pool's news, and then raise its error, if any. Closing this stops the pool, and waits."""
        thread = Background("feeder", lambda: self._feed(stream))
        try:
            while entry := self._next():
                news, size = entry
                if isinstance(news, str):
                    self._say(news)
                else:
                    yield news
                del entry, news
                with self._changed:
                    self._bytes -= size
                    self._changed.notify_all()
        finally:
            with self._changed:
                self._stopped = True
                self._changed.notify_all()
            thread.wait()
        if self._error:
            raise self._error

    def _next(self) -> "tuple[PoolEvent | str, int] | None":
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._ended)
            return self._queue.popleft() if self._queue else None

    def _feed(self, stream: Generator["PoolEvent", None, None]) -> None:
        try:
            with closing(stream):
                for news in stream:
                    if not self._put(news, _size(news)):
                        break
        except BaseException as error:
            self._error = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def _put(self, news: "PoolEvent | str", size: int) -> bool:
        """Wait until there is room for it. False if the reader has gone."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._stopped or not size or not self._bytes or self._bytes + size <= self._most_bytes
            )
            self._queue.append((news, size))
            self._bytes += size
            self._changed.notify_all()
            return not self._stopped


def _size(news: "PoolEvent") -> int:
    """The bytes of its outputs, as they travelled. Arrays are counted, and not copied."""
    if not news.finished:
        return 0
    arrays: list[pickle.PickleBuffer] = []
    rest = pickle.dumps([output for _, output in news.finished], protocol=5, buffer_callback=arrays.append)
    return len(rest) + sum(memoryview(array).nbytes for array in arrays)
