"""What the sections of a spec share: refusal of unknown keys, the field types, and how settings are compared."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializationInfo,
    ValidationInfo,
    model_validator,
)
from pydantic_core import PydanticCustomError

from ..errors import InputError, quote, suggest
from .doses import as_written


class Section(BaseModel):
    """The base of every mapping in a spec. It refuses an unknown key, and suggests the nearest."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _know_every_key(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in (names := [field.alias or name for name, field in cls.model_fields.items()]):
                advice = f"unknown key {quote(key)}. {suggest(str(key), names)}"
                raise PydanticCustomError("unknown_key", "{advice}", {"advice": advice, "key": key})
        return given


def absolute(path: Path | str, info: ValidationInfo) -> Path:
    """Return a path as an absolute one, with `~` and links resolved. A relative one starts at the spec's folder."""
    folder = (info.context or {}).get("folder") or Path.cwd()
    return (folder / Path(path).expanduser()).resolve()


CARRIED = "jsvc-carried-"
"""How a head's folder for the files that came with a spec is named. Below it, each has the path that it had."""

IDENTITY = {"identity": True}
"""The context of a dump that says what results depend on: a function's hash, and not where a file lies."""


def wants_identity(info: SerializationInfo) -> bool:
    """Say whether a dump has the context `IDENTITY`."""
    return info.context == IDENTITY


def check_job_name(name: str) -> str:
    """Return the name, or refuse it if it can't name a job's folders in the store."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,99}", name):
        raise InputError(f"{quote(name)} is not a job name. Use a letter, then up to 99 letters, digits, '-' or '_'.")
    return check_partition(name)


def check_partition(name: str) -> str:
    """Return the name of a job or a model, or refuse it if DuckDB would misread its folder."""
    if name.lower() == "null":
        raise InputError(f"{quote(name)} can't be used: DuckDB reads a folder of that name as a missing value.")
    return name


def _check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]*", name):
        raise InputError(f"{quote(name)} is not a name. Use letters, digits, '_' and '-'.")
    return name


def _check_condition_name(name: str) -> str:
    _check_name(as_written(name))
    return name


def _check_template(template: str) -> str:
    for character, escape, name in (("\b", r"\b", "backspace"), ("\f", r"\f", "form feed")):
        if character in template:  # As in "\boxed" and "\frac".
            raise InputError(f"in double quotes, {escape} became a {name}. Write \\{escape}, or use single quotes.")
    return template


def _check_vectors(source: str) -> str:
    if not source.startswith("job:"):
        raise InputError(f"{quote(source)} is not 'job:NAME', where NAME is a job of the kind 'probe'.")
    check_job_name(source.removeprefix("job:"))
    return source


@dataclass(frozen=True)
class AlsoWritten(BeforeValidator):
    """A validator that lets a field be written in other forms, which the JSON Schema then allows too."""

    forms: tuple[str, ...] = ("string",)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        return {"anyOf": [handler(schema), *({"type": form} for form in self.forms)]}


def shorthand(key: str) -> AlsoWritten:
    """Let a section be written as the bare value of its main key."""
    return AlsoWritten(lambda given: {key: str(given)} if isinstance(given, str | Path) else given)


A_NUMBER_TOO = AlsoWritten(lambda word: str(word) if type(word) is int else word, forms=("integer",))
"""Lets a text be written as a bare whole number, such as the word 7 or the sheet 2024."""

Name = Annotated[str, AfterValidator(_check_name)]
ConditionName = Annotated[str, AfterValidator(_check_condition_name)]
Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[list[Text], AlsoWritten(lambda given: [given] if isinstance(given, str) else given)]
Template = Annotated[str, AfterValidator(_check_template)]
Templates = Annotated[
    list[Annotated[Template, Field(min_length=1), A_NUMBER_TOO]],
    AlsoWritten(lambda given: given if isinstance(given, list) else [given], forms=("string", "integer")),
]
Vectors = Annotated[str, AfterValidator(_check_vectors)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Count = Annotated[int, Field(strict=True, ge=0, lt=2**31)]
Positive = Annotated[int, Field(strict=True, ge=1, lt=2**31)]
SpecPath = Annotated[Path, AfterValidator(absolute)]


def settings_under(section: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a section's settings by their path in the spec."""
    return {f"{section}.{name}": value for name, value in settings.items()}
