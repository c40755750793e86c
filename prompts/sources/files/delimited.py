"""The rows of a CSV or TSV file, as people and spreadsheets save them.

DuckDB finds the separator and the header. Its reader would pass over rows that don't fit them without a word, so `csv`
reads the rows, and each one below the header is an item, or empty, or an error with its line.
"""

import csv
import io
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from ....schemas.errors import InputError, quote

_MOST_TITLES = 5
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
_QUOTING = 'Put a cell that holds a separator, a quote or a line break in "double quotes", and double its own quotes.'
_SNIFF = """
    SELECT Delimiter FROM sniff_csv($path, skip = $titles, ignore_errors = $lenient, header = true, all_varchar = true,
                                    quote = '"', escape = '"', comment = '')
    WHERE len(Columns) > 1
"""


class TableRow(NamedTuple):
    """A row of a table, as text."""

    line: int
    cells: list[str]
    unit: str = "line"

    @property
    def place(self) -> str:
        """Where it is, for messages."""
        return f"{self.unit} {self.line}"

    @property
    def width(self) -> int:
        """Without the empty cells at its end, with which a spreadsheet pads a row."""
        return max((index for index, cell in enumerate(self.cells, 1) if cell.strip()), default=0)


def delimited_rows(text: str, usual_separator: str, columns: Sequence[str] = ()) -> dict[str, dict[str, Any]]:
    """A file's rows by their place. `columns` names the columns of a file that has no header.

    A header's names are trimmed and in lower case, an empty cell is null, and any other stays as written.
    """
    found = _sniff(text)
    separator = found or usual_separator
    records = list(_records(text, separator))
    if len(records) < (1 if columns else 2):
        return {}
    # Every row of a file with one column would pass for a title, but there no separator is found.
    titles = count_titles(records) if found and not columns else 0
    if {cell[:1] for cell in records[titles].cells[1:]} == {" "}:  # Typed as `a, b, c`.
        records = list(_records(text, separator, spaced=True))
    if len(records) <= titles:
        return {}
    header, *body = [TableRow(0, list(columns)), *records] if columns else records[titles:]
    names = list(columns) or column_names(header)
    for record in body:
        if len(record.cells) < len(names) or record.width > len(names):
            namer = "'columns'" if columns else f"the header at {header.place}"
            raise InputError(
                f"{record.place} has {min(len(record.cells), max(record.width, len(names)))} cell(s), but "
                f"{namer} names {len(names)}, parted by {quote(separator)}. "
                f"Name every column, and remove any line that is not an item. {_QUOTING}"
            )
        refuse_a_header(record, header, given=bool(columns))
    table = [column_values([record.cells[index] for record in body]) for index in range(len(names))]
    rows = (dict(zip(names, values, strict=True)) for values in zip(*table, strict=True))
    return {record.place: row for record, row in zip(body, rows, strict=True)}


def count_titles(records: Sequence[TableRow]) -> int:
    """How many rows stand above the header. A title fills only its first cell."""
    return next((index for index, record in enumerate(records[: _MOST_TITLES + 1]) if record.width > 1), 0)


def refuse_a_header(record: TableRow, header: TableRow, given: bool) -> None:
    """Refuse a row that holds the columns' names. `given` says that those came from the spec's `columns`."""
    if given and [cell.strip().lower() for cell in record.cells[: record.width]] == list(map(str.lower, header.cells)):
        raise InputError(f"{record.place} is a header, but 'columns' is for a file without one. Remove either.")
    if record.cells == header.cells and header.width > 1:
        raise InputError(f"{record.place} repeats the header. Remove it.")


def _sniff(text: str) -> str | None:
    """The separator, at the first line that heads a table of several columns."""
    lines = [line for line in text.split("\n") if line.strip()]
    config: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=config) as connection:
        path = Path(folder) / "items.csv"
        path.write_text("\n".join(lines), encoding="utf-8")
        for titles in range(min(_MOST_TITLES + 1, max(len(lines) - 1, 1))):
            # Lines are taken for titles only above a flawless table. A flaw is reported when its row is read.
            options = {"path": str(path), "titles": titles, "lenient": titles == 0}
            with suppress(duckdb.InvalidInputException):
                if found := connection.execute(_SNIFF, options).fetchone():
                    return found[0]
    return None


def _records(text: str, separator: str, spaced: bool = False) -> Iterator[TableRow]:
    """Those that are not empty."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader, line = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=spaced, strict=True), 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield TableRow(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: a quote is out of place or not closed ({error}). {_QUOTING}") from None


def column_names(header: TableRow) -> list[str]:
    """A header's cells as the names of fields."""
    # pandas and R leave the first column, their row names, without a name.
    names = [cell.strip().lower() or f"column{index}" for index, cell in enumerate(header.cells[: header.width])]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{header.place}: two columns are named {quote(repeated)}, case aside. Rename one.")
    return names


def column_values(cells: list[str]) -> list[Any]:
    """Numbers, for `where` and trends, if each would be written again as it is here: so not 007, 1.50 or 1,250."""
    if all(_NUMBER.fullmatch(cell) and json.dumps(json.loads(cell)) == cell for cell in cells if cell):
        return [json.loads(cell) if cell else None for cell in cells]
    return [cell or None for cell in cells]
