"""Qwen3.5's gated delta layers over the slot cache.

Each segment goes through the model's own module in one call. Its padding comes after each row's tokens, and is kept
out of the stored convolution. Its two gates are shut, so it neither writes to the state nor lets it decay.
"""

import inspect
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from ..cache.slot_cache import CacheEntry
from .attention import AttentionMetadata
from .segments import Segment

_GATES = "in_proj_a", "in_proj_b"


class SlotMixer(nn.Module):
    """Stands in a block for its `linear_attn`, and keeps that module's state in the slot cache."""

    def __init__(self, mixer: nn.Module) -> None:
        super().__init__()
        self.mixer = mixer
        # transformers renamed the argument, and an older layer would swallow the new name and run without state.
        self._cache_name = "cache" if "cache" in inspect.signature(mixer.forward).parameters else "cache_params"
        self.takes_padding = all(hasattr(mixer, gate) for gate in _GATES)

    def forward(self, hidden_states: Tensor, attention_mask: AttentionMetadata, **_: Any) -> Tensor:
        """Run the module on each segment, with that segment's state."""
        layer, shares = attention_mask.layer, attention_mask.split(hidden_states[0])
        return attention_mask.join(self._mix(segment, layer, hidden) for segment, (hidden,) in shares)

    def _mix(self, segment: Segment, layer: int, hidden: Tensor) -> Tensor:
        with ExitStack() as hooks:
            if segment.counts is not None:
                steps = torch.arange(segment.count, device=hidden.device)
                padding = (steps >= segment.counts.to(hidden.device)[:, None])[:, :, None]
                for gate in map(self.mixer.get_submodule, _GATES):
                    shut = gate.register_forward_hook(lambda *call: call[2].masked_fill(padding, -torch.inf))
                    hooks.enter_context(shut)
            return self.mixer(hidden, **{self._cache_name: _State(segment, layer)})


class _State:
    """One segment's state at one layer, in the guise of a transformers cache. A fresh slot's state is zeros."""

    record_past = True  # Keeps the layer off its fused step, which would update the convolution's state in place.

    def __init__(self, segment: Segment, layer: int) -> None:
        self._segment, self._layer = segment, layer

    def _stored(self, name: str, entry: CacheEntry | None = None) -> Tensor:
        return self._segment.state(self._layer, name, entry)

    def update_conv_state(self, new: Tensor, *_: Any, conv_kernel_size: int, **__: Any) -> Tensor:
        entry = CacheEntry((new.shape[1], conv_kernel_size), new.dtype, new.device, timed=False)
        stored = self._stored("convolution", entry)
        whole = torch.cat([stored, new], dim=2)
        if (counts := self._segment.counts) is None:
            stored.copy_(whole[:, :, -conv_kernel_size:])
        else:
            last = counts.to(new.device)[:, None, None] + torch.arange(conv_kernel_size, device=new.device)
            stored.copy_(whole.gather(2, last.expand_as(stored)))
        return whole

    def get_recurrent_state(self, *_: Any, **__: Any) -> Tensor | None:
        return self._stored("state") if (self._layer, "state") in self._segment.cache.entries else None

    def update_recurrent_state(self, new: Tensor, *_: Any, **__: Any) -> None:
        self._stored("state", CacheEntry(tuple(new.shape[1:]), new.dtype, new.device, timed=False)).copy_(new)

    def get_conv_state(self, *_: Any, **__: Any) -> None:
        return None

    def get_recurrent_states_to_keep(self, *_: Any, **__: Any) -> int:
        return 0

    # Before transformers 5.21 the layer reaches into the cache instead.

    def has_previous_state(self, *_: Any, **__: Any) -> bool:
        return True

    @property
    def layers(self) -> dict[int, "_State"]:
        return {self._layer: self}

    @property
    def recurrent_states(self) -> list[Tensor | None]:
        return [self.get_recurrent_state()]
