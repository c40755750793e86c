"""Ablated tokens a second on one card, in bfloat16: the engine with graphs and without, and the plain script."""

import argparse
import random
import time

import plain_script
import torch
from shapes import DEVICE, SHAPES, engine_of, random_model

from jsvc.schemas.edits.ablate_top import AblateTop
from jsvc.schemas.runtime.trials import Decoding, Key, Trial


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", nargs="?", choices=SHAPES, default="qwen3-4b")
    parser.add_argument("--items", type=int, default=1024)
    parser.add_argument("--tokens-in", type=int, default=128)
    parser.add_argument("--tokens-out", type=int, default=256)
    parser.add_argument("--narrow", action="store_true", help="a small model of that depth, to try this without a card")
    given = parser.parse_args()
    if DEVICE == "cpu" and not given.narrow:
        parser.error("torch sees no card")

    model, matrices = random_model(given.shape, torch.bfloat16, given.narrow)
    vocabulary, new = range(model.config.vocab_size), given.tokens_out
    prompts = [tuple(random.Random(n).choices(vocabulary, k=given.tokens_in)) for n in range(given.items)]
    plain_script.generate(model, matrices, prompts[0], 4, ())  # Warm up.
    began = time.monotonic()
    plain = len(plain_script.generate(model, matrices, prompts[0], new, ())) / (time.monotonic() - began)
    print(
        f"{given.shape} on {torch.cuda.get_device_name() if DEVICE == 'cuda' else 'the CPU'}, torch {torch.__version__}"
    )
    print(f"plain script    {plain:8.1f} tokens/s")

    engine, edit = engine_of(model, matrices), AblateTop(tuple(matrices), ((0, given.tokens_in + new),), 10, 10)
    trials = [Trial(Key(str(n), "random", "ablated"), ids, Decoding(new), edit) for n, ids in enumerate(prompts)]
    if engine.warning:
        print(engine.warning)
    for graphs in dict.fromkeys([engine.graphs, None]):
        engine.graphs, began = graphs, time.monotonic()
        rate = sum(len(output.token_ids) for output in engine.generate(trials)) / (time.monotonic() - began)
        print(f"{'with graphs' if graphs else 'without graphs':<16}{rate:8.1f} tokens/s, {rate / plain:.1f} x plain")


if __name__ == "__main__":
    main()
