"""Items: the chosen rows of a file, a data set or a set of ours, each with an id."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa

from ..schemas.errors import InputError, NoItemsYet, about, quote
from ..schemas.runtime.trials import Key
from ..schemas.spec.items_spec import GENERATED, ItemsSpec, repository_of
from .options import with_options
from .row_sql.derive import Derive
from .row_sql.where import Where
from .sources.bundled_sets import bundled_block, generated_block
from .sources.hub import HubSplit
from .sources.row_blocks import Block, FileHints, ParquetBlock, SourceBlock, read_blocks, renamed
from .templates import ItemFields
from .templates import field_text as field_text

Select = Callable[[str], pa.Table]
"""Runs a query over the store."""


@dataclass(frozen=True)
class Item:
    id: str
    fields: dict[str, Any]
    cluster: str | None = None
    """Intervals resample the items of one cluster together."""

    def row(self, dropped: str | None = None) -> dict[str, Any]:
        """For the `items` table."""
        return {"item": self.id, "fields": json.dumps(self.fields, ensure_ascii=False), "dropped": dropped}


def pin(spec: ItemsSpec, earlier: Mapping[str, Any] | None) -> ItemsSpec:
    """A data set's spec with its commit, config and split filled in.

    `earlier` is the dump of the spec that the job last ran with. It keeps that commit, where the spec leaves it open.
    """
    if not spec.dataset:
        return spec
    repository, revision = repository_of(spec.dataset), spec.revision
    if not revision and earlier and repository_of(earlier.get("dataset") or "").lower() == repository.lower():
        revision = earlier.get("revision")
    found = HubSplit(repository, revision, spec.config, spec.split)
    return spec.model_copy(update={"revision": found.commit, "config": found.config, "split": found.split})


def read_items(spec: ItemsSpec, select: Select | None = None) -> list[Item]:
    items: dict[str, Item] = {}
    places: dict[str, str] = {}
    for number, block, index in islice(_chosen(spec, select), spec.limit):
        with about(block.place(index)):
            item = _item(block.row(index), block.names, number, spec)
            if item.id in items:
                place = places[item.id].removeprefix(f"{block.source}: ")
                raise InputError(f"the id {quote(item.id)} is repeated from {place}. Name more fields in 'id'.")
        items[item.id], places[item.id] = item, block.place(index)
    return list(items.values())


def _chosen(spec: ItemsSpec, select: Select | None) -> Iterator[tuple[int, Block, int]]:
    """After `where` and `offset`: each row's number in the source, its block, and its index there."""
    derive, where = Derive(spec.derive), Where(spec.where) if spec.where else None
    name, blocks = _source(spec, select)
    total = matched = 0
    for block in (derive.extended(renamed(read, spec.rename)) for read in blocks):
        for index in where.chosen(block) if where else range(len(block)):
            matched += 1
            if matched > spec.offset:
                yield total + index, block, index
        total += len(block)
    if matched <= spec.offset:
        left = f"where {quote(spec.where)} leaves {matched} of its {total}" if where else f"it has {total}"
        raise InputError(f"{name}: {left} items" + (f", and offset is {spec.offset}." if matched else "."))


def _source(spec: ItemsSpec, select: Select | None) -> tuple[str, Iterable[SourceBlock]]:
    """Its name for messages, and its rows."""
    read = partial(read_blocks, to_the_end=spec.limit is None, hints=FileHints(spec.columns, spec.sheet, spec.under))
    if spec.dataset:
        files = HubSplit(repository_of(spec.dataset), spec.revision, spec.config, spec.split).files()
        return repr(spec.dataset), (block for path, name in files for block in read(path, name))
    if spec.query:
        return "the query", [_selected(spec.query, select)]
    if spec.path:
        return repr(str(spec.path)), read(spec.path, repr(str(spec.path)))
    if spec.generator:
        return repr(spec.generator), [generated_block(spec.generator, spec.count or GENERATED, spec.seed or 0)]
    return repr(spec.bundled), [bundled_block(str(spec.bundled))]


def _selected(query: str, select: Select | None) -> SourceBlock:
    if not select:
        raise InputError("a 'query' can give only a job's own items. Save its rows as a file, and name that.")
    with about("query"):
        rows = select(query)
        if repeated := [name for name in rows.column_names if rows.column_names.count(name) > 1]:
            raise InputError(f"two columns are named {quote(repeated[0])}. Rename one with AS.")
        if not rows.num_rows:
            raise NoItemsYet("it finds no row. Check the job's name, and that the job has run in this store.")
    return ParquetBlock("the query", 0, rows.combine_chunks().to_batches()[0])


def _item(row: dict[str, Any], source_names: list[str], number: int, spec: ItemsSpec) -> Item:
    with about("options"):
        fields = ItemFields(with_options(row, spec.options) if spec.options else row, source_names)
    # A query's rows may come in any order, so they keep the key that they were stored under.
    id_fields = spec.id or [name for name in Key._fields if spec.query and name in fields]
    name = "/".join(field_text(fields, each) for each in id_fields) if id_fields else str(number)
    with about("cluster"):
        item = Item(name, fields, field_text(fields, spec.cluster) if spec.cluster else None)
    try:
        item.row()["fields"].encode()
    except UnicodeEncodeError as error:
        raise InputError(f"it has half of a surrogate pair, {quote(error.object[error.start])}.") from None
    return item
