"""Which items a job drops, and why. Rules on the fields and words come first, since those on answers need a run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ....prompts.items import Item
from ....prompts.row_sql.where import Where
from ....prompts.sources.row_blocks import JsonBlock
from ....prompts.words import Words
from ....schemas.errors import MissingField, about, quote
from ....schemas.fields.templates import render_words, require_fields
from ....schemas.runtime.trials import Key
from ....schemas.spec.filter_spec import FilterSpec
from ....schemas.spec.kinds.experiment_spec import ExperimentSpec


class Drop(NamedTuple):
    """Why an item is left out: the rule in the spec, and how the item failed it."""

    rule: str
    detail: str

    def __str__(self) -> str:
        return f"{self.rule}: {self.detail}"


def meeting(sql: str, items: Sequence[Item]) -> set[str]:
    """Return the ids of the items whose fields meet an SQL condition."""
    block = JsonBlock("the items", [f"item {quote(item.id)}" for item in items], [item.fields for item in items])
    return {items[index].id for index in Where(sql).chosen(block)}


def drops_before_a_run(
    filters: Mapping[str, FilterSpec], items: Sequence[Item], words: Words, warn: Callable[[str], None]
) -> dict[str, Drop]:
    """Return the items that fail a filter on fields or words, each with the first filter that it fails."""
    drops: dict[str, Drop] = {}
    for name, rule in filters.items():
        with about(f"filters.{name}"):
            try:
                if rule.optional:
                    require_fields([rule.single_token, rule.distinct], (item.fields for item in items))
                drops = {item: Drop(name, detail) for item, detail in _failing(rule, items, words)} | drops
            except MissingField as error:
                if not rule.optional or any(error.field in item.fields for item in items):
                    raise
                warn(f"The optional filter {quote(name)} is skipped, as the items have no field {quote(error.field)}.")
    return drops


def _failing(rule: FilterSpec, items: Sequence[Item], words: Words) -> Iterator[tuple[str, str]]:
    if rule.sql:
        kept = meeting(rule.sql, items)
        yield from ((item.id, f"{quote(rule.sql)} is false") for item in items if item.id not in kept)
    for item in items if rule.single_token or rule.distinct else ():
        with about(f"item {quote(item.id)}"):
            texts = render_words(rule.single_token or rule.distinct, item.fields)
        tokens = list(map(words.token, texts))
        if rule.single_token and None in tokens:
            yield item.id, f"{quote(texts[tokens.index(None)])} is no single token"
        for same in (tokens, [word.strip().casefold() for word in texts]) if rule.distinct else ():
            if repeated := [n for n, value in enumerate(same) if value is not None and value in same[:n]]:
                yield item.id, f"{quote(texts[repeated[0]])} comes twice"


def drops_by_answer(spec: ExperimentSpec, correct: Mapping[Key, bool]) -> dict[str, Drop]:
    """Return the items that fail a filter on their answers.

    `correct` has the trials that have run, of the items that are left.
    """
    drops: dict[str, Drop] = {}
    for name, rule in spec.filters.items():
        cell = spec.cell(rule.cell) if rule.cell else None
        for key, right in correct.items():
            if (key.format, key.condition) == cell and right != bool(rule.correct):
                drops.setdefault(key.item, Drop(name, f"{rule.cell} is {'right' if right else 'wrong'}"))
    return drops
