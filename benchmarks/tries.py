"""A warm workbench against the plain hooked script, and a user's function against the edit that it restates."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import plain_script
import torch
from measuring import MODEL, a_lens, describe_machine, lens_option, product_rate
from transformers import AutoModelForCausalLM, AutoTokenizer

from jsvc.lens.files.lens_file import read_lens
from jsvc.service import Workbench

PROMPT, NEW_TOKENS = "Explain why people in Milan speak Italian.", 32
FUNCTION = f"{Path(__file__).parents[1]}/examples/own-code/own_code.py:project_out"


def seconds(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[float, Any]:
    began, result = time.perf_counter(), call(*arguments, **keywords)
    return time.perf_counter() - began, result


def show(name: str, values: list[float]) -> None:
    print(f"{name:<64}{statistics.median(values):>7.3g}   ({min(values):.3g} to {max(values):.3g})")


def scores(bench: Workbench) -> None:
    """Each edit is one that the workbench has not seen."""
    edits = [
        {"edit": "swap", "source": "Italy", "target": "France"},
        {"edit": "ablate_top", "k": 7, "layers": "12-25"},
        {"edit": "steer", "vectors": torch.randn(576), "strength": 0.1},
        {"edit": "matched_random", "of": {"edit": "ablate", "words": "Italy"}},
        lambda h, at: h - 0.1 * at.direction("Italy"),
    ]
    show("score with a new edit, s", [seconds(bench.score, PROMPT, ["Italian", "French"], edit)[0] for edit in edits])


def generation(bench: Workbench, lens: str, repeats: int) -> None:
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32),
        AutoTokenizer.from_pretrained(MODEL),
    )
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": PROMPT}], add_generation_prompt=True).input_ids
    matrices = {layer: read_lens(lens).matrix(layer) for layer in range(16, 24)}
    for arm, edit in (("clean", None), ("ablated", {"edit": "ablate_top", "layers": "16-23"})):
        ratios = []
        for _ in range(1 + repeats):
            ours, written = seconds(bench.generate, PROMPT, edit, max_new_tokens=NEW_TOKENS)
            theirs, tokens = seconds(
                plain_script.generate, model, matrices, prompt, NEW_TOKENS, [tokenizer.eos_token_id], arm
            )
            assert written.token_ids == tokens
            ratios.append(ours / theirs)
        show(f"generate, {arm}: time over the plain script's", ratios[1:])


def restated(bench: Workbench, repeats: int) -> None:
    edits = {
        "built in": {"edit": "ablate", "words": "{intermediate}"},
        "function": {"edit": "python", "function": FUNCTION, "with": {"field": "intermediate"}},
    }
    ratios = []
    for _ in range(repeats):
        rates = []
        for edit in edits.values():
            form = {"template": "{prompt}", "chat": False, "max_new_tokens": NEW_TOKENS}
            spec = {"name": "bench", "kind": "generate", "items": {"bundled": "two_hop", "limit": 128}}
            with tempfile.TemporaryDirectory() as store:
                (record,) = bench.submit(spec | {"formats": {"raw": form}, "conditions": {"edited": edit}}, store=store)
            rates.append(record.tokens / record.seconds)
        ratios.append(rates[1] / rates[0])
    show("a function that restates ablate: speed over the built-in's", ratios)


@click.command()
@lens_option
@click.option("--repeats", default=3, show_default=True)
def main(lens: str | None, repeats: int) -> None:
    print(describe_machine(product_rate()))
    bench = Workbench({"id": MODEL, "dtype": "float32"}, lens := a_lens(lens), trust_code=True)
    bench.score(PROMPT, ["Italian"])
    scores(bench)
    generation(bench, lens, repeats)
    restated(bench, repeats)


if __name__ == "__main__":
    main()
