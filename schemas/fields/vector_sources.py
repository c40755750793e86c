"""The ways to name vectors: a probe job, or a file."""

import re
from pathlib import Path, PurePath
from typing import Annotated, Any

from pydantic import Discriminator, SerializationInfo, Tag, ValidationInfo, field_serializer, field_validator

from ..errors import InputError, quote
from .field_types import A_NUMBER_TOO, AlsoWritten, Count, Section, Template, Text, Vectors, absolute, wants_identity
from .template_syntax import parse_template

HUB_FILE = re.compile(r"hf://([\w.-]+/[\w.-]+)/([^@]*[^@/])(?:@(.+))?")
"""A file on the Hub: its repository, its path and its revision."""


class VectorFile(Section):
    """Vectors in a file. Bare text stands for its `path`. See [Bring vectors in](vectors.md)."""

    path: Text
    """A safetensors, `.npy`, `.npz`, `.pt` or GGUF file, or `hf://owner/repo/path[@revision]`."""
    key: Annotated[Text, A_NUMBER_TOO] | None = None
    """The entry to take, in a file that has several."""
    row: Count | Template | None = None
    """The row to take of `[n, d]`, such as an SAE's feature: a number from 0, or a template of one."""
    transpose: bool = False
    """The file holds `[d, n]`, as a `Linear` decoder does, and `row` counts its columns."""

    @field_validator("path", mode="before")
    @classmethod
    def _locate(cls, path: Any, info: ValidationInfo) -> Any:
        if not isinstance(path, str | Path) or not path or HUB_FILE.fullmatch(str(path)):
            return path
        if "://" in str(path) or str(path).startswith("job:"):
            raise InputError(f"{quote(path)} is no file. Write a path, or hf://owner/repo/path[@revision].")
        return str(absolute(path, info))

    @field_validator("row", mode="before")
    @classmethod
    def _be_a_number_or_a_template(cls, row: Any) -> Any:
        if isinstance(row, str) and any(in_braces for _, in_braces in parse_template(row)):
            return row
        if row is None or re.fullmatch(r"[0-9]{1,9}", str(row)):  # Such as a number of NumPy's.
            return row if row is None else int(row)
        raise InputError(f'{quote(row)} is neither a number from 0 nor a template such as "{{feature}}".')

    @field_serializer("path", "key", "transpose")
    def _leave_out_where_it_lies(self, value: Any, info: SerializationInfo) -> Any:
        return None if wants_identity(info) else value  # Fingerprints go by the numbers that are read.

    def __str__(self) -> str:
        entry = f"{self.key} in " if self.key else ""
        return f"row {self.row} of " * (self.row is not None) + entry + PurePath(self.path).name


def _spelt_out(given: Any) -> Any:
    is_a_path = isinstance(given, Path) or (isinstance(given, str) and not given.startswith("job:"))
    return {"path": given} if is_a_path else given


VectorSource = Annotated[
    Annotated[Vectors, Tag("<job>")] | Annotated[VectorFile, Tag("<file>")],
    Discriminator(lambda given: "<job>" if isinstance(given, str) else "<file>"),
    AlsoWritten(_spelt_out, forms=()),
]
