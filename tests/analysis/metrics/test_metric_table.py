"""The built-in metrics of text, and the table that has every metric of every trial."""

import random

import pytest
from constructed import analysed, contrasts, text_row


def values(results, limit=-1):
    rows = (row for row in results.metrics["m"].to_pylist() if row["token_limit"] == limit)
    return {(row["item"], row["condition"], row["metric"]): row["value"] for row in rows}


def repetition(ids):
    runs = [tuple(ids[at : at + 4]) for at in range(len(ids) - 3)]
    return 1 - len(set(runs)) / len(runs) if runs else 0


def test_length_and_repetition_are_those_of_the_tokens_at_each_limit(tmp_path):
    generator = random.Random(0)
    texts = [generator.choices(range(generator.randint(1, 4)), k=length) for length in range(60)]
    prefixes = [{"token_limit": 9, "correct": True, "finish_reason": "length"}]
    rows = [text_row("clean", n, n % 2, token_ids=ids, prefixes=prefixes) for n, ids in enumerate(texts)]
    results = analysed(tmp_path, rows, grade_at={"f": [9]})
    for limit, end in ((-1, None), (9, 9)):
        found = values(results, limit)
        for n, ids in enumerate(texts):
            ours = [found[str(n), "clean", name] for name in ("length", "repetition", "correct")]
            assert ours == pytest.approx([len(ids[:end]), repetition(ids[:end]), 1 if end else n % 2])
    assert results.cells[0].length == 29.5


def test_a_model_that_loops_is_told_from_one_that_is_wrong(tmp_path):
    texts = {"clean": list(range(20)), "wrong": list(range(20)), "looping": [1, 2] * 10}
    rows = [
        text_row(cell, n, cell == "clean" and n > 2, token_ids=ids) for cell, ids in texts.items() for n in range(12)
    ]
    wrong, looping = analysed(tmp_path, rows, contrasts=contrasts(a="wrong - clean", b="looping - clean")).estimates
    assert (
        not wrong.warnings
        and "looping repeat themselves (repetition 88%, against 0% when clean)" in looping.warnings[0]
    )


def test_the_table_has_the_specs_metrics_those_in_contrasts_and_each_trials_dose(tmp_path):
    rows = [text_row(cell, 0, True, token_ids=[1, 2], text="ab") for cell in ("clean", "cut[k=3]")]
    metrics = {"length": "7", "kl": "length + 1", "missing": "1 / 0 - 1 / 0"}  # The first release allowed these names.
    results = analysed(tmp_path, rows, metrics=metrics, contrasts=contrasts(x={"of": "cut", "metric": "len(text)"}))
    built_in = {"correct": 1, "edit_share": 0, "truncated": 0, "unparsed": 0, "repetition": 0}
    found = {name: value for (_, cell, name), value in values(results).items() if cell == "clean"}
    assert found == built_in | {"length": 7, "kl": 8, "missing": None, "len(text)": 2}
    doses = results.metrics["m"].group_by(["arm", "setting", "dose"], use_threads=False).aggregate([])
    assert [tuple(row.values()) for row in doses.to_pylist()] == [("clean", "", None), ("cut", "k=3", 3)]
