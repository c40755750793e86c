"""`bundled` reads a set that installs with the package: a file in `prompts/bundled/`, or one built from its facts."""

from collections.abc import Iterable
from pathlib import Path

from ...schemas.errors import InputError, quote, suggest
from .files.item_files import read_blocks
from .item_source import ItemSource
from .row_blocks import JsonBlock, SourceBlock
from .two_hop import two_hop

_FILES = {path.stem: path for path in (Path(__file__).parents[1] / "bundled").glob("*.jsonl")}
_BUILT = {"two_hop": two_hop}
BUNDLED = sorted([*_FILES, *_BUILT])


class BundledSource(ItemSource):
    """The rows of a bundled set."""

    def blocks(self) -> Iterable[SourceBlock]:
        if self.given in _BUILT:
            return [JsonBlock.of(self.name, _BUILT[self.given]())]
        if self.given not in _FILES:
            raise InputError(f"there is no bundled set {quote(self.given)}. {suggest(self.given, BUNDLED)}")
        return read_blocks(_FILES[self.given], self.name)
