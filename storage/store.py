"""The store: Parquet tables in a folder or a bucket, and a record and a lock for each job.

    <store>/<table>/job=<name>/model=<label, percent-encoded>/<unit>.parquet
    <store>/_jobs/<name>/record.json, log.txt

There is no manifest. A unit is done when its file exists, so a plain reader of the store is right at every moment.
A read that fails raises `InputError`, and a write `OSError`.
"""

import json
import logging
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote as percent_encode
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow import fs
from pydantic import ValidationError

from ..schemas.errors import Damaged, InputError, first_line, quote, suggest
from ..schemas.fields.field_types import check_job_name
from ..schemas.runtime.records import FORMAT_VERSION, JobRecord, now
from ..schemas.runtime.tables import MAIN_TABLES, TABLES, job_rows
from ..schemas.runtime.trials import Key
from .bucket import Bucket
from .damage import SIDE_TABLES, damaged_table_file, is_out_of_reach
from .folder import FileLock, Folder
from .lease import Lease

StorePath = str | Path | None
"""A folder or an s3:// address. None stands for `JSVC_STORE`, else `./results`."""
Rows = Sequence[Mapping[str, Any]]
In = TypeVar("In")
Out = TypeVar("Out")

_TABLE_FILE = re.compile(r"/job=([^/]*)/model=([^/]*)/[^/]*\.parquet$")
# Columns that lie near each other in a file are read with one request.
_PARQUET = ds.ParquetFileFormat(pre_buffer=True, cache_options=pa.CacheOptions(hole_size_limit=256 << 10))


class Store:
    """The results of jobs, in a folder or a bucket: table files, and the record, log and lock of each job."""

    def __init__(self, path: StorePath = None) -> None:
        """Open `path`, else `JSVC_STORE`, else `./results`. Nothing is created until a job is held."""
        self.backend = _open(str(path or os.environ.get("JSVC_STORE") or "results"))
        self.address: str = self.backend.address
        """The absolute folder, or the URI."""
        self._lock: Callable[[str], FileLock | Lease] = cache(lambda job: self.backend.lock(job))
        self._held: dict[str, list[str]] = {}  # By job that is held here, the models that it last put in `jobs`.
        self.damaged_records: dict[str, str] = {}
        """By job, why `records` has left it out."""
        self.warn: Callable[[str], None] = cache(lambda text: logging.getLogger(__name__).warning("Warning: %s", text))
        """Tell the user something, once."""

    def require(self) -> None:
        """Refuse a store that does not exist yet."""
        with self._reading():
            exists = self.backend.exists()
        if not exists:
            raise InputError(f"there is no store at {self.address!r}. Submit a job first, or name one with --store.")

    @contextmanager
    def _reading(self, key: str = "") -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"can't read '{self.address}/{key}': {self.backend.explain(error)}.") from None

    def _confirm(self, job: str) -> None:
        """Stop a driver that has lost its lease from writing, or a trial could be stored twice."""
        if job in self._held:
            self._lock(job).confirm()

    def locate(self, job: str, name: str) -> str:
        """Return where a user finds one of the job's own files, such as a lens."""
        return f"{self.address}/{_job_key(job, name)}"

    def fetch(self, job: str, name: str) -> Path | None:
        """Return a local path from which to read one of the job's own files, if it exists."""
        with self._reading(key := _job_key(job, name)):
            return self.backend.fetch(key)

    @contextmanager
    def writing(self, job: str, name: str) -> Iterator[Path]:
        """Yield a local path to write, which becomes one of the job's own files, whole, when the block ends."""
        with self.backend.writing(_job_key(job, name)) as path:
            yield path
            self._confirm(job)

    def delete(self, job: str) -> None:
        """Remove all of a job. The record goes last, so that a deletion that is cut short can be repeated."""
        with suppress(Damaged):
            if not self.find_record(job) and not any(self.files(f"{table}/job={job}") for table in TABLES):
                self.record(job)  # It raises, with the nearest name.
        with self.hold(job):
            for folder in (*(f"{table}/job={job}" for table in TABLES), f"_jobs/{job}"):
                self._confirm(job)
                self.backend.remove(folder)

    def commit(self, table: str, job: str, model: str, unit: str, rows: Rows | pa.Table) -> None:
        """Write a unit's rows as one Parquet file of the table, whole or not at all."""
        file = pa.BufferOutputStream()
        whole = rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(list(rows), TABLES[table])
        pq.write_table(whole, file, compression="zstd")
        self._confirm(job)
        self.backend.put(f"{_partition(table, job, model)}/{unit}.parquet", file.getvalue())

    def replace(self, table: str, job: str, rows: Mapping[str, Rows | pa.Table]) -> None:
        """Set all that a table of one file a model, such as `items`, holds on a job. `rows` is by model."""
        for model, model_rows in rows.items():
            self.commit(table, job, model, table, model_rows)
        for other in {owners(file)[1] for file in self.files(f"{table}/job={job}")} - set(rows):
            self._confirm(job)
            self.backend.remove(_partition(table, job, other))

    def clear_results(self, job: str) -> None:
        """Remove what was worked out from a job's rows, which must not pass for the results of other rows."""
        for table in ("contrasts", "metrics"):
            self.replace(table, job, {})

    def files(self, folder: str) -> list[fs.FileInfo]:
        """Return the Parquet files of a table, or of a folder within one."""
        with self._reading(folder):
            found = [file for file in self.backend.under(folder) if _TABLE_FILE.search(file.path)]
        return sorted(found, key=lambda file: file.path)

    def fragment(self, file: fs.FileInfo, partition: ds.Expression | None = None) -> ds.ParquetFileFragment:
        """Return a file for Arrow to read. Told the size, Arrow spares the request for it."""
        return _PARQUET.make_fragment(file.path, self.backend.filesystem, partition, file_size=file.size)

    def read(
        self,
        table: str,
        job: str,
        model: str,
        columns: Sequence[str] | None = None,
        items: Collection[str] | None = None,
        distinct: bool = False,
    ) -> list[dict[str, Any]]:
        """Return a model's rows in a table, or only some columns, some items, or the distinct rows of each file."""
        names = None if columns is None else list(columns)
        wanted = None if items is None else ds.field("item").isin(pa.array(items, pa.string()))

        def rows_of(file: ds.ParquetFileFragment) -> pa.Table:
            rows = file.to_table(TABLES[table], columns=names, filter=wanted)
            return rows.group_by(names, use_threads=False).aggregate([]) if distinct else rows

        tables = self._from_each_file(_partition(table, job, model), rows_of)
        return [row for rows in tables for row in rows.to_pylist()]

    def remove_uncommitted(self, job: str) -> None:
        """Delete the side files of units whose driver ended before it wrote their main file."""

        def units(*tables: str) -> dict[str, str]:
            """Return the key of each of the job's files in these tables, by model and unit."""
            paths = (file.path for table in tables for file in self.files(f"{table}/job={job}"))
            return {path.rpartition("/model=")[2]: path.removeprefix(f"{self.backend.base}/") for path in paths}

        for side in filter(None, map(units, SIDE_TABLES)):
            for unit in side.keys() - units(*MAIN_TABLES.values()).keys():
                self._confirm(job)
                self.backend.discard(side[unit])

    def read_file(self, file: fs.FileInfo, read: Callable[[ds.ParquetFileFragment], Out]) -> Out:
        """Return what `read` gives of one file. Raise `Damaged` if that is not sound Parquet."""
        with self._reading(key := file.path.removeprefix(f"{self.backend.base}/")):
            try:
                return read(self.fragment(file))
            except (pa.ArrowException, OSError) as error:
                if is_out_of_reach(error):  # Nobody must be told to delete it.
                    raise
                raise damaged_table_file(self.address, key, error) from None

    def check_files(self, table: str, job: str, model: str) -> None:
        """Raise `Damaged` if one of the model's files in the table has no sound footer, as when it is cut short."""
        self._from_each_file(_partition(table, job, model), lambda file: file.metadata)

    def _from_each_file(self, folder: str, read: Callable[[ds.ParquetFileFragment], Out]) -> list[Out]:
        return _in_parallel(lambda file: self.read_file(file, read), self.files(folder))

    @contextmanager
    def hold(self, job: str) -> Iterator[None]:
        """Be the job's only driver for the length of the block. Refuse a job that another driver holds."""
        lock = self._lock(check_job_name(job))
        if not lock.acquire():
            raise already_running(job)
        self._held[job] = []
        try:
            self.backend.discard(_job_key(job, "stop"))  # It was meant for an earlier driver.
            yield
        finally:
            del self._held[job]
            lock.release()

    def is_held(self, job: str) -> bool:
        """Return whether a driver holds the job."""
        with self._reading():
            return self._lock(check_job_name(job)).is_held()

    def seems_held(self, job: str) -> bool:
        """Guess whether a driver holds the job: quicker than `is_held` on S3, but no write may depend on it."""
        with self._reading():
            return self._lock(check_job_name(job)).seems_held()

    def ask_to_stop(self, job: str) -> None:
        """Ask the job's driver to stop. The store is the one thing that the asker and the driver are sure to share."""
        self.backend.put(_job_key(job, "stop"), b"")

    def is_asked_to_stop(self, job: str) -> bool:
        """Return whether someone has asked the driver that now holds the job to stop."""
        with self._reading(key := _job_key(job, "stop")):
            return self.backend.get(key) is not None

    def log(self, job: str) -> str:
        """Return the log's whole lines: an object that is replaced while it is read may come back cut short."""
        with self._reading(key := _job_key(job, "log.txt")):
            text = self.backend.get(key) or b""
        return text[: text.rfind(b"\n") + 1].decode(errors="replace")

    def save_log(self, job: str, text: str) -> None:
        """Write the job's whole log, since an object can't be appended to."""
        self._confirm(job)
        self.backend.put(_job_key(job, "log.txt"), text.encode(errors="replace"))

    def save_record(self, record: JobRecord) -> None:
        """Write the job's record, and its rows in the table `jobs`."""
        job, record.updated = record.job, now()
        self._confirm(job)
        self.backend.put(_job_key(job, "record.json"), record.model_dump_json(indent=1).encode())
        rows = job_rows(record)
        if self._held.get(job) == list(rows):  # This runs every second, and there is no other model's row to look for.
            for model, model_rows in rows.items():
                self.commit("jobs", job, model, "jobs", model_rows)
        else:
            self.replace("jobs", job, rows)
            if job in self._held:
                self._held[job] = list(rows)

    def find_record(self, job: str) -> JobRecord | None:
        """Return the job's record, if any. If its driver has died, the state and the counts are put right."""
        with self._reading(_job_key(job, "record.json")):
            record = self._load_record(job)
            if record and record.state == "running" and not self._lock(job).seems_held():
                record = self._load_record(job)  # A job that has ended meanwhile was not killed.
                if record and record.state == "running":
                    record.state = "interrupted"
        if record and record.state in ("interrupted", "failed") and (table := MAIN_TABLES.get(record.kind)):
            # The driver may have ended between a commit and its note of it.
            for model in record.models:
                try:
                    stored = self._from_each_file(_partition(table, job, model.model), _trials_in)
                    model.trials_done = sum(stored) - model.trials_kept
                except Damaged as error:
                    record.warnings.append(str(error))
                    self.warn(f"the count of job {quote(job)}'s trials may be out of date: {error}")
        return record

    def _load_record(self, job: str) -> JobRecord | None:
        earlier = None
        while (text := self.backend.get(_job_key(job, "record.json"))) is not None:
            try:
                if (version := json.loads(text)["format_version"]) > FORMAT_VERSION:
                    raise InputError(f"job {quote(job)} has format version {version}, from a newer jsvc. Upgrade jsvc.")
                return JobRecord.model_validate_json(text)
            except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, ValidationError) as error:
                if text == earlier:  # Otherwise it may only have been replaced while it was read.
                    raise Damaged(
                        f"{self.locate(job, 'record.json')!r} is damaged ({first_line(error)}). "
                        f"Restore it, or remove the job with `jsvc delete --yes {job}`."
                    ) from None
                earlier = text
        return None

    def record(self, job: str) -> JobRecord:
        """Return the job's record, and refuse a name that the store lacks."""
        if record := self.find_record(job):
            return record
        raise InputError(f"there is no job {quote(job)} in {self.address!r}. {suggest(job, self._names())}")

    def records(self) -> list[JobRecord]:
        """Return every job's record, oldest first. One that is damaged is left out, with a warning."""

        def sound_record(job: str) -> JobRecord | None:
            try:
                return self.find_record(job)
            except Damaged as error:
                self.damaged_records[job] = str(error)
                self.warn(f"job {quote(job)} is left out: {error}")
                return None

        return sorted(filter(None, _in_parallel(sound_record, self._names())), key=lambda record: record.created)

    def _names(self) -> list[str]:
        with self._reading("_jobs"):
            keys = [file.path.removeprefix(f"{self.backend.base}/") for file in self.backend.under("_jobs")]
        return sorted(match[1] for key in keys if (match := re.fullmatch(r"_jobs/([^/]+)/record\.json", key)))


def _trials_in(file: ds.ParquetFileFragment) -> int:
    if "token_ids" in file.physical_schema.names:  # A trial has one row of text, and the footer has their count.
        return file.metadata.num_rows
    return file.to_table(columns=list(Key._fields)).group_by(Key._fields).aggregate([]).num_rows


def _open(address: str) -> Folder | Bucket:
    if address.lower().startswith("s3:/"):  # With one slash too, which is what `Path` makes of the URI.
        return Bucket(address)
    if "://" in address:
        scheme = address.partition("://")[0]
        raise InputError(f"a store is a folder's path or s3://bucket/prefix, and can't begin {quote(scheme + '://')}.")
    return Folder(address)


def _job_key(job: str, name: str) -> str:
    return f"_jobs/{check_job_name(job)}/{name}"


def _partition(table: str, job: str, model: str) -> str:
    return f"{table}/job={job}/model={percent_encode(model, safe='')}"


def owners(file: fs.FileInfo) -> tuple[str, str]:
    """Return the job and the model of a table's file."""
    job, model = _TABLE_FILE.findall(file.path)[0]
    return job, unquote(model)


def _in_parallel(function: Callable[[In], Out], arguments: Iterable[In]) -> list[Out]:
    """Map on threads, since a read of S3 is nearly all waiting. The first failure cancels what has not begun."""
    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(function, arguments))


def already_running(job: str) -> InputError:
    """Return the error for a job that another driver holds."""
    return InputError(f"job {quote(job)} is being run by another `jsvc submit`. Wait for it, or `jsvc stop {job}`.")
