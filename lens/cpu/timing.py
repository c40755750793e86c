"""Chooses among ways to do the same work by timing them here. A processor's flags say little about its speed."""

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from torch import distributed

Way = TypeVar("Way")

_ROUNDS = 5
# Two ways round differently, so a close race must not go one way in one run and the other way in the next.
_CLEAR_LEAD = 0.85


def quickest(ways: Mapping[Way, Callable[[], object]], lead: float = _CLEAR_LEAD) -> Way:
    """Time some ways on the CPU, and return the first, unless another takes less than the share `lead` of its time.

    The ranks of a replica must compute alike, so all of them call this together, and get one answer.
    """
    seconds = torch.full([len(ways)], torch.inf, dtype=torch.float64)
    for _ in range(_ROUNDS):  # In turn, so that a busy moment slows them all.
        for number, work in enumerate(ways.values()):
            began = time.perf_counter()
            work()
            seconds[number] = min(float(seconds[number]), time.perf_counter() - began)
    if distributed.is_initialized():
        distributed.all_reduce(seconds)
    seconds[0] *= lead
    return list(ways)[int(seconds.argmin())]
