"""`where`: one SQL expression that says of each row whether it is taken. It changes no value."""

from collections.abc import Iterator

from ...schemas.errors import InputError, about, quote
from ..sources.row_blocks import Block
from .row_expression import RowExpression


class Where:
    """A condition on a row's fields."""

    def __init__(self, text: str) -> None:
        self._text = text
        with about("where"):
            self._expression = RowExpression(text, varies="could choose other items")

    def chosen(self, block: Block) -> Iterator[int]:
        """Yield the indices of the rows that meet the condition, refusing a row for which it is null."""
        with about("where"):
            kind, verdicts = self._expression.evaluate(block)
            if kind != "BOOLEAN":
                raise InputError(f"{quote(self._text)} gives {kind}, not true or false. Add a comparison.")
            for index, verdict in enumerate(verdicts):
                if verdict is None:  # SQL would drop the row from both `level = 5` and `level <> 5`.
                    raise InputError(
                        f"{block.place(index)}: {quote(self._text)} is neither true nor false, as a value is missing. "
                        "To drop such rows write '(…) IS TRUE', and to keep them '(…) IS NOT FALSE'."
                    )
                if verdict:
                    yield index
