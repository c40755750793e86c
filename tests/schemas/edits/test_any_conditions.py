"""Whatever conditions a spec combines, `validate` refuses it or it runs to the end."""

import os
import random
from collections import Counter

from experiments import ITEMS

from jsvc.analysis.report.methods import methods
from jsvc.schemas.edits import EDIT_SPECS
from jsvc.service import InputError, submit, validate

SPECS = int(os.environ.get("JSVC_SPECS", 110))
"""Set the variable for a longer search."""
PLACE = {
    "layers": [
        "2-3",
        "2-3",
        "2-3",
        3,
        [1, 3],
        "3-4",
        "0-2",
        {"window": 2, "within": "2-4"},
        {"window": 1, "within": "2-3"},
    ],
    "positions": ["all", "all", "prompt", "generated", -1, "1:4", {"word": "far"}, {"in": "generated", "index": 1}],
}
PAIR = {"source": ["{middle}", "{answer}"], "target": ["{other}", "{other}", "{answer}"]}
DIRECTIONS = [{"words": "{middle}"}, {"words": ["{middle}", "z", "no token"]}, {"vectors": "job:probe"}]
OPTIONS = {
    "ablate_top": PLACE | {"k": [1, 3], "guard": [0, 2, 2], "protect": [None, None, "guard"]},
    "ablate": PLACE
    | {"guard": [0, 0, 40], "protect": [[], [], "{other}", "{middle}"], "spellings": ["first"] * 3 + ["all"]},
    "swap": PLACE | PAIR | {"strength": [1.0, 0.0, 2.0], "unit": [False, True]},
    "steer": PLACE | {"strength": [0.3, -0.3, 0.0]},
    "scale": PLACE | {"factor": [2.0, 0, 1, -0.5]},
    "patch": PLACE
    | {"donor": ["{other} and {prompt}", "{prompt}"], "positions": [-1, "1:4", {"word": "far"}, "prompt"]},
    "python": PLACE | {"function": [lambda h, at: h + at.direction(at.item["middle"]), lambda h, at: h - at.clean / 2]},
    "component": {"part": ["inside", "outside"], "span": ["{answer}", ["{answer}", "{other_answer}"]]},
    "redirect": PAIR,
    "matched_random": {"match": ["applied", "own", "layer_mean"], "seeds": [1, 1, 2]},
    "random_words": {"seeds": [1, 1, 2]},
}


def draw_edit(rng, name, earlier):
    """Its first value is each option's likeliest, so that most specs are valid."""
    fields = EDIT_SPECS[name].model_fields
    edit = {"edit": name} | {key: rng.choice([*values, values[0]]) for key, values in OPTIONS[name].items()}
    edit |= rng.choice(DIRECTIONS) if "vectors" in fields else {}
    return edit | ({"of": rng.choice(list(earlier))} if "of" in fields else {})


def draw_conditions(rng, seed):
    """The edits take turns at being the last condition."""
    placed = [name for name, spec in EDIT_SPECS.items() if "of" not in spec.model_fields]
    last, conditions = list(EDIT_SPECS)[seed % len(EDIT_SPECS)], {}
    names = [
        rng.choice([*placed, *["swap"] * 8 * (last == "redirect")]),
        *rng.sample(list(EDIT_SPECS), rng.random() < 0.4),
    ]
    for label, name in zip("abc", [*names, last], strict=False):
        more = rng.choices(list(EDIT_SPECS) if conditions else placed, k=rng.choice([0, 0, 0, 1]))
        edits = [draw_edit(rng, edit, conditions) for edit in (name, *more)] * rng.choice([1] * 9 + [2])
        conditions[label] = edits if len(edits) > 1 or rng.random() < 0.1 else edits[0]
    return conditions


def draw_spec(lab, seed):
    conditions = draw_conditions(rng := random.Random(seed), seed)
    kind = rng.choice(["generate", "generate", "score", "read"])
    spec = lab.spec(kind, ITEMS[:2], f"job{seed}", conditions=conditions, record=rng.choice([[], ["edits"]]))
    spec["lens"] = rng.choice([*[lab.lens] * 6, "logit", None])
    if kind == "generate":
        spec["formats"]["raw"]["max_new_tokens"] = 3
    if kind == "read" or rng.random() < 0.2:
        spec["readout"] = {"layers": 3, "top": 2}
    return spec


def test_every_edit_is_drawn():
    assert OPTIONS.keys() == EDIT_SPECS.keys()


def test_a_spec_is_refused_by_validate_or_runs(lab):
    senses = [{"name": str(n), "text": f"{n} {'az'[n % 2] * 4} x", "sense": n % 2} for n in range(12)]
    lab.run("probe", senses, name="probe", label="sense", layers="2-5")
    ran = Counter()
    for seed in range(SPECS):
        spec = draw_spec(lab, seed)
        try:
            (plan,) = validate(spec, lab.store)
        except InputError:
            continue
        if not plan["trials"]:  # Every item is dropped, for its words or positions, and `validate` has said so.
            assert sum(plan["drops"].values()) == plan["items"], spec
            continue
        (record,) = submit(spec, lab.store)
        assert record.trials_done == record.trials == plan["trials"], spec
        assert all(f"The condition {name} " in methods(record) for name in spec["conditions"])
        ran.update(name for name in EDIT_SPECS if f"'{name}'" in str(spec["conditions"]))
    assert ran.keys() == EDIT_SPECS.keys()
