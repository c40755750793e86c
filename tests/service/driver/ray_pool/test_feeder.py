"""The pool's thread, over streams of events that need no Ray."""

import signal
import sys
import threading
import traceback
from contextlib import closing
from itertools import count

import numpy as np
import pytest
from clusters import wait_for

from jsvc.schemas.errors import RunError
from jsvc.schemas.runtime.trials import Unit
from jsvc.service.driver.ray_pool.feeder import Feeder
from jsvc.service.driver.runner import RunnerEvent


def finished(number, size=0):
    return RunnerEvent(finished=[(Unit(str(number), ()), np.zeros(size, np.uint8))], work=number)


@pytest.mark.parametrize(("size", "ahead"), [(10_000, 3), (100_000, 1)])
def test_the_pool_runs_ahead_of_the_commits_by_only_so_many_bytes(size, ahead):
    made, committed = [], []

    def pool():
        for number in range(20):
            made.append(number - len(committed))
            yield finished(number, size)

    for event in Feeder(most_bytes=35_000).run(pool()):
        wait_for(lambda: len(made) >= min(len(committed) + ahead + 1, 20), seconds=60)
        committed.append(event.work)
    assert committed == list(range(20)) and max(made) == ahead


def test_what_was_finished_and_said_before_an_error_reaches_the_readers_thread_first():
    heard = []
    feeder = Feeder()

    def pool():
        yield finished(1)
        feeder.say("a replica failed")
        yield finished(2)
        raise RunError("too many failures")

    with pytest.raises(RunError, match="too many failures"):
        for event in feeder.run(pool()):
            heard.append(event.message or event.work)
    assert heard == [1, "a replica failed", 2]


def test_the_pool_has_ended_its_replicas_before_an_error_or_even_a_second_ctrl_c_gets_out():
    interrupted, ended = threading.Event(), []

    def interrupt(*_):
        if not interrupted.is_set():
            interrupted.set()
            raise KeyboardInterrupt

    def press_ctrl_c():
        """Say whether it was heard. A signal that comes just before the main thread sleeps does not wake it."""
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        return interrupted.wait(1)

    def pool():
        try:
            yield from (finished(number, 100) for number in count())
        finally:
            wait_for(lambda: "background.py" in str(waiting_in(threading.main_thread())), seconds=60)
            ended.append(wait_for(press_ctrl_c, seconds=60))

    before = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt), closing(Feeder(most_bytes=1).run(pool())) as stream:
            next(stream)
            raise OSError("the disk is full")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert ended == [True]


def waiting_in(thread):
    """The files of its stack, if it waits for an event."""
    stack = traceback.extract_stack(sys._current_frames()[thread.ident])
    return [frame.filename for frame in stack] if stack[-1].name == "wait" and "threading" in stack[-1].filename else []
