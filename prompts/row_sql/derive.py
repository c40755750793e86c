"""`derive`: new fields, each the value of a SQL expression over its row."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from ...schemas.errors import InputError, about, quote
from ..sources.row_blocks import Block, ExtendedBlock, JsonBlock
from .row_expression import RowExpression


class Derive:
    """Adds a spec's derived fields to blocks of rows, in the order written, so that one may use those before it."""

    def __init__(self, expressions: Mapping[str, str]) -> None:
        self._expressions = {}
        for name, text in expressions.items():
            with about(f"derive.{name}"):
                self._expressions[name] = expression = RowExpression(text, varies="could give other values")
                if expression.takes_entry_zero():
                    raise InputError(f"{quote(text)} has [0], which is always null: SQL counts a list from 1.")

    def extended(self, block: Block) -> Block:
        """Return the block with the derived fields."""
        for name, expression in self._expressions.items():
            with about(f"derive.{name}"):
                if taken := [other for other in block.names if other.lower() == name.lower()]:
                    raise InputError(f"{quote(taken[0])} is a field already. Choose another name, or rename that one.")
                _, values = expression.evaluate(block)
            block = ExtendedBlock(block, JsonBlock.of(block.source, [{name: _plain(value)} for value in values]))
        return block


def _plain(value: Any) -> Any:
    """Return a SQL value with its decimals as numbers and its maps' keys as text.

    `level * 0.5` is a decimal, which a field would otherwise hold as text.
    """
    if isinstance(value, dict):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return value
