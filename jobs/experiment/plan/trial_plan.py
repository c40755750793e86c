"""From an experiment's spec, its items and one model to every trial."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import product

from ....prompts.items import Item
from ....prompts.tokenising import Prompt, Prompter
from ....schemas.errors import InputError, MissingField, Unusable, about, quote
from ....schemas.fields.doses import setting_of
from ....schemas.fields.layers import Sweep
from ....schemas.fields.templates import require_fields
from ....schemas.runtime.trials import Decoding, Key, Sampling, Trial
from ....schemas.spec.conditions import lineage, placed_edits, seeds_of
from ....schemas.spec.kinds.experiment_spec import ExperimentSpec
from ....schemas.spec.kinds.score_spec import ScoreSpec
from .filters import Drop, drops_before_a_run, meeting
from .item_resolver import ItemResolver, Norms, PlannedReadout, random_key
from .model_resources import ModelResources
from .scored_texts import ScoredTexts

# The driver holds every trial, at about a kilobyte each.
MOST_TRIALS = 5_000_000


class TrialPlan:
    """All of one model's trials in an experiment, with their prompts and readouts, and the items that are dropped."""

    def __init__(self, spec: ExperimentSpec, items: Sequence[Item], resources: ModelResources, norms: Norms) -> None:
        self._spec, self._resources, self._norms = spec, resources, norms
        self.warnings: list[str] = []
        self.prompts: dict[tuple[str, str], Prompt] = {}
        """The prompts by item and format, as the readouts are."""
        self.readouts: dict[tuple[str, str], PlannedReadout] = {}
        self.activations: dict[tuple[str, str], PlannedReadout] = {}
        self.by_key: dict[Key, Trial] = {}
        self.dropped = drops_before_a_run(spec.filters, items, resources.words, self.warnings.append)

        self.layers: dict[str, list[int]] = {}
        """The layers that each condition edits."""
        self._windows = {name: self._windows_of(name) for name in spec.conditions}
        self._arms = {name: self._arms_of(name) for name in spec.formats}
        self._prompters: dict[str, Prompter] = {}
        self._item_ids = {name: self._item_ids_of(name, items) for name in spec.formats}
        self._scored = ScoredTexts(spec) if isinstance(spec, ScoreSpec) else None
        self._refuse_too_many()
        resources.skipped.clear()
        for item in items:
            if item.id not in self.dropped:
                self._plan(item)
        self._warn()

    def _windows_of(self, name: str) -> list[int]:
        """Return the first layer of each window that a condition sweeps, or [-1], and note its `layers`."""
        layers, starts = set[int](), None
        for source in reversed(list(lineage(name, self._spec.conditions))):  # A fault is told under its own name.
            with about(f"conditions.{source}"):
                for edit in placed_edits(source, self._spec.conditions):
                    firsts = self._resources.layers(edit)
                    sweep = edit.layers if isinstance(edit.layers, Sweep) else None
                    starts = [start for start in firsts if starts is None or start in starts] if sweep else starts
                    layers |= {first + n for first in firsts for n in range(sweep.window if sweep else 1)}
        if layers:
            self.layers[name] = sorted(layers)
        return [-1] if starts is None else starts

    def _arms_of(self, form: str) -> list[tuple[int, str, int]]:
        """Return a format's arms as window, condition and seed. Those that share a treatment's run lie together."""
        conditions, arms = self._spec.conditions, list[tuple[int, str, int]]()
        names = [name for cell_format, name in self._spec.cells.values() if cell_format == form]
        for name in sorted(names, key=lambda name: len(list(lineage(name, conditions)))):
            arms += product(self._windows[name], [name], seeds_of(conditions[name]) or [0])
        settings = {name: setting_of(name) for name in names}
        places = {setting: n for n, setting in enumerate(dict.fromkeys(settings.values()))}
        return sorted(arms, key=lambda arm: (arm[0], places[settings[arm[1]]]))

    def _item_ids_of(self, name: str, items: Sequence[Item]) -> set[str]:
        """Return the ids of the items that a format takes. An optional one that lacks a field takes none."""
        spec, form = self._spec, self._spec.formats[name]
        with about(f"formats.{name}"):
            prompter = self._prompters[name] = Prompter(form, self._resources.checkpoint.tokenizer)
            try:
                chosen = meeting(form.where, items) if form.where else {item.id for item in items}
                if form.optional and chosen:
                    require_fields(form.model_dump(exclude={"readout"}), (item.fields for item in items))
                    prompter.prompt(next(item for item in items if item.id in chosen))
            except MissingField as error:
                if not form.optional or any(error.field in item.fields for item in items):
                    raise
                lack = f"as the items have no field {quote(error.field)}"
                users = [user for user, rule in spec.filters.items() if rule.cell and spec.cell(rule.cell)[0] == name]
                also = f", and with it the filter {', '.join(map(quote, users))}" if users else ""
                self.warnings.append(f"The optional format {quote(name)} is skipped, {lack}{also}.")
                return set()
            if not chosen:
                self.warnings.append(f"No item meets the 'where' of the format {quote(name)}.")
        return chosen

    def _refuse_too_many(self) -> None:
        total = sum(
            len(self._item_ids[name]) * len(self._arms[name]) * (form.sampling.samples if form.sampling else 1)
            for name, form in self._spec.formats.items()
        )
        if total > MOST_TRIALS:
            raise InputError(f"it has {total:,} trials a model, and the limit is {MOST_TRIALS:,}. Split it into jobs.")

    def _plan(self, item: Item) -> None:
        """Plan all of an item's trials or none, so that every cell is of the same items."""
        spec, trials, readouts, activations = self._spec, list[Trial](), {}, {}
        try:
            for name in (name for name in spec.formats if item.id in self._item_ids[name]):
                with about(f"formats.{name}, item {quote(item.id)}"):
                    resolver = ItemResolver(spec, name, item, self._prompters[name], self._resources, self._norms)
                self.prompts[item.id, name] = resolver.prompt
                trials += self._trials(item, name, resolver)
                only_states = spec.activations and spec.readout_of(name) is spec.activations.as_readout
                if spec.activations:
                    # Storing states beside an experiment must not change which items it has.
                    with nullcontext() if only_states else suppress(Unusable), about("activations"):
                        activations[item.id, name] = resolver.activations(spec.activations)
                if only_states:
                    readouts[item.id, name] = activations[item.id, name]  # One pass fills both tables.
                elif asked := spec.readout_of(name):
                    with about("readout"):
                        readouts[item.id, name] = resolver.readout(asked)
                        self._resources.mark_used(None, readouts[item.id, name].readout)
        except Unusable as error:
            self.dropped[item.id] = Drop(*str(error).split(": ", 1))
            return
        self.by_key |= {trial.key: trial for trial in trials}
        self.readouts |= readouts
        self.activations |= activations

    def _trials(self, item: Item, name: str, resolver: ItemResolver) -> Iterator[Trial]:
        spec, decodings = self._spec, self._decodings(item, name, resolver)
        scored = self._scored
        candidates = scored.candidates(item, resolver) if scored else ()
        continuations = scored.continuations(item, resolver) if scored else ()
        for resolver.window, label, resolver.seed in self._arms[name]:
            with about(f"conditions.{label}"):
                edit = spec.conditions[label].resolve(resolver)
                self._resources.mark_used(edit)
            recorded, kl = (edit is not None and what in spec.record for what in ("edits", "kl"))
            for sample, decoding in enumerate(decodings):
                key = Key(item.id, name, label, resolver.seed, sample, resolver.window)
                trial = Trial(
                    key,
                    resolver.prompt_ids,
                    decoding,
                    edit,
                    candidates=candidates,
                    record_edits=recorded,
                    kl=kl,
                    continuations=continuations,
                )
                if scored:
                    scored.note_reach(trial)
                yield trial

    def _decodings(self, item: Item, name: str, resolver: ItemResolver) -> list[Decoding]:
        """Return a decoding for each sample.

        An item's conditions draw the same numbers, so their texts differ by the edit alone.
        """
        form = self._spec.formats[name]
        if not resolver.max_new_tokens:
            return [Decoding(0)]
        greedy = Decoding(form.max_new_tokens, self._resources.checkpoint.stop_ids, tuple(form.stop))
        if not (asked := form.sampling):
            return [greedy]
        keys = (random_key("sampling", self._spec.seed, item.id, name, sample) for sample in range(asked.samples))
        return [replace(greedy, sampling=Sampling(asked.temperature, asked.top_p, asked.top_k, key)) for key in keys]

    def _warn(self) -> None:
        self.warnings += self._scored.warnings if self._scored else []
        if skipped := sorted(self._resources.skipped):
            count, entry = len(skipped), self._resources.lens_words.entry
            self.warnings.append(f"{count} words of lists are no {entry}, and are skipped: {quote(skipped)}.")
        places = {(key.item, key.format) for key in self.by_key} if self._spec.activations else set()
        if lacking := sorted({item for item, _ in places - self.activations.keys()}):
            self.warnings.append(
                f"{len(lacking)} items lack the positions of 'activations', and have none: {quote(lacking)}."
            )
        kept = [name for name, form in self._spec.formats.items() if form.trailing_space == "keep"]
        spaced = {item for (item, name), prompt in self.prompts.items() if name in kept and prompt.text.endswith(" ")}
        if spaced and isinstance(self._spec, ScoreSpec) and self._spec.candidates:
            self.warnings.append(
                f"{len(spaced)} items' prompts end in a space, after which a model seldom writes a word. "
                "Consider 'trailing_space: auto'."
            )
