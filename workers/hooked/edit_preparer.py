"""What is settled before a trial enters the batch: whether it can run, and what it takes from whole clean prompts."""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache, partial

import torch
from torch import Tensor

from ...lens.axes import Float
from ...lens.lens import Lens
from ...lens.projection import parallel
from ...schemas.edits.interface.edit import Edit
from ...schemas.errors import Unusable
from ...schemas.runtime.trials import Trial
from ..model.model_adapter import ModelAdapter
from .cache.slot_cache import CacheEntries, LayerRange, SlotCache
from .forward.forward_pass import ForwardPass, Row
from .forward.segments import Kernel, Prefill
from .streams import PromptStates
from .user_functions.function_call import Fault
from .user_functions.function_check import FunctionChecker

# The prompt on which a function is checked is read in pieces of this many tokens.
_CHECK_TOKENS = 256


class EditPreparer:
    """Checks edits, and reads the clean prompts that they need, before their trials start."""

    def __init__(self, adapter: ModelAdapter, lens: Lens, entries: CacheEntries, kernel: Kernel = Prefill) -> None:
        self._adapter, self._lens, self._entries, self._kernel = adapter, lens, entries, kernel
        self._is_parallel = lru_cache(4096)(self._measure)  # A sweep asks about each pair and layer many times.
        self._functions = FunctionChecker(lens, partial(self._clean_states, most=_CHECK_TOKENS))

    def fault_in(self, trial: Trial) -> Fault | None:
        """Return why a trial's item must be dropped or set aside, if that shows before the trial starts."""
        reason = self.why_unusable(trial.edit)
        return Unusable(reason) if reason else self._functions.fault_in(trial)

    def why_unusable(self, edit: Edit | None) -> str | None:
        """Return the reason why an edit can't be made, or None if it can."""
        for single in edit.evaluated() if edit else ():
            for layer in single.layers if (pair := single.needs.independent_pair) else ():
                if self._is_parallel(pair, layer):
                    return f"the directions of source and target are parallel at layer {layer}"
        return None

    def _measure(self, pair: tuple[int, int], layer: int) -> bool:
        return bool(parallel(self._lens.directions(layer, torch.tensor([pair], device=self._adapter.device))))

    def read_prompts(self, edits: Iterable[Edit | None], step_tokens: int) -> PromptStates:
        """Read the whole prompts that these edits need, and return what each keeps of them."""
        by_prompt: dict[tuple[int, ...], set[Edit]] = {}
        for single in (single for edit in filter(None, edits) for single in edit.evaluated()):
            if prompt := single.needs.prompt:
                by_prompt.setdefault(prompt, set()).add(single)
        kept: dict[Edit, dict[int, Tensor]] = {}
        for prompt, readers in by_prompt.items():
            states = self._clean_states(prompt, {layer for edit in readers for layer in edit.layers}, step_tokens)
            kept |= {edit: {layer: edit.keep(states[layer]) for layer in edit.layers} for edit in readers}
        return kept

    def _clean_states(self, ids: Sequence[int], layers: Collection[int], most: int) -> dict[int, Float[Tensor, "n d"]]:
        cache = SlotCache(LayerRange(-1, max(layers), cached=len(ids) > most), self._entries)
        cache.resize(1, len(ids))
        slot, saved = cache.take(), []
        for start in range(0, len(ids), most):
            piece = ForwardPass(self._adapter, [Row(slot, ids[start : start + most], start)], kernel=self._kernel)
            piece.run(save=layers)
            saved.append(piece.saved)
        return {layer: torch.cat([by_layer[layer] for by_layer in saved]).float() for layer in layers}
