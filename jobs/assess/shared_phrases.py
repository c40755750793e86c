"""How lenses of tokens are compared with template lenses: all rank the same phrases.

A lens of tokens scores a phrase by its first token, which is all that it can see of it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ...prompts.words import Phrases
from ...schemas.errors import InputError, quote
from ...schemas.runtime.lens_trials import Ids
from ..resources.checkpoint import Checkpoint
from ..resources.planned_lens import PlannedLens


class SharedPhrases:
    """The phrases that all of an assessment's template lenses have."""

    def __init__(self, lenses: Mapping[str, PlannedLens], checkpoint: Checkpoint) -> None:
        """`lenses` are the template lenses, by name."""
        self.lenses = tuple(lenses)
        self._rows = {name: {p: row for row, p in enumerate(lens.phrases)} for name, lens in lenses.items()}
        first, *others = self._rows.values()
        if not (shared := [phrase for phrase in first if all(phrase in rows for rows in others)]):
            raise InputError(f"the template lenses {quote([*lenses])} have no phrase in common. Assess each by itself.")
        self.words = Phrases(shared)
        self.first_tokens = tuple(_first_tokens(checkpoint.tokenizer, shared, space) for space in (" ", ""))

    def rows_of(self, lens: str, matrix: Any) -> Any:
        """Return the rows of a template lens's matrix for these phrases, or another lens's matrix as it is."""
        return matrix[[self._rows[lens][phrase] for phrase in self.words.texts]] if lens in self._rows else matrix

    def describe(self) -> str:
        """Return a sentence on what was ranked."""
        count, distinct = len(self.words.texts), len(set(self.first_tokens[0]))
        return (
            f"Every lens ranks the same {count} phrases. A lens of tokens goes by their first tokens, of which "
            f"{distinct} differ, and gives a tie to the phrase that is listed first. Templates have recall alone."
        )


def _first_tokens(tokenizer: Any, phrases: Sequence[str], space: str) -> Ids:
    spelt = tokenizer([space + phrase for phrase in phrases], add_special_tokens=False).input_ids
    # The space before a digit is a token of its own, which says nothing of the phrase.
    return tuple(next((token for token in ids if tokenizer.decode([token]).strip()), [*ids, 0][0]) for ids in spelt)
