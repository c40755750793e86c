"""A function as a spec names it, and the trust without which it is not even read."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path, PurePath
from typing import Annotated, Any, ClassVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ..errors import InputError, quote
from ..fields.field_types import Section, absolute, wants_identity
from .drafting import name_of
from .live_functions import code_of, code_to_try
from .source_reading import code_in_file, code_in_module
from .user_code import SourceFile, UserCode

_IN_MEMORY = "<python>"


@dataclass(frozen=True)
class Function:
    """The value of a spec's field `function`."""

    reference: str
    """`/folder/file.py:name` or `package.module:name`; `<python>:name` if the function itself was passed."""
    read: UserCode | None = field(default=None, repr=False)
    """None where nobody has trusted it, as in a stored spec."""

    @property
    def code(self) -> UserCode:
        """Its source. Refuses a function that has not been trusted."""
        if not self.read:
            raise untrusted(self.reference)
        return self.read

    @property
    def short(self) -> str:
        """The reference without its folder, for a reader."""
        return PurePath(self.reference).name.removeprefix(f"{_IN_MEMORY}:")

    def from_its_source(self) -> "Function":
        """Return it with the source that its file or module has now. Nothing is run."""
        source, _, name = self.reference.rpartition(":")
        code = code_in_file(Path(source), name) if source.endswith(".py") else code_in_module(source, name)
        return Function(self.reference, code)

    def packed(self) -> dict[str, Any]:
        """Return it as JSON data, with its source."""
        return {"reference": self.reference, "code": asdict(replace(self.code, live=None, draft=None))}

    @classmethod
    def unpacked(cls, packed: Mapping[str, Any]) -> "Function":
        """Undo `packed`."""
        code = packed["code"]
        tuples = {"files": tuple(SourceFile(*file) for file in code["files"]), "attributes": tuple(code["attributes"])}
        return cls(packed["reference"], UserCode(**code | tuples))


def untrusted(reference: str) -> InputError:
    """Return the error for a function that would have to be imported without the user's leave."""
    return InputError(
        f"{quote(reference)} is Python code, which could do anything that you can. If you trust it, "
        "add --trust-code (in Python, trust_code=True)."
    )


class FunctionReader:
    """Reads the functions of specs as they are validated. Without one, as for a stored spec, none is read."""

    def __init__(self, trusted: bool = False, to_try: bool = False, sent: list[Any] | None = None) -> None:
        """`to_try` takes any callable as it is, for one use. `sent` is another reader's `packed`, used in its place."""
        self._trusted, self._to_try, self._sent = trusted, to_try, sent
        self._calls: list[tuple[Function, Any]] = []
        self._known: dict[str, Function] = {}

    def read(self, given: Any, arguments: Any, info: ValidationInfo) -> tuple[Function, Any]:
        """Return the function that a section gives, and what is left of its `with`."""
        if self._sent is not None:
            packed, arguments = self._sent.pop(0)
            function = Function.unpacked(packed)
            return self._known.setdefault(function.code.identity + function.reference, function), arguments
        if callable(given):
            function, arguments = with_source(given, arguments, code_to_try if self._to_try else code_of)
        elif not (function := _located(given, info)).read:
            if not self._trusted:
                raise untrusted(given)
            if function.reference not in self._known:
                self._known[function.reference] = function.from_its_source()
            function = self._known[function.reference]
        self._calls.append((function, arguments))
        return function, arguments

    @property
    def packed(self) -> list[Any]:
        """All that it has read, in order, as JSON data for a cluster's head."""
        return [(function.packed(), arguments) for function, arguments in self._calls]


def with_source(
    given: Callable[..., Any], arguments: Any, read: Callable[[Any], UserCode] = code_of
) -> tuple[Function, Any]:
    """Return a function that was passed itself, and its `with`. What JSON can't hold becomes part of its source."""
    pairs = arguments.items() if isinstance(arguments, dict) else ()
    if bound := {name: value for name, value in pairs if not _is_json(value)}:
        given, arguments = partial(given, **bound), {name: value for name, value in pairs if name not in bound}
    return Function(f"{_IN_MEMORY}:{name_of(given)}", read(given)), arguments


def _is_json(value: Any) -> bool:
    try:
        return repr(json.loads(json.dumps(value, allow_nan=False))) == repr(value)
    except (TypeError, ValueError):
        return False


def _located(given: Any, info: ValidationInfo) -> Function:
    if isinstance(given, Function):
        return given
    source, _, name = given.rpartition(":") if isinstance(given, str) else ("", "", "")
    if name.isidentifier() and source.endswith(".py"):
        return Function(f"{absolute(source, info)}:{name}")
    if name.isidentifier() and (source == _IN_MEMORY or re.fullmatch(r"\w+(\.\w+)*", source)):
        return Function(given)
    raise InputError(f"{quote(given)} names no function. Write file.py:name, or package.module:name.")


def _dump(function: Function, info: SerializationInfo) -> str:
    return f"{function.code.name} (source {function.code.identity})" if wants_identity(info) else function.reference


FunctionField = Annotated[Function, PlainValidator(_located, json_schema_input_type=str), PlainSerializer(_dump)]


class CallSpec(Section):
    """A section that calls a user's function."""

    model_config = ConfigDict(serialize_by_alias=True)
    called_with: ClassVar[tuple[str, ...]]
    """The names of the arguments that jsvc gives it."""

    function: FunctionField
    """The function, as `file.py:name` or `package.module:name`. It is imported only with `--trust-code`."""
    arguments: dict[str, Any] = Field(default={}, alias="with")
    """Its keyword arguments. They are not templates."""

    @field_validator("arguments")
    @classmethod
    def _can_be_stored(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        for name in (name for name, value in arguments.items() if not _is_json(value)):
            raise InputError(f"{quote(name)} is no finite number, text, truth value, list or mapping by text.")
        return deepcopy(arguments)

    @model_validator(mode="before")
    @classmethod
    def _read_the_function(cls, given: Any, info: ValidationInfo) -> Any:
        reader = (info.context or {}).get("functions")
        if not reader or not isinstance(given, dict) or given.get("function") is None:
            return given
        function, arguments = reader.read(given["function"], given.get("with", {}), info)
        return given | {"function": function, "with": arguments}


def calls_in(section: Any, place: str = "") -> Iterator[tuple[str, CallSpec]]:
    """Yield each section within a spec that calls a function, with its path."""
    if isinstance(section, CallSpec) and section.function:
        yield place, section
    elif isinstance(section, BaseModel | dict | list):
        pairs = enumerate(section) if isinstance(section, list) else dict(section).items()
        for key, inner in pairs:
            yield from calls_in(inner, f"{place}.{key}".lstrip("."))
