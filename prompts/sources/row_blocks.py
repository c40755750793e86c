"""The rows of a file of items, in blocks: by column for `where`, and by row for an item."""

import datetime
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.parquet as pq

from ...schemas.errors import InputError, about, first_line, quote, suggest
from ...schemas.fields.field_paths import field_name, value_at
from ...schemas.loading.documents import parse_json, read_text
from .delimited import delimited_rows

TYPED_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")
SEPARATORS = {".csv": ",", ".tsv": "\t"}
MOST_BYTES = 500_000_000
"""Of a file that is read whole. As items it takes several times that in memory."""


@dataclass(frozen=True)
class JsonBlock:
    """A whole file, since a field's name and type are known only from all of its rows."""

    source: str
    places: list[str]
    rows: list[dict[str, Any]]

    @classmethod
    def of(cls, source: str, rows: list[dict[str, Any]]) -> "JsonBlock":
        """For rows that come from no file."""
        return cls(source, [f"item {number}" for number in range(len(rows))], rows)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row))

    def renamed(self, rename: Mapping[str, str]) -> "JsonBlock":
        rows = [{rename.get(name, name): value for name, value in row.items()} for row in self.rows]
        return JsonBlock(self.source, self.places, rows)

    def place(self, index: int) -> str:
        return f"{self.source}: {self.places[index]}"

    def row(self, index: int) -> dict[str, Any]:
        return _as_json(self.rows[index])

    def column(self, name: str) -> pa.Array:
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
    source: str
    first: int
    batch: pa.RecordBatch

    def __len__(self) -> int:
        return self.batch.num_rows

    @property
    def names(self) -> list[str]:
        return self.batch.schema.names

    def renamed(self, rename: Mapping[str, str]) -> "ParquetBlock":
        batch = self.batch.rename_columns([rename.get(name, name) for name in self.names])
        return ParquetBlock(self.source, self.first, batch)

    def place(self, index: int) -> str:
        return f"{self.source}: row {self.first + index}"

    def row(self, index: int) -> dict[str, Any]:
        row = {}
        for name, column in zip(self.names, self.batch.columns, strict=True):
            try:
                row[name] = _as_json(column[index].as_py())
            except (ValueError, OverflowError):  # Python's times end at microseconds and at the year 9999.
                raise InputError(f"the field {quote(name)} ({column.type}) can't be read. Store it as text.") from None
        return row

    def column(self, name: str) -> pa.Array:
        column = self.batch[name]
        if pa.types.is_floating(column.type):  # To DuckDB a NaN is greater than every number, and not a gap.
            return pa.array(_as_json(column.to_pylist()), column.type)
        return column


@dataclass(frozen=True)
class ExtendedBlock:
    """A block, and more fields for each of its rows."""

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
        return self.base.place(index)

    def row(self, index: int) -> dict[str, Any]:
        return self.base.row(index) | self.added.row(index)

    def column(self, name: str) -> pa.Array:
        return (self.added if name in self.added.names else self.base).column(name)


SourceBlock = JsonBlock | ParquetBlock
Block = SourceBlock | ExtendedBlock


class FileHints(NamedTuple):
    """What a spec says of where the items are in their file."""

    columns: Sequence[str] = ()
    sheet: str | None = None
    under: str | None = None


_HINT_SUFFIXES = {"columns": (*SEPARATORS, ".xlsx"), "sheet": (".xlsx",), "under": (".json",)}


def read_blocks(
    path: Path, source: str, to_the_end: bool = True, hints: FileHints | None = None
) -> Iterator[SourceBlock]:
    """`source` is the file's name for messages. No block is empty."""
    suffix, hints = path.suffix.lower(), hints or FileHints()
    if suffix not in (*TYPED_SUFFIXES, *SEPARATORS, ".xlsx", ".txt"):
        raise InputError(
            f"{source}: items are read from CSV (.csv), TSV (.tsv), JSON Lines (.jsonl), JSON (.json), "
            "Parquet (.parquet), Excel (.xlsx) or text (.txt). Save it as one of those; from a spreadsheet, as .xlsx."
        )
    for key, suffixes in _HINT_SUFFIXES.items():
        if getattr(hints, key) and suffix not in suffixes:
            raise InputError(f"{source}: {key!r} is only for {' or '.join(suffixes)} files. Remove it.")
    if suffix == ".parquet":
        return filter(len, _parquet_blocks(path, source, to_the_end))
    _check_size(path.stat().st_size if path.is_file() else 0, source)
    rows = _sheet_rows(path, source, hints) if suffix == ".xlsx" else _text_rows(path, source, hints)
    return filter(len, [JsonBlock(source, list(rows), list(rows.values()))])


def renamed(block: SourceBlock, rename: Mapping[str, str]) -> Block:
    with about("rename"):
        found = {field_name(old, block.names): new for old, new in rename.items()}
        if len(found) < len(rename):
            raise InputError("two of its old names differ only in case, and name one field. Remove one.")
        _check_rename(found, block.names)
    return block.renamed(found) if found else block


def _check_size(size: int, source: str) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{source} holds {size / 1e6:,.0f} MB, and the limit for a file of items is {MOST_BYTES / 1e6:,.0f} MB. "
            "Keep only the rows and columns that you need, or read it as Parquet with a 'limit'."
        )


def _check_rename(rename: Mapping[str, str], names: list[str]) -> None:
    for old, new in rename.items():
        if old not in names:
            hint = " The old name comes first." if new in names else ""
            raise InputError(f"there is no field {quote(old)}. {suggest(old, names)}{hint}")
        if new in names and new not in rename:
            raise InputError(f"{quote(old)} can't become {quote(new)}, which is a field already. Rename that one too.")


def _parquet_blocks(path: Path, source: str, to_the_end: bool) -> Iterator[ParquetBlock]:
    try:
        # Without a buffer, a whole row group is read at once, and that may be the whole file.
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            if to_the_end:
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                _check_size(sum(group.total_byte_size for group in groups), source)
            names, first = file.schema_arrow.names, 0
            if repeated := [name for name in names if names.count(name) > 1]:
                raise InputError(f"{source}: two columns are named {quote(repeated[0])}. Save it with one.")
            for batch in file.iter_batches(batch_size=8192):
                yield ParquetBlock(source, first, batch)
                first += batch.num_rows
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"can't read {source} as Parquet: {first_line(error)[:200]}") from None


def _sheet_rows(path: Path, source: str, hints: FileHints) -> dict[str, dict[str, Any]]:
    from .workbook import unpacked_size, workbook_rows  # openpyxl is slow to import, and few jobs need it.

    try:
        content = path.read_bytes()
        _check_size(unpacked_size(content), source)
    except OSError as error:
        raise InputError(f"can't read {source}: {error.strerror}.") from None
    except BadZipFile:
        raise InputError(
            f"{source} is not a whole .xlsx workbook: it is cut short, has a password, or is another kind of file "
            "under that name. Save it again as .xlsx, without a password."
        ) from None
    with about(source):
        return workbook_rows(content, hints.sheet, hints.columns)


def _text_rows(path: Path, source: str, hints: FileHints) -> dict[str, dict[str, Any]]:
    text, suffix = read_text(path), path.suffix.lower()
    with about(source):
        if "\0" in text:
            raise InputError("it has NUL bytes, as UTF-16 and binary files do. Save it as UTF-8.")
        if suffix in SEPARATORS:
            return delimited_rows(text, SEPARATORS[suffix], hints.columns)
        if suffix == ".txt":
            return {place: {"text": line} for place, line in _lines(text)}
        return _json_rows(text, suffix, hints.under)


def _lines(text: str) -> Iterator[tuple[str, str]]:
    # Not `splitlines`, which also splits at characters that JSON allows inside a string.
    return ((f"line {number}", line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _json_rows(text: str, suffix: str, under: str | None) -> dict[str, dict[str, Any]]:
    try:
        rows = _json_list(text, under) if suffix == ".json" else _json_lines(text)
    except InputError as error:
        hint = " A .json file holds one list of items, and a .jsonl file one item a line."
        raise InputError(f"{error}{hint if 'not valid JSON' in str(error) else ''}") from None
    for place, row in rows.items():
        if not isinstance(row, str | dict):
            raise InputError(f"{place}: an item is an object or a string, not {quote(row)}.")
    return {place: {"text": row} if isinstance(row, str) else row for place, row in rows.items()}


def _json_lines(text: str) -> dict[str, Any]:
    rows = {}
    for place, line in _lines(text):
        with about(place):
            rows[place] = parse_json(line)
    return rows


def _json_list(text: str, under: str | None) -> dict[str, Any]:
    parsed = parse_json(text)
    if under:
        with about("under"):
            if not isinstance(parsed, dict):
                raise InputError("the file holds no object. Remove 'under'.")
            if not isinstance(parsed := value_at(parsed, under), list):
                raise InputError(f"{quote(under)} holds {quote(parsed)}, not a list of items. Name the list.")
    elif isinstance(parsed, dict):
        parsed = parsed["items"] if isinstance(parsed.get("items"), list) else _only_list(parsed)
    if not isinstance(parsed, list):
        raise InputError("it must hold a list of items, or an object with such a list. Name a deeper one with 'under'.")
    return {f"item {number}": row for number, row in enumerate(parsed)}


def _only_list(parsed: dict[str, Any]) -> list[Any] | None:
    """An object's list of items. Lists of keywords or the like may stand beside one of objects."""
    lists = {name: value for name, value in parsed.items() if isinstance(value, list) and value}
    lists = {name: value for name, value in lists.items() if any(isinstance(row, dict) for row in value)} or lists
    if len(lists) > 1:
        raise InputError(
            f"it has several lists, so say with 'under' which is the list of items. {suggest('', lists)} "
            "If they are a table's columns, save it with one object for each row."
        )
    return next(iter(lists.values()), None)


def _as_json(value: Any) -> Any:
    """What has no text of its own becomes null, which a template refuses: a column of images is no bar to the rest."""
    match value:
        case dict():
            return {name: _as_json(each) for name, each in value.items()}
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
