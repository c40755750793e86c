"""The spec described from its own classes: as JSON Schema for editors, and as the page `docs/spec.md`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic.json_schema import models_json_schema

from ..spec.kinds import KINDS

_PREFACE = """\
# Spec reference

A job has the fields of [every job](#every-job) and those of its `kind`. A field in **bold** is required. Where a type \
links to a section, the field takes a mapping of that section's fields. [Write a spec](writing-specs.md) gives an \
example, and leads to the pages that explain these fields. `jsvc schema --markdown` writes this page.
"""
_TAGS = ("kind", "edit")

Schema = dict[str, Any]


def json_schema() -> Schema:
    """Return the JSON Schema of one job. One that is `like` another may have any of its fields, or paths into them."""
    kinds, schema = models_json_schema([(kind, "validation") for kind in KINDS.values()])
    _allow_varying(schema["$defs"])
    like = {"properties": {"like": {"type": "string"}}, "required": ["name", "like"]}
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "A jsvc job"}
    return {**header, "anyOf": [*kinds.values(), like], **schema}


def _allow_varying(sections: Schema) -> None:
    """Let `{vary: [...]}` stand for each number and for the layers of an edit. It is written out before validation."""
    values = {"type": "array", "minItems": 1, "description": "The values: numbers, or for `layers` any layers."}
    vary = {"title": "Vary", "type": "object", "properties": {"vary": values}, "required": ["vary"]}
    sections["Vary"] = vary | {"description": "One condition for each value. See [Vary a dose](doses.md)."}
    for fields in (section["properties"] for section in sections.values() if "edit" in section["properties"]):
        for name, field in fields.items():
            if name == "layers" or field.get("type") in ("number", "integer"):
                about = {key: field.pop(key) for key in ("default", "description", "title") if key in field}
                fields[name] = about | {"anyOf": [field, {"$ref": "#/$defs/Vary"}]}


def markdown() -> str:
    """Return the reference page: the job kinds, the sections in the order of their first use, and then the edits."""
    sections = json_schema()["$defs"]
    kinds = [kind.__name__ for kind in KINDS.values()]
    first, *others = (sections[name]["properties"] for name in kinds)
    common = {key: field for key, field in first.items() if all(other.get(key) == field for other in others)}
    page = [_PREFACE, "## Jobs\n", _table({"title": "EveryJob", "properties": common, "required": ["name"]}, sections)]
    for name in kinds:
        rest = {key: field for key, field in sections[name]["properties"].items() if key not in common}
        page.append(_table(sections[name] | {"properties": rest}, sections))
    used = dict.fromkeys(name for kind in kinds for name in _used_by(kind, sections))
    for heading, edits in (("## Sections\n", False), ("## Conditions and edits\n", True)):
        page.append(heading)
        page += [_table(sections[name], sections) for name in used if ("edit" in sections[name]["properties"]) == edits]
    return "\n".join(page)


def _used_by(name: str, sections: Schema) -> Iterator[str]:
    """Yield the names of the sections within a section, each before those within it."""
    for inner in re.findall(r"#/\$defs/(\w+)", json.dumps(sections[name])):
        yield inner
        yield from _used_by(inner, sections)


def _title(section: Schema) -> str:
    """Return what users write to choose a section, such as `kind: fit`, or else its class's name in plain words."""
    for key in _TAGS:
        if tag := section["properties"].get(key, {}).get("const"):
            return f"`{key}: {tag}`"
    return re.sub(r"\B(?=[A-Z])", " ", section["title"].removesuffix("Spec")).capitalize()


def _table(section: Schema, sections: Schema) -> str:
    lines = [f"### {_title(section)}\n", *([f"{_line(section)}\n"] if "description" in section else [])]
    if fields := {name: field for name, field in section["properties"].items() if name not in _TAGS}:
        lines += ["| Field | Type | Default | Meaning |", "| --- | --- | --- | --- |"]
    for name, field in fields.items():
        default = field.get("default")
        shown = "" if default in (None, "", []) or isinstance(default, dict) else f"`{json.dumps(default)}`"
        label = f"**`{name}`**" if name in section.get("required", ()) else f"`{name}`"
        lines.append(f"| {label} | {_type(field, sections)} | {shown} | {_line(field)} |")
    return "\n".join(lines).rstrip() + "\n"


def _line(described: Schema) -> str:
    return " ".join(described.get("description", "").split()).replace("|", r"\|")


def _type(field: Schema, sections: Schema) -> str:
    if choices := field.get("anyOf") or field.get("oneOf"):
        return ", ".join(dict.fromkeys(_type(choice, sections) for choice in choices if choice.get("type") != "null"))
    if "$ref" in field:
        title = _title(sections[field["$ref"].rpartition("/")[2]])
        return f"[{title}](#{re.sub('[`:]', '', title).lower().replace(' ', '-')})"
    if values := field.get("enum") or ([field["const"]] if "const" in field else None):
        return ", ".join(f"`{value}`" for value in values)
    name: str = field.get("type", "any")
    if holder := {"array": "list of", "object": "names to"}.get(name):
        held = field.get("items") or field.get("additionalProperties", True)
        inner = _type({} if held is True else held, sections)
        return f"{holder} ({inner})" if "," in inner else f"{holder} {inner}"
    return {"string": "text", "boolean": "true or false"}.get(name, name)
