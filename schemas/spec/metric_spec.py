"""A job's metrics, as written: SQL, a user's function, or labels from outside."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Discriminator, Tag

from ..errors import InputError, quote
from ..fields.field_types import Section, Text, shorthand
from ..functions.function_spec import CallSpec
from .items_spec import ItemsSpec


class FunctionMetric(CallSpec):
    """A metric that is `function(trial, **with)`: a number, a truth value or None. See [Own code](own-code.md)."""

    called_with = ("trial",)


class LabelMetric(Section):
    """A metric whose values a person or a judge gave, in a table with a row for each trial."""

    labels: Annotated[ItemsSpec, shorthand("path")]
    """The table: a file's path, or a mapping as for `items`. It has `item`, and what else tells the trials apart."""
    column: Text | None = None
    """The column that holds the values. Default: the one named as the metric, or else the only one that is no key."""
    optional: bool = False
    """Go on without values while the file does not exist or the query finds no row, as before a job's first run."""


def _form(given: Any) -> str:
    if isinstance(given, FunctionMetric) or (isinstance(given, dict) and "labels" not in given):
        return "<function>"
    return "<labels>" if isinstance(given, dict | LabelMetric) else "<sql>"


def _spelt_out(given: Any) -> Any:
    if isinstance(given, dict) and given.keys().isdisjoint({"function", "labels"}):
        raise InputError(f"{quote(given)} is no metric. Write SQL, {{function: file.py:name}} or {{labels: FILE}}.")
    if isinstance(given, str) and re.fullmatch(r"\S+\.py:\w+", given):
        raise InputError(f"{quote(given)} is no SQL. For a function, write {{function: {given}}}.")
    return {"function": given} if callable(given) else given


MetricSpec = Annotated[
    Annotated[Text, Tag("<sql>")]
    | Annotated[FunctionMetric, Tag("<function>")]
    | Annotated[LabelMetric, Tag("<labels>")],
    Discriminator(_form),
    BeforeValidator(_spelt_out),
]
