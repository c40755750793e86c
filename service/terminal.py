"""Prints text, tables, JSON and CSV.

Users' and models' text stays text: neither markup nor escape codes in a terminal, nor a formula in a spreadsheet.
"""

import csv
import json
import math
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\n\t"}


def program() -> str:
    """Return the command that calls `jsvc` again from this shell."""
    return "jsvc" if shutil.which("jsvc") == sys.argv[0] else sys.argv[0]


def printable(text: str) -> str:
    """Return the text with its control characters written out, but for newlines and tabs."""
    return text.translate(_CONTROLS)


def plain(text: str, style: str = "") -> Text:
    """Return the text in a form that rich prints as it is, with no markup."""
    return Text(printable(text), style)


def show(text: str = "", style: str = "") -> None:
    """Print text on stdout."""
    Console().print(plain(text, style), soft_wrap=True)


def show_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table, with its numeric columns set to the right."""
    cells = [[_cell(value) for value in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(columns):
        numeric = all(re.fullmatch(r"[-+]?[\d.,]*(e[-+]\d+)?%?|NULL", row[index]) for row in cells)
        table.add_column(plain(name), justify="right" if numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(plain, row))
    # A pipe has no width to fold to.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1e5 else f"{value:.1f}"
    return "NULL" if value is None else _text(value)


def _text(value: Any) -> str:
    return json.dumps(_jsonable(value), ensure_ascii=False) if isinstance(value, list | dict | bool) else str(value)


def _jsonable(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _jsonable(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(member) for member in value]
    if isinstance(value, Decimal):  # As DuckDB's sums are.
        return int(value) if value == int(value) else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)


def show_json(value: Any) -> None:
    """Print a value as strict JSON, with null for a number that is not finite."""
    print(json.dumps(_jsonable(value), indent=1))


def show_path(path: object, as_json: bool, **facts: Any) -> None:
    """Print the path of the file that a command wrote, or as JSON an object that has these facts too."""
    if as_json:
        show_json({"path": path, **facts})
    else:
        print(path)


def show_csv(columns: Sequence[str], rows: Iterable[Sequence[Any]], file: TextIO | None = None) -> None:
    """Write CSV to a file or stdout, with a quote before any text that a spreadsheet would take for a formula."""
    file = file or sys.stdout
    on_a_terminal = file.isatty()

    def cell(value: Any) -> str:
        text = "" if value is None else _text(value)
        formula = isinstance(value, str) and re.match(r"\s*[-+=@]", text) and not re.fullmatch(r"\s*[-+][\d.]+", text)
        return ("'" if formula else "") + (printable(text) if on_a_terminal else text)

    csv.writer(file).writerows([cell(value) for value in row] for row in (columns, *rows))


def say(message: str) -> None:
    """Tell the user something on stderr, which keeps stdout for results."""
    Console(stderr=True).print(plain(message), soft_wrap=True)
