"""Which of a job's items another job in the store has already used.

Ids and the names of fields are a spec's own choice, so items are matched by what they hold: all their values, or their
longest text where that is long enough to be a question and no other item of the job has it.
"""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...schemas.errors import InputError, quote
from ...schemas.runtime.records import now
from ...storage.store import Store
from ..design import Design
from ..metrics.metric_grids import Mask

_SHORTEST_QUESTION = 20


def used_before(store: Store, job: str, design: Design, warn: Callable[[str], None] | None = None) -> dict[str, Mask]:
    """Return the items that this job shares with each job that began before it last ran trials.

    `warn` is told of each job that is too damaged to be compared.
    """
    tell = warn or store.warn

    def pass_over(other: str, damage: object) -> None:
        tell(f"Whether job {quote(other)} has used the same items is not known: {damage}")

    try:
        records = store.records()
    except InputError as error:  # A job of a newer jsvc.
        tell(f"Whether other jobs have used the same items is not known: {error}")
        return {}
    for name, damage in store.damaged_records.items():
        pass_over(name, damage)
    last = next((record.extended for record in records if record.job == job), now())
    others = [record for record in records if record.job != job and record.created <= last]
    if not others:
        return {}
    longest = [max(_texts(item.fields), key=len, default=None) for item in design.items]
    counts = Counter(longest)
    unique = (text if counts[text] == 1 else None for text in longest)
    marks = [{_all_values(item.fields), text} for item, text in zip(design.items, unique, strict=True)]
    used = {}
    for other in others:
        ran = (model.model for model in other.models if model.trials_done + model.trials_kept)
        try:
            rows = (row for model in ran for row in store.read("items", other.job, model, ["fields", "dropped"]))
            stored = {row["fields"] for row in rows if row["dropped"] is None}
        except InputError as error:
            pass_over(other.job, error)
            continue
        seen = {mark for fields in map(json.loads, stored) for mark in (_all_values(fields), *_texts(fields))}
        if (mask := np.array([not seen.isdisjoint(item_marks) for item_marks in marks])).any():
            used[other.job] = mask
    return used


def _all_values(fields: Mapping[str, Any]) -> tuple[str, ...]:
    """Return an item's values, sorted. Numbers keep their field's name, as (3, 4) and (4, 3) are other questions."""
    values = (value if isinstance(value, str) else {name: value} for name, value in fields.items())
    return tuple(sorted(json.dumps(value, sort_keys=True) for value in values))


def _texts(fields: Mapping[str, Any]) -> list[str]:
    texts = (" ".join(value.split()) for value in fields.values() if isinstance(value, str))
    return [text for text in texts if len(text) >= _SHORTEST_QUESTION]
