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
    layers: Layers | None = None
    """The best rank is taken over these. Default: the layers at each eighth of the depth."""


class DamageSpec(Section):
    words: Annotated[int, Field(strict=True, ge=1, le=100)] = 5
    """Random words deleted in each passage."""
    layers: Layers | None = None
    """Where they are deleted. Default: `medium`."""


class DecompositionSpec(Section):
    k: Annotated[int, Field(strict=True, ge=1, le=256)] = 25
    """The most directions in a decomposition."""
    positions: Annotated[int, Field(strict=True, ge=1, le=1024)] = 32
    """States decomposed at each layer."""


class AssessSpec(JobSpec):
    """Whether a lens can be trusted on a model."""

    kind: Literal["assess"]
    lens: Annotated[LensSpec, shorthand("source")] | None = None
    """The lens to assess. Give this or `lenses`."""
    lenses: dict[Name, Annotated[LensSpec, shorthand("source")]] = {}
    """Several, by name. The logit lens is always added."""
    layers: Layers = "all"
    """Those to assess."""
    measures: list[Literal["recall", "curves", "damage", "decomposition"]] = Field(
        ["recall", "curves", "damage"], min_length=1
    )
    """What to measure."""
    items: Task = _TWO_HOP
    """One labelled task. Default: the bundled `two_hop_small`."""
    tasks: Tasks = {}
    """Several labelled tasks, by name."""
    recall: AssessRecall = AssessRecall()
    """How recall is scored."""
    text: Annotated[ItemsSpec, shorthand("path")] = ItemsSpec(bundled="passages")
    """Ordinary text, for the other measures. Default: the bundled `passages`."""
    max_tokens: Positive = 128
    """Of each passage of `text`."""
    skip_first: Count = 16
    """Positions at the start of a passage that are not measured."""
    damage: DamageSpec = DamageSpec()
    """The damage check."""
    decomposition: DecompositionSpec = DecompositionSpec()
    """The sparse decomposition."""

    @property
    def chosen_tasks(self) -> dict[str, TaskSpec]:
        return self.tasks or {self.items.name: self.items}

    def lenses_of(self, model: ModelSpec) -> dict[str, LensSpec]:
        single = model.lens or self.lens
        return {**({"lens": single} if single else self.lenses), LOGIT: LensSpec(source="logit")}

    @model_validator(mode="after")
    def _hang_together(self) -> Self:
        for model in self.chosen_models:
            if bool(model.lens or self.lens) == bool(self.lenses):
                raise InputError("give either 'lens', or 'lenses' with a name for each.")
        if LOGIT in self.lenses:
            raise InputError(f"lenses: {quote(LOGIT)} is the baseline, which is always assessed. Drop or rename it.")
        if self.tasks and self.items != _TWO_HOP:
            raise InputError("give either 'items', which is one task, or 'tasks'. Ordinary text goes in 'text'.")
        check_length(self.max_tokens, self.skip_first)
        return self
