"""What a grader is, what it returns, and how it is found by its name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

from ...schemas.spec.grade_spec import GradeSpec
from .declarations import Reply


class Grade(NamedTuple):
    """The answer that was found in a reply, if any, and whether it is the gold one."""

    answer: str | None
    correct: bool | None
    grade_error: str | None = None
    """Why the comparison did not finish. The reply then counts as wrong; under a user's function, as ungraded."""


class Grader(ABC):
    """One value of a spec's `grade.by`. It reads its options from `spec`.

    The report makes one only to ask for its `method`, so load anything costly on first use.
    """

    reads_fields = False
    """Whether a grade depends on all the item's fields. Such a grader fills `correct`, and no `answer`."""

    def __init__(self, spec: GradeSpec) -> None:
        self.spec = spec

    @property
    @abstractmethod
    def method(self) -> str:
        """The sentence that describes the grader in a report's methods paragraph. A class attribute will do."""

    @abstractmethod
    def parse_gold(self, gold: str) -> str:
        """Return the gold answer as it is stored and compared, or raise an InputError."""

    @abstractmethod
    def grade(self, gold: str, reply: Reply) -> Grade:
        """Grade a reply against a gold answer from `parse_gold`."""

    def grade_item(self, gold: str, reply: Reply, text: str, fields: Mapping[str, Any]) -> Grade:
        """Grade a reply, given the whole stored text and its item's fields too."""
        return self.grade(gold, reply)


def grader_for(spec: GradeSpec) -> Grader:
    """Return the grader that a spec names: for `by: number`, the `NumberGrader` of `graders/number.py`."""
    module = import_module(f".graders.{spec.by}", __package__)
    return getattr(module, f"{spec.by.title().replace('_', '')}Grader")(spec)
