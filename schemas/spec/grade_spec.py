"""A spec's `grade`: the gold answer, the grader's name, and the grader's options.

Each name in `by` has a file of that name in `analysis/grading/graders/`. An option is a field here, with its check.
Give it an empty default (None, false or `{}`), since a registration takes a new field that is empty for no change.
"""

import re
from typing import Any, Literal, Self

from pydantic import SerializerFunctionWrapHandler, field_validator, model_serializer, model_validator
from pydantic_core import to_jsonable_python

from ..errors import InputError
from ..fields.field_types import Text
from ..functions.function_spec import CallSpec, FunctionField


class GradeSpec(CallSpec):
    """How a reply is judged right or wrong."""

    called_with = ("text", "gold", "item")

    gold: Text
    """A template of the right answer."""
    by: Literal["number", "math", "text", "choice", "regex", "python"]
    """The grader. Each takes the last answer that a reply declares, or that matches; see [Grading](grading.md)."""
    pattern: Text | None = None
    """A Python regular expression, which `regex` needs and no other grader takes. It is not a template."""
    function: FunctionField | None = None  # type: ignore[assignment]
    """For `python`: `function(text, gold, item, **with)`, which returns true or false. It needs `--trust-code`."""

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise InputError(f"this is not a regular expression: {error}.") from None
        return pattern

    @model_validator(mode="after")
    def _pattern_goes_with_regex(self) -> Self:
        if self.by == "regex" and self.pattern is None:
            raise InputError("`by: regex` needs a `pattern`.")
        if self.by != "regex" and self.pattern is not None:
            raise InputError(f"`pattern` is only for `by: regex`, and not for `by: {self.by}`.")
        return self

    @model_validator(mode="after")
    def _function_goes_with_python(self) -> Self:
        if self.by == "python" and not self.function:
            raise InputError("`by: python` needs a `function`.")
        if self.by != "python" and (self.function or self.arguments):
            raise InputError(f"`function` and `with` are only for `by: python`, and not for `by: {self.by}`.")
        return self

    @model_serializer(mode="wrap")
    def _dump_what_is_set(self, dump: SerializerFunctionWrapHandler) -> Any:
        """Leave out each option that is at its default, so that a new option changes nothing that is stored.

        Fingerprints, records and registrations are made from this dump. It is plain JSON, to equal its stored copy.
        """
        fields = type(self).model_fields
        unset = {field.alias or name for name, field in fields.items() if getattr(self, name) == field.default}
        return to_jsonable_python({key: value for key, value in dump(self).items() if key not in unset})
