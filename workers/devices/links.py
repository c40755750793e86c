"""The check that copies between a replica's devices arrive intact, in both directions.

Between some cards, such as A6000s under an IOMMU, a peer copy reports success and delivers other bytes. The model
would then write gibberish. One that hangs instead is ended by the driver's time limit.

Each replica is checked by the route that it will use, since a setting may mend one route and not another: hooked ranks
by NCCL, a hooked pipeline by torch's own copies, and vLLM by the sums of its own workers.
"""

import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import permutations
from typing import Any

import torch
from torch import Tensor, distributed

from ...schemas.errors import RunError
from ...schemas.runtime.hardware import LINK_ADVICE, Site
from ...schemas.runtime.trials import EngineName

# Small and large copies take different routes.
_BYTES = (64, 1 << 16, 1 << 24)
_TIMED_BYTES = 1 << 28

Copy = Callable[[Tensor, int, int], Tensor]
"""Takes a tensor in main memory to one device, from there to another, and back to main memory."""


def check_links(site: Site, engine: EngineName = "hooked") -> str:
    """Refuse a link that damages copies, or else describe it. vLLM is left to `check_vllm_links`, once it runs."""
    placement = site.placement
    if site.ranks > 1:
        check_copies(partial(_between_ranks, site), range(site.ranks))
        return _speed(site, distributed.all_reduce, [site.rank]) if placement.gpu else ""
    if placement.gpu and placement.parallel == "pipeline" and engine == "hooked":
        check_copies(between_cards, range(placement.devices))
        return _speed(site, lambda block: block.to("cuda:1"), [0, 1])
    return ""


def check_copies(copy: Copy, devices: Iterable[int]) -> None:
    """Raise if a copy between any two of these devices is damaged."""
    if faults := _faults(copy, devices):
        raise RunError(faults[0])


def check_vllm_links(engine: Any) -> None:
    """Raise if a copy between the workers of a running `vllm.LLMEngine` is damaged."""
    if faults := [fault for found in engine.collective_rpc(_faults_of_vllm_worker) for fault in found]:
        raise RunError(faults[0])


def _faults(copy: Copy, devices: Iterable[int]) -> list[str]:
    """Return a message for each damaged copy.

    It goes on after a fault, or the processes that saw none would wait for ever in the next collective.
    """
    generator, faults = torch.Generator().manual_seed(0), []
    for source, target in permutations(devices, 2):
        for size in _BYTES:
            sent = torch.randint(1, 1 << 62, (size // 8,), generator=generator)
            if not torch.equal(copy(sent, source, target), sent):
                faults.append(f"{size:,} bytes copied from device {source} to {target} arrived damaged. {LINK_ADVICE}")
    return faults


def between_cards(sent: Tensor, source: int, target: int) -> Tensor:
    """Copy a tensor from one card to another by torch's peer copy, and return what arrived."""
    return sent.to(f"cuda:{source}").to(f"cuda:{target}").cpu()


def _between_ranks(site: Site, sent: Tensor, source: int, _: int) -> Tensor:
    """Copy by the collective that the model uses: every rank but the source adds zeros."""
    summed = (sent if site.rank == source else torch.zeros_like(sent)).to(site.device, copy=True)
    distributed.all_reduce(summed)
    return summed.cpu()


@torch.inference_mode()
def _faults_of_vllm_worker(worker: Any) -> list[str]:
    from vllm.distributed import get_pp_group, get_tp_group

    group = max(get_tp_group(), get_pp_group(), key=lambda group: group.world_size)

    def copy(sent: Tensor, source: int, _: int) -> Tensor:
        # vLLM's own kernels take only the model's floats, and even bfloat16 holds the value of a byte exactly.
        values = sent.view(torch.uint8).to(worker.device, worker.model_config.dtype)
        summed = group.all_reduce(values if group.rank_in_group == source else torch.zeros_like(values))
        return summed.to("cpu", torch.uint8).view(torch.int64)

    return _faults(copy, range(group.world_size))


def _speed(site: Site, send: Callable[[Tensor], object], cards: list[int]) -> str:
    """Measure a link's speed, and put it in words.

    NVLink gives an A6000 pair about twice what PCIe 4 can. `cards` are those that this process may touch.
    """
    block = torch.zeros(_TIMED_BYTES, dtype=torch.uint8, device=site.device)
    for _ in range(2):  # The first copy sets the route up.
        began = time.perf_counter()
        send(block)
        for card in cards:
            torch.cuda.synchronize(card)
    return f"{block.nbytes / (time.perf_counter() - began) / 1e9:.0f} GB/s between cards"
