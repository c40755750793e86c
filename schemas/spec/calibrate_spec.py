"""A spec's `calibrate`: what `jsvc calibrate` looks for among the varied settings, and within what damage."""

from typing import Annotated

from pydantic import AfterValidator, Field

from ..fields.field_types import Section, Text
from .contrast_spec import Rule

SEARCH, CONFIRM = "-search", "-confirm"
"""What a spec's name gains in the names of a calibration's two jobs."""


def _be_a_rule(text: str) -> str:
    Rule.parse(text)
    return text


class CalibrateSpec(Section):
    """How `jsvc calibrate` chooses one setting on some of the items. See [Choose, then confirm](calibrating.md)."""

    effect: Text | None = None
    """The name of the contrast between the edit and its control. Its `expect`, if any, gives the direction.

    Default: the only contrast with a control in it, or the only such one that is `confirmatory`.
    """
    damage: dict[Text, Annotated[str, AfterValidator(_be_a_rule)]] = {}
    """The limits of damage: by a contrast's name, a rule such as `"< 0.5"` that its estimate must meet."""
    share: Annotated[float, Field(strict=True, gt=0, lt=1)] = 0.5
    """The share of the items, or of their clusters, that the search may use. The rest test its choice."""
