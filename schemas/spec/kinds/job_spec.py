"""The fields that every kind of job has."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from ...errors import InputError, quote
from ...fields.field_types import Count, Positive, Section, check_job_name, shorthand
from ..items_spec import ItemsSpec
from ..model_spec import ModelSpec


class JobSpec(Section):
    name: Annotated[str, AfterValidator(check_job_name)]
    """The job's identity in the store. Submitting it again resumes; more items, conditions, seeds or models extend
    it."""
    kind: str
    model: Annotated[ModelSpec, shorthand("id")] | None = None
    """A Hub id or a folder. Give this or `models`."""
    models: list[Annotated[ModelSpec, shorthand("id")]] = []
    """Several models, run one after another."""
    items: Annotated[ItemsSpec, shorthand("path")]
    """A file's path, or another source."""
    seed: Count = 0
    """Of controls, samples, splits and resamples."""
    replicas: Positive | None = None
    """The most replicas. Default: one on each card or pair that there is, or on each node without cards."""
    unit_size: Positive | None = None
    """Items in a unit, which is the grain of commit and retry. Default: chosen."""
    engine: Literal["auto", "hooked", "vllm"] = "auto"
    """`auto` gives clean text to vLLM where it is installed, has a GPU and starts. `vllm` insists on it."""

    @property
    def chosen_models(self) -> list[ModelSpec]:
        return [self.model] if self.model else self.models

    @model_validator(mode="after")
    def _name_the_models_once(self) -> Self:
        if self.model and self.models:
            raise InputError("give either 'model' or 'models', not both.")
        if not self.chosen_models:
            raise InputError("the key 'model' is missing.")
        labels = [model.label for model in self.models]
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise InputError(f"models: two are labelled {quote(repeated[0])}. Give each a 'label' of its own.")
        return self
