"""What a `score` job scores for one item: its candidates' tokens, and those of its continuations and options."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ....prompts.items import Item
from ....prompts.options import lettered_options
from ....schemas.errors import InputError, Unusable, about, quote
from ....schemas.fields.templates import render
from ....schemas.runtime.trials import Trial
from ....schemas.spec.kinds.score_spec import ScoreSpec
from .item_resolver import ItemResolver


class ScoredTexts:
    """Turns a job's candidates, continuations and options into tokens, and notes what may not be meant."""

    def __init__(self, spec: ScoreSpec) -> None:
        self._spec = spec
        self._doubts: dict[str, set[str]] = defaultdict(set)  # The items that each warning is about.

    def candidates(self, item: Item, resolver: ItemResolver) -> tuple[int, ...]:
        """Return the token of each candidate, or drop the item."""
        with about("candidates"):
            try:
                return tuple(map(resolver.candidate, self._spec.candidates.values()))
            except Unusable as error:
                doubt = "have a candidate of several tokens, and are dropped. 'continuations' takes any length"
                self._doubts[doubt].add(item.id)
                raise Unusable(f"{error} ('continuations' takes any length)") from None

    def continuations(self, item: Item, resolver: ItemResolver) -> tuple[tuple[int, ...], ...]:
        """Return the tokens of all else that is scored, in the order of `scored_names`, or drop the item."""
        found = []
        for place, text in self._texts(item):
            try:
                with about(place):
                    found.append(resolver.continuation(text))
            except InputError as error:
                raise InputError(f"item {quote(item.id)}: {error}") from None
            if doubt := _doubt_of_the_join(resolver, text):
                self._doubts[f"have {doubt} {place}, which is taken as written"].add(item.id)
        return tuple(found)

    def _texts(self, item: Item) -> Iterator[tuple[str, str]]:
        spec = self._spec
        for name, template in spec.continuations.items():
            with about(f"continuations.{name}, item {quote(item.id)}"):
                text = render(template, item.fields)
            yield f"continuations.{name}", text
        if spec.multiple_choice and (options := spec.items.options):
            texts = lettered_options(item.fields, options)
            for letter in [*texts, *([item.fields["gold_letter"]] if options.answer else [])]:
                yield "multiple_choice", render(spec.multiple_choice.option, {"letter": letter, "text": texts[letter]})

    def note_reach(self, trial: Trial) -> None:
        """Note a trial whose edit can't move something that it measures, as it is only at later positions."""
        edit, prompt = trial.edit, trial.prompt_ids
        if not trial.continuations or not edit or edit.steps(prompt, 0, len(prompt)):
            return
        if trial.candidates or trial.kl:
            doubt = "have an edit of their continuations alone, which can't move 'candidates' or 'kl': those precede it"
            self._doubts[doubt].add(trial.item)
        if not any(edit.steps(ids, 0, len(ids)) for ids in (prompt + tokens[:-1] for tokens in trial.continuations)):
            doubt = "have an edit at no position that is read, since a continuation's last token is only predicted"
            self._doubts[doubt].add(trial.item)

    @property
    def warnings(self) -> list[str]:
        """A sentence on each doubt, with the number of its items."""
        return [f"{len(items):,} items, such as {quote(min(items))}, {doubt}." for doubt, items in self._doubts.items()]


def _doubt_of_the_join(resolver: ItemResolver, text: str) -> str | None:
    """Return what looks amiss where a text meets the prompt, as the words before the text's name."""
    join = resolver.prompt.text[-1] + text[0]
    if not text.strip():
        return "nothing but white space as a text of"
    if join == "  ":
        return "two spaces between their prompt and"
    lacks_one = not resolver.opens_a_reply and re.fullmatch(r"[A-Za-z.,:;?!][A-Za-z]", join)
    return "no space between their prompt and" if lacks_one else None
