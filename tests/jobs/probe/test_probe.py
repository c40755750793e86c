"""`kind: probe`, and its vectors in edits and readouts."""

import pytest
import tiny
import torch
from plain import Plain

from jsvc.lens.files.lens_file import read_matrices
from jsvc.service import InputError, submit

SENSES = [
    {"name": f"{n}{sense}", "text": f"{n * 31} {'aaaa' if sense == 'a' else 'zzzz'} x", "sense": sense, "pair": n}
    for n in range(8)
    for sense in "ab"
]
PROBE = {"name": "senses", "label": "sense", "group": "pair", "layers": "2-3"}


def vectors(lab):
    return read_matrices(next((lab.store / "_jobs/senses").glob("*.safetensors")), "u")[0]


def test_the_direction_is_the_difference_of_the_means_of_whole_groups_that_are_not_held_out(lab):
    lab.run("probe", SENSES, **PROBE)
    plain = Plain(lab.model, {}, tiny.VOCABULARY)
    states = [plain.forward(tuple(tiny.tokenizer()(entry["text"]).input_ids), None).states[3][-1] for entry in SENSES]
    gaps = torch.stack(states[1::2]) - torch.stack(states[::2])
    # Two of the eight pairs are held out, and only one choice of them gives the stored direction.
    directions = [gaps.sum(0) - gaps[a] - gaps[b] for a in range(8) for b in range(a)]
    assert sum(torch.allclose(entry / entry.norm(), vectors(lab)[3].float(), atol=1e-4) for entry in directions) == 1
    assert lab.rows("SELECT measure, layer, value, n FROM assessments ORDER BY layer") == [
        ("held_out_accuracy", layer, 1.0, 4) for layer in (2, 3)
    ]


def test_another_label_runs_no_model_and_one_that_means_nothing_is_not_learnt(lab, units):
    items = [entry | {"coin": "ht"[n * n // 3 % 2]} for n, entry in enumerate(SENSES)]
    lab.run("probe", items, **PROBE)
    units.clear()
    lab.run("probe", items, **PROBE | {"label": "coin", "held_out": 0.5})
    assert not units and lab.rows("SELECT max(value) < 1 FROM assessments") == [(True,)]


def test_a_probes_vectors_are_tracked_ablated_and_steered_along(lab):
    along = {"vectors": "job:senses", "layers": 3}
    conditions = {
        "clean": {},
        "gone": {"edit": "ablate", **along},
        "pushed": {"edit": "steer", "strength": 0.5, **along},
    }
    readout = {"layers": 3, "positions": "last", "top": 0, "track": {"sense": {"vectors": "job:senses"}}}
    formats = {"raw": {"template": "{text}", "chat": False}}
    reading = lab.spec("read", SENSES, formats=formats, conditions=conditions, readout=readout, lens=None)
    submit([lab.spec("probe", SENSES, **PROBE), reading], lab.store)
    means = dict(lab.rows("SELECT condition || item[-1], avg(projection) FROM ranks GROUP BY ALL"))
    assert means["cleanb"] > means["cleana"] and means["pusheda"] > means["cleana"]
    assert (means["gonea"], means["goneb"]) == pytest.approx((0, 0), abs=1e-4)

    lab.run("probe", SENSES[:-2], **PROBE | {"held_out": 0.5})
    with pytest.raises(InputError, match=r"the probe job:senses \(its vectors\) changed"):
        submit(reading, lab.store)


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"label": "pair"}, "two classes"), ({"group": "sense"}, "no item of the class"), ({"label": "sens"}, "'sense'")],
)
def test_labels_that_cannot_be_learnt_are_refused(lab, fields, message):
    with pytest.raises(InputError, match=message):
        lab.run("probe", SENSES, **PROBE | fields)


def test_a_probe_is_ablated_at_a_layer_that_no_edit_needs_of_the_lens(lab):
    lab.run("probe", SENSES, **PROBE)
    conditions = {"ablated": {"edit": "ablate", "vectors": "job:senses", "layers": "2-3"}}
    lab.run("score", name="file", conditions=conditions)
    lab.run("score", name="none", conditions=conditions, lens=None)
    file, none = (lab.rows(f"SELECT logprob FROM scores WHERE job = '{job}' ORDER BY ALL") for job in ("file", "none"))
    assert file == none and len(file) == 16
