"""The conditions of a spec, as written. Each edit resolves itself into the plain data that a trial carries."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from ..edits import edit
from ..edits.edit import Edit
from ..errors import InputError, Unusable, about, quote, suggest
from ..fields.field_types import AlsoWritten, Count, Number, Section, Template, Templates, Vectors
from ..fields.layers import LayersOrSweep, Sweep
from ..fields.places import Places, Spans, positions_of
from ..fields.positions import Positions

Guard = Annotated[int, Field(strict=True, ge=0, le=1000)]


class Resolver(Protocol):
    """What an edit must know of its model, lens, item and prompt to resolve itself."""

    conditions: Mapping[str, "Condition"]
    width: int
    vocabulary: int
    prompt_ids: tuple[int, ...]
    seed: int
    """The control's."""

    def layers(self, edit: "PlacedSpec") -> tuple[int, ...]: ...

    def positions(self, positions: Positions) -> Places: ...

    def word(self, template: str) -> int: ...

    def words(self, templates: Sequence[str], spellings: str = "first") -> tuple[int, ...]: ...

    def random_words(self, count: int, avoided: Sequence[int]) -> tuple[int, ...]: ...

    def noise_key(self) -> int: ...

    def mean_sizes(self, condition: str) -> tuple[float, ...]: ...

    def donor(self, template: str, positions: Positions) -> tuple[tuple[int, ...], Spans, Spans]:
        """Its token ids, and the positions in it and in the prompt."""


class CleanSpec(Section):
    """No edit."""

    edit: None = None

    def resolve(self, setting: Resolver) -> None:
        return None


class PlacedSpec(Section):
    """An edit with layers and positions of its own."""

    layers: LayersOrSweep = "medium"
    """Where it acts, or a sweep of windows."""
    positions: Positions = "all"
    """Where it acts."""

    def _place(self, setting: Resolver) -> tuple[tuple[int, ...], Places]:
        with about("positions"):
            return setting.layers(self), setting.positions(self.positions)


class AblateTopSpec(PlacedSpec):
    """Remove the span of the `k` most active lens directions, sparing the `guard` likeliest next tokens."""

    edit: Literal["ablate_top"]
    k: Annotated[int, Field(strict=True, ge=1, le=1000)] = 10
    """Directions removed at each layer and position."""
    guard: Guard = 10
    """The clean model's likeliest next tokens, which are never selected."""
    protect: Literal["guard"] | None = None
    """Also hold the guard set's coordinates still."""

    @model_validator(mode="after")
    def _protect_something(self) -> Self:
        if self.protect and not self.guard:
            raise InputError("'protect: guard' protects nothing with 'guard: 0'. Drop one of them.")
        return self

    def resolve(self, setting: Resolver) -> edit.AblateTop:
        if self.k + (self.guard if self.protect else 0) >= setting.width:
            protected = f" and {self.guard} protected" if self.protect else ""
            raise InputError(f"k {self.k}{protected} directions span all the model's {setting.width} dimensions.")
        if self.k + self.guard > setting.vocabulary:
            raise InputError(f"k {self.k} and guard {self.guard} exceed the model's {setting.vocabulary} tokens.")
        return edit.AblateTop(*self._place(setting), self.k, self.guard, self.protect is not None)


class DirectedSpec(PlacedSpec):
    """An edit along the directions of some words, or along a probe's."""

    words: Templates = []
    """Give these or `vectors`."""
    vectors: Vectors | None = None
    """`job:NAME` of a probe."""

    @model_validator(mode="after")
    def _have_one_source(self) -> Self:
        if bool(self.words) == bool(self.vectors):
            raise InputError("give either 'words' or 'vectors'.")
        return self


class AblateSpec(DirectedSpec):
    """Remove the span of these directions, less that of the words in `protect`."""

    edit: Literal["ablate"]
    spellings: Literal["first", "all"] = "first"
    """`all` removes every one-token spelling, and a number's name."""
    guard: Guard = 0
    """Spare a word where it is among this many of the clean model's likeliest next tokens."""
    protect: Templates = []
    """Words whose coordinates are held still."""

    @model_validator(mode="after")
    def _guard_only_words(self) -> Self:
        if self.vectors and (self.guard or self.spellings == "all"):
            raise InputError("'guard' and 'spellings' are about words, and 'vectors' has none. Drop them.")
        return self

    def resolve(self, setting: Resolver) -> edit.Ablate:
        if self.guard > setting.vocabulary:
            raise InputError(f"guard {self.guard} exceeds the model's {setting.vocabulary} tokens.")
        tokens, protected = (setting.words(each, self.spellings) for each in (self.words, self.protect))
        if tokens and set(tokens) <= set(protected):
            raise Unusable("the words to remove are the protected ones")
        return edit.Ablate(*self._place(setting), tokens, self.vectors, self.guard, protected)


class SteerSpec(DirectedSpec):
    """Add the unit direction, times `strength` and the clean prompt's mean norm."""

    edit: Literal["steer"]
    strength: Number
    """A share of the mean norm."""

    def resolve(self, setting: Resolver) -> edit.Steer:
        if len(setting.prompt_ids) < 2:
            raise Unusable("a prompt of one token has no mean norm to steer by")
        tokens = setting.words(self.words)
        return edit.Steer(*self._place(setting), tokens, self.strength, setting.prompt_ids, self.vectors)


def _pair(setting: Resolver, source: str, target: str) -> tuple[int, int]:
    pair = setting.word(source), setting.word(target)
    if pair[0] == pair[1]:
        raise Unusable("the directions of source and target are parallel, as they are one token")
    return pair


class SwapSpec(PlacedSpec):
    """Clamp the lens coordinates of two words to the clean run's, exchanged."""

    edit: Literal["swap"]
    positions: Positions = "prompt"
    """Where it acts."""
    source: Template
    """A word."""
    target: Template
    """The word that takes its place."""
    strength: Number = 1.0
    """1 exchanges the two coordinates, and 0 leaves them."""
    unit: bool = False
    """Scale the two directions to length 1 first."""

    def resolve(self, setting: Resolver) -> edit.Swap:
        return edit.Swap(*self._place(setting), _pair(setting, self.source, self.target), self.strength, self.unit)


class PatchSpec(PlacedSpec):
    """Replace the state by the clean one of another prompt: the format with `donor` in place of its template."""

    edit: Literal["patch"]
    positions: Positions
    """Found in each prompt, and paired in order."""
    donor: Template = Field(min_length=1)
    """A template."""

    def resolve(self, setting: Resolver) -> edit.Patch:
        donor, theirs, ours = setting.donor(self.donor, self.positions)
        if (given := len(positions_of(theirs))) != (taken := len(positions_of(ours))):
            raise Unusable(f"the donor has {given} positions to give, and the prompt {taken} to take them")
        return edit.Patch(setting.layers(self), ours, donor, theirs)


class DerivedSpec(Section):
    """An edit at the layers and positions of the condition `of`."""

    of: str
    """Another condition."""

    def accepts(self, treatment: "Condition") -> str | None:
        """What `of` must be, if it is not."""
        return None

    def _treatment(self, setting: Resolver) -> Any:
        return setting.conditions[self.of].resolve(setting)


class ComponentSpec(DerivedSpec):
    """The part of `of`'s change that lies inside, or outside, the span of some words."""

    edit: Literal["component"]
    part: Literal["inside", "outside"]
    """Which side of the span."""
    span: Templates = Field(min_length=1)
    """Words."""

    def resolve(self, setting: Resolver) -> edit.Component:
        # A plane that had silently become a line would be another experiment.
        return edit.Component(self._treatment(setting), setting.words(self.span, "each"), self.part == "inside")


class RedirectSpec(DerivedSpec):
    """A swap's change of coordinates, made along two other words' directions, with the swap's norm."""

    edit: Literal["redirect"]
    source: Template
    """A word."""
    target: Template
    """A word."""

    def accepts(self, treatment: "Condition") -> str | None:
        return None if isinstance(treatment, SwapSpec) else "a swap"

    def resolve(self, setting: Resolver) -> edit.Redirect:
        return edit.Redirect(self._treatment(setting), _pair(setting, self.source, self.target))


class ControlSpec(DerivedSpec):
    seeds: list[Count] = Field(default=[0], min_length=1)
    """A count, or a list."""

    @field_validator("seeds", mode="before", json_schema_input_type=int | list[int])
    @classmethod
    def _count_or_list(cls, seeds: Any) -> Any:
        if type(seeds) is int and 1 <= seeds <= 1000:
            return list(range(seeds))
        if not isinstance(seeds, list) or any(seeds.count(seed) > 1 for seed in seeds):
            raise InputError(f"{quote(seeds)} is neither a count from 1 to 1000 nor a list of different seeds.")
        return seeds


class MatchedRandomSpec(ControlSpec):
    """Subtract a random vector as long as the change that `of` makes."""

    edit: Literal["matched_random"]
    match: Literal["applied", "own", "layer_mean"] = "applied"
    """The norm that `of` applies on the same tokens; that it would remove from this run's state; or its mean at
    the layer."""

    def accepts(self, treatment: "Condition") -> str | None:
        return (
            None
            if self.match != "own" or isinstance(treatment, PlacedSpec)
            else "one edit with no 'of', for match: own"
        )

    def resolve(self, setting: Resolver) -> edit.MatchedRandom:
        sizes = setting.mean_sizes(self.of) if self.match == "layer_mean" else ()
        return edit.MatchedRandom(self._treatment(setting), self.match, setting.noise_key(), sizes)


class RandomWordsSpec(ControlSpec):
    """`of`, with as many random one-token words in place of its own."""

    edit: Literal["random_words"]

    def accepts(self, treatment: "Condition") -> str | None:
        return None if isinstance(treatment, DirectedSpec | SwapSpec) else "an ablate, a steer or a swap"

    def resolve(self, setting: Resolver) -> Edit:
        of = self._treatment(setting)
        if isinstance(of, edit.Swap):
            source, target = setting.random_words(2, of.pair)
            return replace(of, pair=(source, target))
        avoided = (*of.tokens, *getattr(of, "protected", ()))
        return replace(of, tokens=setting.random_words(len(of.tokens) or 1, avoided), vectors=None)


EDITS = ("ablate_top", "ablate", "swap", "component", "redirect", "matched_random", "random_words", "steer", "patch")


def _name_an_edit(given: Any) -> Any:
    if not isinstance(given, dict | Section):
        raise InputError(f"{quote(given)} is not an edit. Write {{}} for clean, or {{edit: ablate_top, ...}}.")
    if isinstance(given, dict) and "edit" not in given:
        raise InputError(f"the key 'edit' is missing from {quote(given)}. Choose from: {', '.join(EDITS)}.")
    if isinstance(given, dict) and given["edit"] not in EDITS:
        raise InputError(f"unknown edit {quote(given['edit'])}. {suggest(str(given['edit']), EDITS)}")
    return given


def _name_a_condition(given: Any) -> Any:
    if given is None or given in ({}, {"edit": None}):
        return {}
    if isinstance(given, list):
        return {"edit": "several", "edits": given}
    return given if isinstance(given, dict) and given.get("edit") == "several" else _name_an_edit(given)


def _tag(given: Any) -> str:
    return f"<{given.get('edit') if isinstance(given, dict) else given.edit}>"


_Single = (
    Annotated[AblateTopSpec, Tag("<ablate_top>")]
    | Annotated[AblateSpec, Tag("<ablate>")]
    | Annotated[SwapSpec, Tag("<swap>")]
    | Annotated[ComponentSpec, Tag("<component>")]
    | Annotated[RedirectSpec, Tag("<redirect>")]
    | Annotated[MatchedRandomSpec, Tag("<matched_random>")]
    | Annotated[RandomWordsSpec, Tag("<random_words>")]
    | Annotated[SteerSpec, Tag("<steer>")]
    | Annotated[PatchSpec, Tag("<patch>")]
)


class SeveralSpec(Section):
    """Edits that apply in order at each layer. A spec writes them as a bare list."""

    edit: Literal["several"]
    edit: list[Annotated[_Single, Discriminator(_tag), BeforeValidator(_name_an_edit)]] = Field(min_length=1)
    """In order."""

    def resolve(self, setting: Resolver) -> Edit:
        return edit.Several(tuple(part.resolve(setting) for part in self.edits))


Condition = Annotated[
    Annotated[CleanSpec, Tag("<None>")] | Annotated[SeveralSpec, Tag("<several>")] | _Single,
    Discriminator(_tag),
    AlsoWritten(_name_a_condition, forms=("array", "null")),
]


def parts_of(condition: Condition) -> Sequence[Any]:
    return condition.edits if isinstance(condition, SeveralSpec) else [condition] if condition.edit else []


def seeds_of(condition: Condition) -> list[int] | None:
    """A control's seeds. Any other condition has none, and its one trial is stored under seed 0."""
    return next((part.seeds for part in parts_of(condition) if isinstance(part, ControlSpec)), None)


def lineage(name: str, conditions: Mapping[str, Condition], above: tuple[str, ...] = ()) -> Iterator[str]:
    """The condition, and all that it derives from."""
    if name in above:
        raise InputError(f"'of' goes in a circle: {' -> '.join([*above, name])}.")
    yield name
    for part in parts_of(conditions[name]):
        if isinstance(part, DerivedSpec):
            if part.of not in conditions:
                raise InputError(f"{quote(part.of)} is not a condition. {suggest(part.of, conditions)}")
            yield from lineage(part.of, conditions, (*above, name))


def placed_edits(name: str, conditions: Mapping[str, Condition]) -> list[PlacedSpec]:
    """Those that decide where a condition acts."""
    parts = (part for each in lineage(name, conditions) for part in parts_of(conditions[each]))
    return [part for part in parts if isinstance(part, PlacedSpec)]


def sweep_of(name: str, conditions: Mapping[str, Condition]) -> Sweep | None:
    return next((each.layers for each in placed_edits(name, conditions) if isinstance(each.layers, Sweep)), None)


def check_condition(name: str, conditions: Mapping[str, Condition]) -> None:
    with about(f"conditions.{name}.of"):
        placed, parts = placed_edits(name, conditions), parts_of(conditions[name])
        for part in parts:
            if not isinstance(part, DerivedSpec):
                continue
            treatment = conditions[part.of]
            if not treatment.edit or seeds_of(treatment):
                raise InputError(
                    f"{quote(part.of)} is clean or a control, so it has no edit to match. Name a treatment."
                )
            if wanted := part.accepts(treatment):
                raise InputError(f"{quote(part.of)} won't do for {part.edit}, which needs {wanted}.")  # type: ignore[attr-defined]
    if len({tuple(part.seeds) for part in parts if isinstance(part, ControlSpec)}) > 1:
        raise InputError(f"conditions.{name}: its controls have different 'seeds'. Give them the same.")
    if len({repr(each.layers) for each in placed if isinstance(each.layers, Sweep)}) > 1:
        raise InputError(f"conditions.{name}: its edits sweep different windows. Give them the same.")
