"""Labelled items, in the format of the workspace paper's `lens-eval-*.json`, prepared for one model."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ...prompts.items import Item, pin, read_items
from ...prompts.sources.item_source import Select
from ...prompts.tokenising import tokenise_raw
from ...prompts.words import Phrases, Words
from ...schemas.errors import InputError, about, quote, suggest
from ...schemas.fields.templates import field_text
from ...schemas.runtime.lens_trials import Ids, LabelledPrompt
from ...schemas.runtime.trials import digest
from ...schemas.spec.task_spec import RecallSpec, TaskSpec
from .checkpoint import Checkpoint
from .passages import last_tokens

_NO_SPACE_FOLLOWS = re.compile(r"(?:[\s(\[{/\u201c-]|\s[\"'])\Z")
# The paper accepts an operation's symbol and other names, and gives no list. This one is ours.
_OPERATIONS = {
    "addition": ["add", "plus", "sum", "+"],
    "subtraction": ["subtract", "minus", "difference", "-"],
    "multiplication": ["multiply", "times", "product", "*", "\N{MULTIPLICATION SIGN}"],
    "division": ["divide", "quotient", "/", "÷"],
    "mod": ["modulo", "remainder", "%"],
    "squared": ["square", "power", "^"],
}


@dataclass(frozen=True)
class Labelled:
    """An item whose intermediate words a lens should show, with its prompt as tokens."""

    task: str
    question: LabelledPrompt
    intermediates: tuple[str, ...]
    """The words that have a one-token spelling, in the order of the question's words."""
    target: str | None
    cluster: str
    key: str
    """Its `prompt_key`, by which an assessment leaves out what a lens learnt from."""


def prompt_key(prompt: str) -> str:
    """Return a hash that is the same for this prompt in any job."""
    return digest(prompt.strip())[:12]


def read_tasks(specs: Mapping[str, TaskSpec], select: Select | None = None) -> dict[str, list[Item]]:
    """Return each task's items. An item's id becomes `task/id`. A `query` is run by `select`."""
    tasks = {}
    for name, spec in specs.items():
        with about(name):
            items = read_items(pin(spec, None), select)
        tasks[name] = [Item(f"{name}/{item.id}", _as_labelled(item.fields), item.cluster) for item in items]
    return tasks


def _as_labelled(fields: dict[str, Any]) -> dict[str, Any]:
    """Let a template lens's own kind of item, a `text` and its `phrase`, serve as a prompt and its intermediate."""
    if "intermediates" in fields or not {"text", "phrase"} <= fields.keys():
        return fields
    return fields | {
        "prompt": field_text(fields, "text").rstrip(" "),
        "intermediates": fields["phrase"],
        "target": None,
    }


class TaskItems:
    """The labelled items of some tasks, in one model's tokens, and the rules by which recall counts them."""

    def __init__(
        self,
        specs: Mapping[str, TaskSpec],
        items: Mapping[str, list[Item]],
        recall: RecallSpec,
        checkpoint: Checkpoint,
        phrases: Phrases | None = None,
        max_tokens: int = 128,
    ) -> None:
        """With `phrases`, those are ranked in place of the model's tokens, after a prompt's last `max_tokens`."""
        self._recall, self._checkpoint, self._max_tokens = recall, checkpoint, max_tokens
        self.words = phrases or Words(checkpoint.tokenizer, checkpoint.vocabulary)
        known = f"a {phrases.entry}" if phrases else "one token"
        self.labelled: list[Labelled] = []
        self.dropped: dict[str, str] = {}
        """The reason, by item."""
        if recall.k >= (len(phrases.texts) if phrases else checkpoint.vocabulary - len(self.masked(()))):
            raise InputError(
                f"recall.k is {recall.k}, so every {'phrase' if phrases else 'token'} would be a hit. Lower it."
            )
        for task, spec in specs.items():
            for item in items[task]:
                with about(f"item {quote(item.id)}"):
                    if labelled := self._label(task, spec, item):
                        self.labelled.append(labelled)
                    else:
                        self.dropped[item.id] = f"no intermediate is {known}"
        if not self.labelled:
            remedy = ". Give 'items' that have its phrases" if phrases else " of this model. Use shorter words"
            raise InputError(f"no item has an intermediate that is {known}{remedy}.")

    def _label(self, task: str, spec: TaskSpec, item: Item) -> Labelled | None:
        """Prepare one item, or return None if none of its intermediates is one token."""
        prompt, names = field_text(item.fields, "prompt"), (task, spec.name)
        if not prompt.strip():
            raise InputError("its prompt is empty.")
        tokenizer = self._checkpoint.tokenizer
        text = prompt.rstrip(" ") if self._recall.trailing_space == "strip" else prompt
        of_phrases = isinstance(self.words, Phrases)
        ids = last_tokens(tokenizer, text, self._max_tokens) if of_phrases else tokenise_raw(tokenizer, text)
        self._checkpoint.check_ids(ids)
        given = _intermediates(item)
        target = None if item.fields.get("target") in (None, "") else field_text(item.fields, "target")

        position = len(ids) - 1
        if (spec.position or ("newline" if "poetry" in names else "last")) == "newline":
            breaks = [index for index, token in enumerate(ids) if "\n" in tokenizer.decode([token])]
            if not breaks:
                raise InputError("it is read at its last newline, and has none. Set the task's `position: last`.")
            position, target = breaks[-1], target or given[0]  # The rhyme that the model plans is also its answer.

        arithmetic = "order-ops" in names
        synonyms = (_OPERATIONS if arithmetic else {}) if spec.synonyms is None else spec.synonyms
        words = {}
        for word in given[:1] if self._recall.intermediates == "first" else given:
            forms = [word, *synonyms.get(word, ())]
            if spellings := {token for form in forms for token in self.words.spellings(form, named=arithmetic)}:
                words[word] = tuple(sorted(spellings))
        if not words:
            return None
        question = LabelledPrompt(
            item.id, ids, position, tuple(words.values()), of_phrases and bool(_NO_SPACE_FOLLOWS.search(text))
        )
        cluster = item.id if item.cluster is None else f"{task}/{item.cluster}"
        return Labelled(task, question, tuple(words), target, cluster, prompt_key(prompt))

    def masked(self, scored: Iterable[LabelledPrompt]) -> Ids:
        """Return the tokens that no ranking counts. Those that spell a word which is looked for are spared."""
        if self._recall.vocabulary == "all":
            return ()
        spared = {token for question in scored for word in question.words for token in word}
        return tuple(token for token in self.words.masked if token not in spared)

    def fault(self, labelled: Labelled, token: int) -> str | None:
        """Say why an item is dropped, if the model's greedy next token must begin its target and does not."""
        if not self._recall.correct_only or labelled.target is None:
            return None
        text = self._checkpoint.tokenizer.decode([token])
        if text.strip() and labelled.target.strip().startswith(text.lstrip()):
            return None
        return f"the model says {text!r}, not {labelled.target!r}"


def _intermediates(item: Item) -> list[str]:
    if "intermediates" not in item.fields:
        raise InputError(f"there is no field 'intermediates'. {suggest('intermediates', item.fields)} Use 'rename'.")
    given = item.fields["intermediates"]
    if not (words := given if isinstance(given, list) else [given]):
        raise InputError("its list of 'intermediates' is empty.")
    return [field_text({"intermediates": word}, "intermediates").strip() for word in words]
