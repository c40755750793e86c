"""Grading: find the final answer in a reply, and compare it with the gold one.

Only what follows the thinking counts. Of that, the last declared answer is the answer if there is one. A reply without
an answer is wrong, with `answer` null, which keeps unparsed replies apart from mistaken ones.
"""

from .declarations import Reply
from .grader import Grade
from .graders import GRADERS

__all__ = ["GRADER_VERSION", "Grade", "grade", "parse_gold"]

GRADER_VERSION = 2
"""Raised by any change that could grade a stored reply otherwise. A job that resumes across it is regraded."""


def parse_gold(by: str, gold: str) -> str:
    """Return the gold answer as it is stored and compared. For `number` it may be a worked solution, as GSM8K's is."""
    return GRADERS[by].parse_gold(gold)


def grade(by: str, gold: str, opening: str, text: str, truncated: bool) -> Grade:
    """Grade `text` against a `gold` from `parse_gold`. `opening` is the end of the prompt, which `text` carries on."""
    return GRADERS[by].grade(gold, Reply.after_thinking(opening, text, truncated))
