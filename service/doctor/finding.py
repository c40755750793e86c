"""One line of what `jsvc doctor` prints: a check, its verdict and the details."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """The outcome of one check. The last three verdicts are those of an engine path."""

    check: str
    verdict: Literal["ok", "note", "fault", "not tried", "fell back", "failed"]
    detail: str

    @property
    def is_bad(self) -> bool:
        """Whether it makes the command fail."""
        return self.verdict in ("fault", "fell back", "failed")
