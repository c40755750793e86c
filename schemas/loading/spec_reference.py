"""The spec described from its own classes: as JSON Schema for editors, and as the page `docs/spec.md`."""

import json
from typing import Any

from pydantic.json_schema import models_json_schema

from ..spec.kinds import KINDS

_PREFACE = """\
# Spec reference

`jsvc schema --markdown` writes this page. [Write a spec](writing-specs.md) gives an example, and leads to the \
pages that explain these fields. A field in **bold** is required.
"""


def json_schema() -> dict[str, Any]:
    """Of one job. One that is `like` another may have any of its fields, or paths into them."""
    kinds, schema = models_json_schema([(kind, "validation") for kind in KINDS.values()])
    like = {"properties": {"like": {"type": "string"}}, "required": ["name", "like"]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A jsvc job",
        "anyOf": [*kinds.values(), like],
        **schema,
    }


def markdown() -> str:
    sections = json_schema()["$defs"]
    kinds = [kind.__name__ for kind in KINDS.values()]
    fields = [sections[name]["properties"] for name in kinds]
    common = {name: own for name, own in fields[0].items() if all(each.get(name) == own for each in fields)}
    parts = [_PREFACE, _table("Every job", {"properties": common, "required": ["name"]})]
    for name in (*kinds, *sorted(sections.keys() - kinds)):
        own = {
            key: value for key, value in sections[name]["properties"].items() if name not in kinds or key not in common
        }
        parts.append(_table(name, sections[name] | {"properties": own}))
    return "\n".join(parts)


def _table(title: str, section: dict[str, Any]) -> str:
    lines = [f"## {title}\n", *([f"{_line(section)}\n"] if "description" in section else [])]
    lines += ["| Field | Type | Default | Meaning |", "| --- | --- | --- | --- |"]
    for name, field in section["properties"].items():
        default = field.get("default")
        shown = (
            "" if default in (None, "") or isinstance(default, dict) or default == [] else f"`{json.dumps(default)}`"
        )
        label = f"**`{name}`**" if name in section.get("required", ()) else f"`{name}`"
        lines.append(f"| {label} | {_type(field)} | {shown} | {_line(field)} |")
    return "\n".join([*lines, ""])


def _line(described: dict[str, Any]) -> str:
    return " ".join(described.get("description", "").split()).replace("|", r"\|")


def _type(field: dict[str, Any]) -> str:
    if choices := field.get("anyOf") or field.get("oneOf"):
        return ", ".join(dict.fromkeys(_type(each) for each in choices if each.get("type") != "null"))
    if "$ref" in field:
        name = field["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if values := field.get("enum") or ([field["const"]] if "const" in field else None):
        return ", ".join(f"`{each}`" for each in values)
    match field.get("type"):
        case "array":
            return f"list of ({inner})" if "," in (inner := _type(field.get("items", {}))) else f"list of {inner}"
        case "object":
            return (
                f"names to ({inner})" if "," in (inner := _type(field["additionalProperties"])) else f"names to {inner}"
            )
    return {"string": "text", "boolean": "true or false", None: "any"}.get(field.get("type"), field.get("type", ""))
