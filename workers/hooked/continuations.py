"""Scoring continuations: a trial that has some runs as parts which share its prompt's pass, and is joined again.

The first part reads the prompt, and scores each continuation's first token as a candidate. A longer continuation
also has a part of its own, which branches off the prompt's stream and scores the rest. So the scheduler sees only
trials of one sequence, and can preempt or divide them as it does any other.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from ...schemas.runtime.recordings import Scores
from ...schemas.runtime.trials import EngineProgress, Generation, Trial, Unit


class Continuations:
    """Splits the trials of units as they enter an engine, and joins their outputs as they leave."""

    def __init__(self) -> None:
        self._units: dict[str, Unit] = {}

    def split(self, unit: Unit) -> Unit:
        """Return the unit with each trial's parts in its place."""
        if not any(trial.continuations for trial in unit.trials):
            return unit
        self._units[unit.name] = unit
        return Unit(unit.name, tuple(part for trial in unit.trials for part in _parts(trial)))

    def joined(self, progress: EngineProgress) -> EngineProgress:
        """Return the progress with one output for each trial of the units that were split."""
        for name in progress.finished.keys() & self._units.keys():
            outputs = iter(progress.finished[name])
            trials = self._units.pop(name).without(progress.failed.get(name, ())).trials
            progress.finished[name] = [_join(trial, [next(outputs) for _ in _parts(trial)]) for trial in trials]
        return progress


def _parts(trial: Trial) -> Iterator[Trial]:
    firsts = tuple(tokens[0] for tokens in trial.continuations)
    yield replace(trial, candidates=trial.candidates + firsts, continuations=())
    for n, tokens in enumerate(trial.branches, 1):  # No trial has a sample below zero, so these keys are free.
        yield Trial(trial.key._replace(sample=-n), trial.prompt_ids, trial.decoding, trial.edit, forced=tokens)


def _join(trial: Trial, outputs: list[Generation]) -> Generation:
    first, *branches = outputs
    if unusable := next((output.unusable for output in outputs if output.unusable), None):
        return replace(first, unusable=unusable)
    if not branches:
        return first
    assert first.recordings and first.recordings.scores
    scores: Scores = first.recordings.scores
    rest = {tokens: output.recordings for tokens, output in zip(trial.branches, branches, strict=True)}
    for n, tokens in enumerate(trial.continuations, len(trial.candidates)):
        if recordings := rest.get(tokens):
            logprobs, ranks = zip(*recordings.forced, strict=True)
            scores.logprobs[n], scores.ranks[n] = scores.logprobs[n] + sum(logprobs), max(scores.ranks[n], *ranks)
            # Where all its tokens are certain to the last digit, the first one's odds are the nearest that is known.
            if scores.logprobs[n] < 0:
                scores.log_odds[n] = scores.logprobs[n] - math.log(-math.expm1(scores.logprobs[n]))
    return replace(first, edit_share=_edit_share(trial, outputs))


def _edit_share(trial: Trial, outputs: list[Generation]) -> float:
    """Return the mean over the edits of the prompt, counted once, and those of every continuation."""
    if not (edit := trial.edit):
        return 0.0
    sequences = [trial.prompt_ids, *(trial.prompt_ids + tokens[:-1] for tokens in trial.branches)]
    counts = [sum(map(len, edit.steps(ids, 0, len(ids)).values())) for ids in sequences]
    sums = [output.edit_share * count for output, count in zip(outputs, counts, strict=True)]
    again = len(outputs) - 1  # Each branch has counted the prompt too.
    return (sum(sums) - again * sums[0]) / max(sum(counts) - again * counts[0], 1)
