"""`edit: scale`, from a spec to its report."""

import pytest

from jsvc.service import InputError, report, validate

PLACE = {"words": ["{middle}", "{other}"], "layers": "2-3"}
SCALE = {"edit": "scale", **PLACE}


def test_scale_runs_from_an_ablation_to_no_change_with_controls_a_sweep_and_a_report(lab):
    conditions = {
        "clean": {},
        "ablated": {"edit": "ablate", **PLACE},
        "zero": SCALE | {"factor": 0},
        "one": SCALE | {"factor": 1},
        "more": SCALE | {"factor": 2.5},
        "same_size": {"edit": "matched_random", "of": "more", "seeds": 1},
        "other_words": {"edit": "random_words", "of": "more", "seeds": 1},
        "inside": {"edit": "component", "of": "more", "part": "inside", "span": PLACE["words"]},
        "swept": SCALE | {"factor": 2.5, "layers": {"window": 2, "within": "2-4"}},
    }
    assert lab.run("score", conditions=conditions).state == "done"

    def scores(condition, window=-1):
        where = f"condition = '{condition}' AND window_start = {window}"
        rows = lab.rows(f"SELECT logprob FROM scores WHERE {where} ORDER BY item, candidate")
        assert len(rows) == 16
        return [logprob for (logprob,) in rows]

    def same(a, b):
        return a == pytest.approx(b, abs=1e-4)

    assert same(scores("zero"), scores("ablated"))
    assert same(scores("one"), scores("clean"))
    assert same(scores("inside"), scores("more"))
    assert same(scores("swept", 2), scores("more"))
    assert not same(scores("zero"), scores("clean"))
    for other in (scores("same_size"), scores("other_words"), scores("swept", 3)):
        assert not same(other, scores("more"))
        assert not same(other, scores("clean"))
    page = report("job", store=lab.store).read_text()
    assert "The condition more multiplied the coordinates of" in page
    assert " by 2.5" in page


@pytest.mark.parametrize("factor", [{}, {"factor": "2"}, {"factor": True}, {"factor": float("inf")}])
def test_the_factor_is_a_required_number(lab, factor):
    with pytest.raises(InputError, match="factor"):
        validate(lab.spec("score", conditions={"scaled": SCALE | factor}), lab.store)
