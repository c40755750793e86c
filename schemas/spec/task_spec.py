"""Labelled items, and the rule by which a lens is scored on them. J++ learns from them, and `assess` tests on them."""

from typing import Annotated, Literal

from ..fields.field_types import Name, Positive, Section, Text, Texts, shorthand
from .items_spec import ItemsSpec


class TaskSpec(ItemsSpec):
    """Labelled items on which a lens is scored. Bare text stands for a `path`.

    Each has a `prompt`, the `intermediates` that the model should think of without saying them, and maybe the `target`
    that it should say next.
    """

    position: Literal["last", "newline"] | None = None
    """Where the prompt is read: at its last token or newline. Default: `last`, but `newline` in the task `poetry`."""
    synonyms: dict[Text, Texts] | None = None
    """For an intermediate, other words that count as it."""

    @property
    def name(self) -> str:
        """The name of its source, such as `typo` for the paper's `lens-eval-typo.json`."""
        if self.path:
            return self.path.stem.removeprefix("lens-eval-")
        return self.source.key if self.source.reads_store else getattr(self, self.source.key)


Task = Annotated[TaskSpec, shorthand("path")]
Tasks = dict[Name, Task]


class RecallSpec(Section):
    """How a lens is scored on labelled items: by the share of their unspoken words that it recalls."""

    k: Positive = 10
    """A word is recalled if the lens ranks it among this many top tokens."""
    vocabulary: Literal["words", "all"] = "words"
    """The tokens that are ranked. `words` leaves out those without a letter or digit."""
    correct_only: bool = True
    """Leave out an item if the model's next token does not begin its `target`."""
    trailing_space: Literal["keep", "strip"] = "keep"
    """What to do with the spaces at the end of a prompt."""
    intermediates: Literal["all", "first"] = "all"
    """Which of an item's intermediates are looked for."""
