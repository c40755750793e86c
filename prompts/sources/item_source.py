"""What every source of items provides, and the lookup from a spec to its source.

A source with the key `x` is declared in `SOURCES` of `schemas/spec/items_spec.py`, and read by the class `XSource` in
this folder's `x_source.py`. No other code lists the sources.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any

import pyarrow as pa

from ...schemas.spec.items_spec import ItemsSpec
from .row_blocks import SourceBlock

Select = Callable[[str], pa.Table]
"""A function that runs a query over the store."""


class ItemSource(ABC):
    """The rows that one spec names, before `rename`, `derive`, `where`, `offset` and `limit`."""

    id_fields: tuple[str, ...] = ()
    """The fields that name a row, of those that it has, where the spec gives no `id`. Default: the row's number."""

    def __init__(self, spec: ItemsSpec, select: Select | None = None) -> None:
        self.spec, self.select = spec, select
        self.given = str(getattr(spec, spec.source.key))
        """What the spec wrote after the source's key."""

    @property
    def name(self) -> str:
        """The source's name in messages."""
        return repr(self.given)

    @abstractmethod
    def blocks(self) -> Iterable[SourceBlock]:
        """Return the rows, in blocks that are not empty. A `limit` may leave the later blocks unread."""

    def pinned(self, earlier: Mapping[str, Any]) -> ItemsSpec:
        """Return the spec with all that it left open filled in, so that it names the same rows on a later run.

        `earlier` is the dump of the spec that the job last ran with, and is empty for a new job.
        """
        return self.spec


def source_of(spec: ItemsSpec, select: Select | None = None) -> ItemSource:
    """Return the source that a spec names. Only one that reads the store needs `select`."""
    module = import_module(f".{spec.source.key}_source", __package__)
    return getattr(module, spec.source.key.title().replace("_", "") + "Source")(spec, select)
