"""Blocks of rows, in which a source hands over its items. SQL reads a block by column, and an item reads one row."""

import datetime
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import pyarrow as pa

from ...schemas.errors import InputError, about, first_line, quote, suggest
from ...schemas.fields.field_paths import field_name


@dataclass(frozen=True)
class JsonBlock:
    """Rows held as dictionaries. A file is one block, as a field's name and type are known only from all rows."""

    source: str
    places: list[str]
    rows: list[dict[str, Any]]

    @classmethod
    def of(cls, source: str, rows: list[dict[str, Any]]) -> "JsonBlock":
        """Return a block of rows that come from no file, and so are placed by their number."""
        return cls(source, [f"item {number}" for number in range(len(rows))], rows)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row))

    def renamed(self, rename: Mapping[str, str]) -> "JsonBlock":
        """Return the block with its fields under new names."""
        rows = [{rename.get(name, name): value for name, value in row.items()} for row in self.rows]
        return JsonBlock(self.source, self.places, rows)

    def place(self, index: int) -> str:
        """Return where a row is, for messages."""
        return f"{self.source}: {self.places[index]}"

    def row(self, index: int) -> dict[str, Any]:
        """Return a row's fields as JSON values."""
        return _as_json(self.rows[index])

    def column(self, name: str) -> pa.Array:
        """Return one field of all rows, for SQL."""
        values = [_as_json(row.get(name)) for row in self.rows]
        # Arrow would take true for 1.0, and a guess at whether "3" is 3 would lose rows without a word.
        kinds: dict[type, str] = {}
        for place, value in zip(self.places, values, strict=True):
            if value is not None and (kind := float if type(value) is int else type(value)) not in kinds:
                kinds[kind] = f"{quote(value)} at {place}"
        try:
            if len(kinds) < 2:
                return pa.array(values)
            clash = " and ".join(list(kinds.values())[:2])
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            clash = first_line(error)[:120]
        raise InputError(f"the field {quote(name)} fits no one SQL type ({clash}). Give it one type in {self.source}.")


@dataclass(frozen=True)
class ParquetBlock:
    """Rows held as an Arrow batch. `first` is the number of its first row in the file."""

    source: str
    first: int
    batch: pa.RecordBatch

    def __len__(self) -> int:
        return self.batch.num_rows

    @property
    def names(self) -> list[str]:
        return self.batch.schema.names

    def renamed(self, rename: Mapping[str, str]) -> "ParquetBlock":
        """Return the block with its fields under new names."""
        return replace(self, batch=self.batch.rename_columns([rename.get(name, name) for name in self.names]))

    def place(self, index: int) -> str:
        """Return where a row is, for messages."""
        return f"{self.source}: row {self.first + index}"

    def row(self, index: int) -> dict[str, Any]:
        """Return a row's fields as JSON values."""
        row = {}
        for name, column in zip(self.names, self.batch.columns, strict=True):
            try:
                row[name] = _as_json(column[index].as_py())
            except (ValueError, OverflowError):  # Python's times end at microseconds and at the year 9999.
                raise InputError(f"the field {quote(name)} ({column.type}) can't be read. Store it as text.") from None
        return row

    def column(self, name: str) -> pa.Array:
        """Return one field of all rows, for SQL."""
        column = self.batch[name]
        if pa.types.is_floating(column.type):  # To DuckDB a NaN is greater than every number, and not a gap.
            return pa.array(_as_json(column.to_pylist()), column.type)
        return column


@dataclass(frozen=True)
class ExtendedBlock:
    """A block with the fields that `derive` adds to each of its rows."""

    base: "Block"
    added: JsonBlock

    def __len__(self) -> int:
        return len(self.base)

    @property
    def source(self) -> str:
        return self.base.source

    @cached_property
    def names(self) -> list[str]:
        return [*self.base.names, *self.added.names]

    def place(self, index: int) -> str:
        """Return where a row is, for messages."""
        return self.base.place(index)

    def row(self, index: int) -> dict[str, Any]:
        """Return a row's fields as JSON values."""
        return self.base.row(index) | self.added.row(index)

    def column(self, name: str) -> pa.Array:
        """Return one field of all rows, for SQL."""
        return (self.added if name in self.added.names else self.base).column(name)


SourceBlock = JsonBlock | ParquetBlock
Block = SourceBlock | ExtendedBlock


def renamed(block: SourceBlock, rename: Mapping[str, str]) -> Block:
    """Return the block under a spec's `rename`, refusing an old name that it lacks or a new one that it has."""
    names = block.names
    with about("rename"):
        found = {field_name(old, names): new for old, new in rename.items()}
        if len(found) < len(rename):
            raise InputError("two of its old names differ only in case, and name one field. Remove one.")
        for old, new in found.items():
            if old not in names:
                hint = " The old name comes first." if new in names else ""
                raise InputError(f"there is no field {quote(old)}. {suggest(old, names)}{hint}")
            if new in names and new not in found:
                remedy = "Rename that one too."
                raise InputError(f"{quote(old)} can't become {quote(new)}, which is a field already. {remedy}")
    return block.renamed(found) if found else block


def _as_json(value: Any) -> Any:
    """Return a value as JSON can hold it.

    Bytes and NaN become null, which a template refuses. So a column of images is no bar to using the others.
    """
    match value:
        case dict():
            return {name: _as_json(inner) for name, inner in value.items()}
        case list() | tuple():
            return list(map(_as_json, value))
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case bytes():
            return None
        case datetime.date() | datetime.time():
            return value.isoformat()
        case Decimal():
            return format(value, "f")
    return str(value)
