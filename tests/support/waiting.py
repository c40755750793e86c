"""A rank whose engine only waits, or fails as its trials tell it to. It starts at once, since it loads no torch."""

import os
import time

import ray

from jsvc.schemas.errors import RunError
from jsvc.schemas.runtime.lens_trials import Passage
from jsvc.schemas.runtime.trials import EngineProgress, GenerateSetup, ModelSource, ReplicaReport, Unit


def setup(name="waiting"):
    return GenerateSetup(ModelSource(name, "", "float32", 0))


def units(items, size=1, milliseconds=10):
    """A trial waits for as many milliseconds as it has tokens."""
    trials = [Passage(str(item), (0,) * milliseconds, ()) for item in items]
    return [Unit(f"u{at}", tuple(trials[at : at + size])) for at in range(0, len(trials), size)]


class WaitingRank:
    def __init__(self, setup, site):
        self.fault, self.site, self.unit = setup.model.name, site, None

    def fetch(self):
        return ",".join(map(str, ray.get_gpu_ids()))

    def join(self, cards):
        self.cards = ",".join(cards)
        if self.fault == "hangs in a copy" and self.site.rank:
            time.sleep(3600)
        if self.fault == "corrupts a copy":
            raise RunError("it arrived damaged")

    def load(self, matrices):
        return f"{ray.get_runtime_context().get_node_id()} {self.cards}"

    def change(self, setup, matrices):
        return self.load(matrices)

    def add(self, unit):
        self.unit = unit
        return ReplicaReport(EngineProgress({}), False, 0)

    def work(self):
        unit, self.unit = self.unit, None
        if "crash" in unit.items:
            os._exit(1)
        if "raise" in unit.items:
            raise RuntimeError("CUDA error: an illegal memory access")
        if "large" in unit.items and self.site.halvings < 2:
            from jsvc.workers.devices.memory import BatchTooLarge

            raise BatchTooLarge
        time.sleep(unit.work / 1000)
        return ReplicaReport(
            EngineProgress({unit.name: [(item, self.site.halvings) for item in unit.items]}, unit.work), True, 0
        )

    def close(self):
        pass
