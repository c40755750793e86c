"""One step of the decode loop: the clean pass, its guard sets, and the edited pass that branches off it.

An edit at a position needs the clean model's last layer there, so the two passes can't be one. Which token gets which
edit is planned on the host beforehand, and the step waits for the device only at its end. A decode step's plan serves
the following steps too (`decode_batch.py`), until a trial enters or parts, or an edit starts or stops acting.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ....lens.lens import Lens
from ....schemas.edits.interface.edit import Edit
from ...model.model_adapter import ModelAdapter
from ..cache.page_table import Integers
from ..cache.slot_cache import Slot
from ..forward.forward_pass import ForwardPass, Row
from ..forward.uploads import Uploads
from ..streams import ActiveTrial, Stream
from .editor import Editor
from .graphs import Graphs
from .guard_sets import likeliest_next_tokens, plan_guard_sets
from .readout_recorder import ReadoutRecorder, Request, requests
from .token_choice import draw, score_candidates

Run = tuple[Stream, Edit | None]


class Outcome(NamedTuple):
    """What one run made of the step's tokens."""

    token: int
    """Its likeliest next token, if the stream has read all that it has and a trial follows this run."""
    finite: bool
    share_sum: float = 0.0
    edits_applied: int = 0


@dataclass(frozen=True)
class Outcomes:
    """Of all rows of a step, by their `numbers`."""

    numbers: Mapping[Row, int]
    tokens: Integers
    finite: NDArray[np.bool_]
    share_sums: NDArray[np.float64]
    edits_applied: Integers

    def __getitem__(self, row: Row) -> Outcome:
        columns: list[Any] = [self.tokens, self.finite, self.share_sums, self.edits_applied]
        return Outcome(*(column.item(self.numbers[row]) for column in columns))


def run_step(
    adapter: ModelAdapter, lens: Lens, counts: Mapping[Stream, int], graphs: Graphs | None = None
) -> tuple[dict[Run, Outcome], dict[ActiveTrial, int]]:
    """Read the next `counts[stream]` tokens of each stream, in all its runs, and add to each trial's recordings.

    Also returns the next token of each trial that samples. With `graphs`, the streams are all that the caches hold.
    """
    step = EngineStep(adapter, lens, counts, graphs)
    outcomes, drawn = step.run()
    return {
        (stream, edit): outcomes[row]
        for stream, rows in step.rows.items()
        for edit, row in zip(stream.runs, rows, strict=True)
    }, drawn


class _Half:
    """The clean runs of a step, or the edited ones."""

    def __init__(
        self, done: ForwardPass, ends: Mapping[ActiveTrial, int], asked: Sequence[Request], guarded: set[int], k: int
    ) -> None:
        """`ends` has the place of the last token of each trial that reaches it, and `guarded` where guards are due."""
        self.done, self.reader, self._k = done, ReadoutRecorder(done, asked), k
        self.choosers = {a: end for a, end in ends.items() if a.trial.candidates or a.trial.decoding.sampling}
        """Those of `ends` that want more than the likeliest token."""
        scored = guarded | {end for active, end in ends.items() if active.trial.decoding.max_new_tokens}
        self._scored = done.uploads.integers(done.uploads.padded(sorted(scored)))
        done.uploads.shape.append(k)

    def rank(self) -> list[Tensor]:
        """For every token of the pass, the k likeliest next tokens and whether they are sound. Not all are scored."""
        return [self.done.hidden, *likeliest_next_tokens(self.done, self._scored, self._k)]

    def outcomes(self, likeliest: Tensor, sound: Tensor, *edits: Tensor) -> list[Any]:
        """The columns of `Outcomes`, from what is known by token. `edits` are the edited half's shares and counts."""
        offsets = self.done.offsets
        tokens = likeliest[:, 0].cpu().numpy()[offsets + self.done.counts - 1]
        sums = [np.add.reduceat(each.cpu().numpy(), offsets, dtype=np.float64) for each in edits]
        shares, applied = sums or np.zeros((2, len(offsets)))
        finite = np.logical_and.reduceat(sound.cpu().numpy(), offsets) & np.isfinite(shares)
        return [tokens, finite, shares, applied.astype(np.int64)]


class EngineStep:
    """Making one only plans it, on the host. The arguments are `run_step`'s."""

    def __init__(
        self, adapter: ModelAdapter, lens: Lens, counts: Mapping[Stream, int], graphs: Graphs | None = None
    ) -> None:
        self._lens = lens
        self.repeatable = all(
            n == 1 and s.trials and not (s.in_prompt or s.rereading or s.recorded) for s, n in counts.items()
        )
        captured = graphs and self.repeatable and all(run.can_be_captured for s in counts for run, _ in s.edited)
        self._graphs = graphs if captured else None
        self._uploads = uploads = self._graphs.uploads() if self._graphs else Uploads(adapter.device)
        self.rows: dict[Stream, list[Row]] = {}
        """Each stream's, in the order of its runs."""
        edited_rows: dict[tuple[Stream, Edit], Row] = {}
        for stream, count in counts.items():
            parent = Row(stream.runs[None], stream.tokens[stream.position : stream.position + count], stream.position)
            self.rows[stream] = rows = [parent]
            for run, slot in stream.edited:
                rows.append(edited_rows.setdefault((stream, run.edit), Row(slot, parent.ids, parent.start, parent)))
        passes = [ForwardPass(adapter, _padded([rows[0] for rows in self.rows.values()], uploads), uploads)]
        asked = self._requests()
        if edited_rows:
            passes.append(ForwardPass(adapter, _padded(list(edited_rows.values()), uploads), uploads))
            self._editor = Editor(passes[1], edited_rows, passes[0], lens, keep_log=bool(self._recording))
        self._saved = frozenset().union(*{run.clean_layers for stream in counts for run, _ in stream.edited})
        uploads.shape.append(self._saved)

        ends: tuple[dict[ActiveTrial, int], ...] = {}, {}
        for stream, count in counts.items():
            for active, own in stream.own_runs if count == stream.unread else ():
                ends[own > 0][active] = self.rows[stream][own].offset + count - 1
        self._halves = [
            _Half(
                passes[0], ends[0], [each for each in asked if not each.row.parent], *plan_guard_sets(self.rows, asked)
            )
        ]
        if edited_rows:
            self._halves.append(_Half(passes[1], ends[1], [each for each in asked if each.row.parent], set(), 1))
        self.numbers = {row: number for number, row in enumerate(row for each in passes for row in each.rows)}
        """Of all rows, the clean ones first."""
        uploads.mark()

    def _requests(self) -> list[Request]:
        """What the trials read. It also notes whose edits are recorded."""
        asked: list[Request] = []
        self._recording: dict[ActiveTrial, Row] = {}
        for stream, rows in self.rows.items():
            for active, run in stream.own_runs if stream.recorded and not stream.rereading else ():
                asked += requests(active, rows[0], rows[run] if run else None)
                if run and active.trial.record_edits:
                    self._recording[active] = rows[run]
        return asked

    def run(
        self, ids: Integers | None = None, starts: Integers | None = None
    ) -> tuple[Outcomes, dict[ActiveTrial, int]]:
        """Also the next token of each trial that samples.

        A repeatable step runs again with each row's next token and its position, if the caches are as they were.
        """
        self._uploads.rewind()
        rows = slice(0, 0)
        for half in self._halves:
            rows = slice(rows.stop, rows.stop + len(half.done.rows))
            half.done.place(*(None if each is None else each[rows] for each in (ids, starts)))
        results = self._graphs.run(self._uploads, self._compute) if self._graphs else self._compute()  # type: ignore[arg-type]
        for active, row in self._recording.items():
            active.recordings.changes += self._editor.changes(row)
        columns = []
        drawn: dict[ActiveTrial, int] = {}
        for half, own in zip(self._halves, (results[:3], results[3:]), strict=False):
            half.done.hidden = own[0]
            half.reader.finish(self._lens, results[1])
            score_candidates(half.done, half.choosers)
            drawn |= draw(half.done, half.choosers)
            columns.append(half.outcomes(*own[1:]))
        return Outcomes(self.numbers, *map(np.concatenate, zip(*columns, strict=True))), drawn

    def _compute(self) -> list[Tensor]:
        """All of the device's work. It uploads nothing and waits for nothing, unless it reads or records."""
        clean = self._halves[0]
        clean.done.run(self._saved, [clean.reader])
        results = clean.rank()
        for edited in self._halves[1:]:
            self._editor.begin(guard=results[1])
            edited.done.run(visitors=[self._editor, edited.reader], earlier=clean.done)
            results += [*edited.rank(), self._editor.share_sums, self._editor.applied]
        return results


def _padded(rows: Sequence[Row], uploads: Uploads) -> list[Row]:
    """With idle rows in each cache's first free slots, which are wiped before a run takes them."""
    idle = [
        Row(Slot(cache, index), (0,), 0, rows[0].parent)
        for cache in dict.fromkeys([row.slot.cache for row in rows])
        for index in range(len(cache.slots), min(uploads.size(len(cache.slots)), cache.capacity))
    ]
    return [*rows, *idle]
