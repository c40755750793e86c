"""Turns the rows of a source into a job's items: renamed, extended, chosen, and each given an id."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ..schemas.errors import InputError, about, quote
from ..schemas.fields.templates import ItemFields, field_text
from ..schemas.spec.items_spec import ItemsSpec, OccurrencesSpec
from .occurrences import OccurrenceFinder
from .options import with_options
from .row_sql.derive import Derive
from .row_sql.where import Where
from .sources.item_source import ItemSource, Select, source_of
from .sources.row_blocks import Block, renamed


@dataclass(frozen=True)
class Item:
    """One question or passage: the fields that fill a format's templates, and an id that is unique in its job."""

    id: str
    fields: dict[str, Any]
    cluster: str | None = None
    """Intervals resample the items of one cluster together."""

    def row(self, dropped: str | None = None) -> dict[str, Any]:
        """Return the item's row in the `items` table. `dropped` names the filter that dropped it."""
        return {"item": self.id, "fields": json.dumps(self.fields, ensure_ascii=False), "dropped": dropped}


def pin(spec: ItemsSpec, earlier: Mapping[str, Any] | None) -> ItemsSpec:
    """Return the spec with all that could change between runs filled in, such as a data set's commit.

    `earlier` is the dump of the spec that the job last ran with. Its choices are kept where the spec leaves them open.
    """
    return source_of(spec).pinned(earlier or {})


def read_items(spec: ItemsSpec, select: Select | None = None) -> list[Item]:
    """Return the items that a spec chooses, in their source's order. A `query` is run by `select`."""
    whole_rows = _items_of_rows(spec, source_of(spec, select))
    return list(islice(_occurrences(whole_rows, spec.occurrences) if spec.occurrences else whole_rows, spec.limit))


def _items_of_rows(spec: ItemsSpec, source: ItemSource) -> Iterator[Item]:
    places: dict[str, str] = {}
    for number, block, index in _chosen(spec, source):
        with about(block.place(index)):
            item = _item(block.row(index), block.names, number, source)
            if item.id in places:
                place = places[item.id].removeprefix(f"{block.source}: ")
                raise InputError(f"the id {quote(item.id)} is repeated from {place}. Name more fields in 'id'.")
        places[item.id] = block.place(index)
        yield item


def _occurrences(passages: Iterable[Item], spec: OccurrencesSpec) -> Iterator[Item]:
    """Yield an item for each phrase in each passage. Those of one passage are a cluster, unless it has another."""
    finder, found = OccurrenceFinder(spec), False
    for passage in passages:
        with about(f"occurrences, in item {quote(passage.id)}"):
            cuts = list(finder.cut(passage.fields))
        yield from (Item(f"{passage.id}@{at}", fields, passage.cluster or passage.id) for at, fields in cuts)
        found |= bool(cuts)
        if cuts and finder.has_enough:
            return
    if not found:
        raise InputError(
            f"occurrences: none of {quote(spec.of)} follows any text in a {quote(spec.field)}. Case matters."
        )


def _chosen(spec: ItemsSpec, source: ItemSource) -> Iterator[tuple[int, Block, int]]:
    """Yield each row that `where` and `offset` leave: its number in the source, its block, and its index there."""
    derive, where = Derive(spec.derive), Where(spec.where) if spec.where else None
    total = matched = 0
    for block in (derive.extended(renamed(read, spec.rename)) for read in source.blocks()):
        for index in where.chosen(block) if where else range(len(block)):
            matched += 1
            if matched > spec.offset:
                yield total + index, block, index
        total += len(block)
    if matched <= spec.offset:
        left = f"where {quote(spec.where)} leaves {matched} of its {total}" if where else f"it has {total}"
        raise InputError(f"{source.name}: {left} items" + (f", and offset is {spec.offset}." if matched else "."))


def _item(row: dict[str, Any], source_names: list[str], number: int, source: ItemSource) -> Item:
    spec = source.spec
    with about("options"):
        fields = ItemFields(with_options(row, spec.options) if spec.options else row, source_names)
    id_fields = spec.id or [name for name in source.id_fields if name in fields]
    name = "/".join(field_text(fields, field) for field in id_fields) if id_fields else str(number)
    with about("cluster"):
        item = Item(name, fields, field_text(fields, spec.cluster) if spec.cluster else None)
    try:
        item.row()["fields"].encode()
    except UnicodeEncodeError as error:
        raise InputError(f"it has half of a surrogate pair, {quote(error.object[error.start])}.") from None
    return item
