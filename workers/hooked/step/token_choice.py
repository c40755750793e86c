"""What trials make of the logits after their last token, when the likeliest token is not enough."""

import math
from collections.abc import Mapping

from ....lens.lm_head import has_finite_norm
from ....lens.readout import score
from ....lens.sampling import sample
from ....schemas.runtime.recordings import Scores
from ..forward.forward_pass import ForwardPass
from ..streams import ActiveTrial

# Each row of a draw takes several vocabulary-wide tensors of 64 bits.
_DRAWN_AT_ONCE = 32


def draw(forward: ForwardPass, ends: Mapping[ActiveTrial, int]) -> dict[ActiveTrial, int]:
    """Return the next token of each trial that samples. `ends` has the place of each trial's last token in the pass."""
    by_settings: dict[tuple[float, float, int | None], list[tuple[ActiveTrial, int, int, int]]] = {}
    for active, end in ends.items():
        if asked := active.trial.decoding.sampling:
            settings = asked.temperature, asked.top_p, asked.top_k
            by_settings.setdefault(settings, []).append((active, end, asked.key, len(active.token_ids)))
    drawn: dict[ActiveTrial, int] = {}
    for settings, members in by_settings.items():
        for first in range(0, len(members), _DRAWN_AT_ONCE):
            trials, *columns = zip(*members[first : first + _DRAWN_AT_ONCE], strict=True)
            tokens, keys, steps = map(forward.index, columns)
            logits = forward.adapter.logits(forward.hidden[tokens])
            chosen = sample(logits, keys, steps, *settings)
            drawn.update(zip(trials, chosen.tolist(), strict=True))
    return drawn


def score_candidates(forward: ForwardPass, ends: Mapping[ActiveTrial, int]) -> None:
    """Record the candidates' scores for each trial that has some, and has just read its prompt."""
    by_count: dict[int, list[ActiveTrial]] = {}
    for active in ends:
        if active.trial.candidates and not active.token_ids:
            by_count.setdefault(len(active.trial.candidates), []).append(active)
    for trials in (alike[rows] for alike in by_count.values() for rows in forward.adapter.head.chunks(len(alike))):
        hidden = forward.hidden[forward.index([ends[active] for active in trials])]
        logits = forward.adapter.logits(hidden)
        columns = *score(logits, forward.index([active.trial.candidates for active in trials])), logits.argmax(1)
        listed = (column.tolist() for column in (has_finite_norm(hidden), *columns))
        for active, finite, *scores in zip(trials, *listed, strict=True):
            active.recordings.scores = Scores(*scores)
            if not finite or not all(map(math.isfinite, scores[0] + scores[1])):
                active.error = "a hidden state or logit is not finite. Check the model's weights and the lens."
