"""Writing a query's result to a CSV or Parquet file, for `jsvc query --output`."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...schemas.errors import InputError
from ...schemas.runtime.tables import TABLES
from ...storage.atomic import atomically
from ..terminal import show_csv


def check(path: Path, store: str | None) -> None:
    """Refuse a path of another type, or one among the store's tables."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{str(path)!r} must end in .csv or .parquet.")
    from ..remote.head_calls import store_on_head  # It is slow to import, and most queries write no file.

    root = Path(store_on_head(store)).expanduser()
    if any(path.resolve().is_relative_to((root / table).resolve()) for table in TABLES):
        raise InputError(f"{str(path)!r} lies among the store's tables, and would pass for results. Put it elsewhere.")


def rows_of(table: pa.Table) -> list[tuple[Any, ...]]:
    """Return the table's rows as tuples, which keep two columns of one name apart."""
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def write(table: pa.Table, path: Path) -> None:
    """Write the table, whole or not at all, in the format that the path's suffix names."""
    with atomically(path) as scratch:
        if path.suffix.lower() == ".parquet":
            pq.write_table(table, scratch, compression="zstd")
        else:  # Excel takes a file without the byte-order mark for another encoding.
            with scratch.open("w", encoding="utf-8-sig", newline="") as file:
                show_csv(table.column_names, rows_of(table), file)
