"""The users' functions that a job keeps: `_jobs/NAME/code/`, with a folder of source files for each one's hash."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from ...schemas.errors import InputError, about, quote
from ...schemas.functions.function_spec import CallSpec, Function, untrusted
from ...schemas.runtime.records import JobRecord
from ...storage.store import Store

Calls = Iterable[tuple[str, CallSpec]]
"""The sections that call a function, each with its path in the spec."""


def check_calls(calls: Calls) -> None:
    """Import each function, and refuse one that does not take its arguments."""
    for place, call in calls:
        with about(f"{place}.function"):
            call.function.code.check_call(call.called_with, call.arguments)


def note_functions(record: JobRecord, calls: Calls) -> None:
    """Put each function's name and hash in the job's provenance. Those of cells that the spec has lost stay."""
    named = {place: {"function": call.function.short, "source": call.function.code.identity} for place, call in calls}
    for model in record.models if named else ():
        model.provenance["functions"] = model.provenance.get("functions", {}) | named


def save_functions(store: Store, job: str, calls: Calls) -> None:
    """Store each function's source as files to read, and as JSON to load again."""
    for function in dict.fromkeys(call.function for _, call in calls):
        folder = f"code/{function.code.identity}"
        texts = {f"{folder}/{name}": text for name, text in function.code.by_file_name().items()}
        for name, text in (texts | {f"{folder}.json": json.dumps(function.packed())}).items():
            with store.writing(job, name) as path:
                path.write_text(text, encoding="utf-8")


def with_its_function(store: Store, record: JobRecord, place: str, section: Mapping[str, Any], trusted: bool) -> Any:
    """Return a section of a stored spec with its function, if any: from its file as that is now, or else as stored."""
    if not (reference := section.get("function")):
        return section
    with about(f"{place}.function"):
        if not trusted:
            raise untrusted(reference)
        source = reference.rpartition(":")[0]
        if PurePath(source).is_absolute() and Path(source).is_file():
            return {**section, "function": Function(reference).from_its_source()}
        if not PurePath(source).is_absolute() and source.replace(".", "").isidentifier():
            with suppress(InputError):
                return {**section, "function": Function(reference).from_its_source()}
        identity = record.models[0].provenance.get("functions", {}).get(place, {}).get("source")
        if not identity or not (path := store.fetch(record.job, f"code/{identity}.json")):
            raise InputError(f"{quote(reference)} has gone, and so has the job's copy. Name a spec with --spec.")
        store.warn(f"{quote(Function(reference).short)} is in no file here, so the job's own copy of it is used.")
        return {**section, "function": Function.unpacked(json.loads(path.read_text(encoding="utf-8")))}
