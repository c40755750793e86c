"""An edit as a spec writes it: with words, bands and regions. It resolves itself into an `Edit` for each item."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Protocol, Self

from pydantic import Field, field_validator, model_validator

from ...errors import InputError, about, quote
from ...fields.field_types import Count, Section, Templates
from ...fields.layers import LayersOrSweep
from ...fields.places import Places, Spans
from ...fields.positions import Positions
from ...fields.vector_sources import VectorFile, VectorSource
from .edit import Edit

Guard = Annotated[int, Field(strict=True, ge=0, le=1000)]


class Resolver(Protocol):
    """What an edit can ask about its model, item and prompt in order to resolve itself."""

    conditions: Mapping[str, "EditSpec"]
    width: int
    vocabulary: int
    prompt_ids: tuple[int, ...]
    seed: int
    """The control's seed."""
    fields: Mapping[str, Any]
    """The item's."""
    lens_layers: Collection[int]
    """The layers that the spec's lens has, or none if it names no lens."""

    def layers(self, edit: "PlacedSpec") -> tuple[int, ...]:
        """Return the edit's layers on this model; in a sweep, those of the present window."""

    def positions(self, positions: Positions) -> Places:
        """Return the positions in this prompt."""

    def word(self, template: str) -> int:
        """Return the token of one word. An item whose word has none is dropped."""

    def words(self, templates: Sequence[str], spellings: str = "first") -> tuple[int, ...]:
        """Return the tokens of some words, skipping those that have none."""

    def vectors(self, source: str | VectorFile, layers: Sequence[int], as_stored: bool = False) -> str:
        """Return the name under which an engine has this item's vectors. Unless `as_stored`, none may be zero."""

    def random_words(self, count: int, avoided: Sequence[int]) -> tuple[int, ...]:
        """Draw one-token words, by the job's seed, the control's seed and the item."""

    def noise_key(self) -> int:
        """Return a number that stands for the job's seed, the control's seed and the item."""

    def item_key(self) -> int:
        """Return a number that stands for the job's seed and the item, which is the same for a control's treatment."""

    def mean_sizes(self, condition: str) -> tuple[float, ...]:
        """Return the mean norm of a condition's change at each layer, or nothing until that is measured."""

    def donor(self, template: str, positions: Positions) -> tuple[tuple[int, ...], Spans, Spans]:
        """Return another prompt's token ids, and the positions in it and in this prompt."""


class EditSpec(Section):
    """The base of all conditions in a spec."""

    in_brief: ClassVar[str] = "an edit"
    """What it does, for the opening of a report. `{edit.x}` is its attribute, and `{of}` its treatment."""
    has_words: ClassVar[bool] = False
    """Whether `random_words` can repeat it with other words."""
    shifts_a_pair: ClassVar[bool] = False
    """Whether its `Change` has a `shift`, which `redirect` follows."""
    draws_words: ClassVar[bool] = False
    """Whether it is a control whose words are random. The analysis warns if they move a metric as the real ones do."""

    edit: str | None

    def resolve(self, resolver: Resolver) -> Edit | None:
        """Return the edit for one item. Raise `Unusable` to drop the item, or `InputError` to refuse the spec."""
        raise NotImplementedError

    def sentence(self) -> str:
        """Say what it did, for a methods paragraph: the words that follow "The condition NAME"."""
        raise NotImplementedError

    @property
    def uses_lens(self) -> bool:
        """Whether the lens must have matrices at its layers."""
        return True

    @property
    def requires_lens(self) -> bool:
        """Whether the spec must name a lens for it."""
        return self.uses_lens

    @property
    def uses_seed(self) -> bool:
        """Whether the job's seed decides what it does."""
        return bool(self.control_seeds)

    @property
    def probe(self) -> str | VectorFile | None:
        """The vectors that it uses: a probe's `job:NAME`, or a file."""
        return None

    @property
    def parts(self) -> Sequence["EditSpec"]:
        """The single edits that the condition applies, in order."""
        return [self]

    @property
    def placed(self) -> "PlacedSpec | None":
        """Itself, if it is one edit with layers and positions of its own."""
        return None

    @property
    def treatment(self) -> str | None:
        """The condition that it is `of`."""
        return None

    @property
    def control_seeds(self) -> list[int] | None:
        """Its seeds, if it is a control."""
        return None

    def required_treatment(self, treatment: "EditSpec") -> str | None:
        """Say what kind of condition `of` must be, if this one won't do."""
        return None


class PlacedSpec(EditSpec):
    """An edit with layers and positions of its own."""

    layers: LayersOrSweep = "medium"
    """The layers to edit, or a sweep of windows."""
    positions: Positions = "all"
    """The token positions to edit."""

    @property
    def placed(self) -> Self:
        return self

    def place(self, resolver: Resolver) -> tuple[tuple[int, ...], Places]:
        """Return its layers and positions, which are the first two fields of a `Placed`."""
        with about("positions"):
            return resolver.layers(self), resolver.positions(self.positions)


class DirectedSpec(PlacedSpec):
    """An edit along the directions of some words, or along given vectors."""

    has_words = True

    words: Templates = []
    """Templates of the words whose directions it uses. Give this or `vectors`."""
    vectors: VectorSource | None = None
    """Vectors in place of words: a file, or a probe as `job:NAME`."""

    @model_validator(mode="after")
    def _have_one_source(self) -> Self:
        if bool(self.words) == bool(self.vectors):
            raise InputError("give either 'words' or 'vectors'.")
        return self

    @property
    def uses_lens(self) -> bool:
        return not self.vectors

    @property
    def probe(self) -> str | VectorFile | None:
        return self.vectors

    def resolve_vectors(self, resolver: Resolver, as_stored: bool = False) -> str | None:
        """Return the name of its vectors for one item, which is the field `vectors` of a `Directed`."""
        return resolver.vectors(self.vectors, resolver.layers(self), as_stored) if self.vectors else None

    @property
    def named_directions(self) -> str:
        """The words or the vectors, for `sentence`."""
        return str(self.vectors or ", ".join(self.words))


class DerivedSpec(EditSpec):
    """An edit at the layers and positions of the condition `of`."""

    of: str
    """The name of the condition that it follows."""

    @property
    def treatment(self) -> str:
        return self.of

    def resolve_treatment(self, resolver: Resolver) -> Any:
        """Return the edit of the condition `of`, for the same item."""
        return resolver.conditions[self.of].resolve(resolver)


class ControlSpec(DerivedSpec):
    """A random stand-in for the condition `of`, with one trial for each seed."""

    seeds: list[Count] = Field(default=[0], min_length=1)
    """The number of seeds, or a list of them. Each gives a trial."""

    @field_validator("seeds", mode="before", json_schema_input_type=int | list[int])
    @classmethod
    def _count_or_list(cls, seeds: Any) -> Any:
        if type(seeds) is int and 1 <= seeds <= 1000:
            return list(range(seeds))
        if not isinstance(seeds, list) or any(seeds.count(seed) > 1 for seed in seeds):
            raise InputError(f"{quote(seeds)} is neither a count from 1 to 1000 nor a list of different seeds.")
        return seeds

    @property
    def control_seeds(self) -> list[int]:
        return self.seeds

    @property
    def named_seeds(self) -> str:
        """The seeds, for `sentence`."""
        return f"(seeds {', '.join(map(str, self.seeds))})"
