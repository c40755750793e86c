"""Carries a decode step's plan from one token to the next, with its trials held as arrays.

In most steps nothing happens to a stream but one more token: no trial ends or parts from the others, and no edit starts
or stops. Those streams are found and moved on all at once. Only the few others are left to the engine, one by one.
"""

from collections.abc import Mapping
from itertools import compress

import numpy as np

from ...outputs import Detokenise, may_complete
from ..cache.slot_cache import SlotCache
from ..streams import ActiveTrial, Stream
from .engine_step import EngineStep, Outcomes


class DecodeBatch:
    """A decode step that runs again and again, with its streams' tokens and positions in arrays."""

    def __init__(self, step: EngineStep, detokenise: Detokenise) -> None:
        """Take over a step that is repeatable, and has not run yet."""
        self.step, self._detokenise = step, detokenise
        self._streams = streams = list(step.rows)
        self._numbers = {stream: number for number, stream in enumerate(streams)}
        self._trials = {active: number for number, active in enumerate(a for s in streams for a in s.trials)}
        self._rows = np.array([step.numbers[rows[run]] for s, rows in step.rows.items() for _, run in s.trial_runs])
        """For each trial, the row of the run that makes its edit."""
        sizes = np.array([len(stream.trials) for stream in streams])
        self._firsts, self._owners = sizes.cumsum() - sizes, np.arange(len(streams)).repeat(sizes)

        # By stream. The last entry of these two is for the rows that pad a captured step.
        self._ids = np.array([*(stream.tokens[-1] for stream in streams), 0])
        self._positions = np.array([*(stream.position for stream in streams), 0])
        self._next_events = np.array([stream.next_event() for stream in streams])
        self._live = np.ones(len(streams), bool)

        by_row = np.full(len(step.numbers), len(streams))
        holders: dict[SlotCache, list[int]] = {}
        for number, rows in enumerate(step.rows.values()):
            for row in rows:
                by_row[step.numbers[row]] = number
                holders.setdefault(row.slot.cache, []).append(number)
        self._by_row, self._holders = by_row, {cache: np.array(numbers) for cache, numbers in holders.items()}
        self._notable = frozenset().union(*{stream.notable_tokens for stream in streams})
        self._stops = tuple(sorted({stop for active in self._trials for stop in active.trial.decoding.stop}))

    def has_pages(self) -> bool:
        """Say whether the caches, as they are, can take the next step's tokens."""
        return all(
            table.capacity_for(self._positions[numbers] + 1) <= table.arena.capacity
            for cache, numbers in self._holders.items()
            for table in cache.tables.values()
        )

    def run(self) -> tuple[Outcomes, dict[ActiveTrial, int]]:
        """Run the step on each stream's latest token. It returns what `EngineStep.run` does."""
        return self.step.run(self._ids[self._by_row], self._positions[self._by_row])

    def record(self, outcomes: Outcomes, drawn: Mapping[ActiveTrial, int]) -> tuple[int, list[Stream]]:
        """Give their tokens to the trials to which nothing else happens. Return how many, and the other streams."""
        tokens = outcomes.tokens[self._rows]
        tokens[[self._trials[active] for active in drawn]] = list(drawn.values())
        chosen = tokens[self._firsts]
        listed = chosen.tolist()
        quiet = np.logical_and.reduceat(tokens == chosen[self._owners], self._firsts)
        quiet &= self._live & (self._positions[:-1] + 1 < self._next_events) & outcomes.finite.all()
        notable = self._notable.intersection(listed)
        if self._stops:
            notable |= {token for token in set(listed) if may_complete(token, self._stops, self._detokenise)}
        for token in notable:
            quiet &= chosen != token

        columns = tokens, outcomes.share_sums[self._rows], outcomes.edits_applied[self._rows]
        moved = quiet[self._owners]
        by_trial = zip(self._trials, *(column.tolist() for column in columns), strict=True)
        for active, token, share, applied in compress(by_trial, moved.tolist()):
            active.token_ids.append(token)
            active.share_sum += share
            active.edits_applied += applied
            active.read += 1
        for stream, token in compress(zip(self._streams, listed, strict=True), quiet.tolist()):
            stream.tokens.append(token)
            stream.position += 1
        self._ids[:-1][quiet] = chosen[quiet]
        self._positions[:-1] += quiet
        return int(moved.sum()), [self._streams[number] for number in np.flatnonzero(self._live & ~quiet).tolist()]

    def follow(self, stream: Stream) -> bool:
        """Catch up with a stream that the engine has moved on itself, and say whether the plan still holds."""
        number, position = self._numbers[stream], stream.position
        for row in self.step.rows[stream]:
            row.start = position
        holds = all(part.move_to(stream.tokens, position, 1) for run, _ in stream.edited for part in run.parts)
        self._ids[number], self._positions[number] = stream.tokens[-1], position
        self._next_events[number] = stream.next_event()
        return holds

    def leave_idle(self, stream: Stream) -> None:
        """Ignore a stream whose trials have ended.

        Its rows read their last token over and over, and nobody looks at the results.
        """
        self._live[self._numbers[stream]] = False
