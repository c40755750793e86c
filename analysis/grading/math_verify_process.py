"""Comparing two formulas with math-verify, in a separate process that can be cut off.

Its time limit is a signal handler, which needs the main thread and can't interrupt one long multiplication. Here the
kernel ends the process instead. The limit is of processor time, so a busy machine gives the same grades as an idle one.
This file is also that process's program, and so imports nothing of ours.
"""

import json
import logging
import math
import signal
import subprocess
import sys
import threading
import warnings
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

SECONDS = 5.0
_DIGITS = 400  # A difference counts as none only below ten to the minus this. math-verify's default is 15.
_LOCK = threading.Lock()


class Comparison(NamedTuple):
    """The answer that math-verify found in a text, and whether it equals the gold one."""

    answer: str | None = None
    equal: bool = False
    error: str | None = None


def compare(gold: str, text: str) -> Comparison:
    """Compare the LaTeX `gold` with the last box in `text`, or else with its last expression."""
    with _LOCK:
        child, reply = _child(), ""
        assert child.stdin and child.stdout
        try:
            with suppress(BrokenPipeError):
                print(json.dumps([gold, text, SECONDS]), file=child.stdin, flush=True)
            if reply := child.stdout.readline():
                return Comparison(*json.loads(reply))
            status = child.wait()
        finally:
            if not reply:  # After Ctrl-C too, or its late reply would answer the next question.
                _child.cache_clear()
                child.kill()
                child.communicate()
    return Comparison(error=f"cut off after {SECONDS:g} s" if status == -signal.SIGPROF else f"crashed ({status})")


@cache
def _child() -> "subprocess.Popen[str]":
    """Start the process, when first needed and again after it has been cut off. It ends when its input closes."""
    # -P, or this folder's modules could hide Python's. A separate session keeps the terminal's Ctrl-C for us.
    pipe, command = subprocess.PIPE, [sys.executable, "-P", __file__]
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True)
    assert child.stdout
    if not child.stdout.readline():  # Otherwise every answer would count as wrong.
        child.communicate()
        raise OSError("math-verify, which the grader 'math' needs, did not start. Install jsvc's dependencies again")
    return child


def _equal(expected: list[Any], found: list[Any]) -> bool:
    """Whether two parsed answers are exactly equal, or one rounds a value that no decimal can spell.

    Left to itself, math-verify rounds to six places, which makes all small numbers equal.
    """
    from math_verify import verify  # type: ignore[import-untyped]
    from sympy import Float, Rational, evaluate  # type: ignore[import-untyped]

    def decimals(forms: list[Any]) -> set[Any]:
        return {atom for form in forms if not isinstance(form, str) for atom in form.atoms(Float)}

    exact = {decimal: Rational(str(decimal)) for decimal in decimals(expected + found)}
    with evaluate(False):
        sides = [[form.xreplace(exact) if decimals([form]) else form for form in side] for side in (expected, found)]
    if verify(*sides, numeric_precision=_DIGITS, timeout_seconds=None):
        return True
    sizes = [abs(value) for value in exact.values() if value]
    unrounded = found if decimals(expected) else expected
    if not sizes or decimals(unrounded) or not any(map(_has_endless_decimal, unrounded)):
        return False
    places = max(6, 5 - math.floor(math.log10(min(sizes).p) - math.log10(min(sizes).q)))  # Six significant digits.
    return bool(verify(expected, found, float_rounding=places, numeric_precision=_DIGITS, timeout_seconds=None))


def _has_endless_decimal(form: Any) -> bool:
    """Whether an expression holds a number such as 1/3 or pi."""
    if getattr(form, "is_number", False):
        value = form.doit()
        return not value.is_Rational or pow(10, value.q.bit_length(), value.q) != 0
    return any(map(_has_endless_decimal, form.flat() if hasattr(form, "flat") else getattr(form, "args", ())))


def _serve() -> None:
    """Answer one comparison for each line of the standard input: the separate process's program."""
    from math_verify import parse  # type: ignore[import-untyped]

    logging.disable()
    warnings.simplefilter("ignore")
    replies, sys.stdout = sys.stdout, sys.stderr
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        gold, text, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            expected, found = (parse(latex, parsing_timeout=None) for latex in (rf"\boxed{{{gold}}}", text))
            # A result is the expression and the text that it came from, or that text alone if it is no expression.
            understood = any(not isinstance(form, str) for form in found)
            equal = _equal(expected, found)
            reply = Comparison(str(found[-1]) if understood or equal else None, equal)
        except Exception as error:  # SymPy raises what it likes.
            reply = Comparison(error=type(error).__name__)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    _serve()
