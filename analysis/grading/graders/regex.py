"""The grader `regex`: the answer is the last match of the spec's `pattern`."""

import re

from ....schemas.errors import InputError
from ..declarations import Reply
from ..grader import Grade, Grader


class RegexGrader(Grader):
    """Takes the first group of the last match, or all of it, and compares that with the gold answer as plain text."""

    @property
    def method(self) -> str:
        """The sentence for the methods paragraph, with the pattern."""
        return (
            f"The last match of the regular expression {self.spec.pattern} in a reply (its first group, if any) "
            "had to equal the gold answer, apart from outer white space."
        )

    def parse_gold(self, gold: str) -> str:
        """Return the gold answer without outer white space."""
        if not gold.strip():
            raise InputError("the gold answer is empty.")
        return gold.strip()

    def grade(self, gold: str, reply: Reply) -> Grade:
        """Compare the last match's answer with the gold one."""
        assert self.spec.pattern
        pattern = re.compile(self.spec.pattern)
        group = min(pattern.groups, 1)
        matches = list(pattern.finditer(reply.written)) or _begun_in_prompt(pattern, group, reply)
        if not matches or (answer := matches[-1][group]) is None:
            return Grade(None, False)
        return Grade(answer.strip(), answer.strip() == gold)


def _begun_in_prompt(pattern: re.Pattern[str], group: int, reply: Reply) -> list[re.Match[str]]:
    """Find the matches that begin on the prompt's last line, as in a prefill, and whose answer the model finished."""
    line = reply.text[: reply.start].rstrip().rfind("\n") + 1
    return [found for found in pattern.finditer(reply.text[line:]) if line + found.end(group) > reply.start]
