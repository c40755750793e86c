"""Labelled items, and the rule by which a lens is scored on them. J++ learns from them, and `assess` tests on them."""

from typing import Annotated, Literal

from ..fields.field_types import Name, Positive, Section, Text, Texts, shorthand
from .items_spec import ItemsSpec


class TaskSpec(ItemsSpec):
    """Items with a `prompt`, its unspoken `intermediates`, and maybe the `target` that the model should say next."""

    position: Literal["last", "newline"] | None = None
    """Where the prompt is read. Default: `last`, but `newline` in the task `poetry`."""
    synonyms: dict[Text, Texts] | None = None
    """Other words that count for an intermediate."""

    @property
    def name(self) -> str:
        """Of its source, such as `typo` for the paper's `lens-eval-typo.json`."""
        if self.path:
            return self.path.stem.removeprefix("lens-eval-")
        return self.source.key if self.source.reads_store else getattr(self, self.source.key)


Task = Annotated[TaskSpec, shorthand("path")]
Tasks = dict[Name, Task]


class RecallSpec(Section):
    k: Positive = 10
    """A word is recalled if its rank is this or better."""
    vocabulary: Literal["words", "all"] = "words"
    """`words` leaves out tokens without a letter or digit."""
    correct_only: bool = True
    """Leave out items whose `target` the model does not begin."""
    trailing_space: Literal["keep", "strip"] = "keep"
    """What to do with a prompt's last spaces."""
    intermediates: Literal["all", "first"] = "all"
    """Which of an item's words are looked for."""
