"""Edits in Python, in jobs: the built-in's rows, trust, identity and faults."""

from pathlib import Path

import pytest
from experiments import ITEMS
from own_code import RESTATED, twins, write
from studies import changed, jsvc, save, snapshot

from jsvc.jobs.planning import Plan
from jsvc.schemas.loading.spec_files import read_specs
from jsvc.service import InputError, RunError, register, status, submit
from jsvc.storage.store import Store

FORMATS = {"raw": {"template": "{prompt}", "chat": False, "max_new_tokens": 5}}


def run(lab, kind, source=RESTATED, items=ITEMS, **fields):
    write(lab.folder, source)
    return submit(save(lab.folder, lab.spec(kind, items, **fields)), lab.store, trust_code=True)[0]


def own(name="f", **fields):
    return {"own": {"edit": "python", "function": f"own.py:{name}", "layers": "2-3"} | fields}


def test_a_restated_ablation_gives_the_built_ins_rows_under_all_that_an_edit_gets(lab):
    conditions = twins("own.py:project_out", "middle", {"window": 2, "within": "1-3"})
    for name in ("ablate", "python"):
        conditions[name]["positions"] = "3:"
        conditions[f"{name}_part"] = {"edit": "component", "of": name, "part": "inside", "span": "{answer}"}
        conditions[f"{name}_own"] = {"edit": "matched_random", "of": name, "match": "own"}
    items = [*ITEMS[:3], ITEMS[3] | {"middle": "no token"}]
    run(lab, "generate", items=items, formats=FORMATS, conditions=conditions, readout={"layers": 4, "top": 2})
    for table, columns in (("generations", "token_ids, round(edit_share, 4)"), ("readouts", "position, top_ids")):
        ours, theirs = (
            lab.rows(
                f"SELECT item, window_start, condition[7:], {columns} FROM {table} "
                f"WHERE condition LIKE '{name}%' ORDER BY ALL"
            )
            for name in ("python", "ablate")
        )
        assert ours == theirs and len(ours) >= 3 * 2 * 4


def test_a_word_without_a_token_drops_its_item_as_for_a_built_in(lab):
    items = [ITEMS[0] | {"middle": "no token"}, ITEMS[1], ITEMS[2] | {"middle": "none either"}]
    record = run(lab, "score", items=items, conditions=own("project_out", **{"with": {"field": "middle"}}))
    assert record.state == "done" and lab.rows("SELECT DISTINCT item FROM scores") == [("i1",)]
    assert lab.rows("SELECT dropped FROM items WHERE item = 'i2'") == [
        ("conditions.own: 'none either' is no single token",)
    ]


def test_nothing_is_imported_without_the_flag(lab):
    marker = lab.folder / "ran"
    write(lab.folder, f"open({str(marker)!r}, 'w')\nf = lambda h, at: h\ng = lambda *given: True")
    base = lab.spec("generate", ITEMS[:1], formats=FORMATS)
    grade = {"by": "python", "function": "own.py:g", "gold": "{answer}"}
    parts = [{"conditions": own()}, {"grade": grade}, {"metrics": {"m": {"function": "own.py:g"}}}]
    for part in parts:
        spec = save(lab.folder, base | part)
        for command in (["submit"], ["submit", "--dry-run"], ["submit", "--pilot=1"], ["validate"], ["register"]):
            result = jsvc(*command, spec, "--store", lab.store)
            assert result.exit_code == 2 and "--trust-code" in result.stderr and "line " in result.stderr
    assert not marker.exists() and not lab.store.exists()

    spec = save(lab.folder, base | parts[0] | parts[1] | parts[2])
    assert jsvc("submit", spec, "--store", lab.store, "--trust-code").exit_code == 0
    marker.unlink()
    for command in (["regrade", "job"], ["regrade", "job", "--spec", spec]):
        result = jsvc(*command, "--store", lab.store)
        assert result.exit_code == 2 and "--trust-code" in result.stderr
    page = jsvc("report", "job", "--store", lab.store).stdout.strip()
    assert jsvc("status", "job", "--store", lab.store).exit_code == 0 and not marker.exists()
    assert all(f"the function own.py:{name}" in Path(page).read_text().lower() for name in "fg")


def test_the_source_is_stored_and_a_change_to_it_or_its_arguments_is_refused(lab, units):
    source = "BY = 2\n\ndef f(h, at, shift):\n    return BY * h + shift\n"
    conditions = own(**{"with": {"shift": 1}})
    record = run(lab, "score", source, ITEMS[:2], conditions=conditions, lens=None)
    identity = record.models[0].provenance["functions"]["conditions.own"]["source"]
    assert (lab.store / f"_jobs/job/code/{identity}/own.py").read_text() == source
    register(lab.folder / "spec.yaml", lab.store, trust_code=True)
    before = snapshot(lab.store)
    with pytest.raises(InputError, match=rf"conditions.own.function changed from 'f \(source {identity}\)'"):
        run(lab, "score", source.replace("2", "3"), ITEMS[:2], conditions=conditions, lens=None)
    with pytest.raises(InputError, match=r"holds another design.*conditions.own.function changed"):
        register(lab.folder / "spec.yaml", lab.store, trust_code=True)
    with pytest.raises(InputError, match=r"conditions.own.with changed"):
        run(lab, "score", source, ITEMS[:2], conditions=own(**{"with": {"shift": 2}}), lens=None)
    assert snapshot(lab.store) == before

    units.clear()
    more = f"{source}\n# Another.\ndef g(h, at):\n    return -h\n"
    extended = conditions | {"other": own("g")["own"]}
    renamed = [item | {"note": "It does not read the item."} for item in ITEMS[:2]]
    assert run(lab, "score", more, renamed, conditions=extended, lens=None).trials_done == 4
    assert {trial.key.condition for unit in units for trial in unit.trials} == {"other"}


def test_what_a_function_reads_of_the_item_the_lens_and_the_seed_is_in_the_fingerprint(lab):
    source = "def f(h, at):\n    return h + len(at.item.group) * at.direction('a') + at.randn(1)"
    run(lab, "score", source, ITEMS[:2], conditions=own())
    changes = {
        "a field of item 'i0', whose fields a function reads": {"items": [ITEMS[0] | {"group": "zz"}]},
        "its matrix at layer 2": {"lens": "logit"},
        "seed changed": {"seed": 1},
        "conditions.own needs a lens": {"lens": None},
    }
    for said, fields in changes.items():
        with pytest.raises(InputError, match=said):
            run(lab, "score", source, **{"items": ITEMS[:2], "conditions": own()} | fields)
    with pytest.raises(InputError, match="the field 'group' of item 'i0' has changed"):  # Though its cell has gone.
        run(lab, "score", source, [ITEMS[0] | {"group": "zz"}])


def test_a_fault_in_one_item_names_it_and_the_rest_finish(lab):
    source = """
        def f(h, at):
            if at.item["name"] in ("i0", "i2") and at.positions.max() > len(at.item["prompt"]):
                return 1 / 0
            return 2 * h
    """
    conditions = own() | {"control": {"edit": "matched_random", "of": "own"}}
    said = "2 items were set aside.*Item 'i0': raw.own: at layer 2 the function 'f' raised ZeroDivisionError.*line 3 "
    with pytest.raises(RunError, match=said):
        run(lab, "generate", source, ITEMS[:4], formats=FORMATS, conditions=conditions)
    assert lab.rows("SELECT DISTINCT item FROM generations ORDER BY ALL") == [("i1",), ("i3",)]
    assert "line 3 of own.py: return 1 / 0" in status("job", lab.store).models[0].set_aside["i2"]


def test_a_function_that_fails_for_every_item_ends_the_job_early(lab, units):
    items = [ITEMS[0] | {"name": f"n{n}"} for n in range(40)]
    with pytest.raises(RunError, match=r"returned None.*It failed for 8 items before"):
        run(lab, "score", "def f(h, at):\n    h *= 2", items, conditions=own())
    assert len({item for unit in units for item in unit.items}) < 20


@pytest.mark.parametrize(
    "source, said",
    [
        ("def f(h, at):\n    return h - h.mean(0)", "mixes positions"),
        ("import torch\nV = torch.randn(32)\ndef f(h, at):\n    return h + V", "when its source was run again"),
    ],
)
def test_a_function_that_is_wrong_in_itself_is_refused_before_any_row(lab, source, said):
    with pytest.raises(InputError, match=f"conditions.own: at layer 2 the function 'f' .*{said}"):
        run(lab, "score", source, conditions={"clean": {}} | own())
    assert lab.rows("FROM scores") == []


def test_on_a_card_other_conditions_run_apart_and_so_keep_their_graphs(lab):
    write(lab.folder, RESTATED)
    spec = lab.spec("generate", formats=FORMATS, conditions=twins("own.py:project_out", "middle", 2), engine="hooked")
    spec = changed(spec, {"model.dtype": "float32"})
    (job,) = Plan(read_specs(save(lab.folder, spec), trust_code=True), Store(lab.store), gpu=True).settled
    job.reconcile_with_store()
    stages = [[trial for unit in stage.units for trial in unit.trials] for stage in job.model_runs[0].stages()]
    captured = [{all(edit.can_be_captured for edit in trial.edit.evaluated()) for trial in stage} for stage in stages]
    assert captured == [{False}, {True}] and list(map(len, stages)) == [16, 16]
