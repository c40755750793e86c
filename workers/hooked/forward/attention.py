"""Attention over the slot cache, for tokens that are packed end to end without padding.

A block sees all tokens of a pass as one sequence. Where it would take a mask it gets an `AttentionMetadata`, which it
hands on to the attention function registered here, and which says whose tokens are whose.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from ....lens.axes import Float
from .segments import Segment

IMPLEMENTATION = "jsvc_slots"


@dataclass(frozen=True)
class AttentionMetadata:
    """Tells one layer which of the packed tokens belong to which slots."""

    layer: int
    window: int | None
    segments: Sequence[Segment]

    def split(self, *packed: Float[Tensor, "tokens ..."]) -> Iterator[tuple[Segment, list[Tensor]]]:
        """Yield each segment with its share of each tensor, as `[rows, count, ...]`."""
        offset = 0
        for segment in self.segments:
            yield segment, [segment.spread(tensor[offset : offset + segment.tokens]) for tensor in packed]
            offset += segment.tokens

    def join(self, outputs: Iterable[Float[Tensor, "rows count ..."]]) -> Float[Tensor, "1 tokens ..."]:
        """Pack the segments' outputs end to end again."""
        packed = [segment.pack(output) for segment, output in zip(self.segments, outputs, strict=True)]
        return (torch.cat(packed) if len(packed) > 1 else packed[0].contiguous())[None]


def attend(
    module: nn.Module,
    query: Float[Tensor, "1 heads tokens width"],
    key: Float[Tensor, "1 shared_heads tokens width"],
    value: Float[Tensor, "1 shared_heads tokens width"],
    metadata: AttentionMetadata,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Float[Tensor, " heads"] | None = None,
    **_: Any,
) -> tuple[Float[Tensor, "1 tokens heads width"], None]:
    """Attend over the cache, segment by segment. transformers calls this in place of its own attention function.

    `s_aux` is its name for gpt-oss's attention sinks.
    """
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    outputs = []
    for segment, shares in metadata.split(*(tensor[0].transpose(0, 1) for tensor in (query, key, value))):
        queries, keys, values = (share.transpose(1, 2) for share in shares)
        mixed = segment.attend(metadata.layer, metadata.window, queries, keys, values, scale, softcap, s_aux)
        outputs.append(mixed.transpose(1, 2))
    return metadata.join(outputs), None


AttentionInterface.register(IMPLEMENTATION, attend)
