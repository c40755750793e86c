"""The ways to name layers. Layer l is the output of block l, from 0."""

import math
import re
from collections.abc import Collection, Sequence
from fractions import Fraction
from typing import Annotated, Any

from pydantic import Discriminator, PlainValidator, Tag

from ..errors import InputError, quote
from .field_types import Positive, Section

BANDS = {"light": "62%-71%", "medium": "54%-79%", "heavy": "42%-88%", "workspace": "38%-92%", "late": "75%-100%"}

_NUMBERS = re.compile(r"([0-9]{1,5})(?: *- *([0-9]{1,5}))?")
_PERCENTS = re.compile(r"([0-9]{1,3}(?:\.[0-9]{1,6})?)% *- *([0-9]{1,3}(?:\.[0-9]{1,6})?)%")


def _expand(layers: object, depth: int) -> Sequence[int]:
    if type(layers) is int and layers >= 0:
        return [layers]
    if isinstance(layers, list) and layers and all(type(layer) is int and layer >= 0 for layer in layers):
        return sorted(set(layers))
    if layers == "all":
        return range(depth)
    if isinstance(layers, str):
        if (ends := _NUMBERS.fullmatch(layers)) and int(ends[1]) <= int(ends[2] or ends[1]):
            return range(int(ends[1]), int(ends[2] or ends[1]) + 1)
        if (ends := _PERCENTS.fullmatch(BANDS.get(layers, layers))) and Fraction(ends[1]) <= Fraction(ends[2]) <= 100:
            # Exact arithmetic, because a half must round up.
            first, last = (math.floor(Fraction(end) * (depth - 1) / 100 + Fraction(1, 2)) for end in ends.groups())
            return range(first, last + 1)
    raise InputError(
        f"{quote(layers)} names no layers. Write [19, 21], 19-28, 54%-79%, all, or a band: {', '.join(BANDS)}."
    )


def _well_formed(layers: object) -> object:
    _expand(layers, depth=1)
    return layers


Layers = Annotated[int | str | list[int], PlainValidator(_well_formed, json_schema_input_type=int | str | list[int])]


class Sweep(Section):
    """A sweep over layers: one trial for each run of `window` consecutive layers that lies `within` the given ones."""

    window: Positive
    """The number of layers in each window."""
    within: Layers = "all"
    """The layers that the windows lie in."""


def _form(layers: Any) -> str:
    return "<sweep>" if isinstance(layers, dict | Sweep) else "<layers>"


LayersOrSweep = Annotated[Annotated[Layers, Tag("<layers>")] | Annotated[Sweep, Tag("<sweep>")], Discriminator(_form)]


def window_starts(sweep: Sweep, depth: int, available: Collection[int], holder: str) -> list[int]:
    """Return the first layer of each window of a sweep. `holder` names what has the `available` layers."""
    layers = set(resolve_layers(sweep.within, depth, available, holder))
    if starts := [first for first in sorted(layers) if all(first + n in layers for n in range(sweep.window))]:
        return starts
    narrowed = holder if sweep.within == "all" else quote(sweep.within)
    raise InputError(f"a window of {sweep.window} is wider than {narrowed}, which has {describe_layers(layers)}.")


def resolve_layers(layers: Layers, depth: int, available: Collection[int], holder: str) -> tuple[int, ...]:
    """Return the layer numbers in a model of this depth. `all` and `late` stop at the `available` layers.

    Any other layer that is not available is refused. `holder` names what has them, for the message.
    """
    wanted = _expand(layers, depth)
    if wanted[-1] >= depth:
        raise InputError(f"{quote(layers)} reaches layer {wanted[-1]}, but the model has layers 0-{depth - 1}.")
    missing = [layer for layer in wanted if layer not in available]
    if missing and (layers not in ("all", "late") or len(missing) == len(wanted)):
        raise InputError(
            f"{quote(layers)} needs layer {describe_layers(missing)}, but {holder} has {describe_layers(available)}."
        )
    return tuple(layer for layer in wanted if layer in available)


def describe_layers(layers: Collection[int]) -> str:
    """Return layer numbers as ranges for a reader, such as `3, 11-28`."""
    starts = sorted(layer for layer in layers if layer - 1 not in layers)
    ends = sorted(layer for layer in layers if layer + 1 not in layers)
    return ", ".join(f"{a}" if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True)) or "none"
