"""`{vary: [...]}`, from the spec to the contrasts and the table of metrics."""

import pytest
from experiments import ITEMS
from hypothesis import given
from hypothesis import strategies as st

from jsvc.schemas.fields.doses import as_written, setting_of
from jsvc.schemas.fields.varying import one_for_each_setting
from jsvc.schemas.loading.spec_files import read_specs
from jsvc.service import InputError, Workbench, report, validate

KEY = "job, model, item, format, condition, seed, sample, window_start"
SHIFT = {"of": "pushed - control", "metric": "answer.logprob"}


def steer(strength, **more):
    return {"edit": "steer", "words": "{middle}", "strength": strength, "layers": "2-3"} | more


def arms(edit):
    return {"clean": {}, "pushed": edit, "control": {"edit": "matched_random", "of": "pushed", "seeds": 2}}


def nudge(h, at, by):
    return h + by * h.roll(1, 1)


@pytest.mark.parametrize(
    ("edit", "doses"),
    [
        (steer, [-0.5, 0.25, 1]),
        (lambda k: {"edit": "ablate_top", "k": k, "layers": {"window": 3}}, [1, 4]),
        (lambda by: {"edit": "python", "function": nudge, "with": {"by": by}, "layers": 2}, [0.1, 0.5]),
        (lambda strength: [{"edit": "ablate", "words": "{other}", "layers": 1}, steer(strength)], [0, 2]),
    ],
)
def test_each_dose_equals_a_condition_of_its_own(lab, edit, doses):
    fields = {"items": ITEMS[:3], "record": ["kl", "edits"]}
    varied = lab.run("score", conditions=arms(edit({"vary": doses})), contrasts={"shift": SHIFT}, **fields)
    conditions = {f"pushed{n}": edit(dose) for n, dose in enumerate(doses)}
    conditions |= {f"control{n}": arms({})["control"] | {"of": f"pushed{n}"} for n in range(len(doses))}
    contrasts = {str(dose): SHIFT | {"of": f"pushed{n} - control{n}"} for n, dose in enumerate(doses)}
    apart = lab.run("score", name="apart", conditions=conditions, contrasts=contrasts, **fields)
    assert len(varied.contrasts) == len(apart.contrasts) >= len(doses)
    for ours, theirs in zip(varied.contrasts, apart.contrasts, strict=True):
        assert (ours.dose, ours.window_start, ours.n) == (float(theirs.contrast), theirs.window_start, 3)
        assert ours.estimate == pytest.approx(theirs.estimate, abs=1e-4)
    prints = (
        lab.rows(f"SELECT DISTINCT fingerprint FROM scores WHERE job = '{job}' AND kl > 0") for job in ("job", "apart")
    )
    assert set(next(prints)) == set(next(prints))
    assert lab.rows("SELECT DISTINCT dose FROM contrasts WHERE job = 'job' ORDER BY 1") == [(dose,) for dose in doses]
    # The key is still a trial's alone, so a join meets no other dose.
    joined = f"edits JOIN (FROM scores WHERE candidate = 'answer') USING ({KEY})"
    assert lab.rows(f"SELECT count(*) FROM {joined}") == lab.rows("SELECT count(*) FROM edits")


def test_adding_a_dose_runs_only_that_one(lab, units):
    lab.run("score", conditions=arms(steer({"vary": [1, 2]})))
    units.clear()
    record = lab.run("score", conditions=arms(steer({"vary": [0.5, 1.0, 2]})), contrasts={"shift": SHIFT})
    ran = {trial.key.condition for unit in units for trial in unit.trials}
    assert ran == {"pushed[strength=0.5]", "control[strength=0.5]"} and record.trials == 8 * 10
    page = report("job", lab.store).read_text()
    assert "Doses: mean difference in answer.logprob" in page and "It was also run at strength=1; strength=2." in page


def test_cells_pair_by_dose_and_by_each_field_that_both_vary(lab):
    conditions = {
        "pushed": steer({"vary": [1, 2, 3]}),
        "scaled": {"edit": "scale", "words": "b", "factor": {"vary": [3, 2, 7]}, "layers": 2},
        "banded": steer({"vary": [1, 2]}, layers={"vary": ["1-2", [1, 4]]}),
        "both": {"edit": "ablate_top", "k": {"vary": [1, 2]}, "guard": {"vary": [2]}, "layers": 1},
    }
    written = {"a": "pushed - scaled", "b": "banded - pushed", "c": "both", "d": "pushed - pushed[strength=1]"}
    contrasts = {name: {"of": of, "metric": "answer.logprob"} for name, of in written.items()}
    rows = (record := lab.run("score", ITEMS[:2], conditions=conditions, contrasts=contrasts)).contrasts
    assert "contrasts.a leaves out pushed[strength=1], scaled[factor=7]" in record.result_warnings[0]
    assert [(row.contrast, row.setting, row.dose) for row in rows] == [
        ("a", "strength=2 factor=2", 2),
        ("a", "strength=3 factor=3", 3),
        *(("b", f"strength={dose} layers={band}", dose) for dose in (1, 2) for band in ("1-2", "1,4")),
        ("c", "k=1 guard=2", None),
        ("c", "k=2 guard=2", None),
        *(("d", f"strength={dose}", dose) for dose in (1, 2, 3)),
    ]
    assert rows[-3].estimate == 0 and rows[-1].tested_against == 0


def test_each_dose_of_a_confirmatory_contrast_is_a_test_and_a_format_names_all_doses_at_once(lab):
    items = [ITEMS[0] | {"name": f"i{n}"} for n in range(10)]
    formats = {"raw": {"template": "{prompt}", "chat": False}, "other": {"template": "{name}", "conditions": "pushed"}}
    contrasts = {"shift": SHIFT | {"of": "raw.pushed - raw.control", "confirmatory": True}}
    spec = lab.spec(
        "score", items, conditions=arms(steer({"vary": [0.1, 0.2, 0.3]})), formats=formats, contrasts=contrasts
    )
    (plan,) = validate(spec, lab.store)
    assert (plan["tests"], plan["trials"]) == (3, 10 * (1 + 3 + 6 + 3))


@given(st.lists(st.floats(-1e30, 1e30) | st.integers(-99, 99), min_size=1, max_size=5, unique=True))
def test_a_conditions_name_gives_back_its_dose(doses):
    names = list(one_for_each_setting({"a": {"edit": "steer", "strength": {"vary": doses}}}))
    assert [(as_written(name), setting_of(name).dose) for name in names] == [("a", dose) for dose in doses]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("{edit: ablate_top, k: {vary: [1, 0]}}", r"line 7: conditions.a.k: 0 won't do"),
        ("{edit: ablate_top, k: {vary: []}}", r"conditions: a: k.vary: .* Write a list of values"),
        ("{edit: ablate_top, k: [1, 3]}", r"For a dose at each, write \{vary: \[1, 3\]\}"),
        ("{edit: ablate_top, k: {vary: 3}}", "Write a list of values"),
        ("{edit: steer, words: b, strength: {vary: [1, 1.0]}}", "has a value twice"),
        ("{edit: steer, words: b, strength: {vary: [1e-3, 0.001]}}", "has a value twice"),
        ("{edit: steer, words: {vary: [b, c]}, strength: 1}", "'b' is no number. Only numbers and 'layers'"),
        ("{edit: ablate_top, layers: {vary: [lite]}}", "'lite' names no layers"),
        ("{edit: ablate_top, vary: {k: [1, 2]}}", "it stands in place of one number"),
        ("{edit: matched_random, of: a, seeds: {vary: [1, 2]}}", "a trial already"),
        ("[{edit: ablate_top, k: {vary: [1]}}, {edit: matched_random, of: a}]", "conditions.a"),
    ],
)
def test_a_bad_vary_is_refused_with_its_place(tmp_path, edit, message):
    common = "name: j\nkind: generate\nmodel: m\nlens: logit\nitems: i.csv\nformats: {f: {template: t}}\n"
    (path := tmp_path / "spec.yaml").write_text(f"{common}conditions: {{a: {edit}}}\n")
    with pytest.raises(InputError, match=message):
        read_specs(path)


def test_doses_that_never_meet_and_a_filter_on_all_of_them_are_refused(lab):
    conditions = {"a": steer({"vary": [1]}), "b": steer({"vary": [2]})}
    with pytest.raises(InputError, match="a and b have no dose in common"):
        lab.run("score", conditions=conditions, contrasts={"x": "a - b"})
    with pytest.raises(InputError, match=r"'a' is varied. Name it at one setting, such as 'a\[strength=1\]'"):
        lab.run("score", conditions=conditions, filters={"known": {"correct": "a"}})


def test_a_contrast_may_name_one_setting_in_any_quotes(lab):
    names = [
        "a[strength=0.5]",
        "'a[strength=0.5]'",
        '"a[strength=0.5]"',
        "raw.a[strength=0.5]",
        "'raw.a[strength=0.5]'",
    ]
    fields = {"items": ITEMS[:2], "conditions": {"clean": {}, "a": steer({"vary": [0.5, 1]})}}
    contrasts = {name: {"of": f"{name} - clean", "metric": "answer.logprob"} for name in ("a", *names)}
    first, _, *rest = lab.run("score", contrasts=contrasts, **fields).contrasts
    assert [row.estimate for row in rest] == [first.estimate] * len(names)
    for text, message in (
        ("a[strength=2]", r"Choose from: a\[strength=0.5\], "),
        ("a - 'clean'", "is text and not a cell"),
    ):
        with pytest.raises(InputError, match=message):
            validate(lab.spec("score", contrasts={"x": text}, **fields), lab.store)


def test_a_workbench_tries_doses_and_continuations(lab, tmp_path):
    bench = Workbench(lab.model, lab.lens, chat=False)
    edit = {"edit": "python", "function": nudge, "with": {"by": {"vary": range(2)}}, "layers": 2}
    results = bench.score("so far:", ["b"], {"nudged": edit}, continuations=[" b c"])
    alone = bench.score("so far:", continuations={"x": " b c"}, edit=edit | {"with": {"by": 1}})
    assert [result.dose for result in results["nudged"]] == [0, 1] and results[0].kl == pytest.approx(0, abs=1e-6)
    assert results["nudged[by=1]"].logprob[" b c"] == pytest.approx(alone.logprob["x"], abs=1e-4)
    assert results.to_pandas()[["dose", "tokens"]].values.tolist() == [[0, 1], [0, 4], [1, 1], [1, 4]]
    (spec,) = read_specs(results.write_spec(tmp_path / "tried.yaml"), trust_code=True)
    assert list(spec.conditions) == ["clean", "nudged[by=0]", "nudged[by=1]"]
