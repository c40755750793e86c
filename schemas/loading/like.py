"""`like:`, with which a job starts as a copy of another and says only how it differs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, about, quote, suggest
from .documents import read_documents
from .overrides import Override, overridden

_ONE_OF = {"model": "models", "models": "model"}


def written_out(jobs: Sequence[Any], folder: Path, within: tuple[str, ...] = ()) -> list[Any]:
    """Return the jobs with each `like` replaced by a changed copy of the job that it names.

    `within` are the files that are being read for this one, by which a circle is found.
    """
    done: list[Any] = []
    files: dict[str, list[Any]] = {"": done}
    for job in jobs:
        if isinstance(job, Mapping) and "like" in job:
            with about(f"job {quote(job.get('name'))}"):
                with about("like"):
                    # In the same folder, so that its relative paths mean the same here.
                    if not (parts := re.fullmatch(r"(?:([\w.-]+)#)?([\w-]+)", str(job["like"]))):
                        raise InputError("write an earlier job's name, or FILE#JOB for a spec in the same folder.")
                    file, name = parts[1] or "", parts[2]
                    if file in within:
                        raise InputError(f"it goes in a circle, through {quote(file)}.")
                    if file not in files:
                        others = [other for other, _ in read_documents(folder / file)]
                        files[file] = written_out(others, folder, (*within, file))
                    named = {str(other.get("name")): other for other in files[file] if isinstance(other, Mapping)}
                    if name not in named:
                        place = "there" if file else "above"
                        raise InputError(f"{quote(name)} is no job {place}. {suggest(name, named)}")
                job = _differing(named[name], job)
        done.append(job)
    return done


def _differing(original: Mapping[str, Any], job: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `original` in which each key of `job` sets a field, as `--set` does, and null removes it."""
    copy = {key: value for key, value in original.items() if key not in ("name", "output", "registration")}
    for key, value in job.items():
        if key != "like":
            copy.pop(_ONE_OF.get(key, ""), None)
            with about(key):
                copy = overridden(copy, Override(None, tuple(str(key).split(".")), ... if value is None else value, ""))
    return copy
