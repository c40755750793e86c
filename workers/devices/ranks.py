"""The ranks of a tensor-parallel replica. They share a node, and each runs the same steps on the same trials."""

import os
import sys
from collections.abc import Callable
from datetime import timedelta

import torch
from torch import Tensor, distributed

from ...lens.lm_head import VocabularyShard
from ...schemas.errors import InputError
from ...schemas.runtime.hardware import Site

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": _LOOPBACK, "NCCL_SOCKET_IFNAME": _LOOPBACK}
"""Left alone, gloo and NCCL listen on the machine's outer address."""


def join(site: Site) -> None:
    """Join this replica's process group.

    Ranks meet in a file, and listen on loopback alone: a TCP rendezvous would listen on every interface.
    """
    os.environ.update(ON_LOOPBACK, LOCAL_RANK=str(site.rank))
    if site.placement.gpu:
        torch.cuda.set_device(site.rank)
    else:
        # transformers shards onto whatever torch was built for, CUDA or a Mac's MPS, even where there is no such
        # device. It has no argument for the CPU, and this process runs nothing but the rank.
        torch._C._get_accelerator = lambda check=False: torch.device("cpu")
    distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if site.placement.gpu else "gloo",
        init_method=f"file://{site.meeting_place}",
        rank=site.rank,
        world_size=site.ranks,
        timeout=timedelta(hours=1),  # Ranks wait for each other's loading. The driver has the tighter limits.
    )


def sharded() -> bool:
    """Say whether this process is one of several ranks."""
    return distributed.is_initialized() and distributed.get_world_size() > 1


def share() -> VocabularyShard | None:
    """Return this rank's share of the work on the vocabulary, or None if it is the only rank."""

    def exchange(local: Tensor) -> list[Tensor]:
        gathered = [torch.empty_like(local) for _ in range(distributed.get_world_size())]
        distributed.all_gather(gathered, local)
        return gathered

    return VocabularyShard(distributed.get_rank(), distributed.get_world_size(), exchange) if sharded() else None


def from_the_first(work: Callable[[], str]) -> str:
    """Do some work on the first rank alone, and give every rank its result, or raise its refusal on every rank."""
    if not sharded():
        return work()
    outcome: list[str | InputError] = [""]
    if distributed.get_rank() == 0:
        try:
            outcome = [work()]
        except InputError as refusal:
            outcome = [refusal]
    distributed.broadcast_object_list(outcome, device=torch.device("cpu"))
    if isinstance(outcome[0], InputError):
        raise outcome[0]
    return outcome[0]


def minimum(*values: int) -> list[int]:
    """Return each value's minimum over all ranks.

    Whatever depends on a clock or on free memory goes through this, or the ranks would take different steps.
    """
    if not sharded():
        return list(values)
    agreed = torch.tensor(values)
    distributed.all_reduce(agreed, distributed.ReduceOp.MIN)
    return agreed.tolist()
