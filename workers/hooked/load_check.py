"""The checks at load. Our passes must give the plain model's logits, or the model is refused."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from ...lens.lens import Lens
from ...lens.template_lens import TemplateLens
from ...schemas.edits.ablate import Ablate
from ...schemas.edits.ablate_top import AblateTop
from ...schemas.edits.interface.edit import Edit
from ...schemas.edits.matched_random import MatchedRandom
from ...schemas.errors import InputError, first_line, quote
from ...schemas.runtime.quantisation import stays_packed
from ...schemas.runtime.trials import Decoding, Key, Trial
from ..model.model_adapter import ModelAdapter, unsupported
from .cache.slot_cache import CacheEntries, LayerRange, SlotCache
from .forward.forward_pass import ForwardPass, Row, use_slots

# Tokens that two rows read in each pass: a ragged prefill, its continuation, and decode steps.
_STEPS = ((7, 3), (4, 2), (1, 1), (1, 1), (1, 1))
# Relative error of the logits. Two kernels round differently, and bfloat16 has 8 bits, as has a quantised activation.
_TOLERANCE, _TOLERANCE_IF_ROUNDED = 1e-3, 1e-1


@torch.inference_mode()
def check_and_use_slots(adapter: ModelAdapter) -> CacheEntries:
    """Switch a plain model to the slot cache, prove that it gives the same logits, and return what a slot holds."""
    generator = torch.Generator().manual_seed(0)
    texts = [torch.randint(adapter.head.vocabulary, (sum(n),), generator=generator) for n in zip(*_STEPS, strict=True)]
    entries: CacheEntries = {}
    try:
        with _same_experts_for_all(adapter):
            plain = [adapter.model(ids[None].to(adapter.device), use_cache=False).logits[0] for ids in texts]
            expected = torch.cat(plain)[:, : adapter.head.vocabulary].float()
            use_slots(adapter)
            found = _logits(adapter, [ids.tolist() for ids in texts], entries)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # A foreign block can fail on our arguments in any way.
        raise unsupported(adapter.model, f"its blocks don't run on the slot cache ({first_line(error)})") from error
    if not expected.isfinite().all():
        raise InputError(f"the plain model {quote(adapter.model.name_or_path)} gives logits that are not finite.")
    difference = float((found - expected).norm() / expected.norm())
    rounded = adapter.head.weight.dtype != torch.float32 or stays_packed(adapter.model.config)
    if not difference <= (_TOLERANCE_IF_ROUNDED if rounded else _TOLERANCE):
        raise unsupported(adapter.model, f"on the slot cache its logits differ from its own by {difference:.1%}")
    return entries


@contextmanager
def _same_experts_for_all(adapter: ModelAdapter) -> Iterator[None]:
    """Send every token to the same experts. Rounding would send some to others, and that would pass for a fault."""

    def route(experts: Any, given: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if len(given) != 3:
            return given
        hidden, chosen, weights = given
        first = torch.arange(chosen.shape[-1], device=chosen.device).expand_as(chosen).contiguous()
        return hidden, first, torch.full_like(weights, 1 / chosen.shape[-1])

    with ExitStack() as hooks:
        for name, module in adapter.blocks.named_modules():
            if name.endswith(".experts"):
                hooks.enter_context(module.register_forward_pre_hook(route, prepend=True))
        yield


def trials_to_compare(adapter: ModelAdapter, lens: Lens) -> list[Trial]:
    """Return clean, ablated and control trials that end at different steps, for the check of captured steps."""
    arms: list[Edit | None] = [None]
    if layers := sorted(range(len(adapter.blocks)) if lens.matrices is None else lens.matrices)[-2:]:
        place = tuple(layers), ((0, 99),)
        ablation = Ablate(*place, (0,)) if isinstance(lens, TemplateLens) else AblateTop(*place, k=2, guard=2)
        arms += [ablation, MatchedRandom(ablation, "applied", 0)]
    return [
        Trial(Key(str(length), "check", str(arm)), tuple(range(length)), Decoding(2 * length), edit)
        for length in (3, 4, 5)
        for arm, edit in enumerate(arms)
    ]


def _logits(adapter: ModelAdapter, texts: list[list[int]], entries: CacheEntries) -> Tensor:
    """Return the texts' logits as an edited run computes them: the upper blocks branch off the lower blocks' pass."""
    last = len(adapter.blocks) - 1
    caches = [SlotCache(layers, entries) for layers in (LayerRange(-1, last // 2), LayerRange(last // 2, last))]
    for cache in caches:
        cache.resize(len(texts), max(map(len, texts)))
    slots = [[cache.take() for cache in caches] for _ in texts]
    outputs: list[list[Tensor]] = [[] for _ in texts]
    for counts in _STEPS:
        starts = [len(output) for output in outputs]
        below = [
            Row(slot, text[start : start + count], start)
            for (slot, _), text, start, count in zip(slots, texts, starts, counts, strict=True)
        ]
        above = [Row(slot, row.ids, row.start, parent=row) for (_, slot), row in zip(slots, below, strict=True)]
        lower, upper = ForwardPass(adapter, below), ForwardPass(adapter, above)
        lower.run(save=[last // 2])
        upper.run(earlier=lower)
        for output, row in zip(outputs, above, strict=True):
            output.extend(upper.hidden[row.offset : row.tokens.stop])
    return adapter.logits(torch.stack([hidden for output in outputs for hidden in output]))
