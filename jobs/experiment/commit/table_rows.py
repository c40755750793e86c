"""From what an engine recorded to the rows of `scores`, `edits`, `readouts`, `ranks` and `activations`."""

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
    """Yield a trial's rows of `scores`, one for each candidate and continuation."""
    scores = output.recordings.scores if output.recordings else None
    assert scores
    common = trial.key._asdict() | {"edit_share": output.edit_share, "prompt_ids": trial.prompt_ids}
    common |= {"top_id": scores.top_id, "top_token": words.text(scores.top_id)}
    texts = [*((token,) for token in trial.candidates), *trial.continuations]
    for name, ids, *values in zip(names, texts, scores.logprobs, scores.log_odds, scores.ranks, strict=True):
        own = {"candidate": name, "token_id": ids[0], "tokens": len(ids)}
        yield common | own | dict(zip(("logprob", "log_odds", "rank"), values, strict=True))


def among_options(rows: Sequence[dict[str, Any]], texts: Sequence[tuple[int, ...]], per_token: bool) -> None:
    """Make the `rank` and `log_odds` of an item's options those among its options. A tie goes to the earlier letter.

    `texts` are the rows' tokens. Rows with the same tokens, as the right option's and `answer`, are one option.
    """
    scores = {ids: row["logprob"] / (len(ids) if per_token else 1) for ids, row in zip(texts, rows, strict=True)}
    order = sorted(scores, key=lambda ids: -scores[ids])
    for ids, row in zip(texts, rows, strict=True):
        others = [score for other, score in scores.items() if other != ids]
        row["rank"] = order.index(ids) + 1
        row["log_odds"] = scores[ids] - float(np.logaddexp.reduce(others)) if others else None


def edit_rows(output: Generation, words: Words) -> Iterator[pa.Table]:
    """Yield a trial's table of `edits`, with a row for each edited layer and position, if it recorded any."""
    if output.recordings and (changes := output.recordings.changes):
        width = max(change.selected_ids.shape[1] for change in changes)
        selected = (change.selected_ids for change in changes)
        padded = [np.pad(ids, ((0, 0), (0, width - ids.shape[1])), constant_values=-1) for ids in selected]
        ids, tokens = _lists(np.concatenate(padded), words)
        shares = np.concatenate([change.shares for change in changes])
        yield _table("edits", output, **_places(changes), share=shares, selected_ids=ids, selected_tokens=tokens)


def readout_rows(
    trial: Trial, output: Generation, fingerprint: str, words: Words, lens_words: Words | None = None
) -> pa.Table:
    """Return a trial's table of `readouts`: the lens's top tokens, or phrases, at each layer and position."""
    assert output.recordings
    readings = output.recordings.readings
    places = _places(readings)
    token_ids = np.array(trial.prompt_ids)[places["position"]]
    top_ids, top_tokens = _lists(np.concatenate([reading.top_ids for reading in readings]), lens_words or words)
    read = {"token_id": token_ids, "token": words.column.take(token_ids), "top_ids": top_ids, "top_tokens": top_tokens}
    return _table("readouts", output, **places, **read, edit_share=output.edit_share, fingerprint=fingerprint)


def activation_rows(trial: Trial, output: Generation, fingerprint: str, words: Words) -> pa.Table:
    """Return a trial's table of `activations`: its state at each layer and position."""
    assert output.recordings
    places = _places(readings := output.recordings.readings)
    states = np.concatenate([reading.states for reading in readings])
    state = pa.FixedSizeListArray.from_arrays(states.ravel(), states.shape[1])
    token = words.column.take(np.array(trial.prompt_ids)[places["position"]])
    return _table("activations", output, **places, token=token, state=state, fingerprint=fingerprint)


def rank_rows(trial: Trial, output: Generation, planned: PlannedReadout, words: Words) -> Iterator[pa.Table]:
    """Yield a table of `ranks` for each concept that a trial tracks."""
    assert output.recordings
    readings, ids, chain = output.recordings.readings, trial.prompt_ids, planned.chain
    places, texts = _places(readings), [words.texts[token] for token in ids]
    positions = places["position"]

    # The chain is the thinking, or where there is none, all of the model's own text.
    along = positions_of(chain.spans(ids, thinking=True)) or list(range(chain.start, len(ids)))
    progress = np.full(len(ids), np.nan)
    progress[along] = np.arange(len(along)) / max(len(along), 1)
    content = np.array([bool(text.strip()) for text in texts])
    common = places | {"content": content[positions], "progress": pa.array(progress[positions], from_pandas=True)}
    for n, (name, concept_words) in enumerate(planned.concepts.items()):
        ranks = np.concatenate([reading.ranks[:, n] for reading in readings])
        written = positions >= chain.start + _first_written(concept_words, texts[chain.start :])
        yield _table("ranks", output, **common, concept=name, rank=ranks, written=written)
    for n, name in enumerate(planned.probes):
        projections = np.concatenate([reading.projections[:, n] for reading in readings])
        yield _table("ranks", output, **common, concept=name, projection=projections)


def _first_written(words: Sequence[str], texts: Sequence[str]) -> int:
    """Return the index of the token that completes the first of these words, or one past the end."""
    text = "".join(texts)
    ends = [found.end() for word in words if word.strip() and (found := re.search(whole_word(word.strip()), text))]
    return bisect_left(list(accumulate(map(len, texts))), min(ends)) if ends else len(texts)


def _places(records: Sequence[Any]) -> dict[str, Any]:
    layers = np.repeat([record.layer for record in records], [len(record.positions) for record in records])
    return {"position": np.concatenate([record.positions for record in records]), "layer": layers}


def _lists(ids: Any, words: Words) -> tuple[pa.Array, pa.Array]:
    """Return a column of lists of ids, and one of their texts, without the padding."""
    offsets, flat = np.concatenate([[0], (ids >= 0).sum(1).cumsum()]), ids[ids >= 0]
    return pa.ListArray.from_arrays(offsets, flat), pa.ListArray.from_arrays(offsets, words.column.take(flat))


def _table(name: str, output: Generation, **columns: Any) -> pa.Table:
    """Build a table in which a plain value fills its whole column, and a column that is not given is null."""
    count, columns = len(columns["position"]), output.key._asdict() | columns
    arrays = [
        pa.array(value).cast(field.type)
        if isinstance(value := columns.get(field.name), np.ndarray | pa.Array)
        else pa.repeat(pa.scalar(value, field.type), count)
        for field in TABLES[name]
    ]
    return pa.Table.from_arrays(arrays, schema=TABLES[name])
