"""The texts of a template lens, as tokens, and what a user should be told of them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...prompts.items import Item
from ...schemas.errors import InputError, about, quote
from ...schemas.fields.templates import field_text
from ...schemas.runtime.lens_trials import Ids
from ...schemas.runtime.spellings import tidy_phrase
from ...schemas.runtime.trials import digest
from ..resources.checkpoint import Checkpoint
from ..resources.passages import last_tokens
from ..resources.task_items import prompt_key

FEW_TEXTS = 50


class TokenisedText(NamedTuple):
    """A text's last tokens, and the phrase that would come next."""

    ids: Ids
    phrase: str
    mark: int
    """A hash of the item and of both of those."""
    key: str
    """The `prompt_key` of the whole text."""
    says_its_phrase: bool


def tokenise_texts(items: Sequence[Item], checkpoint: Checkpoint, max_tokens: int) -> dict[str, TokenisedText]:
    """Return each item's text by its id, but for those that are blank."""
    texts = {}
    for item in items:
        with about(f"item {quote(item.id)}"):
            if "phrase" not in item.fields:
                raise InputError("it has no field 'phrase'. To find phrases in a corpus, use items.occurrences.")
            if not (phrase := tidy_phrase(field_text(item.fields, "phrase"))):
                raise InputError("its phrase is empty.")
            # The space before a word is part of that word's token.
            if not (text := field_text(item.fields, "text").rstrip(" ")).strip():
                continue
            ids = last_tokens(checkpoint.tokenizer, text, max_tokens)
            checkpoint.check_ids(ids)
        mark = int(digest(item.id, ids, phrase)[:15], 16)
        texts[item.id] = TokenisedText(
            ids, phrase, mark, prompt_key(text), text.rstrip().rstrip(".!?").endswith(phrase)
        )
    return texts


def warnings_about(texts: Mapping[str, TokenisedText], sought: Sequence[str], width: int) -> Iterator[str]:
    """Yield what may make the templates poor. `sought` are the phrases that were looked for in a corpus."""
    counts = Counter(text.phrase for text in texts.values())
    if absent := [phrase for phrase in sought if phrase not in counts]:
        yield f"{len(absent)} phrases have no text, and so get no template: {quote(absent)}."
    if few := [f"{phrase} ({count})" for phrase, count in counts.most_common()[::-1] if count < FEW_TEXTS]:
        yield (
            f"{len(few)} of {len(counts)} phrases have under {FEW_TEXTS} texts, so their templates may stand for those "
            f"very texts more than for the phrase: {quote(few)}. The paper uses hundreds for each."
        )
    if len(texts) <= width:
        yield f"{len(texts)} texts can't settle a covariance of {width} dimensions, so much depends on 'ridge'."
    if len(counts) == 2:
        yield "Of only two phrases, each template is the other's opposite, so no edit can use both. Add more."
    if not sought and (said := [item for item, text in texts.items() if text.says_its_phrase]):
        yield f"{len(said)} texts end in their own phrase, and should stop just before it: {quote(said)}."
