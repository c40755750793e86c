"""How much a replica takes on at once, from its devices and their free memory."""

import ctypes
import mmap
import os
import platform
from contextlib import suppress
from dataclasses import dataclass

import torch

from ...schemas.runtime.hardware import Site
from . import ranks


@dataclass(frozen=True)
class BatchLimits:
    """The most that an engine takes on at once."""

    trials: int
    cache_bytes: int
    step_tokens: int
    """Prompt positions in one pass, which bounds the activations."""


class BatchTooLarge(Exception):
    """One rank is out of memory. The others wait for it in a collective, so all must start again with less."""


def limits_for(model: torch.nn.Module, site: Site) -> BatchLimits:
    """Size a batch by the memory that is free once the model is loaded. All ranks get the same answer."""
    if site.placement.gpu:
        torch.cuda.empty_cache()
        free = min(torch.cuda.mem_get_info(card)[0] for card in {weight.device for weight in model.parameters()})
        limits = 1024, int(0.6 * free), 4096
    else:
        import psutil  # A bare GPU machine may lack it.

        # On a CPU a batch stops gaining once reading its cache costs more than reading the weights.
        useful = max(2 * sum(parameter.nbytes for parameter in model.parameters()), 1 << 28) // site.ranks
        share = min(site.cores / (psutil.cpu_count() or 1), 1)
        limits = 256, min(useful, int(share * psutil.virtual_memory().available / 2)), 512
    return BatchLimits(*(max(limit >> site.halvings, 1) for limit in ranks.minimum(*limits)))


def zeros(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Return a tensor of zeros, on pages of its own if it is large and in main memory.

    On the heap, each resize of a cache would leave a hole.
    """
    if device.type != "cpu" or (size := shape.numel() * dtype.itemsize) < 1 << 20:
        return torch.zeros(shape, dtype=dtype, device=device)
    try:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError:
        raise torch.OutOfMemoryError from None
    with suppress(AttributeError, OSError):  # Not every system has huge pages.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(pages, dtype=dtype).view(shape)


def keep_few_kernels() -> None:
    """Cap oneDNN's cache of kernels, before the first product.

    It compiles a kernel for each number of rows, and would keep gigabytes.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # The second is for torch's own cache.
        os.environ.setdefault(name, "64")


def return_freed_memory() -> None:
    """Give freed memory back to the system.

    glibc would keep what the loader's threads allocated, though no other thread can use it.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def can_halve(error: RuntimeError) -> bool:
    """Say whether the error is a lack of memory, after which the engine may go on with half its batch.

    A rank of a sharded model can't do so by itself, and raises `BatchTooLarge`.
    """
    lacking = isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)
    if lacking and ranks.sharded():
        raise BatchTooLarge("out of memory") from None
    return lacking
