"""DuckDB over a store: a connection for the user's own program, and a query that can't touch any file.

A query reads only the files of the jobs that it asks about. It fails on a damaged one, and never skips it.
"""

import glob
from collections.abc import Collection, Sequence
from importlib.resources import files as package_files

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

from ..schemas.errors import Damaged, InputError, first_line
from ..schemas.fields.sql_trees import LOCK_DOWN, NO_EXTENSIONS
from ..schemas.runtime.records import JobRecord
from ..schemas.runtime.tables import MAIN_TABLES, TABLES, job_rows
from . import older_jobs
from .damage import hints_at_damage
from .folder import Folder
from .store import Store, owners

_FOLDERS = pa.schema({"job": pa.string(), "model": pa.string()})

Connection = duckdb.DuckDBPyConnection
Files = dict[str, list[fs.FileInfo]]


def connect(store: Store, jobs: Collection[str] = ()) -> Connection:
    """Return a connection with a view for each table, of these `jobs` or else of all.

    On a folder the views follow a running job, but a table that has no file yet stays empty until the next `connect`.
    On an object store, or where a file is damaged, they hold the files that there are now.
    """
    store.require()
    files, records = _list(store, jobs=jobs), [store.record(job) for job in jobs] or store.records()
    if isinstance(store.backend, Folder):
        try:
            return _read_by_duckdb(store, files, records, jobs)
        except duckdb.Error as error:  # DuckDB opens every job's files to make a view. Arrow opens those that it needs.
            store.warn(f"some queries will fail: {_find_damage(store, files, error) or first_line(error)}")
    return _read_by_arrow(store, files, records)


def query(store: Store, sql: str) -> pa.Table:
    """Run one SELECT statement over the tables, again if a driver replaces a file under it."""
    store.require()
    return select(store, sql)


def select(store: Store, sql: str, but: str = "") -> pa.Table:
    """Run one SELECT as `query` does, over a store that need not exist yet, and without the rows of the job `but`."""
    attempts, files = 3, _list(store, but)
    while True:
        try:
            return _query_once(store, files, sql, but)
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            attempts, before, files = attempts - 1, files, _list(store, but)
            if not attempts or _versions(before) <= _versions(files):
                if hints_at_damage(error) and (damage := _find_damage(store, files, error)):
                    raise Damaged(f"{damage} Until then, leave its job out with WHERE job != …") from None
                raise InputError(store.backend.explain(error) if "AWS Error" in str(error) else str(error)) from None


def explain_failure(store: Store, jobs: Collection[str], error: BaseException) -> str:
    """Say why a query about these jobs failed: the file that is damaged, or else the error's own words."""
    return _find_damage(store, _list(store, jobs=jobs), error) or first_line(error)


def _find_damage(store: Store, files: Files, error: BaseException) -> str | None:
    """Say which file is damaged, if any. The error does not always name it, so all may be read until one fails."""
    suspects = [file for listed in files.values() for file in listed]
    for file in [file for file in suspects if file.path in str(error)] or suspects:
        try:
            store.read_file(file, lambda fragment: fragment.to_table())
        except Damaged as damage:
            return str(damage)
    return None


def _list(store: Store, but: str = "", jobs: Collection[str] = ()) -> Files:
    """Return each table's files, of these `jobs` or else of all, without those of the job `but`."""
    folders = [f"/job={job}" for job in jobs] or [""]
    return {
        table: [file for folder in folders for file in store.files(table + folder) if owners(file)[0] != but]
        for table in TABLES
        if table != "jobs"
    }


def _versions(files: Files) -> set[tuple[str, int, int]]:
    return {(file.path, file.size, file.mtime_ns) for listed in files.values() for file in listed}


def _query_once(store: Store, files: Files, sql: str, but: str) -> pa.Table:
    # A folder that DuckDB may read it may also write, even from a SELECT: `WITH w AS (COPY …) SELECT 1` is one.
    # So it gets no folder at all, and Arrow reads the files for it.
    with _read_by_arrow(store, files, store.records(), but) as connection:
        connection.execute(LOCK_DOWN)
        statements = connection.extract_statements(sql)
        if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
            kinds = " and ".join(statement.type.name for statement in statements) or "nothing"
            raise InputError(f"a query is one read-only SELECT statement, and this is {kinds}.")
        return connection.sql(statements[0]).to_arrow_table()


def _schema(table: str) -> pa.Schema:
    return pa.unify_schemas([_FOLDERS, TABLES[table]])


def _read_by_arrow(store: Store, files: Files, records: Sequence[JobRecord], but: str = "") -> Connection:
    """Return a connection whose views read exactly these files, through Arrow."""
    # `jobs` is not read from its files, which a driver replaces every second, and which a killed one left out of date.
    jobs = []
    for record in records:
        jobs += [{"job": record.job, "model": model, **row} for model, (row,) in job_rows(record).items()]
    sources = {table: _dataset(store, table, listed) for table, listed in files.items()}
    connection = duckdb.connect(config=NO_EXTENSIONS)
    for table, source in (sources | {"jobs": pa.Table.from_pylist(jobs, _schema("jobs"))}).items():
        connection.register(f"_{table}", source)
    views = {table: f"FROM _{table}" for table in TABLES}
    return _with_views(connection, views, store, files, [record for record in records if record.job != but])


def _with_views(
    connection: Connection, views: dict[str, str], store: Store, files: Files, records: Sequence[JobRecord]
) -> Connection:
    """Make a view of each of these queries, and the macros over them."""
    listed = set(map(owners, files["trials"]))
    if older := [record for record in records if record.kind in MAIN_TABLES and _lacks_trials(record, listed)]:
        outdated = [row for record in older for row in older_jobs.outdated_trials(store, record)]
        connection.register("_outdated", pa.Table.from_pylist(outdated, _schema("trials")))
        derived = older_jobs.trials_sql(older, [_literal(record.job) for record in older])
        views["trials"] = f"FROM ({views.pop('trials')}) UNION {derived}"  # It comes last, as it reads the others.
    for table, view in views.items():
        connection.execute(f"CREATE VIEW {table} AS {view}")
    return connection.execute(package_files(__package__).joinpath("macros.sql").read_text(encoding="utf-8"))


def _lacks_trials(record: JobRecord, listed: set[tuple[str, str]]) -> bool:
    """Return whether one of the job's models should have a file in `trials`, and is not among those `listed`."""
    labels = [model.model for model in record.models if model.items or not model.trials_kept]
    return any((record.job, label) not in listed for label in labels)


def _dataset(store: Store, table: str, files: list[fs.FileInfo]) -> ds.Dataset:
    fragments = [
        store.fragment(file, (ds.field("job") == job) & (ds.field("model") == model))
        for file, (job, model) in zip(files, map(owners, files), strict=True)
    ]
    return ds.FileSystemDataset(fragments, _schema(table), ds.ParquetFileFormat(), store.backend.filesystem)


def _read_by_duckdb(store: Store, files: Files, records: Sequence[JobRecord], jobs: Collection[str]) -> Connection:
    """Return a connection whose views read a local folder's files as they are at each query."""
    connection, views = duckdb.connect(config=NO_EXTENSIONS), {}
    for table in TABLES:
        present = {owners(file)[0] for file in (store.files(table) if table == "jobs" else files[table])}
        folders = sorted(present.intersection(jobs)) if jobs else ["*"] * bool(present)
        views[table] = _view_of_folder(connection, store, table, folders)
    # A driver that was killed could not bring its row up to date.
    if stopped := [record for record in records if record.state in ("interrupted", "failed")]:
        views["jobs"] = f"SELECT * REPLACE ({_current_columns(stopped)}) FROM ({views['jobs']})"
    return _with_views(connection, views, store, files, records)


def _view_of_folder(connection: Connection, store: Store, table: str, jobs: Sequence[str]) -> str:
    schema = _schema(table)
    types = connection.from_arrow(schema.empty_table()).types
    columns = ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in zip(schema.names, types, strict=True))
    empty = f"(SELECT {columns} WHERE false)"
    if not jobs:
        return empty
    # Hive partitioning would read a folder such as `seed=1` above the store as a column, in place of the real one.
    job, model = (f"url_decode(regexp_extract(filename, 'job=([^/]*)/model=([^/]*)/[^/]*$', {n}))" for n in (1, 2))
    folder = f"{glob.escape(store.address)}/{table}"
    patterns = ", ".join(_literal(f"{folder}/job={name}/model=*/*.parquet") for name in jobs)
    return (
        f"{empty} UNION ALL BY NAME SELECT {job} AS job, {model} AS model, * EXCLUDE (filename) "
        f"FROM read_parquet([{patterns}], hive_partitioning = false, union_by_name = true, filename = true)"
    )


def _current_columns(records: list[JobRecord]) -> str:
    """Return SQL for the columns `state` and `trials_done` of `jobs`, with the values of these records."""
    states = " ".join(f"WHEN job = {_literal(record.job)} THEN {_literal(record.state)}" for record in records)
    counts = " ".join(
        f"WHEN job = {_literal(record.job)} AND model = {_literal(model.model)} THEN {model.trials_done}"
        for record in records
        for model in record.models
    )
    return f"CASE {states} ELSE state END AS state, CASE {counts} ELSE trials_done END AS trials_done"


def _literal(value: str | int) -> str:
    return str(duckdb.ConstantExpression(value))
