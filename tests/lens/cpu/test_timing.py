import pytest

from jsvc.lens.cpu import timing


@pytest.mark.parametrize(("second", "chosen"), [(0.5, "second"), (0.9, "first"), (2.0, "first")])
def test_the_first_way_is_kept_unless_another_is_clearly_quicker(second, chosen, monkeypatch):
    spent = [0.0]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: sum(spent))
    hiccups = iter([9.0, 0, 0, 0, 0])
    ways = {"first": lambda: spent.append(1.0), "second": lambda: spent.append(second + next(hiccups))}
    assert timing.quickest(ways) == chosen
