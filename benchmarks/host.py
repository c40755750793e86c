"""What a card would wait for: the host's time in a decode step, and the kernels of a step that reads prompts.

The model is a narrow one of Qwen3-4B's depth. Steps are planned as for CUDA graphs, and the time of the work that a
graph would replay is taken off. It prints its figures as JSON, and runs on the first release too.
"""

import json
import random
import statistics
import time
from typing import Any

import torch
from shapes import engine_of, random_model
from torch.utils._python_dispatch import TorchDispatchMode

# These are the first release's paths and names, which still work: `speed.py` runs this file on that release too.
from jsvc.schemas.edits import AblateTop, MatchedRandom
from jsvc.schemas.trials import Decoding, Key, Trial, Unit
from jsvc.workers.graphs import Compute, Graphs
from jsvc.workers.hooked import HookedEngine
from jsvc.workers.memory import Limits

TRIALS, WARM_UP, STEPS = 256, 12, 24
TINY = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 64, "hidden_size": 32, "intermediate_size": 8}
MEAN_REPLY = 256
"""With as many trials, one then ends in each step, on average."""


class TimedGraphs(Graphs):
    """They run every step eagerly, and note how long the device's share of the last one took."""

    device_seconds = 0.0

    def run(self, uploads: Any, compute: Compute) -> list[torch.Tensor]:
        def timed() -> list[torch.Tensor]:
            began = time.thread_time()
            results = compute()
            self.device_seconds = time.thread_time() - began
            return results

        self.paused = True
        return super().run(uploads, timed)


class Kernels(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not operation.is_view
        return operation(*args, **(kwargs or {}))


def loaded(count: int, arms: int, replies: list[int]) -> HookedEngine:
    """An engine whose next step reads the prompts of `count` trials. One arm is the ablation; five add its controls."""
    model, matrices = random_model("qwen3-4b", torch.float32, narrow=True, **TINY)
    engine, trials = engine_of(model, matrices), []
    engine.limits = Limits(TRIALS, 1 << 33, 1 << 14)
    for number, reply in zip(range(count), replies, strict=False):
        item, arm = divmod(number, arms)
        chance = random.Random(item)
        ids = tuple(chance.choices(range(model.config.vocab_size), k=chance.randint(4, 24)))
        ablated = AblateTop(tuple(matrices), ((0, len(ids) + max(replies)),), 10, 10)
        edit = [ablated, None, *(MatchedRandom(ablated, "applied", 3 * item + seed) for seed in range(3))][arm]
        trials.append(Trial(Key(str(item), "random", str(arm)), ids, Decoding(reply), edit))
    engine.add(Unit("all", tuple(trials)))
    return engine


def host_milliseconds(arms: int, ending: bool) -> float:
    replies = [WARM_UP + STEPS + 1] * TRIALS
    if ending:
        ends = random.Random(0).choices(range(WARM_UP + 1, WARM_UP + STEPS), k=STEPS * TRIALS // MEAN_REPLY)
        replies[: len(ends)] = ends
        random.Random(0).shuffle(replies)
    engine, seconds = loaded(TRIALS, arms, replies), []
    engine.graphs = graphs = TimedGraphs(torch.device("cpu"), lambda: lambda compute: compute)
    for _ in range(WARM_UP + STEPS):
        began = time.thread_time()
        engine.step()
        seconds.append(time.thread_time() - began - graphs.device_seconds)
    return 1e3 * statistics.mean(seconds[WARM_UP:])


def kernels(prompts: int) -> int:
    engine = loaded(prompts, 1, [8] * prompts)
    with Kernels() as counted:
        assert engine.step().tokens == prompts
    return counted.count


if __name__ == "__main__":
    torch.set_num_threads(1)
    figures = {
        f"{name}, {turnover}": host_milliseconds(arms, ending)
        for name, arms in (("ablated", 1), ("five arms", 5))
        for turnover, ending in (("steady", False), ("one ends a step", True))
    }
    print(json.dumps({"milliseconds": figures, "kernels": [kernels(1), kernels(32)]}))
