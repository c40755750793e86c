"""From a spec file to validated specs, with errors that name the line and the field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ..errors import InputError, about, quote, suggest
from ..fields.doses import as_written
from ..functions.function_spec import FunctionReader
from ..spec.kinds import KINDS, Spec
from ..spec.kinds.job_spec import JobSpec
from .documents import Document, check_size, read_documents
from .like import written_out
from .overrides import Override, apply

SpecSource = str | Path | Mapping[str, Any] | Sequence[Mapping[str, Any] | Spec]


@dataclass(frozen=True)
class WrittenSpecs:
    """A spec's jobs, with `like` and overrides applied: as plain data, and as validated specs."""

    jobs: list[Any]
    folder: Path
    """Where the relative paths in `jobs` start."""
    specs: list[Spec]
    functions: FunctionReader = field(default_factory=FunctionReader)
    """It has the source of the users' functions that they name."""


def read_specs(source: SpecSource, changes: Sequence[Override] = (), trust_code: bool = False) -> list[Spec]:
    """Return the validated jobs of a spec file, or of mappings given in Python, in order."""
    return read_written(source, changes, functions=FunctionReader(trust_code)).specs


def read_written(
    source: SpecSource,
    changes: Sequence[Override] = (),
    folder: Path | None = None,
    functions: FunctionReader | None = None,
) -> WrittenSpecs:
    """Return a spec's jobs both as plain data and validated. The paths of mappings start at `folder`, if given.

    A function that they name is refused, unless `functions` trusts it.
    """
    functions = functions or FunctionReader()
    if not isinstance(source, str | Path):
        jobs = [source] if isinstance(source, Mapping) else source
        return _validate([(job, None) for job in jobs], folder or Path.cwd(), changes, functions)
    path = Path(source)
    documents = read_documents(path)
    with about(path):
        return _validate(documents, path.absolute().parent, changes, functions)


def _validate(
    documents: Sequence[Document], folder: Path, changes: Sequence[Override], functions: FunctionReader
) -> WrittenSpecs:
    if not documents:
        raise InputError("the spec holds no job.")
    jobs = written_out([job for job, _ in documents], folder)
    check_size(jobs)
    applied: list[list[Override]] = [[] for _ in jobs]
    for change in changes:
        for n, job in apply(change, jobs).items():
            jobs[n] = job
            applied[n].append(change)
    specs: list[Spec] = []
    context = {"folder": folder, "functions": functions}
    for job, (_, node), its_changes in zip(jobs, documents, applied, strict=True):
        try:
            checked = isinstance(job, JobSpec)
            specs.append(job if checked else _kind_of(job).model_validate(dict(job), context=context))
        except ValidationError as errors:
            raise InputError(_explain(errors.errors()[0], node, its_changes)) from None
        if any(earlier.name == specs[-1].name for earlier in specs[:-1]):
            raise InputError(f"two jobs are named {quote(specs[-1].name)}. Rename one.")
    return WrittenSpecs(jobs, folder, specs, functions)


def _kind_of(document: Any) -> type[Spec]:
    if not isinstance(document, Mapping):
        raise InputError(f"a job is a mapping with 'name', 'kind', 'model' and 'items', not {quote(document)}.")
    if "kind" not in document:
        known = {key for spec in KINDS.values() for key in spec.model_fields}
        if unknown := [str(key) for key in document if key not in known]:
            raise InputError(f"unknown key {quote(unknown[0])}. {suggest(unknown[0], sorted(known))}")
        raise InputError(f"the key 'kind' is missing. Choose from: {', '.join(KINDS)}.")
    kind = document["kind"]
    if not isinstance(kind, str) or kind not in KINDS:
        raise InputError(f"unknown kind {quote(kind)}. {suggest(quote(kind), KINDS)}")
    return KINDS[kind]


def _explain(error: ErrorDetails, root: yaml.Node | None, changes: Sequence[Override]) -> str:
    # pydantic puts the branch of a union among the keys; ours are in brackets.
    keys = (as_written(str(key)) for key in error["loc"])
    path = [key for key in keys if not key.endswith(("]", ">"))]
    context = error.get("ctx", {})
    given = quote(error["input"])
    match error["type"]:
        case "missing":
            problem = f"the key {quote(path.pop())} is missing."
        case "unknown_key" if not path and (kinds := _kinds_with(context["key"])):
            problem = f"unknown key {quote(context['key'])}. It is for 'kind: {kinds}'."
        case "int_type" | "float_type" if (
            path[:1] == ["conditions"] and isinstance(error["input"], list) and path[-2:-1] != ["seeds"]
        ):
            problem = f"{given} is not one number. For a dose at each, write {{vary: {given}}}."
        case "unknown_key":
            problem = context["advice"]
        case "value_error":
            problem = str(context["error"])
        case "string_type":
            problem = f"{given} is not text. Put it in quotes."
        case "model_type" | "dict_type":
            problem = f"{given} is not a mapping of keys to values."
        case _:
            problem = f"{given} won't do. {error['msg']}."
    whole = [*path, str(context["key"])] if "key" in context else path
    line = _line(root, whole)
    # The file's line would show a value that is no longer there.
    origins = [change.origin for change in changes if whole and all(map(str.__eq__, change.path, whole))]
    place = origins[-1] if origins else line and f"line {line}"
    return ": ".join(text for text in (place, ".".join(path), problem) if text)


def _kinds_with(key: Any) -> str:
    return "' or 'kind: ".join(name for name, kind in KINDS.items() if key in kind.model_fields)


def _line(node: yaml.Node | None, path: list[str]) -> int | None:
    """Return the line of the deepest key of the path that the file has."""
    line, whole = None, ".".join(path) + "."
    for n, name in enumerate(path):
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        dotted = (key for key, _ in pairs if not n and "." in key.value and whole.startswith(f"{key.value}."))
        if key := next(dotted, None):
            return key.start_mark.line + 1
        key, node = next((pair for pair in pairs if pair[0].value == name), (None, None))
        line = key.start_mark.line + 1 if key else line
    return line
