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
from ....schemas.fields.sql_trees import NO_EXTENSIONS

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
        """Where the row is, for messages."""
        return f"{self.unit} {self.line}"

    @property
    def width(self) -> int:
        """The number of cells, without the empty ones at the end with which a spreadsheet pads a row."""
        return max((index for index, cell in enumerate(self.cells, 1) if cell.strip()), default=0)


def delimited_rows(text: str, usual_separator: str, columns: Sequence[str] = ()) -> dict[str, dict[str, Any]]:
    """Return a file's rows by their place. `columns` names the columns of a file that has no header.

    A header's names are trimmed and in lower case, an empty cell is null, and any other stays as written.
    """
    found = _sniff(text)
    separator = found or usual_separator
    rows = list(_table_rows(text, separator))
    if len(rows) < (1 if columns else 2):
        return {}
    # Every row of a file with one column would pass for a title, but there no separator is found.
    titles = count_titles(rows) if found and not columns else 0
    if {cell[:1] for cell in rows[titles].cells[1:]} == {" "}:  # Typed as `a, b, c`.
        rows = list(_table_rows(text, separator, spaced=True))
    if len(rows) <= titles:
        return {}
    header, *body = [TableRow(0, list(columns)), *rows] if columns else rows[titles:]
    names = list(columns) or column_names(header)
    for row in body:
        if len(row.cells) < len(names) or row.width > len(names):
            namer = "'columns'" if columns else f"the header at {header.place}"
            raise InputError(
                f"{row.place} has {min(len(row.cells), max(row.width, len(names)))} cell(s), but "
                f"{namer} names {len(names)}, parted by {quote(separator)}. "
                f"Name every column, and remove any line that is not an item. {_QUOTING}"
            )
        refuse_a_header(row, header, given=bool(columns))
    table = [column_values([row.cells[index] for row in body]) for index in range(len(names))]
    return rows_by_place(body, names, table)


def rows_by_place(body: list[TableRow], names: list[str], table: list[list[Any]]) -> dict[str, dict[str, Any]]:
    """Return each row's fields by its place. `table` has the values of one column for each name."""
    return {row.place: dict(zip(names, values, strict=True)) for row, *values in zip(body, *table, strict=True)}


def count_titles(rows: Sequence[TableRow]) -> int:
    """Return how many rows stand above the header. A title fills only its first cell."""
    return next((index for index, row in enumerate(rows[: _MOST_TITLES + 1]) if row.width > 1), 0)


def refuse_a_header(row: TableRow, header: TableRow, given: bool) -> None:
    """Refuse a row that holds the columns' names. `given` says that those came from the spec's `columns`."""
    if given and [cell.strip().lower() for cell in row.cells[: row.width]] == list(map(str.lower, header.cells)):
        raise InputError(f"{row.place} is a header, but 'columns' is for a file without one. Remove either.")
    if row.cells == header.cells and header.width > 1:
        raise InputError(f"{row.place} repeats the header. Remove it.")


def _sniff(text: str) -> str | None:
    """Return the separator of the first line that heads a table of several columns."""
    lines = [line for line in text.split("\n") if line.strip()]
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=NO_EXTENSIONS | {"threads": 1}) as connection:
        path = Path(folder) / "items.csv"
        path.write_text("\n".join(lines), encoding="utf-8")
        for titles in range(min(_MOST_TITLES + 1, max(len(lines) - 1, 1))):
            # Lines are taken for titles only above a flawless table. A flaw is reported when its row is read.
            options = {"path": str(path), "titles": titles, "lenient": titles == 0}
            with suppress(duckdb.InvalidInputException):
                if found := connection.execute(_SNIFF, options).fetchone():
                    return found[0]
    return None


def _table_rows(text: str, separator: str, spaced: bool = False) -> Iterator[TableRow]:
    """Yield the rows that are not empty."""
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
    """Return a header's cells as the names of fields."""
    # pandas and R leave the first column, their row names, without a name.
    names = [cell.strip().lower() or f"column{index}" for index, cell in enumerate(header.cells[: header.width])]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{header.place}: two columns are named {quote(repeated)}, case aside. Rename one.")
    return names


def column_values(cells: list[str]) -> list[Any]:
    """Return a column as numbers if each would be written again as it is here, and else as text.

    Numbers serve `where` and trends. 007, 1.50 and 1,250 stay text.
    """
    if all(_NUMBER.fullmatch(cell) and json.dumps(json.loads(cell)) == cell for cell in cells if cell):
        return [json.loads(cell) if cell else None for cell in cells]
    return [cell or None for cell in cells]
