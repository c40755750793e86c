"""One SQL expression over a row's fields, as `where` and `derive` have them.

DuckDB gets a copy of the fields that the expression names, and no access to files. A row's value depends on that row
alone, and is the same on every run.
"""

import re
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

from ...schemas.errors import InputError, MissingField, first_line, quote, suggest
from ...schemas.fields.sql_trees import START, locked_connection, parse, run, sides_of, walk
from ..sources.row_blocks import Block

_QUOTING = "Text goes in 'single quotes', and a field named like a keyword in \"double quotes\"."
# SQL calls these without brackets, so they look like fields.
_CLOCK = ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")
_UNSTABLE = """
    SELECT function_name FROM duckdb_functions() GROUP BY 1
    HAVING bool_and(stability <> 'CONSISTENT') OR bool_or(macro_definition ILIKE '%current_timestamp%')
"""


@cache
def _unstable_functions() -> frozenset[str]:
    return frozenset(run(_UNSTABLE, {})[0].to_pylist())


class RowExpression:
    """An expression that gives each row one value.

    `varies` is for the message that refuses a function such as `random()`: what it would do on each run.
    """

    def __init__(self, text: str, varies: str) -> None:
        self._text, self._varies = text, varies
        self._connection = locked_connection(threads=1)
        if not (tree := parse(text)):
            raise InputError(f"{quote(text)} is not one SQL expression, such as 'level >= 3'. {_QUOTING}")
        self._nodes = [node for node in walk(tree) if "class" in node]
        self._sql = (START + text).encode()
        self._check_it_sees_one_row()
        self._references = [node["column_names"][0] for node in self._nodes if node["class"] == "COLUMN_REF"]
        # In `prompt.upper()` and `meta.prompt.upper()`, the parser takes the field for a schema or a catalog.
        self._references += [name for node in self._nodes if (name := node.get("catalog") or node.get("schema"))]

    def takes_entry_zero(self) -> bool:
        """Return whether it has a subscript `[0]`, which is a list's first entry in a template but none in SQL."""
        subscripts = (node["children"][-1] for node in self._nodes if node["type"] == "ARRAY_EXTRACT")
        starts = (node["query_location"] for node in subscripts if node["class"] == "CONSTANT")
        return any(re.match(rb"0\s*\]", self._sql[start:]) for start in starts)

    def _check_it_sees_one_row(self) -> None:
        if any(node["class"] in ("SUBQUERY", "WINDOW", "STAR", "POSITIONAL_REFERENCE") for node in self._nodes):
            raise InputError(
                f"{quote(self._text)} may use only a row's own fields, by name: no subquery, window or '*'."
            )
        for node in self._nodes:
            name = node.get("function_name", "").lower()
            since_today = name == "age" and len(node.get("arguments") or node.get("children") or ()) == 1
            if name in _unstable_functions() or since_today:
                raise self._unstable(f"{name}()")

    def _unstable(self, name: str) -> InputError:
        return InputError(f"{name} {self._varies} on each run. For a sample: 'md5_number(FIELD::TEXT) % 10 = 0'.")

    def evaluate(self, block: Block) -> tuple[str, list[Any]]:
        """Return the expression's SQL type, and its value for each row."""
        for name in map(str.lower, self._references):
            if name in _CLOCK and name not in map(str.lower, block.names):
                raise self._unstable(name)
        try:
            expression = duckdb.SQLExpression(self._text)
            rows = self._connection.from_arrow(self._columns(block))
            values = rows.select(expression)
            rows.filter(expression.isnull())  # Refuses `unnest` and aggregates, which give no single value to a row.
            return str(values.types[0]), [value for (value,) in values.fetchall()]
        except duckdb.Error as error:
            for name in self._references:
                if f'"{name}" not found' in str(error):
                    message = f"there is no field {quote(name)}. {suggest(name, block.names)} {_QUOTING}"
                    raise MissingField(message, name) from None
            raise InputError(f"{quote(self._text)} fails: {first_line(error)[:240]}") from None

    def _columns(self, block: Block) -> pa.Table:
        columns: dict[str, pa.Array] = {}
        for name in block.names:
            if name.lower() in columns:
                raise InputError(f"SQL can't tell {quote(name)} from a field that differs only in case. Rename one.")
            if name.lower() in map(str.lower, self._references):
                columns[name.lower()] = block.column(name)
        table = pa.table(columns or {"#": pa.nulls(len(block), pa.bool_())})
        for name, kind in zip(table.column_names, self._connection.from_arrow(table).types, strict=True):
            if kind == "VARCHAR" and self._meets_a_number(name):
                raise InputError(
                    f"the field {quote(name)} holds text, and is compared with a number. "
                    f'Put the number in single quotes, or write "{name}"::DOUBLE.'
                )
        return table

    def _meets_a_number(self, name: str) -> bool:
        """Return whether a field is compared with a number.

        DuckDB would round a text to the number's type, so that `answer = 18` is true of '18.2'.
        """
        for sides in map(sides_of, self._nodes):
            fields = [".".join(side.get("column_names", [])).lower() for side in sides]
            # Each version of DuckDB describes a constant in its own way, but all say where it starts.
            starts = [self._sql[side["query_location"] :][:1] for side in sides if side["class"] == "CONSTANT"]
            if name in fields and any(start and start in b"-.0123456789" for start in starts):
                return True
        return False
