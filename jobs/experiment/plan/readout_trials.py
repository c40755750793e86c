"""The trials that read a lens. Text is written first, on either engine, then read in one pass under its own edit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ....schemas.errors import InputError
from ....schemas.fields.places import Region
from ....schemas.runtime.trials import Decoding, Trial
from ....schemas.spec.kinds.experiment_spec import ExperimentSpec
from .item_resolver import PlannedReadout

# A unit's rows pass through the driver's memory.
_UNIT_ROWS = 200_000


def reading_of(trial: Trial, planned: PlannedReadout, written: Sequence[int] = ()) -> Trial | None:
    """Return the trial that reads a trial's prompt and text, or None if they have none of the positions.

    The last token written was never read, and is not now.
    """
    ids = (*trial.prompt_ids, *written[:-1])
    spans = planned.positions.spans(ids) if isinstance(planned.positions, Region) else planned.positions
    if not (spans := tuple((low, min(high, len(ids))) for low, high in spans if low < len(ids))):
        return None
    recorded = trial.record_edits and not trial.decoding.max_new_tokens and not trial.candidates
    readout = replace(planned.readout, positions=spans)
    return Trial(trial.key, ids, Decoding(0), trial.edit, readout=readout, record_edits=recorded)


def row_count(trial: Trial | None) -> int:
    """Return how many rows a trial's readout stores."""
    if not trial or not (readout := trial.readout):
        return 0
    positions = sum(high - low for low, high in readout.positions)
    return positions * len(readout.layers) * (1 + len(readout.tracked) + len(readout.vectors))


def most_items_in_a_unit(by_item: Mapping[str, Sequence[Trial]]) -> int:
    """Return how many items a unit can have before its rows are too many for the driver's memory."""
    return max(_UNIT_ROWS // max([1, *(sum(map(row_count, trials)) for trials in by_item.values())]), 1)


def refuse_too_many_rows(
    spec: ExperimentSpec, trials: Sequence[Trial], readouts: Mapping[tuple[str, str], PlannedReadout]
) -> None:
    """Refuse a readout that could store more than its `max_rows`.

    Each text is counted at its token limit, and as if all of it lay in the region that is read.
    """
    counts: dict[tuple[str, str], int] = {}
    totals = dict.fromkeys(spec.formats, 0)
    for trial in trials:
        if planned := readouts.get(place := (trial.item, trial.key.format)):
            if isinstance(region := planned.positions, Region):
                planned = replace(planned, positions=replace(region, name="generated"))
            if place not in counts:
                counts[place] = row_count(reading_of(trial, planned, (0,) * trial.decoding.max_new_tokens))
            totals[trial.key.format] += counts[place]
    for form in spec.formats:
        asked = spec.readout_of(form)
        total = sum(count for other, count in totals.items() if spec.readout_of(other) is asked)
        if asked and total > asked.max_rows:
            raise InputError(
                f"readout: it could store {total:,} rows a model, and the limit is {asked.max_rows:,}. Narrow its "
                "'layers', 'positions' or 'track', take fewer items or tokens, or raise its 'max_rows'."
            )
