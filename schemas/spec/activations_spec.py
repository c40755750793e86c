"""A job's `activations`, as written."""

from functools import cached_property
from typing import Annotated

from pydantic import Field

from ..fields.field_types import Section
from ..fields.layers import Layers
from ..fields.positions import Positions
from .readout_spec import ReadoutSpec


class ActivationsSpec(Section):
    """The hidden states to store in the table `activations`, after any edit. It needs no lens."""

    layers: Layers = "all"
    """The layers whose outputs are stored."""
    positions: Positions = "all"
    """The token positions that are stored."""
    max_gb: Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)] = 20.0
    """The most gigabytes that it may store for one model. A job that could store more is refused."""

    @cached_property
    def as_readout(self) -> ReadoutSpec:
        """A readout of the same layers and positions that ranks nothing, which a spec may not write."""
        return ReadoutSpec.model_construct(layers=self.layers, positions=self.positions, top=0, max_rows=2**62)
