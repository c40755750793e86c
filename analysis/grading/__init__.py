"""Grading: find the final answer in a reply, and compare it with the gold one.

Only what follows the thinking counts. Of that, the last declared answer is the answer if there is one. A reply without
an answer is wrong, with `answer` null, which keeps unparsed replies apart from mistaken ones.

`parse_gold` and `grade` use a grader by its name, with no options. `grader_for` makes one from a whole `GradeSpec`.
"""

from ...schemas.spec.grade_spec import GradeSpec
from .declarations import Reply
from .grader import Grade, grader_for

GRADER_VERSION = 2
"""Raised by any change that could grade a stored reply otherwise. A job that resumes across it is regraded."""


def parse_gold(by: str, gold: str) -> str:
    """Return the gold answer as it is stored and compared. For `number` it may be a worked solution, as GSM8K's is."""
    return grader_for(GradeSpec(by=by, gold="{gold}")).parse_gold(gold)  # type: ignore[arg-type]


def grade(by: str, gold: str, opening: str, text: str, truncated: bool) -> Grade:
    """Grade `text` against a `gold` from `parse_gold`. `opening` is the end of the prompt, which `text` carries on."""
    return grader_for(GradeSpec(by=by, gold="{gold}")).grade(gold, Reply.after_thinking(opening, text, truncated))  # type: ignore[arg-type]
