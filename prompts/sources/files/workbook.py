"""The rows of one sheet of an Excel workbook (.xlsx), laid out as those of a CSV file are."""

import datetime
import io
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any
from zipfile import ZipFile

import openpyxl
from openpyxl.utils.escape import unescape

from ....schemas.errors import InputError, about, first_line, quote, suggest
from .delimited import TableRow, column_names, column_values, count_titles, refuse_a_header, rows_by_place

Cells = dict[int, dict[int, Any]]
"""The values that a sheet holds, by row and then by column, both from 1."""


def unpacked_size(content: bytes) -> int:
    """Return the size in bytes of what a workbook's zip archive holds."""
    with ZipFile(io.BytesIO(content)) as archive:
        return sum(entry.file_size for entry in archive.infolist())


def workbook_rows(content: bytes, sheet: str | None, columns: Sequence[str] = ()) -> dict[str, dict[str, Any]]:
    """Return a sheet's rows by their place. `columns` names the columns of a sheet that has no header."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Of styles and extensions that saving the file would lose.
            # openpyxl gives either a cell's formula or its result.
            written = openpyxl.load_workbook(io.BytesIO(content))
            results = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            name = _choose_sheet(results, sheet)
            with about(f"sheet {quote(name)}"):
                cells = _cells(results[name], written[name], _never_calculated(content))
    except InputError:
        raise
    except Exception as error:  # A damaged file raises the errors of zip, of XML, or of any of openpyxl's classes.
        raise InputError(f"it can't be read as a workbook ({first_line(error)[:120]}). Save it again.") from None
    with about(f"sheet {quote(name)}"):
        return _table(cells, written[name].merged_cells.ranges, columns)


def _never_calculated(content: bytes) -> bool:
    """Return whether a program that can't calculate saved the workbook, with 0 for each formula.

    Such a program sets this flag, which openpyxl reads as always set.
    """
    with ZipFile(io.BytesIO(content)) as archive:
        return b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")


def _choose_sheet(book: Any, wanted: str | None) -> str:
    names = [sheet.title for sheet in book.worksheets]
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs state too small a size, and the rows beyond it would be lost.
    if wanted is not None:
        if wanted not in names:
            raise InputError(f"there is no sheet {quote(wanted)}. {suggest(wanted, names)}")
        return wanted
    visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    filled = [sheet.title for sheet in visible if any(value is not None for row in sheet.values for value in row)]
    if len(filled) > 1:
        raise InputError(f"it has several sheets, so give 'sheet'. {suggest('', filled)}")
    return (filled or names)[0]


def _cells(results: Any, written: Any, never_calculated: bool) -> Cells:
    cells: Cells = {}
    for cell in (cell for row in results.rows for cell in row if hasattr(cell, "coordinate")):
        no_result = cell.data_type == "n" and (cell.value is None or (never_calculated and cell.value == 0))
        if no_result and written[cell.coordinate].data_type == "f":
            raise InputError(
                f"cell {cell.coordinate} has a formula whose result is not stored. "
                "Recalculate and save the file in a spreadsheet program, or put the value in its place."
            )
        if cell.data_type == "e":
            raise InputError(f"cell {cell.coordinate} holds the error {cell.value}. Mend or empty it.")
        if (value := _value(cell.value, cell.number_format)) not in (None, ""):
            cells.setdefault(cell.row, {})[cell.column] = value
    return {row: values for row, values in cells.items() if any(str(value).strip() for value in values.values())}


def _value(stored: Any, number_format: str) -> Any:
    """Return a cell as it was typed: a spreadsheet stores 50% as 0.5, 007 as 7, and a day as its midnight."""
    match stored:
        case None | bool():
            return stored
        case str():
            return unescape(stored).replace("\r\n", "\n")
        case int() | float():
            if "%" in re.sub(r'"[^"]*"|\\.', "", number_format):
                return f"{stored * 100:.15g}%"
            number = float(f"{stored:.15g}") if isinstance(stored, float) else stored  # The digits that Excel keeps.
            number = int(number) if number == int(number) and abs(number) < 2**53 else number
            padded = isinstance(number, int) and re.fullmatch("00+", number_format)
            return str(number).zfill(len(number_format)) if padded else number
        case datetime.datetime() if stored.time() == datetime.time() and "h" not in number_format.lower():
            return stored.date().isoformat()
        case datetime.date() | datetime.time():
            return stored.isoformat()
    return str(stored)


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _table_rows(cells: Cells) -> Iterator[TableRow]:
    """Yield the rows as text, from the first column that holds anything."""
    first = min(min(values) for values in cells.values())
    for row, values in cells.items():
        yield TableRow(row, [_text(values.get(column)) for column in range(first, max(values) + 1)], "row")


def _table(cells: Cells, merged: Any, columns: Sequence[str]) -> dict[str, dict[str, Any]]:
    if not cells:
        return {}
    if not columns:
        cells = dict(list(cells.items())[count_titles(list(_table_rows(cells))) :])
    if inside := sorted(str(area) for area in merged if area.max_row >= min(cells) and area.min_row <= max(cells)):
        raise InputError(f"the cells {inside[0]} are merged. Unmerge them, and give each its value.")
    body = list(_table_rows(cells))
    header = TableRow(0, list(columns)) if columns else body.pop(0)
    names = list(columns) or column_names(header)
    for row in body:
        if row.width > len(names):
            raise InputError(
                f"{row.place} has {row.width} cells, but only {len(names)} columns have a name. "
                "Name every column, and remove any row that is not an item."
            )
        refuse_a_header(row, header, given=bool(columns))
    first = min(min(values) for values in cells.values())
    table = [_column([cells[row.line].get(first + index) for row in body]) for index in range(len(names))]
    return rows_by_place(body, names, table)


def _column(values: list[Any]) -> list[Any]:
    """Return a column in one type: as it is if all numbers or all truth values, and else as in a CSV file."""
    kinds = {type(value) for value in values if value is not None}
    return values if kinds <= {int, float} or kinds == {bool} else column_values(list(map(_text, values)))
