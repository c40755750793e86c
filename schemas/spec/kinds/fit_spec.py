"""The spec of `kind: fit`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from ...errors import InputError, quote
from ...fields.field_types import Count, Positive, Section, SpecPath, shorthand
from ...fields.layers import Layers
from ..items_spec import ItemsSpec
from ..task_spec import RecallSpec, Tasks
from .job_spec import JobSpec


def check_length(max_tokens: int, skip_first: int) -> None:
    if max_tokens < skip_first + 2:
        raise InputError(
            f"max_tokens {max_tokens} leaves no position after skip_first {skip_first}. "
            f"It must be at least {skip_first + 2}."
        )


class ClustersSpec(Section):
    count: Annotated[int, Field(strict=True, ge=1, le=64)] = 8
    """Clusters of states, and so experts, at each layer."""
    dimensions: Positive = 64
    """Principal components in which they are found."""
    min_positions: Positive = 50
    """A smaller cluster takes the pooled Jacobian."""
    items: Annotated[ItemsSpec, shorthand("path")] | None = None
    """Text to find them on. Default: the fit's first 1,000 passages."""


class ExpertsSpec(Section):
    """What J++ adds to the R-lens."""

    tasks: Tasks = Field(min_length=1)
    """Labelled items, from which the experts' weights are learnt."""
    held_out: Annotated[float, Field(strict=True, ge=0, lt=1)] = 0.8
    """The share of each task that is kept for `assess`."""
    recall: RecallSpec = RecallSpec()
    """How the items are scored."""
    clusters: ClustersSpec = ClustersSpec()
    """How states are clustered."""


class FitSpec(JobSpec):
    """A lens, from the field `text` of the items."""

    kind: Literal["fit"]
    method: Literal["j", "r", "jpp"] = "j"
    """J, R or J++."""
    layers: Layers = "all"
    """Those to fit. `all` is every one below the target."""
    target: Literal["last", "penultimate"] | Count = "last"
    """The block whose output the Jacobian is of."""
    max_tokens: Positive = 128
    """Of each passage."""
    skip_first: Count = 16
    """Positions at the start of a passage that are left out."""
    rules: Literal["published", "extended"] = "published"
    """`extended` accepts our own R rules for GPT-2."""
    experts: ExpertsSpec | None = None
    """For J++, which needs it."""
    tolerance: Annotated[float, Field(strict=True, gt=0, lt=1)] | None = None
    """Stop once the mean's standard error is this share of its norm at every layer."""
    group_size: Positive | None = None
    """Layers fitted together. Default: as many as have 8 GB of sums."""
    output: SpecPath | None = None
    """A `.safetensors` file for a copy of the lens."""

    @field_validator("output")
    @classmethod
    def _end_in_safetensors(cls, output: Path | None) -> Path | None:
        if output and output.suffix != ".safetensors":
            raise InputError(f"{quote(output.name)} must end in .safetensors, the format of a fitted lens.")
        return output

    @model_validator(mode="after")
    def _hang_together(self) -> Self:
        if self.output and len(self.models) > 1:
            raise InputError(
                "'output' names one file, but each of the 'models' gets a lens. Drop it, and use 'job:NAME'."
            )
        if self.method == "jpp" and not self.experts:
            raise InputError(
                "J++ learns its experts' weights from labelled items. Name them, as in "
                "`experts: {tasks: {multihop: lens-eval-multihop.json}}`."
            )
        if self.method != "jpp" and self.experts:
            raise InputError("'experts' is only for `method: jpp`. Set that, or drop it.")
        check_length(self.max_tokens, self.skip_first)
        return self
