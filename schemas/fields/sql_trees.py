"""What all SQL expressions in a spec share: a DuckDB that can reach no file, and a walk over their syntax trees.

The engines must not import this module, as they run without DuckDB.
"""

from collections.abc import Iterator
from typing import Any

import duckdb

Node = dict[str, Any]
"""A node of DuckDB's syntax tree, as `json_serialize_sql` writes it."""

NO_EXTENSIONS: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def locked_connection(**config: Any) -> duckdb.DuckDBPyConnection:
    """Return a new database that can't read or write a file, load an extension, or change its settings."""
    connection = duckdb.connect(config=NO_EXTENSIONS | config)
    for setting in ("temp_directory = ''", "enable_external_access = false", "lock_configuration = true"):
        connection.execute(f"SET {setting}")
    return connection


def walk(tree: Any, inside_subqueries: bool = True) -> Iterator[Node]:
    """Yield every node of a tree, each before those below it. The nodes that are expressions have a `class`."""
    if isinstance(tree, dict):
        yield tree
        tree = [branch for key, branch in tree.items() if inside_subqueries or key != "subquery"]
    for branch in tree if isinstance(tree, list) else ():
        yield from walk(branch, inside_subqueries)
