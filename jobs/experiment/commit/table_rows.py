"""From what an engine recorded to the rows of `scores`, `edits`, `readouts` and `ranks`."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from ....prompts.words import Words, whole_word
from ....schemas.fields.places import positions_of
from ....schemas.runtime.tables import TABLES
from ....schemas.runtime.trials import Generation, Trial
from ..plan.item_resolver import PlannedReadout


def score_rows(trial: Trial, output: Generation, names: Iterable[str], words: Words) -> Iterator[dict[str, Any]]:
    scores = output.recordings.scores if output.recordings else None
    assert scores
    common = trial.key._asdict() | {"edit_share": output.edit_share, "prompt_ids": trial.prompt_ids}
    common |= {"top_id": scores.top_id, "top_token": words.texts[scores.top_id]}
    for own in zip(names, trial.candidates, scores.logprobs, scores.log_odds, scores.ranks, strict=True):
        yield common | dict(zip(("candidate", "token_id", "logprob", "log_odds", "rank"), own, strict=True))


def edit_rows(output: Generation, words: Words) -> Iterator[pa.Table]:
    if output.recordings and (changes := output.recordings.changes):
        width = max(each.selected_ids.shape[1] for each in changes)
        padding = (((0, 0), (0, width - each.selected_ids.shape[1])) for each in changes)
        ids = [np.pad(each.selected_ids, pad, constant_values=-1) for each, pad in zip(changes, padding, strict=True)]
        selected_ids, selected_tokens = _lists(np.concatenate(ids), words)
        places, shares = _places(changes), np.concatenate([each.shares for each in changes])
        yield _table(
            "edits", output, **places, share=shares, selected_ids=selected_ids, selected_tokens=selected_tokens
        )


def readout_rows(trial: Trial, output: Generation, fingerprint: str, words: Words) -> pa.Table:
    assert output.recordings
    readings = output.recordings.readings
    places = _places(readings)
    token_ids = np.array(trial.prompt_ids)[places["position"]]
    top_ids, top_tokens = _lists(np.concatenate([each.top_ids for each in readings]), words)
    read = {"token_id": token_ids, "token": words.column.take(token_ids), "top_ids": top_ids, "top_tokens": top_tokens}
    return _table("readouts", output, **places, **read, edit_share=output.edit_share, fingerprint=fingerprint)


def rank_rows(trial: Trial, output: Generation, planned: PlannedReadout, words: Words) -> Iterator[pa.Table]:
    assert output.recordings
    readings, ids, chain = output.recordings.readings, trial.prompt_ids, planned.chain
    places, texts = _places(readings), [words.texts[token] for token in ids]
    positions = places["position"]

    # The chain is the thinking, or where there is none, all of the model's own text.
    along = positions_of(chain.spans(ids, thinking=True)) or list(range(chain.start, len(ids)))
    progress = np.full(len(ids), np.nan)
    progress[along] = np.arange(len(along)) / max(len(along), 1)
    common = places | {
        "content": np.array([bool(text.strip()) for text in texts])[positions],
        "progress": pa.array(progress[positions], from_pandas=True),
    }
    for n, (name, own) in enumerate(planned.concepts.items()):
        ranks = np.concatenate([each.ranks[:, n] for each in readings])
        written = positions >= chain.start + _first_written(own, texts[chain.start :])
        yield _table("ranks", output, **common, concept=name, rank=ranks, written=written)
    for n, name in enumerate(planned.probes):
        projections = np.concatenate([each.projections[:, n] for each in readings])
        yield _table("ranks", output, **common, concept=name, projection=projections)


def _first_written(words: Sequence[str], texts: Sequence[str]) -> int:
    """The token with which the first of these words is complete; or one past the end."""
    text = "".join(texts)
    ends = [found.end() for word in words if word.strip() and (found := re.search(whole_word(word.strip()), text))]
    return bisect_left(list(accumulate(map(len, texts))), min(ends)) if ends else len(texts)


def _places(records: Sequence[Any]) -> dict[str, Any]:
    layers = np.repeat([each.layer for each in records], [len(each.positions) for each in records])
    return {"position": np.concatenate([each.positions for each in records]), "layer": layers}


def _lists(ids: Any, words: Words) -> tuple[pa.Array, pa.Array]:
    """Of ids and of their texts, without the padding."""
    offsets, flat = np.concatenate([[0], (ids >= 0).sum(1).cumsum()]), ids[ids >= 0]
    return pa.ListArray.from_arrays(offsets, flat), pa.ListArray.from_arrays(offsets, words.column.take(flat))


def _table(name: str, output: Generation, **columns: Any) -> pa.Table:
    """A plain value fills its whole column, and a column that is not given is null."""
    count, columns = len(columns["position"]), output.key._asdict() | columns
    arrays = [
        pa.array(value).cast(field.type)
        if isinstance(value := columns.get(field.name), np.ndarray | pa.Array)
        else pa.repeat(pa.scalar(value, field.type), count)
        for field in TABLES[name]
    ]
    return pa.Table.from_arrays(arrays, schema=TABLES[name])
