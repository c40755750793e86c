"""Seconds a passage: jsvc's fit against the plain estimator, in turns in one process, so that load hits both alike."""

import platform
import time
from collections.abc import Iterator, Sequence
from typing import Any

import click
import torch
from transformers import AutoModelForCausalLM

from jsvc.jobs.resources.checkpoint import Checkpoint
from jsvc.prompts.items import read_items
from jsvc.schemas.fields.layers import describe_layers, resolve_layers
from jsvc.schemas.runtime.hardware import Placement, Site
from jsvc.schemas.runtime.lens_trials import FitSetup, Passage
from jsvc.schemas.runtime.trials import Unit
from jsvc.schemas.spec.items_spec import ItemsSpec
from jsvc.schemas.spec.model_spec import ModelSpec
from jsvc.workers.engine import start_engine

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SKIP, COPIES = 16, 8


def plain(model: Any, ids: Sequence[int], layers: Sequence[int], jacobians: torch.Tensor) -> Iterator[None]:
    """The prompt repeated, one backward pass for each block of rows, and all positions."""
    blocks, outputs = model.model.layers, []
    hooks = [
        block.register_forward_hook(lambda block, arguments, output: outputs.append(output.requires_grad_()))
        for block in [*(blocks[layer] for layer in layers), blocks[-1]]
    ]
    model.model(torch.tensor([ids] * COPIES, device=model.device), use_cache=False)
    for hook in hooks:
        hook.remove()
    *sources, final = outputs
    for first in range(0, final.shape[-1], COPIES):
        cotangent = torch.zeros_like(final)
        cotangent[range(COPIES), SKIP:-1, range(first, first + COPIES)] = 1
        for index, gradient in enumerate(torch.autograd.grad(final, sources, cotangent, retain_graph=True)):
            jacobians[index, first : first + COPIES] = gradient[:, SKIP:-1].mean(1)
        yield


@click.command()
@click.option("--layers", "written", default="11-28", show_default=True)
@click.option("--tokens", default=64, show_default=True)
def main(written: str, tokens: int) -> None:
    gpu = torch.cuda.is_available()
    checkpoint = Checkpoint(ModelSpec.model_validate({"id": MODEL, "dtype": "float32"}), None, gpu)
    checkpoint.fetch()
    text = " ".join(item.fields["text"] for item in read_items(ItemsSpec(bundled="passages")))
    ids, target = tuple(checkpoint.tokenizer(text).input_ids[:tokens]), checkpoint.depth - 1
    layers = resolve_layers(written, checkpoint.depth, range(target), "a lens")

    site = Site(Placement("single", 1, gpu, 0), cores=torch.get_num_threads())
    engine = start_engine(FitSetup(checkpoint.source, target, SKIP), None, site)
    engine.add(Unit("unit", (Passage("passage", ids, layers),)))
    model = AutoModelForCausalLM.from_pretrained(checkpoint.folder, dtype=torch.float32, device_map=site.device)
    theirs = torch.empty(len(layers), checkpoint.width, checkpoint.width)
    steps = plain(model.requires_grad_(False), ids, layers, theirs)

    plain_seconds = seconds = 0.0
    finished: dict[str, Any] = {}
    began = time.monotonic()
    for _ in steps:
        plain_seconds += time.monotonic() - began
        began = time.monotonic()
        finished = finished or engine.step().finished
        seconds += time.monotonic() - began
        began = time.monotonic()
    while not finished:
        finished = engine.step().finished
    seconds += time.monotonic() - began

    ours = torch.stack([torch.tensor(sums.jacobians[0]) for sums in finished["unit"].values()])
    device = torch.cuda.get_device_name() if gpu else f"CPU, {torch.get_num_threads()} threads"
    print(f"machine     {platform.machine()}, {device}, torch {torch.__version__}")
    print(f"passage     {len(ids)} tokens, layers {describe_layers(layers)}")
    print(f"plain       {plain_seconds:.1f} s")
    print(f"jsvc        {seconds:.1f} s")
    print(f"ratio       {plain_seconds / seconds:.2f}")
    print(f"difference  {(ours - theirs).abs().max():.1e} at most, in entries of up to {theirs.abs().max():.1f}")


if __name__ == "__main__":
    main()
