"""Retired functions of specs and lens files."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationInfo

from ...lens.files.published import _hub_id
from ...schemas.edits.interface import EditSpec


def same_model(one: str, other: str) -> bool:
    """Return whether two Hub ids are of one model."""
    return _hub_id(one) == _hub_id(other)


def spec_folder(info: ValidationInfo) -> Path:
    """Return the folder where the spec's relative paths start."""
    return (info.context or {}).get("folder") or Path.cwd()


def parts_of(condition: EditSpec) -> Sequence[EditSpec]:
    """Return the single edits that a condition applies."""
    return condition.parts
