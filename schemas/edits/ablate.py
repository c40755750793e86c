"""`edit: ablate` removes the directions of given words, or given vectors.

h ← h - P(V - P(A)V) h,   A the protected words' directions, so that Aᵀh does not move
"""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import model_validator

from ..errors import InputError, Unusable
from ..fields.field_types import Templates
from .interface import Change, Directed, DirectedSpec, EditContext, Guard, Needs, Resolver


@dataclass(frozen=True)
class Ablate(Directed):
    """Remove the span of some directions from each state."""

    edit = "ablate"
    shared = ("vectors", "guard")
    item_ids = ("tokens", "protected")
    tokens: tuple[int, ...]
    vectors: str | None = None
    guard: int = 0
    protected: tuple[int, ...] = ()

    @property
    def needs(self) -> Needs:
        return Needs(lens=not self.vectors or bool(self.protected), probe=self.vectors, guard=self.guard)

    def change(self, at: EditContext) -> Change:
        ids, removed = at.item_values("tokens"), self.directions(at)
        if self.guard:
            spared = (ids[:, :, None] == at.guard_sets()[:, None]).any(2)
            ids, removed = ids.masked_fill(spared, -1), removed.masked_fill(spared[:, :, None], 0)
        return Change(-at.project(at.hidden, removed, apart_from=at.directions("protected")), removed_tokens=ids)


class AblateSpec(DirectedSpec):
    """Remove the span of these directions, less that of the words in `protect`."""

    in_brief = "deletes the directions of {edit.named_directions} from the hidden state"

    edit: Literal["ablate"]
    spellings: Literal["first", "all"] = "first"
    """`all` removes every one-token spelling, and a number's name."""
    guard: Guard = 0
    """Spare a word where it is among this many of the clean model's likeliest next tokens."""
    protect: Templates = []
    """Words whose coordinates are held still."""

    @model_validator(mode="after")
    def _guard_only_words(self) -> Self:
        if self.vectors and (self.guard or self.spellings == "all"):
            raise InputError("'guard' and 'spellings' are about words, and 'vectors' has none. Drop them.")
        return self

    @property
    def uses_lens(self) -> bool:
        return bool(self.words or self.protect)

    def resolve(self, resolver: Resolver) -> Ablate:
        if self.guard > resolver.vocabulary:
            raise InputError(f"guard {self.guard} exceeds the model's {resolver.vocabulary} tokens.")
        tokens, protected = (resolver.words(words, self.spellings) for words in (self.words, self.protect))
        if tokens and set(tokens) <= set(protected):
            raise Unusable("the words to remove are the protected ones")
        return Ablate(*self.place(resolver), tokens, self.resolve_vectors(resolver), self.guard, protected)

    def sentence(self) -> str:
        spared = f", sparing the clean model's {self.guard} likeliest next tokens" if self.guard else ""
        held = f", holding the coordinates of {', '.join(self.protect)} still" if self.protect else ""
        return f"projected out the directions of {self.named_directions}{spared}{held}"
