"""`generator` makes items by a program, from a count and a seed."""

from ...schemas.spec.items_spec import GENERATED
from .arithmetic import arithmetic
from .item_source import ItemSource
from .row_blocks import JsonBlock

_GENERATORS = {"arithmetic": arithmetic}


class GeneratorSource(ItemSource):
    """The rows that a generator makes."""

    def blocks(self) -> list[JsonBlock]:
        return [JsonBlock.of(self.name, _GENERATORS[self.given](self.spec.count or GENERATED, self.spec.seed or 0))]
