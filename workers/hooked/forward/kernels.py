"""Which attention a model's decode steps use. At load each candidate is checked against the plainest, and timed.

Kernels round differently, so a process times them once, and all its engines for a model give the very same numbers.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ....lens.cpu.products import PackedLinear
from ....lens.cpu.timing import quickest
from ....schemas.errors import first_line
from ...devices import ranks
from ...model.model_adapter import ModelAdapter
from ..cache.slot_cache import CacheEntries, CacheEntry, LayerRange, SlotCache
from .paged_attention import BagDecode, PagedDecode
from .segments import Kernel, Prefill
from .uploads import Uploads

_NAMES: dict[Kernel, str] = {BagDecode: "paged, by weighted sums", PagedDecode: "paged", Prefill: "gathered"}
_LENGTHS = [5, 70, 128, 150] * 4
_GROUP = 4  # Query heads to a key.
_TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 5e-2, torch.float16: 5e-2}
_QUICKEST: dict[tuple[CacheEntry, tuple[Kernel, ...]], Kernel] = {}


@torch.inference_mode()
def choose_attention(entries: CacheEntries) -> tuple[Kernel, str | None]:
    """Return the decode kernel to use, and a warning if no paged kernel works here."""
    if not (entry := next((entry for entry in entries.values() if entry.timed), None)):
        return Prefill, None
    on_cpu, attend = entry.device.type == "cpu", _sample(entry)
    expected, sound, reason = attend(Prefill)().float(), {}, "it failed on another rank"
    for kernel in (BagDecode, PagedDecode) if on_cpu else (PagedDecode,):
        try:
            work = attend(kernel)
            error = float((work() - expected).norm() / expected.norm())
            if not (right := error <= _TOLERANCE[entry.dtype]):
                reason = f"its results differ by {error:.1%}"
        except (RuntimeError, TypeError) as failure:
            right, reason = False, first_line(failure)[:200]
        if ranks.minimum(right)[0]:
            sound[kernel] = work
    if not sound:
        return Prefill, f"paged attention is off, and CUDA graphs with it, so decoding is slower: {reason}."
    if (race := (entry, tuple(sound))) not in _QUICKEST:
        _QUICKEST[race] = quickest(sound) if on_cpu else PagedDecode
    return _QUICKEST[race], None


def describe_kernels(adapter: ModelAdapter, attention: Kernel) -> str:
    """Name the kernels that were chosen, for a job's provenance."""
    parts = [f"attention: {_NAMES[attention]}"]
    if adapter.device.type == "cpu":
        packed = any(isinstance(module, PackedLinear) for module in adapter.blocks.modules())
        parts += [f"products: {'oneDNN' if packed else 'default'}", f"screen: {adapter.head.screen_type or 'none'}"]
    return "; ".join(parts)


def _sample(entry: CacheEntry) -> Callable[[Kernel], Callable[[], Tensor]]:
    """Return a function that makes, for a kernel, one layer's decode step on random keys and values of this kind."""
    (shared, width), generator = entry.shape, torch.Generator().manual_seed(0)

    def new_tokens(count: int) -> list[Tensor]:
        shapes = [(len(_LENGTHS), heads, count, width) for heads in (_GROUP * shared, shared, shared)]
        return [torch.randn(shape, generator=generator).to(entry.device, entry.dtype) for shape in shapes]

    cache, uploads = SlotCache(LayerRange(-1, 0), {}), Uploads(entry.device)
    cache.resize(len(_LENGTHS), max(_LENGTHS) + 1)
    for _ in _LENGTHS:
        cache.take()
    prompts = Prefill(cache, 0, [0] * len(_LENGTHS), _LENGTHS, uploads)
    for name, new in zip(("keys", "values"), new_tokens(max(_LENGTHS))[1:], strict=True):
        prompts.remember(0, name, new, entry.window)
    query, key, value = new_tokens(1)

    def attend(kernel: Kernel) -> Callable[[], Tensor]:
        segment = kernel(cache, 0, _LENGTHS, 1, uploads)
        cache.flush()
        return partial(segment.attend, 0, entry.window, query, key, value, width**-0.5)

    return attend
