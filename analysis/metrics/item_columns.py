"""The items' fields, as a metric or a contrast uses them."""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...schemas.errors import InputError, about, first_line, quote, suggest
from ...schemas.fields.field_paths import split_path, value_at
from ..design import DesignItem
from .expressions import ROW, Expression


class ItemColumns:
    """The items' fields as columns: each method gives one value for each item, in order."""

    def __init__(self, items: Sequence[DesignItem]) -> None:
        self._items = items
        self.names = list(dict.fromkeys(name for item in items for name in item.fields))

    def _values(self, name: str, among: NDArray[np.bool_] | None = None) -> list[Any]:
        """Return a field's values. With `among`, it may be a path, which must lead somewhere in those items."""
        if name in self.names:
            values = [item.fields.get(name) for item in self._items]
        elif among is not None and split_path(name, self.names):
            values = [None] * len(self._items)
            for at in np.flatnonzero(among).tolist():
                with about(f"item {quote(self._items[at].id)}"):
                    values[at] = value_at(self._items[at].fields, name)
        else:
            raise InputError(f"the items have no field {quote(name)}. {suggest(name, self.names)}")
        return [None if isinstance(value, float) and not math.isfinite(value) else value for value in values]

    def column(self, name: str) -> pa.Array:
        """Return a field as an Arrow array, and refuse one whose values have no one type."""
        values = self._values(name)
        # Arrow would take true for 1.0.
        kinds = {float if type(value) is int else type(value): value for value in values if value is not None}
        try:
            if len(kinds) < 2:
                return pa.array(values)
            clash = " and ".join(map(quote, list(kinds.values())[:2]))
        except (pa.ArrowException, OverflowError) as error:
            clash = first_line(error)[:120]
        raise InputError(f"the field {quote(name)} fits no one SQL type ({clash}). Give it one type in the items.")

    def chosen(self, where: str | None) -> NDArray[np.bool_]:
        """Return which items a contrast's `where` keeps."""
        if where is None:
            return np.ones(len(self._items), bool)
        columns = {ROW: pa.array(range(len(self._items)))}

        def resolve(parts: list[str]) -> list[str]:
            name, *inner = parts[1:] if parts[0] == "item" and parts[1:] and "item" not in self.names else parts
            column = self.column(name)
            columns[label := f"{name}#{self.names.index(name)}"] = column  # SQL can't tell `a` from `A`.
            return [label, *inner]

        expression = Expression(where, self.names)
        expression.bind(resolve)
        if (kind := expression.check(pa.table(columns))) != pa.bool_():
            raise InputError(f"{quote(where)} gives {kind}, not true or false. Add a comparison.")
        holds = expression.values(pa.table(columns)).to_pylist()
        if None in holds:
            raise InputError(
                f"{quote(where)} is neither true nor false of item {quote(self._items[holds.index(None)].id)}, as "
                "a value is missing. To drop such items write '(…) IS TRUE', and to keep them '(…) IS NOT FALSE'."
            )
        return np.array(holds, bool)

    def groups(self, name: str, among: NDArray[np.bool_]) -> dict[str, NDArray[np.bool_]]:
        """Return the chosen items that have each value of a field, in the values' order."""
        values = self._checked(name, among, "text or a number", _is_a_label)
        labels = np.array([value if isinstance(value, str) else json.dumps(value) for value in values])
        order = sorted(np.flatnonzero(among), key=lambda at: (isinstance(values[at], str), values[at]))
        return {str(label): among & (labels == label) for label in dict.fromkeys(labels[order])}

    def numbers(self, name: str, among: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Return a numeric field's values, with 0 for the items that are not chosen."""
        values = self._checked(name, among, "a number", lambda value: isinstance(value, int | float))
        return np.array([value if chosen else 0 for value, chosen in zip(values, among, strict=True)], float)

    def _checked(self, name: str, among: NDArray[np.bool_], wanted: str, fits: Callable[[Any], bool]) -> list[Any]:
        """Return a field's values, and refuse one of a chosen item that is not what is `wanted`."""
        values = self._values(name, among)
        for item, value, chosen in zip(self._items, values, among, strict=True):
            if chosen and not fits(value):
                raise InputError(
                    f"the field {quote(name)} of item {quote(item.id)} holds {quote(value)}, not {wanted}. "
                    "Name another field, mend the items, or leave such items out with 'where'."
                )
        return values


def _is_a_label(value: Any) -> bool:
    return value not in (None, "") and not isinstance(value, list | dict)
