"""What trials make of the logits after their last token, when the likeliest token is not enough."""

import math
from collections.abc import Mapping

from torch import Tensor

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


def score_candidates(forward: ForwardPass, ends: Mapping[ActiveTrial, int], clean: ForwardPass | None = None) -> None:
    """Record the candidates' scores for each trial that has some, and has just read its prompt.

    `clean` is the pass that `forward` branches off, if it is an edited one.
    """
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
        for active, row in zip(trials, logits, strict=True):
            if active.trial.likeliest or active.trial.kl:
                _describe_distribution(active, row.log_softmax(0), _clean_state(forward, ends[active], clean), forward)


def _clean_state(forward: ForwardPass, end: int, clean: ForwardPass | None) -> Tensor | None:
    """Return the clean model's last state at a token of an edited pass."""
    row = next(row for row in forward.rows if end in row.tokens)
    return clean.hidden[row.parent.offset + end - row.offset] if clean and row.parent else None


def _describe_distribution(active: ActiveTrial, logprobs: Tensor, clean: Tensor | None, forward: ForwardPass) -> None:
    """Add the likeliest tokens to a trial's scores, and the divergence from the clean model."""
    assert active.recordings.scores
    best, ids = logprobs.topk(active.trial.likeliest)
    kl = 0.0 if active.trial.kl else None
    if active.trial.kl and clean is not None:
        theirs = forward.adapter.logits(clean[None])[0].log_softmax(0)
        kl = max(float((theirs.exp() * (theirs - logprobs)).sum()), 0.0)  # Rounding could take it below zero.
    likeliest = tuple(zip(ids.tolist(), best.tolist(), strict=True))
    active.recordings.scores = active.recordings.scores._replace(likeliest=likeliest, kl=kl)
