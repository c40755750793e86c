"""The spec of `kind: assess`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ...errors import InputError, quote
from ...fields.field_types import Count, Name, Positive, Section, shorthand
from ...fields.layers import Layers
from ...runtime.lens_trials import LOGIT
from ..items_spec import ItemsSpec
from ..model_spec import LensSpec, ModelSpec
from ..task_spec import RecallSpec, Task, Tasks, TaskSpec
from .fit_spec import check_length
from .job_spec import JobSpec

_TWO_HOP = TaskSpec(bundled="two_hop_small", id=["name"], rename={"intermediate": "intermediates", "answer": "target"})


class AssessRecall(RecallSpec):
    """How an assessment scores a lens on labelled items: by the share of their unspoken words that it recalls."""

    layers: Layers | None = None
    """The layers over which a word's best rank is taken. Default: those at each eighth of the depth."""


class DamageSpec(Section):
    """The measure `damage`: how far deleting random words' directions moves the output on ordinary text."""

    words: Annotated[int, Field(strict=True, ge=1, le=100)] = 5
    """The number of random words deleted in each passage."""
    layers: Layers | None = None
    """The layers at which they are deleted. Default: `medium`."""


class DecompositionSpec(Section):
    """The measure `decomposition`: how much of a state is explained by a sum of a few lens directions."""

    k: Annotated[int, Field(strict=True, ge=1, le=256)] = 25
    """The most directions in one sum."""
    positions: Annotated[int, Field(strict=True, ge=1, le=1024)] = 32
    """The number of states decomposed at each layer."""


class AssessSpec(JobSpec):
    """Measure whether a lens can be trusted on a model, beside the logit lens as a baseline."""

    kind: Literal["assess"]
    lens: Annotated[LensSpec, shorthand("source")] | None = None
    """The lens to assess. Give this or `lenses`."""
    lenses: dict[Name, Annotated[LensSpec, shorthand("source")]] = {}
    """Several lenses to assess, each under a name. The logit lens is always added."""
    layers: Layers = "all"
    """The layers to assess."""
    measures: list[Literal["recall", "curves", "damage", "decomposition"]] = Field(
        ["recall", "curves", "damage"], min_length=1
    )
    """What to measure. `recall` uses labelled tasks, and the others use `text`."""
    items: Task = _TWO_HOP
    """One labelled task, for `recall`. Default: the bundled `two_hop_small`."""
    tasks: Tasks = {}
    """Several labelled tasks in place of `items`, each under a name."""
    recall: AssessRecall = AssessRecall()
    """The settings of the measure `recall`."""
    text: Annotated[ItemsSpec, shorthand("path")] = ItemsSpec(bundled="passages")
    """Passages of ordinary text, for every measure but `recall`. Default: the bundled `passages`."""
    max_tokens: Positive = 128
    """The most tokens taken from each passage of `text`, and beside a template lens from the end of each prompt."""
    skip_first: Count = 16
    """The number of positions at the start of a passage that are not measured."""
    damage: DamageSpec = DamageSpec()
    """The settings of the measure `damage`."""
    decomposition: DecompositionSpec = DecompositionSpec()
    """The settings of the measure `decomposition`."""

    @property
    def chosen_tasks(self) -> dict[str, TaskSpec]:
        """The job's tasks by name, whether it has `items` or `tasks`."""
        return self.tasks or {self.items.name: self.items}

    @property
    def reads_store(self) -> bool:
        return any(task.source.reads_store for task in self.chosen_tasks.values())

    def lenses_of(self, model: ModelSpec) -> dict[str, LensSpec]:
        """Return the lenses to assess on a model by name, the logit lens among them."""
        single = model.lens or self.lens
        return {**({"lens": single} if single else self.lenses), LOGIT: LensSpec(source="logit")}

    @model_validator(mode="after")
    def _check_fields_agree(self) -> Self:
        for model in self.chosen_models:
            if bool(model.lens or self.lens) == bool(self.lenses):
                raise InputError("give either 'lens', or 'lenses' with a name for each.")
        if LOGIT in self.lenses:
            raise InputError(f"lenses: {quote(LOGIT)} is the baseline, which is always assessed. Drop or rename it.")
        if self.tasks and self.items != _TWO_HOP:
            raise InputError("give either 'items', which is one task, or 'tasks'. Ordinary text goes in 'text'.")
        check_length(self.max_tokens, self.skip_first)
        return self
