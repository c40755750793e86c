"""The fields that every kind of job has."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from ...errors import InputError, quote
from ...fields.field_types import Count, Positive, Section, check_job_name, shorthand
from ..items_spec import ItemsSpec
from ..model_spec import ModelSpec


class JobSpec(Section):
    """The fields that every kind of job has."""

    name: Annotated[str, AfterValidator(check_job_name)]
    """The job's name in the store.

    Submitting the name again resumes the job, and more items, conditions, seeds or models extend it.
    """
    kind: str
    model: Annotated[ModelSpec, shorthand("id")] | None = None
    """The model to run: a Hub id, a folder, or a mapping with more settings. Give this or `models`."""
    models: list[Annotated[ModelSpec, shorthand("id")]] = []
    """Several models, which run one after another."""
    items: Annotated[ItemsSpec, shorthand("path")]
    """The items to run on: a file's path, or a mapping that names another source."""
    seed: Count = 0
    """The seed of everything random: controls, samples, splits and resampled intervals."""
    replicas: Positive | None = None
    """The most copies of the model to run at once. Default: one on each card or pair, or each node without cards."""
    unit_size: Positive | None = None
    """The number of items that are scheduled, stored and retried together. Default: chosen to suit the job."""
    engine: Literal["auto", "hooked", "vllm"] = "auto"
    """What runs the model. Only `hooked` can edit and read it.

    `auto` has vLLM write unedited text where it is installed, has a GPU and starts. `vllm` insists on that.
    """

    @property
    def chosen_models(self) -> list[ModelSpec]:
        """The job's models, whether it has `model` or `models`."""
        return [self.model] if self.model else self.models

    @property
    def reads_store(self) -> bool:
        """Whether any of its items are other jobs' results."""
        return self.items.source.reads_store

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
