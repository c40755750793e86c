"""`path` reads the items of one file. `files/` has the formats."""

from collections.abc import Iterable
from pathlib import Path

from .files.item_files import read_blocks
from .item_source import ItemSource
from .row_blocks import SourceBlock


class PathSource(ItemSource):
    """The rows of a user's file."""

    def blocks(self) -> Iterable[SourceBlock]:
        return read_blocks(Path(self.given), self.name, self.spec.limit is None, self.spec)
