"""Graders and metrics in Python, and labels from outside."""

import pytest
from experiments import ITEMS
from own_code import write
from studies import jsvc, save, snapshot

from jsvc.service import InputError, RunError, delete, register, regrade, status, submit

FORMATS = {"raw": {"template": "{prompt}", "chat": False, "max_new_tokens": 6, "grade_at": [2]}}
CONDITIONS = {"clean": {}, "ablated": {"edit": "ablate_top", "layers": "2-3", "k": 3}}
GRADE = {"by": "python", "function": "own.py:right", "gold": "{answer}"}
SOURCE = """
def right(text, gold, item, group="x"):
    return item["group"] == group and gold == item.answer and isinstance(text, str)

def length(trial, per=1):
    return None if trial.item_id == "i0" else len(trial["token_ids"]) / per + len(trial.item.prompt)
"""
LENGTH = "CASE WHEN item != 'i0' THEN len(token_ids) / 2 + length(item.prompt) END"


def spec(lab, source=SOURCE, items=ITEMS[:4], **fields):
    write(lab.folder, source)
    return save(lab.folder, lab.spec("generate", items, formats=FORMATS, conditions=CONDITIONS, **fields))


def run(lab, *arguments, **fields):
    return submit(spec(lab, *arguments, **fields), lab.store, trust_code=True)[0]


def right(lab):
    return [item for (item,) in lab.rows("SELECT DISTINCT item FROM generations WHERE correct ORDER BY ALL")]


def test_a_function_grades_and_a_changed_one_is_for_regrade_after_which_the_job_resumes(lab, units):
    record = run(lab, grade=GRADE)
    assert right(lab) == ["i0", "i2"] and {(cell.accuracy, cell.unparsed) for cell in record.cells} == {(0.5, None)}
    assert lab.rows("SELECT count(*) FROM generations WHERE prefixes[1].correct = correct") == [(8,)]
    mended = SOURCE.replace('"x"', '"y"')
    with pytest.raises(InputError, match=r"grade.function changed.*jsvc regrade"):
        run(lab, mended, grade=GRADE)
    assert regrade("job", lab.store, trust_code=True).changed == 8 and right(lab) == ["i1", "i3"]
    units.clear()
    assert run(lab, mended, grade=GRADE).state == "done" and not units

    (lab.folder / "own.py").unlink()
    assert regrade("job", lab.store, trust_code=True).changed == 0  # By the stored copy.
    items = [item | {"group": "y"} for item in ITEMS[:4]]
    with pytest.raises(InputError, match="or another field that the grader gets"):
        run(lab, mended, items, grade=GRADE)
    assert regrade("job", lab.store, lab.folder / "spec.yaml", trust_code=True).changed == 4
    assert run(lab, mended, items, grade=GRADE).cells[0].accuracy == 1


@pytest.mark.parametrize(
    "body, said",
    [("{}[gold]", "raised KeyError: '.', at line 2 of own.py"), ("'yes'", "returned 'yes', not True.*line 2")],
)
def test_a_grader_that_fails_loses_no_text_and_gives_no_estimate(lab, units, body, said):
    broken, contrasts = f"def right(text, gold, item):\n    return {body}", {"damage": "ablated - clean"}
    with pytest.raises(RunError, match=f"for item 'i.' in raw.*the function 'right' {said}.*jsvc regrade job"):
        run(lab, broken, grade=GRADE, contrasts=contrasts)
    assert lab.rows("SELECT count(*), count(correct) FROM generations") == [(8, 0)] and not lab.rows("FROM contrasts")
    write(lab.folder, SOURCE)
    record = regrade("job", lab.store, trust_code=True).record
    assert (record.state, record.error, record.contrasts[0].n) == ("done", None, 4)

    write(lab.folder, broken)
    before = snapshot(lab.store)
    with pytest.raises(InputError, match="Nothing was changed"):
        regrade("job", lab.store, trust_code=True)
    assert snapshot(lab.store) == before


def test_a_function_metric_equals_its_sql_at_every_limit_and_serves_contrasts_and_later_metrics(lab):
    metrics = {"sql": LENGTH, "python": {"function": "own.py:length", "with": {"per": 2}}, "gap": "python - sql"}
    metrics["share"] = {"function": lambda trial: trial.edit_share + trial.gap if trial.sql else None}
    contrasts = {name: {"of": "ablated", "metric": name} for name in ("sql", "python")}
    write(lab.folder, SOURCE)
    job = lab.spec("generate", ITEMS[:4], formats=FORMATS, conditions=CONDITIONS, metrics=metrics, contrasts=contrasts)
    metrics["python"]["function"] = f"{lab.folder}/own.py:length"
    (record,) = submit(job, lab.store, trust_code=True)
    assert all(cell.metrics["python"] == cell.metrics["sql"] and cell.metrics["gap"] == 0 for cell in record.cells)
    estimates = [(row.token_limit, row.estimate, row.n) for row in record.contrasts]
    assert estimates[:2] == estimates[2:] and estimates[0][1] != estimates[1][1] and estimates[0][2] == 3
    assert [cell.metrics["share"] is None for cell in record.cells] == [False, False, True, True]  # Of the whole text.


def test_a_function_metric_reads_scores_ranks_and_side_tables(lab):
    pairs = {
        "answer.logprob - counterfactual.logprob": lambda t: t.answer.logprob - t.scores["counterfactual"]["logprob"],
        "word.rank": lambda t: t.word.rank,
        "1 + correct::INT": lambda t: 1 + t.correct,
        "(SELECT max(rank) FROM ranks WHERE layer = 2)": lambda t: max(r.rank for r in t.ranks if r.layer == 2),
    }
    metrics = {f"{kind}{n}": one for n, pair in enumerate(pairs.items()) for kind, one in zip("sp", pair, strict=True)}
    (cell,) = lab.run("score", ITEMS[:3], metrics=metrics, readout={"track": {"word": "{middle}"}}).cells
    assert [cell.metrics[f"p{n}"] for n in range(4)] == pytest.approx([cell.metrics[f"s{n}"] for n in range(4)])


def test_a_metric_that_fails_is_mended_by_submit_or_regrade_and_regrade_takes_new_ones(lab, units):
    metrics = {"length": {"function": "own.py:length"}}
    with pytest.raises(InputError, match=r"metrics.length: for item 'i1' in raw.clean.*no 'promt'.*line 5 of own.py"):
        run(lab, SOURCE.replace(".prompt", ".promt"), metrics=metrics)
    assert status("job", lab.store).state == "failed"
    write(lab.folder, SOURCE)
    record = regrade("job", lab.store, trust_code=True).record
    assert record.state == "done" and record.cells[0].metrics["length"] > 6

    write(lab.folder, SOURCE.replace("/ per", "/ 0"))
    with pytest.raises(InputError, match="ZeroDivisionError"):
        regrade("job", lab.store, trust_code=True)
    assert status("job", lab.store).state == "failed" and "ZeroDivisionError" in status("job", lab.store).error

    metrics["half"] = metrics["length"] | {"with": {"per": 2}}
    more = {"metrics": metrics, "contrasts": {"c": {"of": "ablated - clean", "metric": "half"}}}
    regraded = regrade("job", lab.store, spec(lab, **more), trust_code=True).record
    units.clear()
    assert regraded.contrasts and run(lab, **more).contrasts == regraded.contrasts and not units


LABELS = "item,condition,verdict\n" + "".join(
    f"i{n},{condition},{label}\n"
    for condition, labels in (("clean", ["yes", "TRUE", "yes", ""]), ("ablated", ["no", "yes", "false", "no"]))
    for n, label in enumerate(labels)
)


def test_labels_become_a_metric_that_contrasts_use(lab):
    run(lab)
    (lab.folder / "labels.csv").write_text(LABELS + "i9,clean,no\n")
    contrasts = {"drop": {"of": "ablated - clean", "metric": "sound", "given": "clean.sound"}}
    fields = {"metrics": {"sound": {"labels": "labels.csv"}}, "contrasts": contrasts}
    record = submit(spec(lab, **fields), lab.store)[0]
    assert [(row.estimate, row.n) for row in record.contrasts] == [(pytest.approx(-2 / 3), 3)]
    assert "1 labels of 'sound' are for no trial of this job, as is item 'i9'" in "".join(record.result_warnings)
    (lab.folder / "labels.csv").write_text(LABELS.replace("i1,ablated,yes", "i1,ablated,no"))
    assert regrade("job", lab.store).record.contrasts[0].estimate == -1
    (lab.folder / "labels.csv").unlink()
    assert regrade("job", lab.store).record.contrasts[0].estimate == -1
    assert jsvc("report", "job", "--store", lab.store).exit_code == 0


@pytest.mark.parametrize(
    "text, said",
    [
        ("item,verdict\ni0,1\n", "the row for item 'i0' fits several trials. Add the column 'condition'"),
        (LABELS + "i0,clean,no\n", "two rows are for item 'i0', condition 'clean'"),
        (LABELS.replace("TRUE", "maybe"), "item 'i1', condition 'clean': the label 'maybe' is no number"),
        (LABELS.replace("item", "id"), "no column 'item'"),
        (LABELS.replace("\ni", "\nq"), "no row is for a trial of this job"),
        ("item,condition,a,b\ni0,clean,1,2\n", "no column 'sound'. Name the values in 'column'"),
    ],
)
def test_labels_that_could_be_misread_are_refused_before_the_run(lab, text, said):
    (lab.folder / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=f"metrics.sound.labels: .*{said}"):
        run(lab, metrics={"sound": {"labels": "labels.csv"}})
    assert not lab.store.exists()


def test_labels_may_come_after_the_run_by_way_of_our_own_csv_and_must_be_of_that_run(lab):
    items = [item | {"name": name} for item, name in zip(ITEMS, ("=b", "@a", "7"), strict=False)]
    fields = {"metrics": {"sound": {"labels": "labels.csv", "optional": True}}, "items": items}
    fields["contrasts"] = {"c": {"of": "ablated - clean", "metric": "sound"}}
    register(spec(lab, **fields), lab.store)
    assert "do not exist yet" in "".join(run(lab, **fields).result_warnings)
    sql = "SELECT item, condition, seed::DOUBLE AS seed, {}, condition = 'clean' AS sound FROM generations"

    def labelled(column):
        (lab.folder / "labels.csv").write_text(
            jsvc("query", sql.format(column), "--format=csv", "--store", lab.store).stdout
        )

    for column in ("regexp_replace(text, '[^\\pL]', ' ', 'g') AS text", "fingerprint"):
        labelled(column)
        (row,) = run(lab, **fields).contrasts
        assert (row.estimate, row.n, row.registration) == (-1, 3, "registered")
    delete("job", lab.store)
    with pytest.raises(InputError, match=r"the fingerprint in the row for .* is not that of the stored trial"):
        run(lab, **fields | {"lens": "logit"})
    labelled("'something else' AS text")
    with pytest.raises(InputError, match="the text in the row for"):
        regrade("job", lab.store)


def test_a_second_job_judges_the_first_ones_text(lab):
    run(lab)
    items = {"query": "SELECT item, condition, text FROM generations WHERE job = 'job'"}
    formats = {"ask": {"template": "Is {text} right?", "chat": False}}
    lab.run("score", items, "judge", formats=formats, candidates={"yes": "y"})
    query = """SELECT fields->>'item' AS item, fields->>'condition' AS condition, logprob
               FROM scores JOIN items USING (job, model, item) WHERE job = 'judge'"""
    record = run(lab, metrics={"judged": {"labels": {"query": query}}})
    means = dict(lab.rows(f"SELECT condition, avg(logprob) FROM ({query}) GROUP BY ALL"))
    assert {cell.cell: cell.metrics["judged"] for cell in record.cells[:2]} == pytest.approx(means)
