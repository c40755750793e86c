"""`edit: random_words` is the control for an edit of words: the same edit, of words that have nothing to do with it."""

from typing import Literal

from .interface import ControlSpec, Edit, EditSpec, Resolver


class RandomWordsSpec(ControlSpec):
    """`of`, with as many random one-token words in place of its own."""

    in_brief = "a control: {of} with random words in place of its own"
    draws_words = True

    edit: Literal["random_words"]

    def required_treatment(self, treatment: EditSpec) -> str | None:
        return None if treatment.has_words else "an edit of words, such as an ablate, a steer or a swap"

    def resolve(self, resolver: Resolver) -> Edit:
        return self.resolve_treatment(resolver).with_random_words(resolver.random_words)

    def sentence(self) -> str:
        return f"repeated {self.of} with random words {self.named_seeds}"
