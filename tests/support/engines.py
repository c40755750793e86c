"""Engines and trials for tests that need no Ray."""

import random
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import tiny
import torch

from jsvc.schemas.edits.ablate import Ablate
from jsvc.schemas.edits.ablate_top import AblateTop
from jsvc.schemas.edits.component import Component
from jsvc.schemas.edits.interface.edit import Several
from jsvc.schemas.edits.matched_random import MatchedRandom
from jsvc.schemas.edits.patch import Patch
from jsvc.schemas.edits.python_edit import PythonEdit
from jsvc.schemas.edits.redirect import Redirect
from jsvc.schemas.edits.scale import Scale
from jsvc.schemas.edits.steer import Steer
from jsvc.schemas.edits.swap import Swap
from jsvc.schemas.functions.user_code import SourceFile, UserCode
from jsvc.schemas.runtime.hardware import Placement, Site
from jsvc.schemas.runtime.trials import Decoding, GenerateSetup, Key, ModelSource, Trial, Unit, VllmSetup
from jsvc.workers.engine import start_engine

EVERYWHERE = ((0, 256),)
SITE = Site(Placement("single", 1, torch.cuda.is_available(), 0))
MASKED = tuple(range(1, 256, 3))
PROBES = {"probe": {layer: matrix[0] / matrix[0].norm() for layer, matrix in tiny.random_lens(seed=9).items()}}
_BEND = "def bend(h, at, by):\n    return h + by * at.clean.roll(1, 1) + at.positions[:, None] % 3 * at.direction('a')"
BEND = UserCode("bend", "1", (SourceFile("bend", "bend.py", _BEND),))


def source(folder, dtype="float32"):
    return ModelSource("tiny", str(folder), dtype, tiny.VOCABULARY)


def setup_for(folder, dtype="float32", **lens):
    vectors = {name: {layer: vector.numpy() for layer, vector in probe.items()} for name, probe in PROBES.items()}
    return GenerateSetup(source(folder, dtype), masked=MASKED, vectors=vectors, **lens)


def engine_for(folder, dtype="float32", matrices=None, site=SITE, **lens):
    setup = setup_for(folder, dtype, **lens)
    arrays = {layer: matrix.numpy() for layer, matrix in (matrices or tiny.random_lens()).items()}
    return start_engine(setup, arrays, site)


def on_vllm(model, trials):
    """The tokens that a vLLM of its own writes.

    It gets a process, as a replica does: vLLM patches transformers, and to close one engine breaks all the others.
    """
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_on_vllm_here, model, trials).result()


def _on_vllm_here(model, trials):
    engine = start_engine(VllmSetup(model, 32), None, Site(Placement("single", 1, False, 0)))
    try:
        engine.add(Unit("unit", tuple(trials)))
        while not (step := engine.step()).finished:
            pass
        return [output.token_ids for output in step.finished["unit"]]
    finally:
        engine.close()


def ablation(layers=(1, 2, 3), positions=EVERYWHERE, k=3, guard=4, protect=False):
    return AblateTop(layers, positions, k, guard, protect)


def control(of, match="applied", key=1):
    return MatchedRandom(of, match, key)


def prompt(length, seed=0):
    return tuple(random.Random(f"{length} {seed}").choices(range(256), k=length))


def trial(ids, edit=None, name="arm", new=8, **decoding):
    return Trial(Key(str(ids), "raw", name), ids, Decoding(new, **decoding), edit)


def readings_of(output):
    """Top ids, ranks and projections, by layer and position."""
    return {
        (reading.layer, at): rest
        for reading in output.recordings.readings
        for at, *rest in zip(*(column.tolist() for column in reading[1:5]), strict=True)
    }


def every_edit(ids):
    """One of each kind, and of each option. They differ with the prompt, as an item's words do."""
    a, b, c, d, e = random.Random(str(ids)).sample(range(256), 5)
    swap, everywhere = Swap((1, 2, 4), ((0, len(ids)),), (a, b)), ((2, 3), EVERYWHERE)
    wide = Swap(*everywhere, (a, b), strength=2.0, unit=True)
    guarded = Ablate(*everywhere, tuple(range(0, 256, 16 + len(ids))), guard=40)
    scale = Scale(*everywhere, (a, b, c)[: 1 + len(ids) % 3], 1.5)
    both = Several(
        (Ablate((1, 3), ((1, 9),), (c,)), Component(wide, (c, d), False), Steer(*everywhere, (e,), 0.2, ids))
    )
    return {
        "swap": swap,
        "wide": wide,
        "inside": Component(swap, (c, d), True),
        "outside": Component(swap, (c, d), False),
        "redirect": Redirect(swap, (c, d)),
        "unit redirect": Redirect(wide, (c, d)),
        "ablate": Ablate(*everywhere, (a, b, c)[: 1 + len(ids) % 3]),
        "protected": Ablate(*everywhere, (a, e), protected=(c, d)[: 1 + len(ids) % 2]),
        "guarded": guarded,
        "probe": Ablate(*everywhere, (), "probe"),
        "steer": Steer(*everywhere, (a, b), 0.3, ids),
        "probe steer": Steer(*everywhere, (), -0.3, ids, "probe"),
        "patch": Patch((1, 3), ((0, 1), (len(ids) - 1, len(ids))), prompt(11, ids), ((7, 9),)),
        "several": both,
        "several's control": control(both),
        "own control": control(guarded, "own"),
        "own swap control": control(swap, "own"),
        "fixed control": MatchedRandom(swap, "layer_mean", 5, (1.0, 2.0, 3.0)),
        "scale": scale,
        "negative scale": Scale(*everywhere, (a, b), -0.5),
        "probe scale": Scale(*everywhere, (), 2.0, "probe"),
        "scale's component": Component(scale, (a, d), True),
        "own scale control": control(scale, "own"),
        "raw steer": Steer(*everywhere, (), 2.0, (), "probe", raw=True),
        "python": (own := PythonEdit(*everywhere, BEND, f'{{"by": {len(ids) / 50}}}', clean=True, lens=True)),
        "python's control": control(own),
    }
