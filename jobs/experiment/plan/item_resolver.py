"""Turning a spec's edits and readout into plain data, for one item in one format on one model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from ....prompts.items import Item
from ....prompts.regions import Regions
from ....prompts.tokenising import Prompter
from ....schemas.edits.interface.edit_spec import EditSpec, PlacedSpec
from ....schemas.errors import InputError, about
from ....schemas.fields.layers import Sweep
from ....schemas.fields.places import Chain, Places, Region, Spans
from ....schemas.fields.positions import Positions
from ....schemas.fields.templates import render, render_words
from ....schemas.fields.vector_sources import VectorFile
from ....schemas.runtime.recordings import Readout
from ....schemas.runtime.trials import digest
from ....schemas.spec.activations_spec import ActivationsSpec
from ....schemas.spec.kinds.experiment_spec import ExperimentSpec
from ....schemas.spec.readout_spec import ReadoutSpec
from .model_resources import ModelResources

Norms = Mapping[str, Sequence[float]]
"""The mean norm of each treatment's change by layer, under its `norms_name`."""


def random_key(*values: object) -> int:
    """Return a 60-bit seed that depends on these values alone."""
    return int(digest(*values)[:15], 16)


def norms_name(form: str, condition: str, window: int) -> str:
    """Return the name under which a treatment's mean norms stand in a job's record."""
    return f"{form}.{condition}" + (f" from layer {window}" if window >= 0 else "")


@dataclass(frozen=True)
class PlannedReadout:
    """A readout whose positions may wait for the text."""

    readout: Readout
    positions: Places
    chain: Chain
    concepts: Mapping[str, Sequence[str]]
    """The words of each concept that is ranked."""
    probes: Sequence[str]
    """The names of the concepts that are projected on a vector."""


class ItemResolver:
    """The `Resolver` that edits ask about one item's prompt. Set `seed` and `window` before resolving a condition."""

    def __init__(
        self, spec: ExperimentSpec, form: str, item: Item, prompter: Prompter, resources: ModelResources, norms: Norms
    ) -> None:
        self._job_seed, self._form, self._item, self._prompter = spec.seed, form, item, prompter
        self._resources, self._norms = resources, norms
        self.conditions: Mapping[str, EditSpec] = spec.conditions
        checkpoint = resources.checkpoint
        self.width, self.vocabulary = checkpoint.width, checkpoint.vocabulary
        self.seed, self.window = 0, -1
        self.fields: Mapping[str, Any] = item.fields
        self.lens_layers: Collection[int] = resources.lens.layers if resources.has_lens else ()

        self._answer = ""
        if spec.answer and prompter.format.trailing_space == "auto":
            self._answer = render(spec.answer, item.fields).rpartition("####")[2]
        self.prompt = prompter.prompt(item, self._answer)
        self.prompt_ids = self.prompt.ids
        if self.prompt.given_ids and len({model.id for model in spec.chosen_models}) > 1:
            raise InputError("prefill: token ids are one model's. Give each model a job of its own, or use the text.")
        self.max_new_tokens = prompter.format.max_new_tokens if spec.table == "generations" else 0
        checkpoint.check_ids(self.prompt_ids, self.max_new_tokens)
        self._regions = self._edited_regions = Regions(prompter, item, self.prompt, self.max_new_tokens)
        self._longest_continuation = 2  # So that `generated` names a position, whatever this item's texts are.
        self._places: dict[int, Places] = {}

    def layers(self, edit: PlacedSpec) -> tuple[int, ...]:
        if isinstance(edit.layers, Sweep):
            return tuple(range(self.window, self.window + edit.layers.window))
        return self._resources.layers(edit)

    def positions(self, positions: Positions) -> Places:
        if id(positions) not in self._places:
            self._places[id(positions)] = self._edited_regions.resolve(positions)
        if isinstance(places := self._places[id(positions)], Region) and places.needs_its_end:
            raise InputError("an edit can't count back from the end of a text that is still being written.")
        return places

    def word(self, template: str) -> int:
        return self._resources.lens_id(template, self._item)

    def words(self, templates: Sequence[str], spellings: str = "first") -> tuple[int, ...]:
        return self._resources.tokens(templates, self._item, spellings)

    def vectors(self, source: str | VectorFile, layers: Sequence[int], as_stored: bool = False) -> str:
        return self._resources.vectors(source, self._item, layers, as_stored)

    @property
    def opens_a_reply(self) -> bool:
        """Whether the next token is the first of the model's turn in a chat."""
        return self._prompter.format.chat and self.prompt.prefill_at == len(self.prompt.text)

    def continuation(self, text: str) -> tuple[int, ...]:
        """Return the tokens of a text that is scored. Edits that are resolved later take them for generated ones."""
        ids = self._prompter.continuation(self.prompt, text)
        self._resources.checkpoint.check_ids(self.prompt_ids + ids)
        self._longest_continuation = max(self._longest_continuation, len(ids))
        self._edited_regions = Regions(self._prompter, self._item, self.prompt, self._longest_continuation)
        return ids

    def candidate(self, template: str) -> int:
        """Return the token of a word that is scored, with a leading space unless it follows one or opens a reply."""
        return self._resources.token(template, self._item, not (self.opens_a_reply or self.prompt.text[-1].isspace()))

    def random_words(self, number: int, avoided: Sequence[int]) -> tuple[int, ...]:
        pool, drawn, draws = self._resources.lens_words.pool, dict[int, None](), count()
        if number + len(avoided) > len(pool):
            few = "lens has too few phrases" if self._resources.lens.phrases else "model has too few one-token words"
            raise InputError(f"the {few} to draw {number} others.")
        while len(drawn) < number:
            token = pool[random_key("words", self._job_seed, self.seed, self._item.id, next(draws)) % len(pool)]
            drawn |= {} if token in avoided else {token: None}
        return tuple(drawn)

    def noise_key(self) -> int:
        return random_key(self._job_seed, self.seed, self._item.id)

    def item_key(self) -> int:
        return random_key("function", self._job_seed, self._item.id)

    def mean_sizes(self, condition: str) -> tuple[float, ...]:
        return tuple(self._norms.get(norms_name(self._form, condition, self.window), ()))

    def donor(self, template: str, positions: Positions) -> tuple[tuple[int, ...], Spans, Spans]:
        donor = self._prompter.prompt(self._item, self._answer, template)
        self._resources.checkpoint.check_ids(donor.ids)
        with about("positions"):
            theirs = Regions(self._prompter, self._item, donor, 0).resolve(positions)
            ours = Regions(self._prompter, self._item, self.prompt, 0).resolve(positions)
        assert isinstance(theirs, tuple) and isinstance(ours, tuple)
        return donor.ids, theirs, ours

    def readout(self, asked: ReadoutSpec) -> PlannedReadout:
        """Resolve a readout's layers, positions and tracked words for this item."""
        if asked.top + asked.guard > self.vocabulary:
            raise InputError(f"top {asked.top} and guard {asked.guard} exceed the model's {self.vocabulary} tokens.")
        words = {name: concept.words for name, concept in asked.track.items() if concept.words}
        layers = self._resources.layers(asked)
        with about("positions"):
            positions = self._regions.resolve(asked.positions)
        with about("track"):
            tracked = tuple(self.words(templates, "tracked") for templates in words.values())
            probes = {name: self.vectors(one.vectors, layers) for name, one in asked.track.items() if one.vectors}
        top = min(asked.top, len(self._resources.lens.phrases) or asked.top)
        readout = Readout(layers, (), top, asked.vocabulary == "words", asked.guard, tracked, (*probes.values(),))
        concepts = {name: render_words(templates, self._item.fields) for name, templates in words.items()}
        return PlannedReadout(readout, positions, self._regions.chain, concepts, list(probes))

    def activations(self, asked: ActivationsSpec) -> PlannedReadout:
        """Resolve the layers and positions whose states are stored."""
        planned = self.readout(asked.as_readout)
        return replace(planned, readout=Readout(planned.readout.layers, (), states=True))
