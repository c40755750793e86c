"""What trials make of the logits after their last token, when the likeliest token is not enough."""

from __future__ import annotations

import math
from collections.abc import Mapping

from ....lens.lm_head import sound
from ....lens.readout import score
from ....lens.sampling import sample
from ....schemas.runtime.recordings import Scores
from ..forward.forward_pass import ForwardPass
from ..streams import ActiveTrial

# Each row of a draw takes several vocabulary-wide tensors of 64 bits.
_DRAWN_AT_ONCE = 32


def draw(done: ForwardPass, ends: Mapping[ActiveTrial, int]) -> dict[ActiveTrial, int]:
    """The next token of each trial that samples. `ends` has the place of each trial's last token in the pass."""
    groups: dict[tuple[float, float, int | None], list[tuple[ActiveTrial, int, int, int]]] = {}
    for active, end in ends.items():
        if asked := active.trial.decoding.sampling:
            settings = asked.temperature, asked.top_p, asked.top_k
            groups.setdefault(settings, []).append((active, end, asked.key, len(active.token_ids)))
    drawn: dict[ActiveTrial, int] = {}
    for settings, members in groups.items():
        for first in range(0, len(members), _DRAWN_AT_ONCE):
            trials, *columns = zip(*members[first : first + _DRAWN_AT_ONCE], strict=True)
            tokens, keys, steps = map(done.index, columns)
            logits = done.adapter.logits(done.hidden[tokens])
            chosen = sample(logits, keys, steps, *settings)
            drawn.update(zip(trials, chosen.tolist(), strict=True))
    return drawn


def score_candidates(done: ForwardPass, ends: Mapping[ActiveTrial, int]) -> None:
    groups: dict[int, list[ActiveTrial]] = {}
    for active in ends:
        if active.trial.candidates and not active.token_ids:
            groups.setdefault(len(active.trial.candidates), []).append(active)
    for trials in (group[rows] for group in groups.values() for rows in done.adapter.head.chunks(len(group))):
        hidden = done.hidden[done.index([ends[active] for active in trials])]
        logits = done.adapter.logits(hidden)
        columns = *score(logits, done.index([active.trial.candidates for active in trials])), logits.argmax(1)
        for active, finite, *own in zip(trials, *(each.tolist() for each in (sound(hidden), *columns)), strict=True):
            active.recordings.scores = Scores(*own)
            if not finite or not all(map(math.isfinite, own[0] + own[1])):
                active.error = "a hidden state or logit is not finite. Check the model's weights and the lens."
