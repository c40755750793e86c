"""The hooked engine: a continuous batch of clean and edited trials.

Units queue up, and their trials enter as others finish. The engine knows nothing of Ray, files or studies.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import torch

from ..lens.directions import Lens
from ..schemas.errors import RunError, first_line, quote
from ..schemas.trials import Generation, Progress, Trial, Unit
from .cache import Blocks, SlotCache, slot_bytes
from .check import adopt, trials_to_compare
from .decoder import Decoder
from .graphs import CaptureFailed, Graphs
from .memory import Limits, can_halve, return_freed_memory
from .outputs import Detokenise, Outputs, ending
from .prefixes import Prefixes, start_after
from .preparation import Preparation
from .step import Outcome, Run, run_step
from .streams import Active, Stream, needs_of, slots_needed

# How far one prompt's arms may exceed a step's tokens, so that they still share their clean pass.
_ARMS_OVERSHOOT = 4


class HookedEngine:
    def __init__(self, decoder: Decoder, lens: Lens, detokenise: Detokenise, limits: Limits) -> None:
        self.limits = self._first_limits = limits
        self._decoder, self._lens, self._detokenise = decoder, lens, detokenise
        self._entries = adopt(decoder)
        return_freed_memory()
        self._preparation = Preparation(decoder, lens, self._entries)
        self._caches: dict[Blocks, SlotCache] = {}
        self._waiting: deque[list[Active]] = deque()  # Trials with one prompt wait, and enter, together.
        self._streams: list[Stream] = []
        self._outputs = Outputs()
        self._prefixes = Prefixes(decoder, lens, self._entries)
        self.graphs: Graphs | None = None
        self.warning: str | None = None

    def use_graphs(self, graphs: Graphs) -> None:
        """If they give just what eager steps give, on a few trials of each kind."""
        trials = trials_to_compare(self._decoder, self._lens)
        self.graphs = graphs
        captured = self.generate(trials)
        if self.graphs:
            graphs.paused = True
            if self.generate(trials) != captured or not graphs.replays:
                self._go_without_graphs("a captured step differs from an eager one")
            graphs.paused = False

    def _go_without_graphs(self, reason: str) -> None:
        self.graphs, self.warning = None, f"CUDA graphs are off, so decoding is slower: {reason}."

    @torch.inference_mode()
    def add(self, unit: Unit) -> None:
        self._outputs.expect(unit)
        self._prefixes.note(unit.trials)
        usable = []
        for trial in unit.trials:
            if reason := self._preparation.objection(trial.edit):
                self._outputs.finish(unit.name, Generation(trial.key, "hooked", (), "", "stop", 0.0, unusable=reason))
                self._outputs.work += trial.work
            else:
                usable.append((unit.name, trial))
        self._waiting.extend(self._by_prompt(usable))

    @property
    def has_room(self) -> bool:
        """Whether all waiting trials fit the batch, so that another unit might too."""
        return self._fits(self._running() + [active for group in self._waiting for active in group])

    @torch.inference_mode()
    def step(self) -> Progress:
        """Read some prompt tokens or, if there are none to read, decode one token of every trial."""
        unfinished = self._running() + [active for group in self._waiting for active in group]
        try:
            self._admit()
            self._advance()
        except CaptureFailed as error:
            self._go_without_graphs(first_line(error)[:200])
        except RuntimeError as error:
            if not can_halve(error):
                raise
            self._start_again_with_half(unfinished)
        return self._outputs.progress()

    def generate(self, trials: Sequence[Trial]) -> list[Generation]:
        """Run trials to their end on an idle engine, and return their outputs in order."""
        self.add(Unit("", tuple(trials)))
        while not (progress := self.step()).finished:
            pass
        for item, error in progress.failed.get("", {}).items():
            raise RunError(f"item {quote(item)} in {error}")
        return progress.finished[""]

    def _running(self) -> list[Active]:
        return [active for stream in self._streams for active in stream.trials]

    def _by_prompt(self, trials: Sequence[tuple[str, Trial]]) -> list[list[Active]]:
        groups: dict[tuple[tuple[int, ...], bool], list[Active]] = {}
        for unit, trial in trials:
            cached = trial.decoding.max_new_tokens > 1 or len(trial.prompt_ids) > self.limits.step_tokens
            active = Active(unit, trial, needs_of(trial, len(self._decoder.blocks), cached))
            groups.setdefault((trial.prompt_ids, cached), []).append(active)
        pieces = []
        for (ids, cached), group in groups.items():
            # Without a cache a prompt can't be read in pieces, so it is the arms that are divided.
            most = len(group) if cached else _ARMS_OVERSHOOT * self.limits.step_tokens // len(ids)
            pieces += [group[at : at + most] for at in range(0, len(group), most)]
        return pieces

    def _bytes(self, slots: Counter[Blocks], length: int) -> int:
        return sum(count * slot_bytes(self._entries, blocks, length) for blocks, count in slots.items())

    def _fits(self, trials: Sequence[Active]) -> bool:
        length = max((active.length for active in trials), default=0)
        return (
            len(trials) <= self.limits.trials and self._bytes(slots_needed(trials), length) <= self.limits.cache_bytes
        )

    def _admit(self) -> None:
        batch, entering = self._running(), []
        unread = sum(stream.unread for stream in self._streams)
        while self._waiting:
            group = self._waiting[0]
            if unread >= self.limits.step_tokens and not any(active.trial.decoding.max_new_tokens for active in group):
                break  # They write nothing, so beyond a full step they would only take memory.
            if self._fits(batch + group) or (not batch and len(group) == 1):
                batch += group
                unread += len(group[0].trial.prompt_ids)
                entering.append(self._waiting.popleft())
            elif batch:
                break
            else:  # Even one prompt's arms are too many, so they share less.
                self._waiting[0] = group[len(group) // 2 :]
                self._waiting.appendleft(group[: len(group) // 2])
        if entering:
            self._make_room(slots_needed(batch), max(active.length for active in batch))
            self._open(entering)

    def _open(self, groups: Sequence[list[Active]]) -> None:
        for group, prefix in zip(groups, self._prefixes.find(groups, self.limits.step_tokens), strict=True):
            given = self._preparation.given((active.trial.edit for active in group), self.limits.step_tokens)
            self._streams.append(stream := Stream.open(group, self._caches, given))
            if prefix:
                start_after(prefix, stream)
                self._outputs.work += prefix.length * len(group)

    def _make_room(self, slots: Counter[Blocks], length: int) -> None:
        """Resizing copies the cache, so it only grows, unless that would pass the limit."""
        for blocks in slots:
            self._caches.setdefault(blocks, SlotCache(blocks, self._entries))
        grown = slots | Counter({blocks: cache.capacity for blocks, cache in self._caches.items()})
        longest = max(length, *(cache.length for cache in self._caches.values()))
        if self._bytes(grown, longest) <= self.limits.cache_bytes:
            slots, length = grown, longest
        for blocks, cache in self._caches.items():
            if self.graphs and (cache.capacity, cache.length) != (slots[blocks], length):
                self.graphs.forget()
            cache.resize(slots[blocks], length)

    def _advance(self) -> None:
        counts, room = {}, self.limits.step_tokens
        for stream in self._streams:
            if stream.in_prompt and room > 0:
                runs, cached = max(len(stream.runs) - 1, 1), stream.runs[None].cache.blocks.cached
                counts[stream] = min(stream.unread, max(room // runs, 1)) if cached else stream.unread
                room -= counts[stream] * runs
        counts = counts or dict.fromkeys(self._streams, 1)
        outcomes, drawn = run_step(self._decoder, self._lens, counts, self.graphs) if counts else ({}, {})
        self._streams = [
            following
            for stream in self._streams
            for following in (self._record(stream, counts[stream], outcomes, drawn) if stream in counts else [stream])
        ]

    def _record(
        self, stream: Stream, count: int, outcomes: dict[Run, Outcome], drawn: dict[Active, int]
    ) -> list[Stream]:
        stream.position += count
        unfinished = []
        for active in stream.trials:
            if not active.error and not all(outcomes[stream, edit].finite for edit in active.needs):
                active.error = (
                    f"a hidden state or logit is not finite by position {stream.position - 1}. "
                    "Check the model's weights and the lens."
                )
            outcome = outcomes[stream, active.trial.edit]
            active.share_sum += outcome.share_sum
            active.edits_applied += outcome.edits_applied
            self._outputs.work += count
            if stream.unread:
                continue
            if active.error:
                self._fail(active, stream.position, active.error)
            elif not active.trial.decoding.max_new_tokens:
                self._outputs.tokens += stream.position
                self._finish(active, stream, "", "length")
            else:
                active.token_ids.append(drawn.get(active, outcome.token))
                self._outputs.tokens += 1
                if end := ending(active.token_ids, active.trial.decoding, self._detokenise):
                    self._finish(active, stream, *end)
                else:
                    unfinished.append(active)
        return [stream] if stream.unread else stream.continue_with(unfinished, self._caches)

    def _finish(self, active: Active, stream: Stream, text: str, reason: Literal["stop", "length"]) -> None:
        key, edit, read = active.trial.key, active.trial.edit, stream.position
        due = sum(map(len, edit.steps(stream.tokens, 0, read).values())) if edit else 0
        if active.edits_applied != due:
            raise RunError(
                f"item {quote(key.item)} in {key.cell}: {active.edits_applied} edits were applied where {due} were due."
            )
        share = active.share_sum / due if due else 0.0
        output = Generation(key, "hooked", tuple(active.token_ids), text, reason, share, active.recordings)
        self._outputs.finish(active.unit, output)
        self._outputs.work += active.trial.work - read

    def _fail(self, active: Active, read: int, error: str) -> None:
        self._outputs.fail(active.unit, active.trial.key, error)
        self._outputs.work += active.trial.work - read

    def _start_again_with_half(self, unfinished: list[Active]) -> None:
        """A failed step leaves the cache half written, so its trials start from their prompts."""
        unfinished = [active for active in unfinished if not self._outputs.has(active.unit, active.trial.key)]
        self._outputs.work -= sum(stream.position * len(stream.trials) for stream in self._streams)
        self._outputs.tokens -= sum(len(active.token_ids) for active in unfinished)
        trials, tokens = min(self.limits.trials, len(self._running()) or len(unfinished)), self.limits.step_tokens
        if self.limits.trials == tokens == 1:
            self._fail(unfinished.pop(0), 0, "it does not fit in memory even alone. Lower max_new_tokens.")
            self.limits = self._first_limits  # The other items may well fit.
        else:
            self.limits = replace(self.limits, trials=max(trials // 2, 1), step_tokens=max(tokens // 2, 1))
        self._caches, self._streams = {}, []
        self._waiting = deque(self._by_prompt([(active.unit, active.trial) for active in unfinished]))

    def change_lens(self, lens: Lens) -> None:
        """Give an idle engine another lens, and forget all that earlier trials left."""
        self._lens, self.limits, self._caches = lens, self._first_limits, {}
        self._preparation = Preparation(self._decoder, lens, self._entries)
        self._prefixes = Prefixes(self._decoder, lens, self._entries)
        if self.graphs:
            self.graphs.forget()

    def close(self) -> None:
        """Free the cache, and make the model a plain one again."""
        from ..lens.products import PackedLinear
        from .recurrent import SlotMixer

        self.change_lens(Lens(self._decoder.head, None))
        self._decoder.config._attn_implementation = "eager"
        blocks = self._decoder.blocks
        for block in blocks:
            if isinstance(mixer := getattr(block, "linear_attn", None), SlotMixer):
                block.linear_attn = mixer.mixer
        for name, module in list(blocks.named_modules()):
            if isinstance(module, PackedLinear):
                linear = torch.nn.Linear(module.weight.shape[1], len(module.weight), bias=False, device="meta")
                linear.weight, linear.bias = torch.nn.Parameter(module.weight.to_dense(), False), module.bias  # type: ignore[assignment]
                blocks.set_submodule(name, linear)
