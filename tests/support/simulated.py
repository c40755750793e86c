"""Calibrations whose scores are drawn and not computed, so that the truth is known. All else is the product's own.

`python tests/support/simulated.py FIRST_SEED RUNS [EFFECT]` counts how many such calibrations confirm a setting.
"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import tiny
from experiments import Lab

from jsvc.schemas.fields.doses import as_written, setting_of
from jsvc.schemas.runtime.recordings import Recordings, Scores
from jsvc.schemas.runtime.trials import Generation
from jsvc.service import calibrate
from jsvc.service.driver.runner import RunnerEvent
from jsvc.workers.devices.machine import this_machine

PLANTED = "k=3 layers=2"


class SimulatedRunner:
    """A trial's log-probability is noise of its own, noise that its cluster shares, and its setting's effect."""

    def __init__(self, effects=(), kl=(), seed=0, stop_after=None):
        """`effects` and `kl` are by setting."""
        self.effects, self.kl, self.seed, self.stop_after, self.keys = dict(effects), dict(kl), seed, stop_after, []

    def nodes(self):
        return [this_machine()]

    def close(self):
        pass

    def run(self, model_run, stage):
        for unit in stage.units:
            if self.stop_after is not None and len(self.keys) >= self.stop_after:
                raise KeyboardInterrupt
            self.keys += [trial.key for trial in unit.trials]
            yield RunnerEvent(finished=[(unit, [self._output(trial) for trial in unit.trials])])

    def _output(self, trial):
        key, count = trial.key, len(trial.candidates)
        setting, treated = str(setting_of(key.condition)), as_written(key.condition) == "ablated"
        noise = (random.Random(f"{self.seed} {of} {key.condition}").gauss(0, 0.5) for of in (key.item, key.item[:-1]))
        logprob = -9 + sum(noise) + treated * self.effects.get(setting, 0)
        scores = Scores([logprob] * count, [logprob] * count, [1 + (logprob < -9)] * count, 0)
        return Generation(
            key, "hooked", (), "", "length", 0.1, Recordings(scores, kl=treated * self.kl.get(setting, 0.1))
        )


def spec_of(lab, clusters=96, k=(1, 2, 3, 4, 5, 6), layers=(0, 1, 2, 3, 4), **fields):
    """Thirty settings, on clusters of two items."""
    items = [
        {"name": f"{n}{half}", "group": n, "prompt": f"{n} {half}: ", "answer": "b", "other_answer": "c"}
        for n in range(clusters)
        for half in "xy"
    ]
    usual = {
        "lens": "logit",
        "unit_size": 1000,
        "conditions": {
            "ablated": {"edit": "ablate_top", "k": {"vary": list(k)}, "layers": {"vary": list(layers)}},
            "control": {"edit": "matched_random", "of": "ablated"},
        },
        "record": ["kl"],
        "contrasts": {
            "specific": {"of": "ablated - control", "metric": "answer.logprob"},
            "harm": {"of": "ablated", "metric": "kl"},
        },
        "calibrate": {"damage": {"harm": "< 0.5"}},
        "registration": str(lab.folder / "job.registration.json"),
    }
    spec = lab.spec("score", items, **usual | fields)
    spec["items"]["cluster"] = "group"
    return spec


def main(first, runs, effect=0.0):
    counts = Counter()
    with tempfile.TemporaryDirectory() as models:
        model = tiny.save_model(Path(models), tiny.config_of("llama"))
        for seed in range(first, first + runs):
            with tempfile.TemporaryDirectory() as folder:
                lab, runner = Lab(Path(folder), model), SimulatedRunner({PLANTED: effect}, seed=seed)
                result = calibrate(spec_of(lab, seed=seed), lab.store, runner=runner)
            counts.update(runs=1, chose=bool(result.chosen), confirmed=result.confirmed, trials=len(runner.keys))
            counts.update(found_the_planted=result.confirmed and result.chosen == PLANTED)
            print(dict(counts), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]), *map(float, sys.argv[3:]))
