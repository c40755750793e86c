"""The item sets that need no file of the user's: bundled ones, and those that a generator makes."""

from pathlib import Path

from ...schemas.errors import InputError, quote, suggest
from .arithmetic import arithmetic
from .row_blocks import JsonBlock, SourceBlock, read_blocks
from .two_hop import two_hop

_FILES = {path.stem: path for path in (Path(__file__).parents[1] / "bundled").glob("*.jsonl")}
_BUILT = {"two_hop": two_hop}
_GENERATORS = {"arithmetic": arithmetic}

BUNDLED = sorted([*_FILES, *_BUILT])


def bundled_block(name: str) -> SourceBlock:
    if name in _BUILT:
        return JsonBlock.of(repr(name), _BUILT[name]())
    if name not in _FILES:
        raise InputError(f"there is no bundled set {quote(name)}. {suggest(name, BUNDLED)}")
    return next(read_blocks(_FILES[name], repr(name)))


def generated_block(name: str, count: int, seed: int) -> SourceBlock:
    return JsonBlock.of(repr(name), _GENERATORS[name](count, seed))
