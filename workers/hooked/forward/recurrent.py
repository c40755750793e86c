"""Qwen3.5's gated delta layers over the slot cache.

Each segment goes through the model's own module in one call. Its padding comes after each row's tokens, and is kept
out of the stored convolution. Its two gates are shut, so it neither writes to the state nor lets it decay.
"""

from __future__ import annotations

import inspect
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from ..cache.slot_cache import Entry
from .attention import Layout, Segment

_GATES = "in_proj_a", "in_proj_b"


class SlotMixer(nn.Module):
    """Stands in a block for its `linear_attn`."""

    def __init__(self, mixer: nn.Module) -> None:
        super().__init__()
        self.mixer = mixer
        # transformers renamed the argument, and an older layer would swallow the new name and run without state.
        self._cache_name = "cache" if "cache" in inspect.signature(mixer.forward).parameters else "cache_params"
        self.takes_padding = all(hasattr(mixer, gate) for gate in _GATES)

    def forward(self, hidden_states: Tensor, attention_mask: Layout, **_: Any) -> Tensor:
        layout = attention_mask
        return layout.join(self._mix(each, layout.layer, hidden) for each, (hidden,) in layout.split(hidden_states[0]))

    def _mix(self, segment: Segment, layer: int, hidden: Tensor) -> Tensor:
        with ExitStack() as hooks:
            if segment.counts is not None:
                steps = torch.arange(segment.count, device=hidden.device)
                padding = (steps >= segment.counts.to(hidden.device)[:, None])[:, :, None]
                for gate in map(self.mixer.get_submodule, _GATES):
                    hooks.enter_context(
                        gate.register_forward_hook(lambda *call: call[2].masked_fill(padding, -torch.inf))
                    )
            return self.mixer(hidden, **{self._cache_name: _State(segment, layer)})


class _State:
    """One segment's state at one layer, in the guise of a transformers cache. A fresh slot's state is zeros."""

    record_past = True  # Keeps the layer off its fused step, which would update the convolution's state in place.

    def __init__(self, segment: Segment, layer: int) -> None:
        self._segment, self._layer = segment, layer

    def _stored(self, name: str, entry: Entry | None = None) -> Tensor:
        return self._segment.state(self._layer, name, entry)

    def update_conv_state(self, new: Tensor, *_: Any, conv_kernel_size: int, **__: Any) -> Tensor:
        stored = self._stored(
            "convolution", Entry((new.shape[1], conv_kernel_size), new.dtype, new.device, timed=False)
        )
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
        self._stored("state", Entry(tuple(new.shape[1:]), new.dtype, new.device, timed=False)).copy_(new)

    def get_conv_state(self, *_: Any, **__: Any) -> None:
        return None

    def get_recurrent_states_to_keep(self, *_: Any, **__: Any) -> int:
        return 0

    # Before transformers 5.21 the layer reaches into the cache instead.

    def has_previous_state(self, *_: Any, **__: Any) -> bool:
        return True

    @property
    def layers(self) -> dict[int, _State]:
        return {self._layer: self}

    @property
    def recurrent_states(self) -> list[Tensor | None]:
        return [self.get_recurrent_state()]
