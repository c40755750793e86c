"""Five conditions over all windows and 40 prompts: `jsvc submit` against one hooked forward pass for each trial."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click
import torch
from measuring import MODEL, a_lens, describe_machine, lens_option, product_rate, submit, with_huge_pages
from torch import Tensor
from transformers import AutoModelForCausalLM

from jsvc.lens.files.lens_file import read_lens

SWAP, PLANE = {"edit": "swap", "layers": {"window": 4}}, ["{answer}", "{swap_answer}"]
CONDITIONS = {
    "swap": SWAP | {"source": "{intermediate}", "target": "{swap_to}"},
    "answer_swap": SWAP | {"source": "{answer}", "target": "{swap_answer}"},
    "inside": {"edit": "component", "of": "swap", "part": "inside", "span": PLANE},
    "outside": {"edit": "component", "of": "swap", "part": "outside", "span": PLANE},
    "matched": {"edit": "redirect", "of": "swap", "source": "{answer}", "target": "{swap_answer}"},
}


@torch.inference_mode()
def one_pass(model: Any, ids: list[int], changes: Mapping[int, Tensor]) -> None:
    """The least that a trial could cost such a script: its hooks only add a change that is known already."""
    with ExitStack() as hooks:
        for layer, change in changes.items():
            hook = partial(lambda change, block, arguments, output: output + change, change)
            hooks.enter_context(model.model.layers[layer].register_forward_hook(hook))
        model(torch.tensor([ids]), use_cache=False, logits_to_keep=1).logits.log_softmax(-1)


@click.command()
@lens_option
@click.option("--plain-trials", default=120, show_default=True)
def main(lens: str | None, plain_trials: int) -> None:
    lens = a_lens(lens)
    spec = {
        "kind": "score",
        "lens": lens,
        "items": {"bundled": "two_hop", "where": "topic = 'calendar'", "limit": 40},
        "formats": {"raw": {"template": "{prompt}", "chat": False}},
        "candidates": {"answer": "{answer}", "counterfactual": "{swap_answer}"},
        "conditions": CONDITIONS,
    }
    ours = submit(spec, "SELECT item, prompt_ids, window_start FROM scores WHERE candidate = 'answer' ORDER BY ALL")
    model, file = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32), read_lens(Path(lens))
    changes = {layer: file.matrix(layer)[0] for layer in file.matrices}
    sample = [ours.rows[n * len(ours.rows) // plain_trials] for n in range(plain_trials)]
    one_pass(model, sample[0]["prompt_ids"], {})
    began = time.monotonic()
    for row in sample:
        one_pass(
            model, row["prompt_ids"], {row["window_start"] + n: changes[row["window_start"] + n] for n in range(4)}
        )
    plain, rate = len(sample) / (time.monotonic() - began), len(ours.rows) / ours.seconds
    print(describe_machine(product_rate()))
    print(f"one pass a trial  {plain:.1f} trials/s, on {len(sample)} of them")
    print(
        f"jsvc submit       {rate:.1f} trials/s: {len(ours.rows)} of {len({row['item'] for row in ours.rows})} prompts"
    )
    print(f"ratio             {rate / plain:.1f}")


if __name__ == "__main__":
    with_huge_pages(main)
