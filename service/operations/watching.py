"""The calls that watch and manage jobs. With an address they run on the cluster's head, and otherwise here.

Neither way imports torch or Ray. Each call imports only its own way, so that it answers at once.
"""

import base64
import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ...schemas.runtime.records import JobRecord
from ...storage.store import Store, StorePath
from ..cluster.up_notes import local_head_address


def chosen_address(address: str | None) -> str:
    """Return `address`, else JSVC_ADDRESS. An empty one means this machine."""
    return os.environ.get("JSVC_ADDRESS", "") if address is None else address


def _elsewhere(address: str | None) -> str:
    """Return the address of the head to ask, if any. On the head itself a Ray job would only add seconds."""
    chosen = chosen_address(address)
    return chosen if chosen and chosen != local_head_address() else ""


def _ask(address: str, call: str, store: StorePath, **arguments: Any) -> Iterator[Any]:
    from ..remote.head_calls import ask

    return ask(address, call, store, **arguments)


def list_jobs(store: StorePath = None, *, address: str | None = None) -> list[JobRecord]:
    """Return the record of each job in the store, oldest first."""
    if head := _elsewhere(address):
        (records,) = _ask(head, "list_jobs", store)
        return [JobRecord.model_validate(record) for record in records]
    return Store(store).records()


def status(job: str, store: StorePath = None, *, address: str | None = None) -> JobRecord:
    """Return a job's record. Until the job ends, its `cells` and `contrasts` are provisional: of the items so far."""
    if head := _elsewhere(address):
        (record,) = _ask(head, "status", store, job=job)
        return JobRecord.model_validate(record)
    if not (record := (opened := Store(store)).record(job)).awaits_results:
        return record
    from ...analysis.provisional import with_provisional_results

    return with_provisional_results(opened, record)


def query(sql: str, store: StorePath = None, *, address: str | None = None) -> pa.Table:
    """Return the result of one read-only statement."""
    if head := _elsewhere(address):
        (packed,) = _ask(head, "query", store, sql=sql)
        return pa.ipc.open_stream(base64.b64decode(packed)).read_all()
    from ...storage import sql as database

    return database.query(Store(store), sql)


def page(jobs: list[str], store: StorePath = None, *, address: str | None = None) -> str:
    """Return the HTML of the report on these jobs."""
    if head := _elsewhere(address):
        (text,) = _ask(head, "page", store, jobs=jobs)
        return text
    from ...analysis.report.page import build_page

    return build_page(Store(store), jobs)


def pack_table(table: pa.Table) -> pa.Buffer:
    """Return a table as a compressed Arrow stream, in which a head sends `query` its result."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as stream:
        stream.write_table(table)
    return sink.getvalue()


def logs(job: str, store: StorePath = None, *, follow: bool = False, address: str | None = None) -> Iterator[str]:
    """Yield the lines that the job's drivers have written. With `follow`, it goes on until the job ends."""
    if head := _elsewhere(address):
        return _ask(head, "logs", store, job=job, follow=follow)
    from ..driver.job_log import read_log

    return read_log(Store(store), job, follow)


def stop(job: str, store: StorePath = None, *, address: str | None = None) -> bool:
    """End the submission that runs the job, and keep what it committed. Return False if there was none."""
    from ..driver import job_log
    from ..remote import head_calls

    if chosen_address(address) and head_calls.stop(chosen_address(address), store, job):
        return True
    if head := _elsewhere(address):  # It may have been submitted without Ray's knowing.
        (stopped,) = _ask(head, "stop", store, job=job)
        return stopped
    return job_log.stop_driver(Store(store), job)


def delete(job: str, store: StorePath = None, *, address: str | None = None) -> None:
    """Remove all that the store has of a job that is not running."""
    if head := _elsewhere(address):
        list(_ask(head, "delete", store, job=job))
    else:
        Store(store).delete(job)
