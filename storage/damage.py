"""Telling a damaged file from one that is only out of reach, and saying how to mend it."""

import re

from ..schemas.errors import Damaged, first_line

_COMPLAINT = re.compile("parquet|thrift|zstd|page header|corrupt", re.IGNORECASE)
# A unit is done when its main file exists, so a file of these tables is made again only together with that one.
SIDE_TABLES = ("ranks", "edits")


def is_out_of_reach(error: BaseException) -> bool:
    """Return whether the disk or the network failed. Parquet's complaints are `OSError`s too, but have no number."""
    return bool(getattr(error, "errno", None)) or "AWS Error" in str(error)


def hints_at_damage(error: BaseException) -> bool:
    """Return whether a query's error may come from a damaged file, so that it is worth looking for one."""
    return bool(_COMPLAINT.search(str(error))) and not is_out_of_reach(error)


def damaged_table_file(address: str, key: str, error: BaseException) -> Damaged:
    """Return the error for the damaged Parquet file at `key` in the store at `address`."""
    twin = " and the file of the same name in the job's other tables" if key.startswith(SIDE_TABLES) else ""
    cause = first_line(error).rpartition(".parquet': ")[2]  # Without the path a second time.
    return Damaged(f"'{address}/{key}' is damaged ({cause}). Delete it{twin}, and submit again to redo its part.")
