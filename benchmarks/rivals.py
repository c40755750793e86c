"""One rival on one piece of work, in whichever environment has it: `python rivals.py NAME WORK.pt`.

It prints the seconds, loading aside, and the tokens as JSON. nnsight and TransformerLens get what their interfaces
allow: all items in one left-padded batch, a cache for each run, and no vocabulary product on padding.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import plain_script
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, DynamicCache

Work = dict[str, Any]
Rival = Callable[[list[list[int]], int], list[list[int]]]
Edits = dict[int, Callable[[Tensor], Tensor]]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def load(work: Work) -> Any:
    return AutoModelForCausalLM.from_pretrained(work["model"], dtype=torch.float32).to(DEVICE)


def padded(prompts: list[list[int]]) -> tuple[Tensor, Tensor]:
    longest = max(map(len, prompts))
    ids = torch.tensor([[-1] * (longest - len(prompt)) + prompt for prompt in prompts], device=DEVICE)
    return ids.clamp(min=0), (ids >= 0).long()


def cut(rows: Tensor, work: Work) -> list[list[int]]:
    ends = [next((n + 1 for n, token in enumerate(row) if token in work["stop_ids"]), None) for row in rows.tolist()]
    return [row[:end] for row, end in zip(rows.tolist(), ends, strict=True)]


def plain(work: Work) -> Rival:
    generate = partial(plain_script.generate, load(work), work["matrices"])
    return lambda prompts, new: [
        generate(prompt, new, work["stop_ids"], arm) for prompt in prompts for arm in work["arms"]
    ]


def batched_generate(work: Work) -> Rival:
    model = load(work)

    def generate(prompts: list[list[int]], new: int) -> list[list[int]]:
        ids, mask = padded(prompts)
        rows = model.generate(ids, attention_mask=mask, max_new_tokens=new, do_sample=False)
        return cut(rows[:, ids.shape[1] :], work)

    return generate


def vllm(work: Work) -> Rival:
    os.environ.update(VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1", VLLM_ENABLE_V1_MULTIPROCESSING="0")
    os.environ.update(VLLM_CPU_KVCACHE_SPACE="2", VLLM_CPU_OMP_THREADS_BIND="nobind", GLOO_SOCKET_IFNAME="lo")
    from vllm import LLM, SamplingParams

    engine = LLM(work["model"], dtype="float32", max_model_len=512, enforce_eager=DEVICE == "cpu")

    def generate(prompts: list[list[int]], new: int) -> list[list[int]]:
        settings = SamplingParams(temperature=0, max_tokens=new, stop_token_ids=work["stop_ids"])
        outputs = engine.generate([{"prompt_token_ids": prompt} for prompt in prompts], settings, use_tqdm=False)
        return [list(output.outputs[0].token_ids) for output in outputs]

    return generate


def ablating(work: Work, run: Callable[[Tensor, dict[str, Any], Edits], Tensor]) -> Rival:
    """`run` is the library's forward pass with edits at some blocks. It returns the last block's output."""
    model = load(work)  # For its head and norm.

    def ablate(jacobian: Tensor, real: Tensor, guard: Tensor, hidden: Tensor) -> Tensor:
        pieces = zip(guard.split(128), hidden[real].split(128), strict=True)
        change = torch.cat([plain_script.removed(model, jacobian, *piece) for piece in pieces])
        return hidden.index_put((real,), -change, accumulate=True)

    def top(states: Tensor, k: int) -> Tensor:
        return torch.cat([model.lm_head(model.model.norm(chunk)).topk(k).indices for chunk in states.split(128)])

    @torch.no_grad()
    def generate(prompts: list[list[int]], new: int) -> list[list[int]]:
        (ids, mask), clean, edited, written = padded(prompts), DynamicCache(), DynamicCache(), []
        for _ in range(new):
            real, positions = mask[:, -ids.shape[1] :].bool(), (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
            inputs = {"attention_mask": mask, "position_ids": positions, "use_cache": True, "logits_to_keep": 1}
            guard = top(run(ids, inputs | {"past_key_values": clean}, {})[real], 10)
            edits = {layer: partial(ablate, matrix, real, guard) for layer, matrix in work["matrices"].items()}
            written.append(ids := top(run(ids, inputs | {"past_key_values": edited}, edits)[:, -1], 1))
            mask = torch.cat([mask, mask[:, -1:]], 1)
        return cut(torch.cat(written, 1), work)

    return generate


def nnsight(work: Work) -> Rival:
    from nnsight import NNsight

    model = NNsight(load(work))

    def run(ids: Tensor, inputs: dict[str, Any], edits: Edits) -> Tensor:
        with model.trace(ids, **inputs) as tracer:
            for layer, edit in edits.items():
                model.model.layers[layer].output = edit(model.model.layers[layer].output)
            last = model.model.layers[-1].output.save()
            tracer.stop()
        return last

    return ablating(work, run)


def transformer_lens(work: Work) -> Rival:
    from transformer_lens.model_bridge import TransformerBridge

    model = TransformerBridge.boot_transformers(work["model"], device=DEVICE, dtype=torch.float32)

    def run(ids: Tensor, inputs: dict[str, Any], edits: Edits) -> Tensor:
        last: list[Tensor] = []
        edits = edits | {model.cfg.n_layers - 1: last.append}
        hooks = [
            (f"blocks.{layer}.hook_out", lambda state, hook, edit=edit: edit(state)) for layer, edit in edits.items()
        ]
        with model.hooks(fwd_hooks=hooks):
            model(ids, **inputs)
        return last[0]

    return ablating(work, run)


def main(name: str, path: str) -> None:
    work = torch.load(path, map_location=DEVICE)
    rival = {make.__name__: make for make in (plain, batched_generate, vllm, nnsight, transformer_lens)}[name](work)
    rival([work["prompts"][0][:8]], 2)  # Warm up.
    began = time.monotonic()
    texts = rival(work["prompts"], work["new_tokens"])
    print(json.dumps({"seconds": time.monotonic() - began, "texts": texts}))


if __name__ == "__main__":
    main(*sys.argv[1:])
