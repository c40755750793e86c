"""The spec of `kind: probe`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ...errors import InputError
from ...fields.field_types import Name, Text
from ...fields.layers import Layers
from ...fields.positions import Positions
from ..format_spec import FormatSpec
from .job_spec import JobSpec

_PROMPT_KEYS = {"template", "messages", "chat", "system", "prefill", "thinking"}


class ProbeSpec(JobSpec):
    """Learn a direction at each layer that tells two classes of items apart. Other jobs use it as `job:NAME`."""

    kind: Literal["probe"]
    formats: dict[Name, FormatSpec] = Field(default={"raw": FormatSpec(template="{text}", chat=False)}, min_length=1)
    """The one way to turn an item into a prompt, under a name. Default: the field `text`, with no chat template."""
    label: Text
    """The field that holds each item's class. It must take exactly two values."""
    group: Text | None = None
    """A field that ties items together: those with one value of it are all held out, or all learnt from."""
    layers: Layers = "all"
    """The layers that get a direction."""
    positions: Positions = "last"
    """The positions to read. An item's state is its mean over them."""
    held_out: Annotated[float, Field(strict=True, gt=0, lt=1)] = 0.25
    """The fraction of each class that is not learnt from, and on which accuracy is measured."""

    @model_validator(mode="after")
    def _have_one_plain_format(self) -> Self:
        if len(self.formats) > 1:
            raise InputError("a probe learns from one format. Give each of the others a job of its own.")
        for name, form in self.formats.items():
            if extra := form.model_dump(exclude_defaults=True).keys() - _PROMPT_KEYS:
                raise InputError(f"formats.{name}: {min(extra)!r} has no use in a probe. Drop it.")
        return self
