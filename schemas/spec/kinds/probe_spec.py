"""The spec of `kind: probe`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ...errors import InputError
from ...fields.field_types import Name, Text
from ...fields.layers import Layers
from ...fields.positions import Positions
from ..format_spec import FormatSpec
from .job_spec import JobSpec


class ProbeSpec(JobSpec):
    """A direction for each layer, learnt from labelled items."""

    kind: Literal["probe"]
    formats: dict[Name, FormatSpec] = Field(default={"raw": FormatSpec(template="{text}", chat=False)}, min_length=1)
    """One format. Default: the field `text`, raw."""
    label: Text
    """The field with the two classes."""
    group: Text | None = None
    """A field whose items stay on one side of the split."""
    layers: Layers = "all"
    """Those that get a direction."""
    positions: Positions = "last"
    """An item's state is its mean over these."""
    held_out: Annotated[float, Field(strict=True, gt=0, lt=1)] = 0.25
    """The share of each class on which accuracy is measured."""

    @model_validator(mode="after")
    def _have_one_plain_format(self) -> Self:
        if len(self.formats) > 1:
            raise InputError("a probe learns from one format. Give each of the others a job of its own.")
        for name, form in self.formats.items():
            extra = form.model_dump(exclude_defaults=True).keys() - {
                "template",
                "messages",
                "chat",
                "system",
                "prefill",
            }
            if extra - {"thinking"}:
                raise InputError(f"formats.{name}: {min(extra - {'thinking'})!r} has no use in a probe. Drop it.")
        return self
