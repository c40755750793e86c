"""`kind: score`, with its edits, sweeps and filters, against the plain implementation."""

import numpy as np
import pytest
import tiny
from experiments import ITEMS, token
from plain import Plain
from studies import jsvc, save, snapshot

from jsvc.schemas.edits.ablate_top import AblateTop
from jsvc.schemas.edits.component import Component
from jsvc.schemas.edits.swap import Swap
from jsvc.service import InputError, submit

SWAP = {"edit": "swap", "source": "{middle}", "target": "{other}", "layers": "1-3"}
INSIDE = {"edit": "component", "of": "swap", "part": "inside", "span": ["{answer}", "{other_answer}"]}
KEY = "item, condition, window_start, candidate"


def test_each_window_of_a_sweep_has_the_scores_of_a_plain_run_with_that_window_alone(lab):
    conditions = {"clean": {}, "swap": SWAP | {"layers": {"window": 2}}, "inside": INSIDE}
    lead = {"lead": "counterfactual.logprob - answer.logprob"}
    record = lab.run(
        "score", ITEMS[:3], conditions=conditions, metrics=lead, contrasts={"c": {"of": "swap", "metric": "lead"}}
    )
    rows = {row[:4]: row[4:] for row in lab.rows(f"SELECT {KEY}, logprob, log_odds, rank FROM scores")}
    assert len(rows) == 3 * (1 + 3 + 3) * 2 and record.trials == record.trials_done == 21
    plain, leads = Plain(lab.model, lab.matrices, tiny.VOCABULARY), np.zeros(3)
    for item in ITEMS[:3]:
        ids, span = (
            tuple(tiny.tokenizer()(item["prompt"]).input_ids),
            (token(item["answer"]), token(item["other_answer"])),
        )
        for first in (1, 2, 3):
            swap = Swap((first, first + 1), ((0, len(ids)),), (token(item["middle"]), token(item["other"])))
            for name, edit in {"inside": Component(swap, span, True), "swap": swap}.items():
                logprobs = plain.forward(ids, edit).logits[-1].log_softmax(0)
                logprob = logprobs[span[0]]
                expected = logprob, logprob - (1 - logprob.exp()).log(), 1 + (logprobs > logprob).sum()
                assert rows[item["name"], name, first, "answer"] == pytest.approx([*map(float, expected)], abs=1e-4)
            leads[first - 1] += float(logprobs[span[1]] - logprob) / 3
    assert [row.window_start for row in record.contrasts] == [1, 2, 3]
    assert [row.estimate for row in record.contrasts] == pytest.approx(leads, abs=1e-4)


def with_the_models_own_answers(lab, right):
    """Items whose clean answer is right if their number is in `right`."""
    items = [item | {"name": f"i{n}", "prompt": f"{n * 977} {'ab'[n % 2]}{n}"} for n, item in enumerate(ITEMS * 8)]
    lab.run("score", items, name="look")
    tops = dict(lab.rows("SELECT item, top_token FROM scores"))
    items = [item for item in items if tops[item["name"]].strip() and tops[item["name"]].isascii()][:6]
    return [item | {"answer": tops[item["name"]]} if n in right else item for n, item in enumerate(items)]


def test_filters_drop_items_with_their_reasons_and_a_filters_cell_runs_first(lab, units):
    items = with_the_models_own_answers(lab, right=range(5))
    items[0] |= {"other": "long"}
    items[1] |= {"other": items[1]["middle"].upper()}
    items[2] |= {"group": "z"}
    filters = {
        "one_token": {"single_token": ["{middle}", "{other}"]},
        "apart": {"distinct": ["{middle}", "{other}"]},
        "known": {"sql": "\"group\" <> 'z'"},
        "right": {"correct": "clean"},
        "absent": {"sql": "NOT overlap", "optional": True},
    }
    units.clear()
    record = lab.run("score", items, conditions={"clean": {}, "swap": SWAP}, filters=filters)
    assert record.models[0].drops == {"one_token": 1, "apart": 1, "known": 1, "right": 1, "absent": 0}
    assert "'absent' is skipped" in record.warnings[0] and record.trials == record.trials_done == 5
    names, reasons = (
        [item["name"] for item in items],
        dict(lab.rows("SELECT item, dropped FROM items WHERE job = 'job'")),
    )
    assert [reasons[name] for name in (names[0], names[3], names[5])] == [
        "one_token: 'long' is no single token",
        None,
        "right: clean is wrong",
    ]
    ran = [(trial.key.condition, trial.item) for unit in units for trial in unit.trials]
    assert [condition for condition, _ in ran] == ["clean"] * len(names[3:]) + ["swap"] * 2
    assert set(ran) == {*(("clean", name) for name in names[3:]), *(("swap", name) for name in names[3:5])}
    assert [(cell.cell, cell.trials) for cell in record.cells] == [("clean", 2), ("swap", 2)]

    units.clear()
    lab.run("score", items, conditions={"clean": {}, "swap": SWAP})
    assert len([trial for unit in units for trial in unit.trials]) == 2 + 2 + 1  # The first item still has no token.


def test_a_generic_twin_runs_clean_only_and_drops_what_it_answers(lab):
    items = with_the_models_own_answers(lab, right=range(6))
    items = [item | {"generic": item["prompt"] if n < 2 else "?"} for n, item in enumerate(items)]
    formats = {
        "raw": {"template": "{prompt}", "chat": False},
        "twin": {
            "template": "{generic}",
            "chat": False,
            "conditions": ["clean"],
            "where": f"name <> '{items[0]['name']}'",
        },
    }
    filters = {"needs_the_clue": {"incorrect": "twin.clean"}}
    record = lab.run("score", items, formats=formats, conditions={"clean": {}, "swap": SWAP}, filters=filters)
    assert lab.rows("SELECT item, dropped FROM items WHERE dropped NOT NULL") == [
        (items[1]["name"], "needs_the_clue: twin.clean is right")
    ]
    assert {cell.cell: cell.trials for cell in record.cells} == {"raw.clean": 5, "raw.swap": 5, "twin.clean": 4}


def test_an_item_with_no_token_or_parallel_directions_is_dropped_and_a_job_with_none_left_fails(lab, tmp_path):
    items = [ITEMS[0] | {"middle": "long"}, ITEMS[1] | {"other": ITEMS[1]["middle"]}]
    result = jsvc("submit", save(tmp_path, lab.spec("score", items, conditions={"swap": SWAP})), "--store", lab.store)
    assert result.exit_code == 1 and "no item is left" in result.stderr
    first, second = (reason for (reason,) in lab.rows("SELECT dropped FROM items ORDER BY item"))
    assert "'long' is no single token" in first and "parallel" in second


def test_directions_that_only_the_lens_makes_parallel_drop_the_item_for_good(lab, units):
    flat = {layer: matrix[:, :1] @ matrix[:1] for layer, matrix in lab.matrices.items()}
    tiny.save_lens(lab.folder / "lens.pt", flat)
    for _ in range(2):
        units.clear()
        with pytest.raises(RuntimeError, match=r"no item is left.*parallel"):
            lab.run("score", ITEMS[:2], conditions={"clean": {}, "swap": SWAP})
    assert not units and not lab.rows("FROM scores")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"conditions": {"inside": INSIDE}}, "'swap' is not a condition"),
        ({"conditions": {"swap": INSIDE | {"of": "inside"}, "inside": INSIDE}}, "circle: swap -> inside -> swap"),
        ({"conditions": {"swap": SWAP | {"layers": {"window": 5}}}}, "window of 5 is wider than the lens"),
        ({"metrics": {"lead": "answer.logprob -"}}, "metrics.lead"),
        ({"metrics": {"lead": "answr.logprob"}}, "Did you mean 'answer.logprob'"),
        ({"filters": {"right": {"correct": "claen"}}}, "Did you mean 'clean'"),
        ({"filters": {"short": {"sql": "size < 3"}}}, "size"),
    ],
)
def test_a_bad_spec_is_refused_before_anything_runs(lab, tmp_path, fields, message):
    result = jsvc("submit", save(tmp_path, lab.spec("score", **fields)), "--store", lab.store)
    assert result.exit_code == 2 and message in result.stderr and not lab.store.exists()


def test_a_changed_word_or_candidate_is_refused_and_more_windows_extend_a_sweep(lab, units):
    conditions = {"swap": SWAP | {"layers": {"window": 2, "within": "1-3"}}}
    lab.run("score", ITEMS[:2], conditions=conditions)
    before = snapshot(lab.store)
    with pytest.raises(InputError, match="a word of item 'i1' has changed"):
        lab.run("score", [ITEMS[0], ITEMS[1] | {"other": "z"}], conditions=conditions)
    with pytest.raises(InputError, match="candidates changed"):
        lab.run("score", ITEMS[:2], conditions=conditions, candidates={"answer": "{other}"})
    assert snapshot(lab.store) == before
    units.clear()
    lab.run("score", ITEMS[:2], conditions={"swap": SWAP | {"layers": {"window": 2}}})
    assert {trial.key.window_start for unit in units for trial in unit.trials} == {3}


def test_a_layer_mean_control_has_the_treatments_mean_norm_and_keeps_it_when_items_are_added(lab):
    conditions = {
        "ablated": {"edit": "ablate_top", "k": 3, "layers": "2-3"},
        "control": {"edit": "matched_random", "of": "ablated", "match": "layer_mean"},
    }
    sizes = lab.run("score", ITEMS[:3], conditions=conditions).models[0].calibration["raw.ablated"]
    plain, norms = Plain(lab.model, lab.matrices, tiny.VOCABULARY), {2: [], 3: []}
    for item in ITEMS[:3]:
        run = plain.forward(tuple(tiny.tokenizer()(item["prompt"]).input_ids), AblateTop((2, 3), ((0, 99),), 3, 10))
        for (layer, _), change in run.changes.items():
            norms[layer].append(float(change.norm()))
    assert sizes == pytest.approx([np.mean(norms[2]), np.mean(norms[3])], rel=1e-3)
    assert lab.run("score", conditions=conditions).models[0].calibration["raw.ablated"] == sizes


def test_recorded_edits_give_the_selector_audit_and_on_clean_states_a_guarded_readout_does(lab):
    conditions = {"clean": {}, "ablated": {"edit": "ablate_top", "k": 40, "layers": "2-3"}}
    items = [item | {"prompt": item["prompt"] + "." * n} for n, item in enumerate(ITEMS)]
    with pytest.raises(InputError, match="span all"):
        lab.run("score", items, conditions=conditions)
    conditions["ablated"]["k"] = 25
    readout = {"layers": "2-3", "positions": "last", "top": 25, "guard": 10, "vocabulary": "all"}
    found = (
        "(SELECT bool_or(list_contains(selected_tokens, item.middle)) FROM edits WHERE position = len(prompt_ids) - 1)"
    )
    record = lab.run("score", items, conditions=conditions, record=["edits"], readout=readout, metrics={"found": found})
    last = "FROM edits e JOIN readouts r USING (item, layer, position) WHERE r.condition = 'clean'"
    # The band's first layer has not been edited yet, so there the live state is the clean one.
    assert lab.rows(f"SELECT layer, bool_and(selected_ids = top_ids) {last} GROUP BY 1 ORDER BY 1") == [
        (2, True),
        (3, False),
    ]
    selected = lab.rows(f"SELECT item, flatten(list(selected_tokens)) {last} GROUP BY 1 ORDER BY 1")
    expected = np.mean([item["middle"] in tokens for item, (_, tokens) in zip(items, selected, strict=True)])
    assert 0 < expected < 1 and record.cells[1].metrics["found"] == pytest.approx(expected)
    shares = lab.rows(
        "SELECT avg(share), any_value(edit_share) FROM edits JOIN scores USING (item, condition) GROUP BY item"
    )
    assert [share for share, _ in shares] == pytest.approx([share for _, share in shares], rel=1e-5)


def test_patching_every_position_of_the_last_layer_read_gives_the_donors_scores(lab):
    items = [item | {"donor": item["prompt"].replace("far", "big")} for item in ITEMS[:3]]
    items[2] |= {"donor": "short"}
    formats = {
        "raw": {"template": "{prompt}", "chat": False, "conditions": ["patched"]},
        "donor": {"template": "{donor}", "chat": False, "conditions": ["clean"]},
    }
    conditions = {"clean": {}, "patched": {"edit": "patch", "donor": "{donor}", "layers": 2, "positions": "prompt"}}
    submit(lab.spec("score", items, formats=formats, conditions=conditions, lens=None), lab.store)
    pairs = lab.rows("SELECT min(logprob), max(logprob), count(*) FROM scores GROUP BY item, candidate")
    assert len(pairs) == 4 and all(count == 2 and high - low < 1e-4 for low, high, count in pairs)
    assert "the donor has 6 positions" in lab.rows("SELECT dropped FROM items WHERE item = 'i2'")[0][0]


def test_side_files_without_their_commit_are_removed_by_the_next_driver(lab):
    fields = {"conditions": {"swap": SWAP}, "record": ["edits"], "unit_size": 2}
    lab.run("score", ITEMS[:4], **fields)
    before = lab.rows("SELECT item, layer, position FROM edits ORDER BY ALL")
    next(lab.store.glob("scores/*/*/*.parquet")).unlink()
    lab.run("score", ITEMS[:4], **fields | {"unit_size": 1})
    assert lab.rows("SELECT item, layer, position FROM edits ORDER BY ALL") == before
