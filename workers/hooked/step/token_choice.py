"""What trials make of the logits, when the likeliest token is not enough."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ....lens.lm_head import has_finite_norm
from ....lens.readout import score
from ....lens.sampling import sample
from ....schemas.runtime.recordings import Scores
from ..forward.forward_pass import ForwardPass, Row
from ..streams import ActiveTrial

# Each row of a draw takes several vocabulary-wide tensors of 64 bits.
_DRAWN_AT_ONCE = 32
_NOT_FINITE = "a hidden state or logit is not finite. Check the model's weights and the lens."


class Forced(NamedTuple):
    """A token of a trial's continuation, and the place in a pass of the token before it."""

    active: ActiveTrial
    place: int
    token: int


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
        for active, row, finite, *scores in zip(trials, logits, *listed, strict=True):
            active.recordings.scores = Scores(*scores)._replace(likeliest=_likeliest(row, active.trial.likeliest))
            if not finite or not all(map(math.isfinite, scores[0] + scores[1])):
                active.error = _NOT_FINITE


def _likeliest(logits: Tensor, count: int) -> tuple[tuple[int, float], ...]:
    if not count:
        return ()
    best, ids = logits.log_softmax(0).topk(count)
    return tuple(zip(ids.tolist(), best.tolist(), strict=True))


def forced_tokens(active: ActiveTrial, row: Row) -> list[Forced]:
    """Return the tokens of a trial's continuation that come after those of a row, if the row is past the prompt."""
    following = row.start - len(active.trial.prompt_ids) + 1
    if not active.continuation or following < 1:
        return []
    return [
        Forced(active, place, token) for place, token in zip(row.tokens, active.trial.forced[following:], strict=False)
    ]


def score_forced(forward: ForwardPass, forced: Sequence[Forced]) -> None:
    """Record the log-probability and the rank of each of these tokens."""
    for rows in forward.adapter.head.chunks(len(forced)) if forced else ():
        trials, places, tokens = zip(*forced[rows], strict=True)
        hidden = forward.hidden[forward.index(places)]
        logprobs, _, ranks = score(forward.adapter.logits(hidden), forward.index(tokens)[:, None])
        listed = (column.tolist() for column in (has_finite_norm(hidden), logprobs[:, 0], ranks[:, 0]))
        for active, finite, logprob, rank in zip(trials, *listed, strict=True):
            active.recordings.forced.append((logprob, rank))
            if not finite or not math.isfinite(logprob):
                active.error = _NOT_FINITE


def measure_divergence(clean: ForwardPass, edited: ForwardPass, places: Mapping[ActiveTrial, tuple[int, int]]) -> None:
    """Add to each trial's sum the divergence from clean of its next token. `places` are in `clean` and `edited`."""
    members = list(places.items())
    for rows in clean.adapter.head.chunks(len(members)) if members else ():
        trials, pairs = zip(*members[rows], strict=True)
        theirs, ours = zip(*pairs, strict=True)
        shared = {place: n for n, place in enumerate(dict.fromkeys(theirs))}  # An item's arms have one clean state.
        states = torch.cat([clean.hidden[clean.index([*shared])], edited.hidden[clean.index(ours)]])
        before, after = clean.adapter.logits(states).log_softmax(1).split([len(shared), len(ours)])
        before = before[clean.index([shared[place] for place in theirs])]
        for active, kl in zip(trials, (before.exp() * (before - after)).sum(1).tolist(), strict=True):
            active.kl_sum += max(kl, 0.0)  # Rounding could take it below zero.
            if not math.isfinite(kl):
                active.error = _NOT_FINITE
