"""A spec's conditions. Each is clean, one edit or a list of edits, and may be `of` another."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag

from ..edits import EDIT_SPECS
from ..edits.interface.edit import Several
from ..edits.interface.edit_spec import EditSpec, PlacedSpec, Resolver
from ..errors import InputError, about, quote, suggest
from ..fields.field_types import AlsoWritten
from ..fields.layers import Sweep

EDITS = tuple(EDIT_SPECS)

if TYPE_CHECKING:
    _Single = EditSpec
else:
    _Single = reduce(or_, (Annotated[spec, Tag(f"<{name}>")] for name, spec in EDIT_SPECS.items()))


def _name_an_edit(given: Any) -> Any:
    if callable(given):
        return {"edit": "python", "function": given}
    if not isinstance(given, dict | EditSpec):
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


class CleanSpec(EditSpec):
    """No edit."""

    in_brief = "no edit"

    edit: None = None

    @property
    def parts(self) -> Sequence[EditSpec]:
        return []

    def resolve(self, resolver: Resolver) -> None:
        return None


class SeveralSpec(EditSpec):
    """Edits that apply in order at each layer. A spec writes them as a bare list."""

    edit: Literal["several"]
    edits: list[Annotated[_Single, Discriminator(_tag), BeforeValidator(_name_an_edit)]] = Field(min_length=1)
    """In order."""

    @property
    def parts(self) -> Sequence[EditSpec]:
        return self.edits

    def resolve(self, resolver: Resolver) -> Several:
        return Several(tuple(filter(None, (part.resolve(resolver) for part in self.edits))))


Condition = Annotated[
    Annotated[CleanSpec, Tag("<None>")] | Annotated[SeveralSpec, Tag("<several>")] | _Single,
    Discriminator(_tag),
    AlsoWritten(_name_a_condition, forms=("array", "null")),
]


def seeds_of(condition: Condition) -> list[int] | None:
    """Return a control's seeds. Any other condition has none, and its one trial is stored under seed 0."""
    return next(filter(None, (part.control_seeds for part in condition.parts)), None)


def lineage(name: str, conditions: Mapping[str, Condition], above: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the condition's name, and those of all conditions that it is `of`, directly or not."""
    if name in above:
        raise InputError(f"'of' goes in a circle: {' -> '.join([*above, name])}.")
    yield name
    for treatment in (part.treatment for part in conditions[name].parts if part.treatment is not None):
        if treatment not in conditions:
            raise InputError(f"{quote(treatment)} is not a condition. {suggest(treatment, conditions)}")
        yield from lineage(treatment, conditions, (*above, name))


def placed_edits(name: str, conditions: Mapping[str, Condition]) -> list[PlacedSpec]:
    """Return the edits whose layers and positions decide where a condition acts."""
    return [part.placed for source in lineage(name, conditions) for part in conditions[source].parts if part.placed]


def sweep_of(name: str, conditions: Mapping[str, Condition]) -> Sweep | None:
    """Return the sweep of windows that a condition makes or follows, if any."""
    return next((edit.layers for edit in placed_edits(name, conditions) if isinstance(edit.layers, Sweep)), None)


def check_condition(name: str, conditions: Mapping[str, Condition]) -> None:
    """Refuse a condition whose `of` won't do, or whose edits disagree on their seeds or windows."""
    with about(f"conditions.{name}.of"):
        placed, parts = placed_edits(name, conditions), conditions[name].parts
        for part, of in ((part, part.treatment) for part in parts if part.treatment):
            if not conditions[of].edit or seeds_of(conditions[of]):
                raise InputError(f"{quote(of)} is clean or a control, so it has no edit to match. Name a treatment.")
            if wanted := part.required_treatment(conditions[of]):
                raise InputError(f"{quote(of)} won't do for {part.edit}, which needs {wanted}.")
    if len({tuple(part.control_seeds) for part in parts if part.control_seeds}) > 1:
        raise InputError(f"conditions.{name}: its controls have different 'seeds'. Give them the same.")
    if len({repr(edit.layers) for edit in placed if isinstance(edit.layers, Sweep)}) > 1:
        raise InputError(f"conditions.{name}: its edits sweep different windows. Give them the same.")
