"""The failures that a user is told about without a traceback, and the pieces of their messages."""

import difflib
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

HUB_ADVICE = "the network and HF_HUB_OFFLINE; run `hf auth login` if it is gated"
"""The end of the list of things to check after any failed download."""


class InputError(ValueError):
    """The spec, a file or an argument is at fault. The command exits 2."""


class MissingField(InputError):
    """An item lacks a field that the spec names."""

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field


class Damaged(InputError):
    """A file of one job in the store can't be read. Other jobs go on without it."""


class NoItemsYet(InputError):
    """A query for items finds none, as it will until the job that it reads has run."""


class RunError(RuntimeError):
    """The job failed while it ran. What was committed is kept, and the command exits 1."""


class Unusable(Exception):
    """One item can't take part, for instance because a word of it has no token. It is dropped, with this reason."""


_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120
_SHORT.maxlevel = 2
_SHORT.maxlist = _SHORT.maxtuple = 16


def quote(value: object) -> str:
    """Return a user's value for a message: short, on one line, with control characters escaped."""
    return _SHORT.repr(value)


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return the remedy for a name that is not among the valid ones: the nearest, or else the choices."""
    names = list(valid)
    if nearest := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {quote(nearest[0])}?"
    return f"Choose from: {', '.join(names[:30])}." if names else "There are none."


def first_line(error: BaseException) -> str:
    """Return what a library's exception says, without its pages of advice."""
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)


@contextmanager
def about(place: object) -> Iterator[None]:
    """Say where an input error inside the block arose: a file, a field or an item."""
    try:
        yield
    except (InputError, Unusable) as error:
        error.args = (f"{place}: {error}",)
        raise


@contextmanager
def downloading(problem: str, remedy: str) -> Iterator[None]:
    """Turn whatever the Hub's client raises in the block into an input error: the problem, its cause, the remedy."""
    try:
        yield
    except Exception as error:  # The client passes on its HTTP library's errors.
        raise InputError(f"{problem} ({first_line(error)[:160]}). {remedy}") from None
