"""Writes a try as a spec file, with its items, functions and vectors beside it."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ...schemas.errors import InputError, quote
from ...schemas.functions.function_spec import FunctionReader, with_source
from ...schemas.functions.live_functions import code_of
from ...schemas.functions.source_reading import OWN_MODULE
from ...schemas.functions.user_code import UserCode
from ...schemas.loading.documents import EXPONENT
from ...schemas.loading.spec_files import read_written
from ...storage.atomic import atomically
from .tries import Try


class _Dumper(yaml.SafeDumper):
    """YAML that our loader reads back as it was."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(f"(?:{EXPONENT.pattern}|[-+]?[0-9]*\\.[0-9]+)$"), None
)
_Dumper.add_representer(
    float,
    lambda dumper, number: dumper.represent_scalar(
        "tag:yaml.org,2002:float", np.format_float_positional(number, trim="0")
    ),
)


def write_try(tried: Try, path: str | Path, overwrite: bool, fields: Mapping[str, Any]) -> Path:
    """Write a try as a spec, with a clean condition and any further `fields`. Return its path."""
    path = Path(path).absolute()
    if path.suffix not in (".yaml", ".yml"):
        raise InputError(f"{str(path)!r} must end in .yaml.")
    conditions = tried.spec["conditions"]
    spec = {"name": path.stem, **tried.spec, "items": [dict(item.fields) for item in tried.items]}
    spec["conditions"] = conditions if {} in conditions.values() else {"clean": {}} | conditions
    added = fields.get("conditions") if isinstance(fields.get("conditions"), Mapping) else None
    spec |= dict(fields) | ({"conditions": spec["conditions"] | dict(added)} if added else {})
    spec = tried.scratch.in_place_of_values(spec)
    # Nothing is written if it is bad.
    read_written(spec, folder=tried.folder, functions=FunctionReader(trusted=True, to_try=True))

    files = _Files(tried, path, replaced=added or ())
    text = yaml.dump(
        files.written(spec, ()), Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120
    )
    contents = {path.parent / name: data for name, data in files.contents.items()} | {path: text.encode()}
    for file, data in contents.items():
        if file.exists() and not overwrite and file.read_bytes() != data:
            raise InputError(f"{str(file)!r} exists, and nothing was written. Choose another name, or overwrite=True.")
    for file, data in contents.items():
        with atomically(file) as scratch:
            scratch.write_bytes(data)
    return path


class _Files:
    """Turns what lies in memory or in the scratch folder into files beside a spec."""

    def __init__(self, tried: Try, spec: Path, replaced: Collection[str]) -> None:
        """`replaced` are the conditions that are not the try's."""
        self._tried, self._spec, self._replaced = tried, spec, replaced
        self.contents: dict[str, bytes] = {}
        """By path from the spec's folder."""

    def written(self, section: Any, place: tuple[Any, ...]) -> Any:
        """Return the section at `place` as plain data, with paths that start at the spec's folder."""
        key = place[-1] if place else None
        if callable(section):
            section = {"function": section} if place[0] == "metrics" else {"edit": "python", "function": section}
        if isinstance(section, Mapping) and callable(section.get("function")):
            code, arguments = self._code(section, place)
            rest = {
                name: self.written(inner, (*place, name))
                for name, inner in section.items()
                if name not in ("function", "with")
            }
            return rest | {"function": self._function(code)} | ({"with": arguments} if arguments else {})
        if key == "with" or not isinstance(section, Mapping | list | str | Path):
            return section
        if isinstance(section, Mapping):
            return {name: self.written(inner, (*place, name)) for name, inner in section.items()}
        if isinstance(section, list):
            return [self.written(inner, (*place, n)) for n, inner in enumerate(section)]
        source, _, name = str(section).rpartition(":")
        if key == "function":
            return f"{self._path(source)}:{name}" if source.endswith(".py") else section
        is_a_file = key in ("vectors", "path", "labels") or place == ("items",)
        return self._path(section) if is_a_file and not re.match("job:|hf://", str(section)) else str(section)

    def _code(self, section: Mapping[str, Any], place: tuple[Any, ...]) -> tuple[UserCode, dict[str, Any]]:
        """Return a section's function and its `with`: as they were in the try, if they are the try's."""
        path = ".".join(
            f"edits.{part}" if isinstance(part, int) and "edits" not in place else str(part) for part in place
        )
        if (call := self._tried.calls.get(path)) and place[1] not in self._replaced:
            return code_of(call.function.code.live, call.function.code.draft), call.arguments
        function, arguments = with_source(section["function"], section.get("with", {}))
        return function.code, arguments

    def _path(self, given: str | Path) -> str:
        path = (self._tried.folder / Path(given).expanduser()).resolve()
        if path.parent == self._tried.scratch.folder:
            name = "items.jsonl" if path.name.startswith("items") else path.name
            return self._add(f"{self._spec.stem}-{name}", path.read_bytes())
        relative = os.path.relpath(path, self._spec.parent.resolve())
        return str(path) if relative.startswith("../..") else relative

    def _function(self, code: UserCode) -> str:
        own = code.files[0]
        if own.module != OWN_MODULE:
            return f"{own.module}:{code.name}"
        if Path(own.path).is_absolute():
            return f"{self._path(own.path)}:{code.name}"
        (_, text), *imported = code.by_file_name().items()
        for name, source in imported:
            self._add(name, source.encode())
        name = f"{self._spec.stem}-{code.name}.py"
        if self.contents.get(name, text.encode()) != text.encode():  # Two lambdas, or one function with two tensors.
            name = f"{self._spec.stem}-{code.name}-{code.identity[:6]}.py"
        return f"{self._add(name, text.encode())}:{code.name}"

    def _add(self, name: str, data: bytes) -> str:
        if self.contents.setdefault(name, data) != data:
            raise InputError(f"two different files would be named {quote(name)}.")
        return name
