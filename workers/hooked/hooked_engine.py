"""The hooked engine: a continuous batch of clean and edited trials.

Units queue up, and their trials enter as others finish. The engine knows nothing of Ray, files or studies.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch

from ...lens.lens import Lens
from ...schemas.errors import RunError, Unusable, first_line, quote
from ...schemas.runtime.trials import EngineProgress, Generation, Trial, Unit
from ..devices import ranks
from ..devices.memory import BatchLimits, BatchTooLarge, can_halve, return_freed_memory
from ..model.model_adapter import ModelAdapter
from ..outputs import Detokenise, Outputs, ending
from .cache.cache_budget import CacheBudget
from .continuations import Continuations
from .edit_preparer import EditPreparer
from .forward.forward_pass import Row, stop_using_slots
from .forward.kernels import choose_attention, describe_kernels
from .load_check import check_and_use_slots, trials_to_compare
from .prefix_cache import PrefixCache, start_after
from .scheduler import Scheduler
from .step.decode_batch import DecodeBatch
from .step.engine_step import EngineStep, Outcomes
from .step.graphs import CaptureFailed, Graphs
from .streams import ActiveTrial, Stream, needs_of

# How far one prompt's arms may exceed a step's tokens, so that they still share their clean pass.
_ARMS_OVERSHOOT = 4


class HookedEngine:
    """The `Engine` that generates, scores and reads under edits, by a decode loop of its own."""

    def __init__(self, adapter: ModelAdapter, lens: Lens, detokenise: Detokenise, limits: BatchLimits) -> None:
        self.limits = self._first_limits = limits
        self._adapter, self._detokenise = adapter, detokenise
        self.graphs: Graphs | None = None
        self._entries = check_and_use_slots(adapter)
        self._kernel, self.warning = choose_attention(self._entries)
        """`warning` says what is slower than it should be, and why."""
        self.kernels = describe_kernels(adapter, self._kernel)
        """The kernels that were chosen, in words."""
        return_freed_memory()
        self._unfinished: dict[ActiveTrial, None] = {}
        self._outputs, self._continuations = Outputs(), Continuations()
        self.change_lens(lens)

    @property
    def lens(self) -> Lens:
        """The lens and the vectors that edits and readouts use now."""
        return self._lens

    def change_lens(self, lens: Lens) -> None:
        """Start afresh with this lens, on the same model. The engine must be idle."""
        if self._unfinished:
            raise ValueError("the lens can't change while trials are unfinished.")
        self._lens = lens
        self.forget_prompts()
        self._empty_caches()

    def forget_prompts(self) -> None:
        """Drop the cached prefixes and the results of checks, so that earlier trials can't show in later ones."""
        self._preparer = EditPreparer(self._adapter, self._lens, self._entries, self._kernel)
        self._prefixes = PrefixCache(self._adapter, self._lens, self._entries, self._kernel)

    def abandon(self) -> None:
        """Forget all units, even half way through a step, and be idle."""
        self._unfinished, self._outputs, self._continuations = {}, Outputs(), Continuations()
        self.change_lens(self._lens)

    def close(self) -> None:
        """Free the caches, and give the model its own `forward` back. The engine is of no use afterwards."""
        self.abandon()
        stop_using_slots(self._adapter)

    def _empty_caches(self) -> None:
        self._caches = CacheBudget(self._entries)
        self._scheduler = Scheduler(self._caches)
        self._batch: DecodeBatch | None = None
        """The last step, while its plan holds."""
        self._moves = 0
        if self.graphs:
            self.graphs.forget()

    def use_graphs(self, graphs: Graphs) -> None:
        """Turn CUDA graphs on, if they give just what eager steps give on a few trials of each kind."""
        # Most cards learn each expert's tokens by way of the host, or else copy an expert's weights for every token.
        if not self._kernel.can_be_captured or self._adapter.has_experts:
            return
        trials = trials_to_compare(self._adapter, self._lens)
        self.graphs, reason = graphs, "a captured step differs from an eager one"
        try:
            captured = self.generate(trials)
            graphs.paused = True
            same = not self.graphs or (self.generate(trials) == captured and graphs.replays > 0)
        except RunError:  # Such as edits that a replay skips. A fault of the model's will show again without graphs.
            same = False
        except BatchTooLarge:
            raise
        except Exception as error:  # A capture or a replay may raise anything.
            same, reason = False, first_line(error)[:200]
        graphs.paused = False
        if not ranks.minimum(same)[0]:
            self._go_without_graphs(reason)
        self.abandon()

    def _go_without_graphs(self, reason: str) -> None:
        self.graphs, self.warning = None, f"CUDA graphs are off, so decoding is slower: {reason}."

    @torch.inference_mode()
    def add(self, unit: Unit) -> None:
        self._outputs.expect(unit := self._continuations.split(unit))
        self._prefixes.note(unit.trials)
        usable = []
        for trial in unit.trials:
            if fault := self._preparer.fault_in(trial):
                self._outputs.give_up(unit.name, trial.key, str(fault), isinstance(fault, Unusable))
                self._outputs.work += trial.work
            else:
                usable.append((unit.name, trial))
        self._enqueue(usable)

    @property
    def has_room(self) -> bool:
        """Whether all waiting trials fit the batch, so that another unit might too."""
        return self._scheduler.has_room(self.limits)

    @torch.inference_mode()
    def step(self) -> EngineProgress:
        """Read some prompt tokens or, if there are none to read, decode one token of every trial."""
        try:
            self._open(self._scheduler.admit(self.limits))
            if self._scheduler.running:
                self._advance()
        except CaptureFailed as error:
            self._go_without_graphs(first_line(error)[:200])
        except RuntimeError as error:
            if not can_halve(error):
                raise
            self._start_again_with_half()
        return self._continuations.joined(self._outputs.progress())

    def generate(self, trials: Sequence[Trial]) -> list[Generation]:
        """Run trials to their end on an idle engine, and return their outputs in order."""
        self.add(Unit("", tuple(trials)))
        while not (progress := self.step()).finished:
            pass
        for item, error in progress.failed.get("", {}).items():
            raise RunError(f"item {quote(item)} in {error}")
        return progress.finished[""]

    def _enqueue(self, trials: Sequence[tuple[str, Trial]]) -> None:
        """Queue trials. Those with one prompt wait, and enter, together."""
        by_prompt: dict[tuple[tuple[int, ...], bool], list[ActiveTrial]] = {}
        continued = {trial.prompt_ids for _, trial in trials if trial.forced and trial.scores}
        for unit, trial in trials:
            cached = trial.decoding.max_new_tokens > 1 or len(trial.prompt_ids) > self.limits.step_tokens
            cached |= trial.prompt_ids in continued
            active = ActiveTrial(unit, trial, needs_of(trial, len(self._adapter.blocks), cached))
            by_prompt.setdefault((trial.prompt_ids, cached), []).append(active)
            self._unfinished[active] = None
        for (ids, cached), arms in by_prompt.items():
            # Without a cache a prompt can't be read in pieces, so it is the arms that are divided.
            most = len(arms) if cached else _ARMS_OVERSHOOT * self.limits.step_tokens // len(ids)
            self._scheduler.waiting += [Stream(arms[n : n + most], {}, [*ids], {}) for n in range(0, len(arms), most)]

    def _open(self, entering: Sequence[Stream]) -> None:
        """Give entering streams their slots, and start them after their common prefix if it is cached."""
        if not entering:
            return
        self._batch = None
        prefixes = self._prefixes.find([stream.trials for stream in entering], self.limits.step_tokens)
        for waited, prefix in zip(entering, prefixes, strict=True):
            edits = (active.trial.edit for active in waited.trials)
            kept = waited.prompt_states or self._preparer.read_prompts(edits, self.limits.step_tokens)
            stream = waited.opened(self._caches, kept)
            self._scheduler.running.append(stream)
            if prefix:
                self._outputs.work += max(prefix.length - stream.known, 0) * len(stream.trials)
                start_after(prefix, stream)

    def _plan(self) -> EngineStep:
        """Plan a prefill step if any stream has tokens to catch up on, and otherwise a decode step."""
        streams = self._scheduler.running
        if self.graphs and self._moves != self._caches.moves:
            self.graphs.forget()
        self._moves = self._caches.moves
        counts, room = {}, self.limits.step_tokens
        for stream in streams:
            if room > 0 and (stream.in_prompt or stream.rereading or stream.continued):
                runs = max(len(stream.runs) - 1, 1)
                unread = stream.known - stream.position if stream.rereading else stream.unread
                counts[stream] = min(unread, max(room // runs, 1)) if stream.cached else unread
                room -= counts[stream] * runs
        return EngineStep(self._adapter, self._lens, counts or dict.fromkeys(streams, 1), self._kernel, self.graphs)

    def _advance(self) -> None:
        """Run one step, by the last one's plan if that still holds, and move every stream on."""
        scheduler, batch, self._batch = self._scheduler, self._batch, None
        if not (batch and batch.has_pages()):
            scheduler.release_ended()
            scheduler.make_room(self.limits)
            if not scheduler.running:  # One item's arms have outgrown the cache. They will enter again by halves.
                return
            step = self._plan()
            batch = DecodeBatch(step, self._detokenise) if step.repeatable else None
        if batch:
            step, (outcomes, drawn) = batch.step, batch.run()
            moved, others = batch.record(outcomes, drawn)
            self._outputs.work += moved
            self._outputs.tokens += moved
        else:
            others, (outcomes, drawn) = list(step.rows), step.run()
        all_finite, successors = outcomes.finite.all(), {}
        for stream in others:
            if not all_finite:
                _blame(stream, step.rows[stream], outcomes)
            following = self._record(stream, step.rows[stream], outcomes, drawn)
            if following != [stream]:
                successors[stream] = following
            if batch and not following and self.graphs:  # A captured step has idle rows anyway.
                batch.leave_idle(stream)
            elif not (batch and following == [stream] and batch.follow(stream)):
                batch = None
        scheduler.replace(successors)
        self._batch = batch if scheduler.has_few_ended else None

    def _record(
        self, stream: Stream, rows: list[Row], outcomes: Outcomes, drawn: dict[ActiveTrial, int]
    ) -> list[Stream]:
        """Give a stream's trials what the step made, and return the streams that take its place."""
        count, rereading = len(rows[0].ids), stream.rereading
        stream.position += count
        if rereading:
            return [stream]
        unfinished, unread, outputs = [], stream.unread, self._outputs
        outputs.work += count * len(stream.trials)
        for active, run in stream.trial_runs:
            token, _, share_sum, edits_applied = outcomes[rows[run]]
            active.share_sum += share_sum
            active.edits_applied += edits_applied
            active.read = stream.position
            if unread:
                continue
            decoding = active.trial.decoding
            if active.error:
                self._fail(active, active.error)
            elif active.continuation and stream.position == len(active.trial.prompt_ids):
                unfinished.append(active)
            elif not decoding.max_new_tokens:
                outputs.tokens += len(active.continuation) or stream.position
                self._finish(active, stream, "", "length")
            else:
                active.token_ids.append(drawn.get(active, token))
                outputs.tokens += 1
                if end := ending(active.token_ids, decoding, self._detokenise):
                    self._finish(active, stream, *end)
                else:
                    unfinished.append(active)
        if unread:
            return [stream]
        if not unfinished:
            self._scheduler.ended.append(stream)
            return []
        grow = partial(self._caches.make_room_for_more, limit=self.limits.cache_bytes)
        return stream.continue_with(unfinished, self._caches, grow)

    def _finish(self, active: ActiveTrial, stream: Stream, text: str, reason: Literal["stop", "length"]) -> None:
        """Hand in a trial's output, once the device's count shows that every edit was applied."""
        key, edit, read = active.trial.key, active.trial.edit, stream.position
        due = sum(map(len, edit.steps(stream.tokens, 0, read).values())) if edit else 0
        if active.edits_applied != due:
            raise RunError(
                f"item {quote(key.item)} in {key.cell}: {active.edits_applied} edits were applied where {due} were due."
            )
        share = active.share_sum / due if due else 0.0
        if active.trial.kl:
            active.recordings.kl = active.kl_sum / max(len(active.token_ids), 1)
        output = Generation(key, "hooked", tuple(active.token_ids), text, reason, share, active.recordings)
        self._outputs.finish(active.unit, output)
        self._leave(active)

    def _fail(self, active: ActiveTrial, error: str) -> None:
        self._outputs.give_up(
            active.unit, active.trial.key, str(active.fault or error), isinstance(active.fault, Unusable)
        )
        self._leave(active)

    def _leave(self, active: ActiveTrial) -> None:
        self._outputs.work += active.trial.work - active.read
        self._scheduler.note_end(active)
        del self._unfinished[active]

    def _start_again_with_half(self) -> None:
        """Halve the limits. A failed step leaves the cache half written, so all trials start from their prompts."""
        limits, running = self.limits, [a for stream in self._scheduler.running for a in stream.trials]
        if limits.trials == limits.step_tokens == 1:
            self._fail(next(iter(self._unfinished)), "it does not fit in memory even alone. Lower max_new_tokens.")
            self.limits = self._first_limits  # The other items may well fit.
        else:
            trials = min(limits.trials, len(running) or len(self._unfinished))
            self.limits = BatchLimits(*(max(n // 2, 1) for n in (trials, limits.cache_bytes, limits.step_tokens)))
        unfinished, self._unfinished = self._unfinished, {}
        self._outputs.work -= sum(active.read for active in unfinished)
        self._outputs.tokens -= sum(len(active.token_ids) for active in unfinished)
        self._empty_caches()
        self._enqueue([(active.unit, active.trial) for active in unfinished])


def _blame(stream: Stream, rows: Sequence[Row], outcomes: Outcomes) -> None:
    """Give an error to each trial that needs a run which was not finite."""
    broken = {edit: row for edit, row in zip(stream.runs, rows, strict=True) if not outcomes[row].finite}
    for active in stream.trials:
        if needed := [broken[edit] for edit in active.needs if edit in broken]:
            active.fault = active.fault or next(filter(None, map(outcomes.faults.get, needed)), None)
            active.error = active.error or (
                f"a hidden state or logit is not finite by position {stream.position + len(rows[0].ids) - 1}. "
                "Check the model's weights and the lens."
            )
