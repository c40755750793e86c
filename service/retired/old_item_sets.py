"""Retired ways to read the item sets that need no file."""

from ...prompts.sources.arithmetic import arithmetic
from ...prompts.sources.bundled_source import BundledSource
from ...prompts.sources.row_blocks import JsonBlock, SourceBlock
from ...schemas.spec.items_spec import ItemsSpec


def bundled_block(name: str) -> SourceBlock:
    """Return the rows of a bundled set."""
    return next(iter(BundledSource(ItemsSpec.model_construct(bundled=name)).blocks()))


def generated_block(name: str, count: int, seed: int) -> SourceBlock:
    """Return the rows that a generator makes."""
    return JsonBlock.of(repr(name), {"arithmetic": arithmetic}[name](count, seed))
