"""Changes to a spec file's jobs, as `--set a.b=value` and `--limit N` give them. They come before validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import InputError, about, quote, suggest
from ..spec.kinds import KINDS

# What a section means when it is written as a bare value, by the section's key or its parent's.
_MAIN_KEYS = {"model": "id", "lens": "source", "items": "path", "multiple_choice": "option"}
_MAIN_KEYS_WITHIN = {"models": "id", "contrasts": "of"}


@dataclass(frozen=True)
class Override:
    """One override of a spec's field, from `--set`, `--limit` or a key beside `like`."""

    job: str | None
    """The name of the job that it is for. None is every job whose kind has the field."""
    path: tuple[str, ...]
    value: Any
    """The new value. `...` removes the key."""
    origin: str
    """How the user gave it, for messages."""


def list_overrides(values: Mapping[str, Any] | None, limit: int | None) -> list[Override]:
    """Return the overrides that `--set` and `--limit` ask for. `values` are by dotted path, or `JOB:path`."""
    changes = []
    for key, value in (values or {}).items():
        job, _, path = key.rpartition(":")
        if not all(path.split(".")):
            raise InputError(f"--set: {quote(key)} is not a field. Write one such as model.dtype, or JOB:model.dtype.")
        changes.append(Override(job or None, tuple(path.split(".")), value, f"--set {key}"))
    return changes if limit is None else [*changes, Override(None, ("items", "limit"), limit, "--limit")]


def apply(change: Override, jobs: Sequence[Any]) -> dict[int, Any]:
    """Return the jobs that an override is for, as changed, by their place in the file.

    It is for the job that it names, or else for those whose kind has the field. If no kind has it, it is for all, so
    that validation names the nearest field.
    """
    chosen = {n: job for n, job in enumerate(jobs) if isinstance(job, Mapping)}
    with about(change.origin):
        if change.job:
            names = [str(job.get("name")) for job in chosen.values()]
            if change.job not in names:
                raise InputError(f"the spec has no job {quote(change.job)}. {suggest(change.job, names)}")
            chosen = {n: job for n, job in chosen.items() if job.get("name") == change.job}
        chosen = {n: job for n, job in chosen.items() if _has_field(job, change.path[0])} or chosen
        return {n: overridden(job, change) for n, job in chosen.items()}


def overridden(job: Mapping[str, Any], change: Override) -> dict[str, Any]:
    """Return a copy of a job with one override made."""
    return _with(job, (), change)


def _has_field(job: Mapping[str, Any], field: str) -> bool:
    kind = KINDS.get(str(job.get("kind")))
    return kind is None or field in kind.model_fields


def _with(section: Any, place: tuple[str, ...], change: Override) -> Any:
    """Return the section at `place` with the override made. It is a copy: a YAML alias lets fields share a section."""
    if place == change.path:
        return change.value
    key = change.path[len(place)]
    if isinstance(section, list | tuple):
        if not key.isdecimal() or int(key) >= len(section):
            raise InputError(f"{'.'.join(place)} is a list of {len(section)}. Name an entry by its number, from 0.")
        return [_with(entry, (*place, key), change) if n == int(key) else entry for n, entry in enumerate(section)]
    if section is not None and not isinstance(section, Mapping):
        if not (main := (len(place) == 2 and _MAIN_KEYS_WITHIN.get(place[0])) or _MAIN_KEYS.get(place[-1])):
            raise InputError(f"{'.'.join(place)} is {quote(section)}, which has no {quote(key)}. Set it whole.")
        section = {main: str(section)}
    section = section or {}
    if change.value is ... and (*place, key) == change.path:
        if key not in section:
            raise InputError(f"there is no {quote(key)} to remove. {suggest(key, map(str, section))}")
        return {name: value for name, value in section.items() if name != key}
    return {**section, key: _with(section.get(key), (*place, key), change)}
