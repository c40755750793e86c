"""One step of the decode loop: the clean pass, its guard sets, and the edited pass that branches off it.

An edit at a position needs the clean model's last layer there, so the two passes can't be one. Which token gets which
edit is planned on the host beforehand, and the step waits for the device only at its end. A decode step's plan serves
the following steps too (`decode_batch.py`), until a trial enters or parts, or an edit starts or stops acting.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ....lens.lens import Lens
from ...model.model_adapter import ModelAdapter
from ..cache.page_table import Integers
from ..cache.slot_cache import Slot
from ..forward.forward_pass import ForwardPass, Row
from ..forward.segments import Kernel
from ..forward.uploads import Uploads
from ..streams import ActiveTrial, Stream
from ..user_functions.function_call import Fault
from .editor import EditedRows, Editor
from .graphs import Graphs
from .guard_sets import likeliest_next_tokens, plan_guard_sets
from .readout_recorder import ReadoutRecorder, Request, requests
from .token_choice import Forced, draw, forced_tokens, measure_divergence, score_candidates, score_forced


class Outcome(NamedTuple):
    """What one run made of the step's tokens."""

    token: int
    """Its likeliest next token, if the stream has read all that it has and a trial follows this run."""
    finite: bool
    share_sum: float = 0.0
    edits_applied: int = 0


@dataclass(frozen=True)
class Outcomes:
    """What all rows of a step made of their tokens: the columns of `Outcome`, by the rows' `numbers`."""

    numbers: Mapping[Row, int]
    tokens: Integers
    finite: NDArray[np.bool_]
    share_sums: NDArray[np.float64]
    edits_applied: Integers
    faults: Mapping[Row, Fault] = field(default_factory=dict)
    """Why a user's function has left a row not finite."""

    def __getitem__(self, row: Row) -> Outcome:
        columns: list[Any] = [self.tokens, self.finite, self.share_sums, self.edits_applied]
        return Outcome(*(column.item(self.numbers[row]) for column in columns))


class _ScoredPass:
    """The clean pass of a step or the edited one, with what is read and scored from it."""

    def __init__(
        self, forward: ForwardPass, ends: Mapping[ActiveTrial, int], asked: Sequence[Request], guarded: set[int], k: int
    ) -> None:
        """`ends` has the place of the last token of each trial that reaches it, and `guarded` where guards are due."""
        self.forward, self.recorder, self._k = forward, ReadoutRecorder(forward, asked), k
        self.choosers = {a: end for a, end in ends.items() if a.trial.candidates or a.trial.decoding.sampling}
        """The trials of `ends` that want more than the likeliest token."""
        self.forced: list[Forced] = []
        scored = guarded | {end for active, end in ends.items() if active.trial.decoding.max_new_tokens}
        self._scored = forward.uploads.integers(forward.uploads.padded(sorted(scored)))
        forward.uploads.shape.append(k)

    def rank(self) -> list[Tensor]:
        """Return the last states, the k likeliest next tokens and whether they are sound. Not all tokens are scored."""
        return [self.forward.hidden, *likeliest_next_tokens(self.forward, self._scored, self._k)]

    def outcomes(self, likeliest: Tensor, sound: Tensor, *edits: Tensor) -> list[Any]:
        """Return the columns of `Outcomes`, from what is known by token.

        `edits` are the edited pass's shares and counts.
        """
        offsets = self.forward.offsets
        tokens = likeliest[:, 0].cpu().numpy()[offsets + self.forward.counts - 1]
        sums = [np.add.reduceat(column.cpu().numpy(), offsets, dtype=np.float64) for column in edits]
        shares, applied = sums or np.zeros((2, len(offsets)))
        finite = np.logical_and.reduceat(sound.cpu().numpy(), offsets) & np.isfinite(shares)
        return [tokens, finite, shares, applied.astype(np.int64)]


class EngineStep:
    """Reads the next tokens of some streams in all their runs. Making one only plans it, on the host."""

    def __init__(
        self, adapter: ModelAdapter, lens: Lens, counts: dict[Stream, int], kernel: Kernel, graphs: Graphs | None
    ) -> None:
        """Plan to read `counts[stream]` tokens of each stream. With `graphs`, these are all that the caches hold."""
        self._lens = lens
        self.repeatable = all(
            n == 1 and s.trials and not (s.in_prompt or s.rereading or s.recorded or s.continued)
            for s, n in counts.items()
        )
        """Whether it is a decode step whose plan can serve the next steps too."""
        captured = graphs and self.repeatable and all(run.can_be_captured for s in counts for run, _ in s.edited)
        self._graphs = graphs if captured else None
        self._uploads = uploads = self._graphs.uploads() if self._graphs else Uploads(adapter.device)
        self.rows: dict[Stream, list[Row]] = {}
        """Each stream's rows, in the order of its runs."""
        edited_rows: EditedRows = {}
        for stream, count in counts.items():
            parent = Row(stream.runs[None], stream.tokens[stream.position : stream.position + count], stream.position)
            self.rows[stream] = rows = [parent]
            for run, slot in stream.edited:
                rows.append(edited_rows.setdefault((stream, run.edit), Row(slot, parent.ids, parent.start, parent)))
        passes = [ForwardPass(adapter, _padded([rows[0] for rows in self.rows.values()], uploads), uploads, kernel)]
        asked = self._requests()
        if edited_rows:
            passes.append(ForwardPass(adapter, _padded(list(edited_rows.values()), uploads), uploads, kernel))
            self._editor = Editor(passes[1], edited_rows, passes[0], lens, keep_log=bool(self._recording))
        self._saved = frozenset().union(*{run.clean_layers for stream in counts for run, _ in stream.edited})
        uploads.shape.append(self._saved)

        ends: tuple[dict[ActiveTrial, int], ...] = {}, {}
        self._compared: dict[ActiveTrial, tuple[int, int]] = {}
        """For each edited trial that measures its divergence here, the place of its last token in the two passes."""
        for stream, count in counts.items():
            for active, index in stream.trial_runs if count == stream.unread else ():
                ends[index > 0][active] = end = self.rows[stream][index].offset + count - 1
                if index and active.trial.kl:
                    self._compared[active] = self.rows[stream][0].offset + count - 1, end
        of_clean = [request for request in asked if not request.row.parent]
        self._passes = [_ScoredPass(passes[0], ends[0], of_clean, *plan_guard_sets(self.rows, asked))]
        if edited_rows:
            of_edited = [request for request in asked if request.row.parent]
            self._passes.append(_ScoredPass(passes[1], ends[1], of_edited, set(), 1))
        for stream in (stream for stream in counts if stream.continued and not stream.rereading):
            for active, index in stream.trial_runs:
                self._passes[index > 0].forced += forced_tokens(active, self.rows[stream][index])
        self.numbers = {row: number for number, row in enumerate(row for forward in passes for row in forward.rows)}
        """Each row's place in the step's `Outcomes`, the clean ones first."""
        uploads.mark()

    def _requests(self) -> list[Request]:
        """Return what the trials read, and note whose edits are recorded."""
        asked: list[Request] = []
        self._recording: dict[ActiveTrial, Row] = {}
        for stream, rows in self.rows.items():
            for active, run in stream.trial_runs if stream.recorded and not stream.rereading else ():
                asked += requests(active, rows[0], rows[run] if run else None)
                if run and active.trial.record_edits:
                    self._recording[active] = rows[run]
        return asked

    def run(
        self, ids: Integers | None = None, starts: Integers | None = None
    ) -> tuple[Outcomes, dict[ActiveTrial, int]]:
        """Do the step, and add to the trials' recordings.

        Return its outcomes, and the token of each trial that samples.

        A repeatable step runs again with each row's next token and its position, if the caches are as they were.
        """
        self._uploads.rewind()
        rows = slice(0, 0)
        for scored in self._passes:
            rows = slice(rows.stop, rows.stop + len(scored.forward.rows))
            scored.forward.place(*(None if array is None else array[rows] for array in (ids, starts)))
        results = self._graphs.run(self._uploads, self._compute) if self._graphs else self._compute()  # type: ignore[arg-type]
        for active, row in self._recording.items():
            active.recordings.changes += self._editor.changes(row)
        columns = []
        drawn: dict[ActiveTrial, int] = {}
        for scored, tensors in zip(self._passes, (results[:3], results[3:]), strict=False):
            scored.forward.hidden = tensors[0]
            scored.recorder.finish(self._lens, results[1])
            score_candidates(scored.forward, scored.choosers)
            score_forced(scored.forward, scored.forced)
            drawn |= draw(scored.forward, scored.choosers)
            columns.append(scored.outcomes(*tensors[1:]))
        measure_divergence(self._passes[0].forward, self._passes[-1].forward, self._compared)
        tokens, finite, shares, applied = map(np.concatenate, zip(*columns, strict=True))
        return Outcomes(
            self.numbers, tokens, finite, shares, applied, self._editor.faults if columns[1:] else {}
        ), drawn

    def _compute(self) -> list[Tensor]:
        """Do all of the device's work. It uploads nothing and waits for nothing, unless it reads or records."""
        clean = self._passes[0]
        clean.forward.run(self._saved, [clean.recorder])
        results = clean.rank()
        for edited in self._passes[1:]:
            self._editor.begin(guard=results[1])
            edited.forward.run(visitors=[self._editor, edited.recorder], earlier=clean.forward)
            results += [*edited.rank(), self._editor.share_sums, self._editor.applied]
        return results


def _padded(rows: Sequence[Row], uploads: Uploads) -> list[Row]:
    """Add idle rows in each cache's first free slots, which are wiped before a run takes them."""
    idle = [
        Row(Slot(cache, index), (0,), 0, rows[0].parent)
        for cache in dict.fromkeys([row.slot.cache for row in rows])
        for index in range(len(cache.slots), min(uploads.size(len(cache.slots)), cache.capacity))
    ]
    return [*rows, *idle]
