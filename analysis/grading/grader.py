"""What a grader is, and what it returns."""

from typing import NamedTuple, Protocol

from .declarations import Reply


class Grade(NamedTuple):
    """The answer that was found in a reply, if any, and whether it is the gold one."""

    answer: str | None
    correct: bool
    grade_error: str | None = None
    """Why the comparison did not finish. The reply then counts as wrong."""


class Grader(Protocol):
    """One value of a spec's `grade.by`."""

    method: str
    """The sentence that describes it in a report's methods paragraph."""

    def parse_gold(self, gold: str) -> str:
        """Return the gold answer as it is stored and compared, or raise an InputError."""

    def grade(self, gold: str, reply: Reply) -> Grade:
        """Grade a reply against a gold answer from `parse_gold`."""
