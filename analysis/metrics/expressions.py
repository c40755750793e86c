"""A spec's SQL expression. DuckDB parses it, we point its names at columns, and it runs where no file can be reached.

One that could give another value on the next run, or that sees more than its own row, is refused.
"""

import copy
import re
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

from ...schemas.errors import InputError, first_line, quote
from ...schemas.fields.sql_trees import Node, parse, run, sides_of, spell, walk
from ...schemas.runtime.trials import Key

ROW = "#"
"""The column that numbers the rows which an expression is worked out on."""

_QUOTING = "Text goes in 'single quotes', and a name with '-' or like a keyword in \"double quotes\"."
_NUMBER = re.compile(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?", re.IGNORECASE)
_ABOUT_NULL = re.compile(r"OPERATOR_(COALESCE|IS_NULL|IS_NOT_NULL)|COMPARE_(NOT_)?DISTINCT_FROM")


def identifier(name: str) -> str:
    """Return a name quoted for SQL."""
    return '"' + name.replace('"', '""') + '"'


def is_number(kind: pa.DataType) -> bool:
    """Whether an Arrow type is an integer, a float or a decimal."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


@cache
def _unstable_functions() -> set[str]:
    sql = "SELECT function_name FROM duckdb_functions() GROUP BY 1 HAVING bool_and(stability <> 'CONSISTENT')"
    return {*run(sql, {})[0].to_pylist(), "current_setting"}


def _quote_keywords(text: str, names: Collection[str]) -> str:
    """Put these names in quotes, so that a condition may be called `full`, and a metric `both`."""
    pieces = re.split(r"""('[^']*'|"[^"]*"|\w+)""", text)
    return "".join(identifier(piece) if piece in names else piece for piece in pieces)


class Expression:
    """One SQL expression from a spec, parsed and checked.

    `names` may be used though they are keywords. Subqueries may read `tables`; with None there can be none.
    """

    def __init__(self, text: str, names: Collection[str] = (), tables: Collection[str] | None = None) -> None:
        self.text = text
        try:
            tree = parse(text) or parse(_quote_keywords(text, names))
            nodes = list(walk(tree))
        except RecursionError:
            tree = None
        # "a -- b" would be `a` and a comment.
        if not tree or "--" in re.sub(r"""'[^']*'|"[^"]*\"""", "", text):
            raise InputError(f"{quote(text)} is not one SQL expression. {_QUOTING}")
        self.tree, self._nodes = tree, nodes
        self._outer = list(walk(tree, inside_subqueries=False))
        self.handles_null = any(_ABOUT_NULL.fullmatch(str(node.get("type"))) for node in self._outer)
        self.is_a_name = tree["class"] == "COLUMN_REF"
        self.tables: set[str] = set()
        self._check_it_sees_one_row(tables)
        for node in nodes:
            if (name := node.get("function_name", "").lower()) in _unstable_functions():
                raise InputError(f"{name}() could give another value on each run. Drop it.")
            if node.get("sample"):
                raise InputError(f"{quote(text)} draws a sample, which could differ on each run. Drop it.")

    def _check_it_sees_one_row(self, tables: Collection[str] | None) -> None:
        barred = {"WINDOW", "STAR", "POSITIONAL_REFERENCE", "PARAMETER"} | ({"SUBQUERY"} if tables is None else set())
        if any(node.get("class") in barred for node in self._outer):
            what = "subquery, window" if tables is None else "window"
            raise InputError(f"{quote(self.text)} may use only its own row's values, by name: no {what} or '*'.")
        defined = {entry["key"].lower() for node in self._nodes for entry in node.get("cte_map", {}).get("map", [])}
        readable = f"A subquery here can read: {', '.join(tables or ['nothing'])}."
        if hidden := defined & {*(tables or ())} or {name for name in defined if name.startswith("_")}:
            raise InputError(f"a WITH clause can't be named {quote(min(hidden))}. Rename it.")
        for node in self._nodes:
            if node.get("type") == "BASE_TABLE" and (name := node["table_name"].lower()) not in defined:
                if name not in (tables or ()) or node["schema_name"]:
                    raise InputError(
                        f"this job has no table {quote(name)} of a trial's own rows. {readable} "
                        "'readout' writes readouts, its 'track' writes ranks, and 'record: [edits]' writes edits."
                    )
                self.tables.add(name)
                node |= _rows_of_the_trial(name) | {"alias": node["alias"] or name}
            elif node.get("type") == "SHOW_REF" or (
                node.get("type") == "TABLE_FUNCTION"
                and node["function"].get("function_name") not in ("unnest", "range", "generate_series")
            ):
                raise InputError(f"{quote(self.text)} reads beyond the trial's own rows. {readable}")

    def bind(self, resolve: Callable[[list[str]], list[str]]) -> None:
        """Point each dotted name at the column, and any fields within it, that `resolve` gives for it.

        `resolve` raises an InputError for a name that it does not know.
        """
        outer = set(map(id, self._outer))
        lambdas = (node for node in self._nodes if node.get("class") == "LAMBDA")
        parameters = {name["column_names"][0] for node in lambdas for name in walk(node["lhs"]) if _is_name(name)}
        for node in filter(_is_name, self._nodes):
            try:
                node["column_names"] = resolve(node["column_names"])
            except InputError:
                # The others may be a subquery's or a lambda's own names, which DuckDB checks.
                if id(node) in outer and node["column_names"][0] not in parameters:
                    raise

    def compared_with(self, column: str) -> list[str]:
        """Return the texts that a column is compared with."""
        texts: list[str] = []
        for sides in map(sides_of, self._nodes):
            if any(side.get("column_names", [""])[-1] == column for side in sides):
                texts += [spell(side) for side in sides if side["class"] == "CONSTANT"]
        return [text[1:-1].replace("''", "'") for text in texts if text.startswith("'")]

    def names(self) -> set[str]:
        """Return the columns that the expression uses."""
        return {node["column_names"][0] for node in filter(_is_name, self._nodes)}

    def numbers(self) -> set[float]:
        """Return the numbers that are written in the expression."""
        constants = (spell(node) for node in self._outer if node.get("class") == "CONSTANT")
        return {float(text) for text in constants if _NUMBER.fullmatch(text)}

    def shape(self) -> str:
        """Return a text that is the same for two expressions which differ only in the rows that subqueries choose.

        A subquery that takes all rows is like none that chooses, since the one's rows include the other's.
        """
        tree, choose = copy.deepcopy(self.tree), []
        for node in walk(tree):
            if "where_clause" in node:
                choose.append(bool(node["where_clause"]))
                node["where_clause"] = None
        return f"{spell(tree)} {choose}"

    def check(self, rows: pa.Table, tables: Mapping[str, Any] | None = None) -> pa.DataType:
        """Return the type of the values, or refuse the expression. Of `rows` and `tables`, only the columns count."""
        none = {"_rows": rows.schema.empty_table(), **(tables or {})}
        self._run(f"SELECT 1 FROM _rows WHERE ({spell(self.tree)}) IS NULL", none)  # Refuses aggregates and `unnest`.
        for sides in filter(None, map(sides_of, self._outer)):
            try:
                kinds = run(f"SELECT {', '.join(map(spell, sides))} FROM _rows", none).schema.types
            except duckdb.Error:  # Within a lambda.
                continue
            if pa.string() in kinds and any(map(is_number, kinds)):
                raise InputError(
                    f"{quote(self.text)} compares text with a number, and SQL would take '18.6' for 19. "
                    "Put the number in single quotes, or write TRY_CAST(… AS DOUBLE) round the text."
                )
        return self.values(none["_rows"], tables).type

    def values(self, rows: pa.Table, tables: Mapping[str, Any] | None = None) -> pa.ChunkedArray:
        """Return one value for each row. `rows` has the column `ROW`; with `tables`, both have a trial's key."""
        sql = f"SELECT {spell(self.tree)} AS _value FROM _rows ORDER BY _rows.{identifier(ROW)}"
        return self._run(sql, {"_rows": rows, **(tables or {})})[0]

    def attempt(self, rows: pa.Table) -> pa.ChunkedArray:
        """Return one value for each row, with NULL where it fails, as the logarithm of a negative number does."""
        return self._run(f"SELECT TRY({spell(self.tree)}) FROM _rows ORDER BY {identifier(ROW)}", {"_rows": rows})[0]

    def _run(self, sql: str, tables: Mapping[str, Any]) -> pa.Table:
        try:
            return run(sql, tables)
        except duckdb.Error as error:
            raise InputError(f"{quote(self.text)} fails: {first_line(error)[:240]}") from None


def _is_name(node: Node) -> bool:
    return node.get("class") == "COLUMN_REF"


def _rows_of_the_trial(table: str) -> Node:
    """Return what stands in for a table: its rows of the one trial. DuckDB makes this a join over all trials."""
    key = list(map(identifier, Key._fields))
    same = " AND ".join(f"_{table}.{name} = _rows.{name}" for name in key)
    exists: Any = parse(f"EXISTS (FROM (SELECT * EXCLUDE ({', '.join(key)}) FROM _{table} WHERE {same}))")
    return exists["subquery"]["node"]["from_table"]
