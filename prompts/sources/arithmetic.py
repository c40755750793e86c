"""The `arithmetic` generator: expressions with a known intermediate, and a donor where it has another value.

    expression  (2 + 4) + (9 + 3)    intermediate  6    answer       18
    donor       (2 + 5) + (9 + 3)    swap_to       7    swap_answer  19

Both values are one digit, and so one token. Neither digit is written in either expression, or in any other value worked
out in them, so an edit to its direction touches the intermediate alone. The donor changes one number for another
of the same length, so the two have the same token shape.
"""

import operator
import random
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import product
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_KINDS = list(product((1, 2, 3), _OPERATIONS))
_DIGITS = range(2, 10)  # With 0 or 1, an operation would leave a value as it is, or lose it.


class Tree(NamedTuple):
    """An arithmetic expression, and the values that are worked out in it."""

    text: str
    values: tuple[Fraction, ...]
    """The value of every number and operation in it. That of the whole is the last."""

    @property
    def value(self) -> Fraction:
        return self.values[-1]

    @property
    def operand(self) -> str:
        """The text as one side of an operation: in brackets, unless it is a number."""
        return f"({self.text})" if len(self.values) > 1 else self.text


def arithmetic(count: int, seed: int) -> list[dict[str, Any]]:
    """Return `count` items with different expressions. Every 12 have the four operations at the three depths."""
    items: dict[str, dict[str, Any]] = {}
    nodes = {sign: list(_node_pairs(sign)) for sign in _OPERATIONS}
    draws = random.Random(seed)
    while len(items) < count:
        depth, sign = _KINDS[len(items) % len(_KINDS)]
        node, donor_node = _pick(draws, nodes[sign])
        if trees := _grow(node, donor_node, depth, draws):
            tree, donor = trees
            fields = {
                "expression": tree.text,
                "node": node.text,
                "intermediate": int(node.value),
                "answer": int(tree.value),
                "donor": donor.text,
                "donor_node": donor_node.text,
                "swap_to": int(donor_node.value),
                "swap_answer": int(donor.value),
                "operation": sign,
                "depth": depth,
            }
            items.setdefault(tree.text, fields)
    return list(items.values())


def _node_pairs(sign: str) -> Iterator[tuple[Tree, Tree]]:
    """Yield the operations that can be the intermediate, each with one that differs from it in one number."""
    lefts = range(2, 82) if sign in "-/" else _DIGITS
    nodes = [_join(_number(left), sign, _number(right)) for left in lefts for right in _DIGITS]
    for node, other in product([node for node in nodes if node.value in _DIGITS], repeat=2):
        changed = sum(a != b for a, b in zip(node.values[:2], other.values[:2], strict=True))
        written = set(node.text + other.text)
        if changed == 1 and len(node.text) == len(other.text) and not written & {str(node.value), str(other.value)}:
            yield node, other


def _grow(tree: Tree, donor: Tree, depth: int, draws: random.Random) -> tuple[Tree, Tree] | None:
    """Return both trees with the same `depth` operations added, or None if those drawn don't suit."""
    reserved = {str(tree.value), str(donor.value)}

    def suits(value: Fraction) -> bool:
        return value.denominator == 1 and 1 < value < 100 and reserved.isdisjoint(str(value))

    digits = [_number(digit) for digit in _DIGITS if str(digit) not in reserved]
    for _ in range(depth):
        other = _pick(draws, digits)
        if draws.random() < 0.4:
            other = _join(other, _pick(draws, "+-*/"), _pick(draws, digits))
        if not suits(other.value):
            return None
        sign, on_left = _pick(draws, "+-*/"), draws.random() < 0.5
        tree, donor = (_join(side, sign, other) if on_left else _join(other, sign, side) for side in (tree, donor))
        if not (suits(tree.value) and suits(donor.value)):
            return None
    return tree, donor


def _number(value: int) -> Tree:
    return Tree(str(value), (Fraction(value),))


def _join(left: Tree, sign: str, right: Tree) -> Tree:
    value = _OPERATIONS[sign](left.value, right.value)
    return Tree(f"{left.operand} {sign} {right.operand}", (*left.values, *right.values, value))


def _pick(draws: random.Random, choices: Sequence[T]) -> T:
    """Draw one choice by `random()`, which alone is promised to give the same numbers in every version of Python."""
    return choices[int(draws.random() * len(choices))]
