"""The grader `python`: a user's `function(text, gold, item)` says whether a text is right."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from ....schemas.errors import quote
from ....schemas.functions.named_values import NamedValues
from ..declarations import Reply
from ..grader import Grade, Grader


class PythonGrader(Grader):
    """Gives a function the whole stored text, thinking and all. Where that fails, the text is kept and has no grade."""

    reads_fields = True

    @property
    def method(self) -> str:
        """The sentence for the methods paragraph, with the function's name."""
        assert self.spec.function
        return f"The function {self.spec.function.short} judged each reply right or wrong."

    def parse_gold(self, gold: str) -> str:
        """Return the gold answer as its template gave it."""
        return gold

    def grade(self, gold: str, reply: Reply) -> Grade:
        """Grade a reply that belongs to no item."""
        return self.grade_item(gold, reply, reply.written, {})

    def grade_item(self, gold: str, reply: Reply, text: str, fields: Mapping[str, Any]) -> Grade:
        """Call the function."""
        assert self.spec.function
        code, spec = self.spec.function.code, self.spec

        def call() -> Any:
            return code.function(text, gold, NamedValues(deepcopy(dict(fields))), **deepcopy(spec.arguments))

        try:
            right = call()
        except (Exception, SystemExit) as error:
            return Grade(None, None, f"the function {quote(code.name)} {code.describe(error)}")
        if isinstance(right, bool | np.bool_):
            return Grade(None, bool(right))
        place = code.returns_at(call)
        return Grade(None, None, f"the function {quote(code.name)} returned {quote(right)}, not True or False{place}.")
