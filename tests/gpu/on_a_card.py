"""`make test-gpu`. It is unittest's, since a bare GPU machine may lack pytest. JSVC_NARROW=1 tries it on a CPU."""

import gc
import os
import random
import unittest
from dataclasses import replace

import plain_script
import torch
from shapes import DEVICE, SHAPES, engine_of, random_model

from jsvc.schemas.edits.ablate_top import AblateTop
from jsvc.schemas.edits.matched_random import MatchedRandom
from jsvc.schemas.runtime.trials import Decoding, Key, Trial

NARROW = bool(os.environ.get("JSVC_NARROW"))


def trials_for(matrices, count):
    ablation = AblateTop(tuple(matrices), ((0, 99),), 10, 10)
    return [
        Trial(Key(str(n), "random", name), tuple(random.Random(n).choices(range(999), k=5 + n)), Decoding(12 - n), edit)
        for n in range(count)
        for name, edit in {"clean": None, "ablated": ablation, "control": MatchedRandom(ablation, "applied", n)}.items()
    ]


def setUpModule():
    if DEVICE == "cpu" and not NARROW:
        raise RuntimeError("torch sees no card")


class OnACard(unittest.TestCase):
    def setUp(self):
        gc.collect()
        torch.cuda.empty_cache()

    def test_float32_gives_the_plain_scripts_tokens(self):
        for shape in SHAPES:
            with self.subTest(shape):
                model, matrices = random_model(shape, torch.float32, NARROW or shape != "qwen3-4b")
                trials = [trial for trial in trials_for(matrices, 3) if trial.key.condition != "control"]
                expected = [
                    plain_script.generate(model, matrices, t.prompt_ids, t.decoding.max_new_tokens, (), t.key.condition)
                    for t in trials
                ]
                found = [list(output.token_ids) for output in engine_of(model, matrices).generate(trials)]
                self.assertNotEqual(expected[0::2], expected[1::2])
                self.assertLessEqual(sum(ours != theirs for ours, theirs in zip(found, expected, strict=True)), 1)

    def test_qwen3_in_bfloat16(self):
        self.check_graphs("qwen3-4b")

    def test_qwen36_in_bfloat16(self):
        if not NARROW and torch.cuda.mem_get_info()[0] < 64e9:
            self.skipTest("needs 64 GB on one card")
        self.check_graphs("qwen3.6-27b")

    def check_graphs(self, shape):
        model, matrices = random_model(shape, torch.bfloat16, NARROW)
        engine, trials = engine_of(model, matrices), trials_for(matrices, 4)
        recorded = engine.generate([replace(trial, decoding=Decoding(1), record_edits=True) for trial in trials[1:3]])
        ablated, control = (sum(layer.sizes.sum() for layer in output.recordings.changes) for output in recorded)
        self.assertAlmostEqual(control / ablated, 1, delta=0.02)
        outputs = engine.generate(trials)
        self.assertEqual([output.edit_share > 0 for output in outputs], [bool(trial.edit) for trial in trials])
        if DEVICE == "cuda":
            self.assertIsNone(engine.warning)
            self.assertGreater(engine.graphs.replays, 0)
            engine.graphs.paused = True
            self.assertEqual(engine.generate(trials), outputs)
