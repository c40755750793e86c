"""What all SQL expressions in a spec share: a DuckDB that can reach no file, and their syntax trees.

The engines must not import this module, as they run without DuckDB.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

import duckdb
import pyarrow as pa

Node = dict[str, Any]
"""A node of DuckDB's syntax tree, as `json_serialize_sql` writes it."""

NO_EXTENSIONS: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
"""Extensions would be fetched from the network, and the ones that we need are built in."""
LOCK_DOWN = "SET temp_directory = ''; SET enable_external_access = false; SET lock_configuration = true"
"""The statements after which a database can reach no file, and keeps its settings."""
START = "SELECT 1 WHERE "
"""What stands before an expression when it is parsed. A node's `query_location` counts it too."""


def locked_connection(**config: Any) -> duckdb.DuckDBPyConnection:
    """Return a connection that can't read or write a file, load an extension, or change its settings."""
    return _database(**config).cursor()


@cache
def _database(**config: Any) -> duckdb.DuckDBPyConnection:
    """Open one database for each configuration, since that takes longer than most of our queries."""
    return duckdb.connect(config=NO_EXTENSIONS | config).execute(LOCK_DOWN)


def run(sql: str, tables: Mapping[str, Any], parameters: Collection[Any] = ()) -> pa.Table:
    """Return the result of a statement that can read nothing but `tables`, which are Arrow tables or data sets."""
    with locked_connection() as cursor:
        for name, table in tables.items():
            cursor.register(name, table)
        return cursor.sql(sql, params=list(parameters)).to_arrow_table()


@lru_cache(maxsize=1024)
def _convert(call: str, text: str) -> str:
    """Turn SQL into its tree's JSON, or back. A job's plan and its analysis ask this of the same texts many times."""
    return run(f"SELECT {call}", {}, [text])[0][0].as_py()


def _statements(condition: str) -> list[Node]:
    return json.loads(_convert("json_serialize_sql(?)", START + condition)).get("statements", [])


@cache
def _bare() -> Node:
    return _statements("true")[0]


def _around(node: Node) -> Node:
    return {**_bare(), "node": {**_bare()["node"], "where_clause": node}}


def parse(text: str) -> Node | None:
    """Return the tree of a text, or None unless it is just one expression.

    DuckDB's `SQLExpression` would pass over a trailing `LIMIT 5` in silence.
    """
    statements = _statements(text)
    node = statements[0]["node"].get("where_clause") if statements else None
    return node if node and [statement["node"] for statement in statements] == [_around(node)["node"]] else None


def spell(node: Node) -> str:
    """Return the SQL text of a node."""
    tree = json.dumps({"error": False, "statements": [_around(node)]})
    return _convert("json_deserialize_sql(?::JSON)", tree).removeprefix(START)


def sides_of(node: Node) -> list[Node]:
    """Return the sides of a comparison, or nothing for another node."""
    if node.get("class") == "COMPARISON":
        return [node["left"], node["right"]]
    return node["children"] if node.get("type") in ("COMPARE_IN", "COMPARE_NOT_IN") else []


def walk(tree: Any, inside_subqueries: bool = True) -> Iterator[Node]:
    """Yield every node of a tree, each before those below it. The nodes that are expressions have a `class`."""
    if isinstance(tree, dict):
        yield tree
        tree = [branch for key, branch in tree.items() if inside_subqueries or key != "subquery"]
    for branch in tree if isinstance(tree, list) else ():
        yield from walk(branch, inside_subqueries)
