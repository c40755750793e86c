"""Ordinary text, as a fit or an assessment reads it."""

from collections.abc import Sequence
from typing import Any

from ...prompts.items import Item
from ...prompts.tokenising import tokenise_raw
from ...schemas.errors import InputError, about, quote
from ...schemas.fields.templates import field_text
from ...schemas.runtime.lens_trials import Ids
from .checkpoint import Checkpoint


def tokenise_passages(
    items: Sequence[Item], checkpoint: Checkpoint, max_tokens: int, skip_first: int
) -> tuple[dict[str, Ids], dict[str, str]]:
    """Return, by item, the tokens of the passages that are long enough, and why each of the rest is dropped."""
    passages, dropped, fewest = {}, {}, skip_first + 2
    for item in items:
        with about(f"item {quote(item.id)}"):
            ids = tokenise_raw(checkpoint.tokenizer, field_text(item.fields, "text"))[:max_tokens]
            checkpoint.check_ids(ids)
        if len(ids) >= fewest:
            passages[item.id] = ids
        else:
            dropped[item.id] = f"{len(ids)} tokens, and skip_first {skip_first} needs {fewest}"
    if not passages:
        remedy = "Use longer texts, or skip fewer."
        raise InputError(f"no text has the {fewest} tokens that skip_first {skip_first} needs. {remedy}")
    return passages, dropped


def last_tokens(tokenizer: Any, text: str, max_tokens: int) -> Ids:
    """Return at most this many tokens of the text before a phrase: any start token, and then its last."""
    ids = tokenise_raw(tokenizer, text)
    start = int(ids[0] == tokenizer.bos_token_id and max_tokens > 1)
    return ids[:start] + ids[start:][start - max_tokens :]
