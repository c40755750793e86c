"""The trials that read states. Text is written first, on either engine, then read in one pass under its own edit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ....schemas.errors import InputError
from ....schemas.fields.places import Region
from ....schemas.runtime.trials import Decoding, Trial
from ....schemas.spec.kinds.experiment_spec import ExperimentSpec
from .item_resolver import PlannedReadout

# A unit's rows pass through the driver's memory.
_UNIT_ROWS = 200_000
_NUMBERS_IN_A_ROW = 64
"""How many numbers of a stored state take the memory of one row."""


def reading_of(trial: Trial, planned: PlannedReadout, written: Sequence[int] = ()) -> Trial | None:
    """Return the trial that reads a trial's prompt and text, or None if they have none of the positions.

    The last token written was never read, and is not now.
    """
    ids = (*trial.prompt_ids, *written[:-1])
    spans = planned.positions.spans(ids) if isinstance(planned.positions, Region) else planned.positions
    if not (spans := tuple((low, min(high, len(ids))) for low, high in spans if low < len(ids))):
        return None
    recorded = trial.record_edits and not trial.decoding.max_new_tokens and not trial.scores
    readout = replace(planned.readout, positions=spans)
    return Trial(trial.key, ids, Decoding(0), trial.edit, readout=readout, record_edits=recorded)


def row_count(trial: Trial | None) -> int:
    """Return how many rows a trial's readout stores."""
    if not trial or not (readout := trial.readout):
        return 0
    positions = sum(high - low for low, high in readout.positions)
    return positions * len(readout.layers) * (1 + len(readout.tracked) + len(readout.vectors))


def most_items_in_a_unit(by_item: Mapping[str, Sequence[Trial]], width: int = 0) -> int:
    """Return how many items a unit can have before its rows are too many for the driver's memory."""

    def size(trial: Trial) -> int:
        return row_count(trial) * (1 + width // _NUMBERS_IN_A_ROW if trial.readout and trial.readout.states else 1)

    return max(_UNIT_ROWS // max([1, *(sum(map(size, trials)) for trials in by_item.values())]), 1)


def _most_rows(trials: Sequence[Trial], readouts: Mapping[tuple[str, str], PlannedReadout]) -> Counter[str]:
    """Return the most rows that these readouts could store, by format.

    Each text is counted at its token limit, and as if all of it lay in the region that is read.
    """
    counts: dict[tuple[str, str], int] = {}
    totals: Counter[str] = Counter()
    for trial in trials:
        if planned := readouts.get(place := (trial.item, trial.key.format)):
            if isinstance(region := planned.positions, Region):
                planned = replace(planned, positions=replace(region, name="generated"))
            if place not in counts:
                counts[place] = row_count(reading_of(trial, planned, (0,) * trial.decoding.max_new_tokens))
            totals[trial.key.format] += counts[place]
    return totals


def refuse_too_many_rows(
    spec: ExperimentSpec, trials: Sequence[Trial], readouts: Mapping[tuple[str, str], PlannedReadout]
) -> None:
    """Refuse a readout that could store more than its `max_rows`."""
    totals = _most_rows(trials, readouts)
    for form in spec.formats:
        asked = spec.readout_of(form)
        total = sum(count for other, count in totals.items() if spec.readout_of(other) is asked)
        if asked and total > asked.max_rows:
            raise InputError(
                f"readout: it could store {total:,} rows a model, and the limit is {asked.max_rows:,}. Narrow its "
                "'layers', 'positions' or 'track', take fewer items or tokens, or raise its 'max_rows'."
            )


def size_of_activations(
    spec: ExperimentSpec, trials: Sequence[Trial], planned: Mapping[tuple[str, str], PlannedReadout], width: int
) -> dict[str, Any] | None:
    """Return the most `states` and `bytes` that a job's activations could take, and refuse more than `max_gb`."""
    if not spec.activations:
        return None
    states = _most_rows(trials, planned).total()
    if (size := 4 * width * states) > spec.activations.max_gb * 1e9:
        raise InputError(
            f"activations: it could store {states:,} states a model, which is {size / 1e9:,.3g} GB, and the limit is "
            f"{spec.activations.max_gb:g}. Narrow its 'layers' or 'positions', take fewer items, or raise its 'max_gb'."
        )
    return {"states": states, "bytes": size}
