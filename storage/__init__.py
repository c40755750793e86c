"""The Parquet store, job records, and DuckDB over them."""

from ..schemas import old_names as old_names
