"""Guard sets: at a position, the unedited model's likeliest next tokens, which an ablation or a readout spares.

They are made from the clean pass, by the same ranking of the vocabulary that chooses a clean trial's next token.
"""

from collections.abc import Mapping, Sequence

from torch import Tensor

from ..forward.forward_pass import ForwardPass, Row
from ..streams import Stream
from .readout_recorder import Request


def plan_guard_sets(rows: Mapping[Stream, Sequence[Row]], readouts: Sequence[Request]) -> tuple[set[int], int]:
    """Return the tokens of the clean pass whose guard sets a step needs, and the size of the largest."""
    due = [(read.row.parent or read.row, read.steps, read.readout.guard) for read in readouts if read.readout.guard]
    for stream, (clean, *_) in rows.items():
        for run, _ in stream.edited:
            if run.guard:
                due += [(clean, steps, run.guard) for part in run.parts for _, steps in part.targets]
    return {row.offset + step for row, steps, _ in due for step in steps}, max({1, *(size for *_, size in due)})


def likeliest_next_tokens(forward: ForwardPass, scored: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the k likeliest tokens after each `scored` token of a pass, and whether its logits were finite.

    Of the clean pass, these are the guard sets. Both results have a row for every token of the pass, scored or not.
    """
    ids, finite = forward.ids.new_zeros(forward.size, k), forward.ids.new_ones(forward.size).bool()
    if len(scored):
        ids[scored], finite[scored] = forward.adapter.head.top(forward.hidden[scored], k)
    return ids, finite
