"""Reads a file of items in the format that its suffix names, and refuses one that is too large."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.parquet as pq

from ....schemas.errors import InputError, about, first_line, quote
from ....schemas.loading.documents import read_text
from ....schemas.spec.items_spec import ItemsSpec
from ..row_blocks import JsonBlock, ParquetBlock, SourceBlock
from .delimited import delimited_rows
from .json_files import json_rows, numbered_lines

TYPED_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")
SEPARATORS = {".csv": ",", ".tsv": "\t"}
MOST_BYTES = 500_000_000
"""The limit on a file that is read whole. As items it takes several times its size in memory."""

_SUFFIXES_BY_KEY = {"columns": (*SEPARATORS, ".xlsx"), "sheet": (".xlsx",), "under": (".json",)}


def read_blocks(
    path: Path, source: str, to_the_end: bool = True, spec: ItemsSpec | None = None
) -> Iterator[SourceBlock]:
    """Return the rows of a file, in blocks that are not empty.

    `source` is the file's name for messages. Without `to_the_end`, a Parquet file may be of any size.
    `spec` gives the `columns`, `sheet` and `under` that say where the items are in the file.
    """
    suffix, spec = path.suffix.lower(), spec or ItemsSpec.model_construct()
    if suffix not in (*TYPED_SUFFIXES, *SEPARATORS, ".xlsx", ".txt"):
        raise InputError(
            f"{source}: items are read from CSV (.csv), TSV (.tsv), JSON Lines (.jsonl), JSON (.json), "
            "Parquet (.parquet), Excel (.xlsx) or text (.txt). Save it as one of those; from a spreadsheet, as .xlsx."
        )
    for key, suffixes in _SUFFIXES_BY_KEY.items():
        if getattr(spec, key) and suffix not in suffixes:
            raise InputError(f"{source}: {key!r} is only for {' or '.join(suffixes)} files. Remove it.")
    if suffix == ".parquet":
        return filter(len, _parquet_blocks(path, source, to_the_end))
    _check_size(path.stat().st_size if path.is_file() else 0, source)
    rows = _sheet_rows(path, source, spec) if suffix == ".xlsx" else _text_rows(path, source, spec)
    return filter(len, [JsonBlock(source, list(rows), list(rows.values()))])


def _check_size(size: int, source: str) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{source} holds {size / 1e6:,.0f} MB, and the limit for a file of items is {MOST_BYTES / 1e6:,.0f} MB. "
            "Keep only the rows and columns that you need, or read it as Parquet with a 'limit'."
        )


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


def _sheet_rows(path: Path, source: str, spec: ItemsSpec) -> dict[str, dict[str, Any]]:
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
        return workbook_rows(content, spec.sheet, spec.columns)


def _text_rows(path: Path, source: str, spec: ItemsSpec) -> dict[str, dict[str, Any]]:
    text, suffix = read_text(path), path.suffix.lower()
    with about(source):
        if "\0" in text:
            raise InputError("it has NUL bytes, as UTF-16 and binary files do. Save it as UTF-8.")
        if suffix in SEPARATORS:
            return delimited_rows(text, SEPARATORS[suffix], spec.columns)
        if suffix == ".txt":
            return {place: {"text": line} for place, line in numbered_lines(text)}
        return json_rows(text, suffix, spec.under)
