"""From a YAML or JSON file to plain data, within limits far above real use."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml

from ..errors import InputError, about, first_line, quote

MOST_BYTES = 250_000
MOST_VALUES = 100_000
"""The most values in a spec, with every alias written out."""
MOST_LEVELS = 32
_TOO_DEEP = f"it is nested more than {MOST_LEVELS} levels deep, the limit, or an alias contains itself."
EXPONENT = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+")

Document = tuple[Any, yaml.Node | None]
"""A job as data, and as the node that knows its lines."""


class _Loader(yaml.SafeLoader):
    """YAML without the traps of version 1.1, where `no` is false, `1:30` is 90 and `010` is 8."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise InputError(f"line {key.start_mark.line + 1}: the key {quote(key.value)} is repeated.")
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return node


def _holds_numbers(path: str) -> bool:
    return not {"with", "vary"}.isdisjoint(path.split("."))


def _allow_exponents(node: yaml.Node, arguments: bool) -> None:
    """Make `1e-6` a number among arguments and doses. Elsewhere the field's type tells it from a name or a hash."""
    if isinstance(node, yaml.MappingNode):
        for key, inner in node.value:
            _allow_exponents(inner, arguments or _holds_numbers(str(key.value)))
    elif isinstance(node, yaml.SequenceNode):
        for inner in node.value:
            _allow_exponents(inner, arguments)
    elif arguments and not node.style and EXPONENT.fullmatch(node.value):  # type: ignore[attr-defined]
        node.tag = "tag:yaml.org,2002:float"


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?[0-9]*\.[0-9]+",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"(?:{_pattern})$"), None)


def read_text(path: Path) -> str:
    """Return a UTF-8 file's text, or refuse the file with the reason."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"can't read {str(path)!r}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{str(path)!r} is not UTF-8 (at byte {error.start}). Save it as UTF-8.") from None


def parse_json(text: str) -> Any:
    """Parse JSON, in which a repeated key is an error and not a value silently lost."""

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        parsed: dict[str, Any] = {}
        for key, value in pairs:
            if key in parsed:
                raise InputError(f"the key {quote(key)} is repeated.")
            parsed[key] = value
        return parsed

    try:
        return json.loads(text, object_pairs_hook=mapping)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}" if "\n" in text else f"column {error.colno}"
        raise InputError(f"not valid JSON at {place}: {error.msg}.") from None
    except RecursionError:
        raise InputError("nested too deeply.") from None


def parse_value(text: str, field: str = "") -> Any:
    """Parse one value, as it would be read in a spec file. `field` is its dotted path there."""
    documents = _parse_yaml(text, arguments=_holds_numbers(field))
    return documents[0][0] if documents else None


def read_documents(path: Path) -> list[Document]:
    """Return the jobs of a YAML or JSON file, not yet validated."""
    if path.is_file() and (size := path.stat().st_size) > MOST_BYTES:
        raise InputError(
            f"{str(path)!r} holds {size:,} bytes, and the limit for a spec is {MOST_BYTES:,}. "
            "Items go in a file of their own, which the spec names."
        )
    text = read_text(path)
    with about(path):
        if path.suffix.lower() != ".json":
            return _parse_yaml(text)
        parsed = parse_json(text)
        return [(job, None) for job in (parsed if isinstance(parsed, list) else [parsed])]


def _parse_yaml(text: str, arguments: bool = False) -> list[Document]:
    try:
        nodes = list(yaml.compose_all(text, _Loader))
        check_size(nodes)  # Before merge keys are expanded.
        for node in nodes:
            _allow_exponents(node, arguments)
        documents = [(_Loader("").construct_document(node), node) for node in nodes]
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = " Quote a value that has braces or ': ', in single quotes if it has a backslash."
        raise InputError(f"{line}not valid YAML: {error.problem}.{hint}") from None
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # A tag's constructor raises its own.
        if isinstance(error, InputError):
            raise
        raise InputError(f"not valid YAML: {first_line(error)}.") from None
    return [(document, node) for document, node in documents if document is not None]


def check_size(jobs: list[Any]) -> None:
    """Refuse data or YAML nodes that are too many or too deep. It stops at the limit, so aliases cost no more."""
    waiting, count = [(job, 1) for job in jobs], 0
    while waiting:
        value, level = waiting.pop()
        if isinstance(value, yaml.Node):
            value = [child for _, child in value.value] if isinstance(value, yaml.MappingNode) else value.value
        inner = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
        if level > MOST_LEVELS:
            raise InputError(_TOO_DEEP)
        if (count := count + len(inner)) > MOST_VALUES:
            raise InputError(f"with its aliases written out it has more than {MOST_VALUES:,} values, the limit.")
        waiting += [(child, level + 1) for child in inner]
