from hypothesis import given
from hypothesis import strategies as st

from jsvc.schemas.runtime.lens_trials import Passage
from jsvc.schemas.runtime.trials import Unit
from jsvc.service.driver.ray_pool.backlog import Backlog


@given(st.integers(1, 7), st.integers(1, 4), st.sets(st.integers(0, 19), max_size=4))
def test_the_items_that_fail_are_given_up_and_every_other_finishes_once(size, width, bad):
    trials = [Passage(str(item), (), ()) for item in range(20)]
    backlog = Backlog(Unit(f"u{at}-", tuple(trials[at : at + size])) for at in range(0, 20, size))
    finished, given_up = [], []
    while backlog:
        held = []
        while len(held) < width and (unit := backlog.take(held)):
            held.append(unit)
        items = [int(item) for unit in held for item in unit.items]
        if bad.isdisjoint(items):
            finished += items
        elif unit := backlog.blame(held):
            given_up += map(int, unit.items)
    assert sorted(given_up) == sorted(bad) and sorted(finished + given_up) == list(range(20))
