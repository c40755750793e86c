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

DEFAULT_RIDGE = 0.1


def check_length(max_tokens: int, skip_first: int) -> None:
    """Refuse a passage length that leaves no position after the skipped ones."""
    if max_tokens < skip_first + 2:
        raise InputError(
            f"max_tokens {max_tokens} leaves no position after skip_first {skip_first}. "
            f"It must be at least {skip_first + 2}."
        )


class ClustersSpec(Section):
    """How J++ clusters each layer's states. Every cluster gets a Jacobian of its own, called an expert."""

    count: Annotated[int, Field(strict=True, ge=1, le=64)] = 8
    """The number of clusters at each layer."""
    dimensions: Positive = 64
    """The number of principal components in which the clusters are found."""
    min_positions: Positive = 50
    """A cluster with fewer positions than this takes the mean Jacobian of all clusters."""
    items: Annotated[ItemsSpec, shorthand("path")] | None = None
    """The text on which the clusters are found. Default: the fit's first 1,000 passages."""


class ExpertsSpec(Section):
    """What a J++ fit adds to the R-lens: experts for clusters of states, mixed with learnt weights."""

    tasks: Tasks = Field(min_length=1)
    """The labelled tasks from which the experts' weights are learnt, each under a name."""
    held_out: Annotated[float, Field(strict=True, ge=0, lt=1)] = 0.8
    """The fraction of each task that is not learnt from, and so is left for `kind: assess`."""
    recall: RecallSpec = RecallSpec()
    """How a mixture of experts is scored on the tasks."""
    clusters: ClustersSpec = ClustersSpec()
    """How the states are clustered."""


class FitSpec(JobSpec):
    """Fit a lens to a model. Each item's field `text` is one passage to fit on.

    For a template lens, each item has a `phrase`, and a `text` that stops just before it.
    """

    kind: Literal["fit"]
    method: Literal["j", "r", "jpp", "template"] = "j"
    """The kind of lens: the mean Jacobian (`j`), the R-lens (`r`), J++ (`jpp`), or templates of phrases."""
    layers: Layers = "all"
    """The layers that get a matrix. `all` is every one below the target, or for templates every one."""
    target: Literal["last", "penultimate"] | Count = "last"
    """The layer whose output is differentiated, by name or number."""
    max_tokens: Positive = 128
    """The most tokens taken from each passage: its first, or for templates its last."""
    skip_first: Count = 16
    """The number of positions at the start of a passage that are left out."""
    rules: Literal["published", "extended"] = "published"
    """The backward rules of `r` and `jpp`. Blocks with LayerNorm have no published ones: `extended` accepts ours."""
    experts: ExpertsSpec | None = None
    """The settings of `method: jpp`, which needs them."""
    ridge: Annotated[float, Field(strict=True, gt=0, le=1e6)] | None = Field(None, exclude_if=lambda given: not given)
    """For templates: what is added to the covariance's diagonal, as a share of that diagonal's mean. Default: 0.1."""
    tolerance: Annotated[float, Field(strict=True, gt=0, lt=1)] | None = None
    """Stop early once the standard error of every layer's matrix is this fraction of its norm."""
    group_size: Positive | None = None
    """The number of layers fitted together. Default: as many as have 8 GB of running sums."""
    output: SpecPath | None = None
    """The path of a `.safetensors` file that gets a copy of the lens."""

    @field_validator("output")
    @classmethod
    def _end_in_safetensors(cls, output: Path | None) -> Path | None:
        if output and output.suffix != ".safetensors":
            raise InputError(f"{quote(output.name)} must end in .safetensors, the format of a fitted lens.")
        return output

    @model_validator(mode="after")
    def _check_fields_agree(self) -> Self:
        if self.output and len(self.models) > 1:
            remedy = "Drop it, and use 'job:NAME'."
            raise InputError(f"'output' names one file, but each of the 'models' gets a lens. {remedy}")
        if self.method == "jpp" and not self.experts:
            raise InputError(
                "J++ learns its experts' weights from labelled items. Name them, as in "
                "`experts: {tasks: {multihop: lens-eval-multihop.json}}`."
            )
        if self.method != "jpp" and self.experts:
            raise InputError("'experts' is only for `method: jpp`. Set that, or drop it.")
        if self.method != "template":
            if unused := "ridge" if self.ridge else "items.occurrences" if self.items.occurrences else None:
                raise InputError(f"{unused!r} is only for `method: template`. Set that, or drop it.")
            check_length(self.max_tokens, self.skip_first)
            return self
        for name in ("target", "skip_first", "rules", "tolerance"):
            if getattr(self, name) != FitSpec.model_fields[name].default:
                raise InputError(f"{name!r} has no use in a template lens. Drop it.")
        return self
