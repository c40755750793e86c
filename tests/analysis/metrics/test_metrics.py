import re
from dataclasses import replace

import pytest
from constructed import analysed, design_of, estimated, graded, key_of, scored, text_row

from jsvc.analysis.results import check_design
from jsvc.schemas.errors import InputError


def fields(item):
    return {"swap_answer": 19, "word": "six", "words": ["six", "6"], "meta": {"level": item}}


def rank(cell, item, concept, rank, layer=0, position=0, **columns):
    return key_of(cell, item) | {"concept": concept, "rank": rank, "layer": layer, "position": position} | columns


def readout(cell, item, layer=0, top=("a",)):
    return key_of(cell, item) | {"position": 0, "layer": layer, "top_tokens": list(top), "edit_share": 0.0}


def means(folder, rows, metrics, **design):
    """By cell."""
    return {cell.cell: cell.metrics for cell in analysed(folder, rows, metrics=metrics, fields=fields, **design).cells}


def test_a_metric_has_the_trials_columns_its_items_fields_and_earlier_metrics(tmp_path):
    rows = [text_row("a", 0, False, answer="19", token_ids=[1, 2]), text_row("a", 1, True, answer=None, token_ids=[1])]
    metrics = {
        "moved": "(TRY_CAST(answer AS DOUBLE) = item.swap_answer) IS TRUE",
        "length": "len(token_ids) + item.meta.level",
        "both": "moved AND length = 2 AND NOT correct",
        "twice": "2 * both::INT + len(list_filter(token_ids, lambda id: id > 1))",
    }
    assert means(tmp_path, rows, metrics) == {"a": {"moved": 0.5, "length": 2, "both": 0.5, "twice": 1.5}}


def test_a_forced_choice_between_candidates_whose_names_differ_only_a_little(tmp_path):
    rows = scored("a", 0, **{"A": -1.0, "a": -3.0, "B'": -8.0})
    metrics = {"choice": "A.logprob - a.logprob", "third": '"B\'".logprob'}
    assert means(tmp_path, rows, metrics) == {"a": {"choice": 2, "third": -8}}


def test_concepts_whose_names_differ_only_in_case_stay_apart(tmp_path):
    sides = {"ranks": [rank("a", 0, "A", 3), rank("a", 0, "a", 40)]}
    found = means(tmp_path, [readout("a", 0)], {"gap": "a.rank - A.rank"}, sides=sides, concepts=["A", "a"])
    assert found == {"a": {"gap": 37}}


def test_the_pun_studys_measures(tmp_path):
    curves = {"money": [1, 50, 3, 40], "bored": [2, 900, 700, 15]}
    ranks = [
        rank(cell, 0, concept, place * factor, layer)
        for cell, factor in (("pun", 1), ("plain", 100))
        for concept, curve in curves.items()
        for layer, place in enumerate(curve)
    ]
    metrics = {
        "best": "bored.rank",
        "money_late": "(SELECT min(rank) FROM ranks WHERE concept = 'money' AND layer >= 2)",
        "weaker": "greatest(money_late, (SELECT min(r.rank) FROM ranks r WHERE concept = 'bored' AND layer >= 2))",
        "both": "weaker <= 20",
        "arrival": "(SELECT min(layer) FROM ranks WHERE concept = 'bored' AND rank <= 20 AND layer >= 1)",
        "arrives": "arrival IS NOT NULL",
        "late": "CASE WHEN arrival > 2 THEN 1 ELSE 0 END",
        "shown": "EXISTS (FROM readouts WHERE item.word IN top_tokens)",
    }
    rows = [readout("pun", 0), readout("pun", 0, 1, ["six"]), readout("plain", 0)]
    found = means(tmp_path, rows, metrics, sides={"ranks": ranks}, concepts=list(curves))
    assert list(found["pun"].values()) == [2, 3, 15, 1, 3, 1, 1, 1]
    assert list(found["plain"].values()) == [200, 300, 1500, 0, None, 0, None, 0]


def test_the_top_ten_share_in_a_stage_of_a_chain_beside_a_concept_named_like_a_column(tmp_path):
    ranks = [
        rank("a", 0, "answer", place, layer, position, content=position != 2, progress=position / 10)
        for position, places in enumerate([(5, 90), (90, 90), (1, 1), (1, 1)])
        for layer, place in enumerate(places)
    ]
    stage = "SELECT min(rank) <= 10 AS hit FROM ranks WHERE content AND progress < 0.25 GROUP BY position"
    metrics = {"early": f"(WITH hits AS ({stage}) SELECT avg(hit::INT) FROM hits)", "x": "answer.rank = len(answer)"}
    found = means(tmp_path, graded({"a": "1"}), metrics, sides={"ranks": ranks}, concepts=["answer"])
    assert found == {"a": {"early": 0.5, "x": 1}}


def test_the_selector_audit_reads_each_trials_own_edits(tmp_path):
    def edit(item, seed, position, *tokens):
        return key_of("a", item, seed=seed) | {"position": position, "layer": 3, "selected_tokens": list(tokens)}

    edits = [edit(0, 0, 1, "x", "6"), edit(0, 1, 1, "x"), edit(1, 0, 0, "six"), edit(1, 1, 1, "y"), edit(7, 0, 1, "6")]
    found = "EXISTS (FROM edits WHERE position = len(prompt_ids) - 1 AND list_has_any(selected_tokens, item.words))"
    rows = graded({"a": "00 00", "clean": "00"}, prompt_ids=[5, 6])
    assert means(tmp_path, rows, {"found": found}, sides={"edits": edits}) == {
        "a": {"found": 0.25},
        "clean": {"found": 0},
    }


def test_a_trial_that_was_not_read_has_no_count_of_hits_and_the_job_says_so(tmp_path):
    metrics, sides = {"hits": "(SELECT count(*) FROM ranks WHERE rank <= 10)"}, {"ranks": [rank("a", 0, "x", 1)]}
    results = analysed(tmp_path, graded({"a": "00"}), metrics=metrics, sides=sides, concepts=["x"])
    assert (results.cells[0].metrics, results.cells[0].undefined) == ({"hits": 1}, {"hits": 1})
    assert results.warnings == ["The metric 'hits' is NULL or not finite in 1 trials of a. Its means omit them."]


def test_a_metric_that_fails_on_the_rows_is_named(tmp_path):
    ranks = [rank("a", 0, "x", 1), rank("a", 0, "x", 2, layer=1)]
    with pytest.raises(InputError, match=r"^metrics\.one: .*More than one row"):
        means(tmp_path, graded({"a": "0"}), {"one": "(SELECT rank FROM ranks)"}, sides={"ranks": ranks})


def test_a_metric_may_be_spelt_out_in_a_contrast(tmp_path):
    rows = scored("a", 0, answer=-1.0) + scored("b", 0, answer=-3.5)
    found = estimated(tmp_path, rows, "a.answer.logprob - b.answer.logprob")
    assert (found.estimate, found.metric, found.spell(found.estimate)) == (2.5, "answer.logprob", "+2.500")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("rank <", "not one SQL expression"),
        ("text", "gives string, not a number"),
        ("sense.rnak", "Did you mean 'sense.rank'"),
        ("item.wrd = 'a'", "the items have no field 'wrd'"),
        ("later + 1", "may use those above it"),
        ("m + 1", "may use those above it"),
        ("answer = item.swap_answer", "compares text with a number"),
        ("avg(edit_share)", "aggregate"),
        ("edit_share - avg(edit_share) OVER ()", "window"),
        ("current_date IS NULL", "a trial has no 'current_date'"),
        ("(SELECT min(rnak) FROM ranks)", "rnak"),
        ("(SELECT count(*) FROM ranks WHERE concept = 'sens')", "no concept 'sens'. Did you mean 'sense'"),
        ("(SELECT count(*) FROM ranks USING SAMPLE 5)", "draws a sample"),
        ("(SELECT count(*) FROM edits)", "'record: [edits]' writes edits"),
        ("(SELECT count(*) FROM generations)", "no table 'generations'"),
        ("(SELECT count(*) FROM _ranks)", "no table '_ranks'"),
        ("(WITH ranks AS (SELECT 1) SELECT count(*) FROM ranks)", "can't be named 'ranks'"),
    ],
)
def test_a_bad_metric_is_refused_before_the_run(sql, message):
    design = design_of(graded({"a": "1"}), fields, concepts=["sense"], metrics={"m": sql, "later": "1"})
    with pytest.raises(InputError, match=rf"^metrics\.m: .*{re.escape(message)}"):
        check_design(design)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"metrics": {"top_token": "1"}}, "a trial has a column of that name"),
        ({"metrics": {"correct": "answer.rank"}}, "must be true or false"),
        ({"metrics": {"m": "1", "M": "2"}}, "can't tell 'M' from 'm'"),
        ({"metrics": {"m": "answer.rank"}, "concepts": ["answer"]}, "both a candidate and a tracked concept"),
    ],
)
def test_a_name_that_could_mean_two_things_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        check_design(replace(design_of(scored("a", 0, answer=0.0)), **changes))


@pytest.mark.parametrize(
    "sql",
    [
        "(SELECT count(*) FROM '{}/own.csv')",
        "(SELECT count(*) FROM read_csv('{}/own.csv'))",
        "(WITH w AS (COPY (SELECT 1) TO '{}/new.csv') SELECT 1)",
        "true; COPY (SELECT 1) TO '{}/new.csv'",
    ],
)
def test_a_metric_can_neither_read_nor_write_a_file(tmp_path, sql):
    (tmp_path / "own.csv").write_text("a\n1\n")
    with pytest.raises(InputError, match=r"^metrics\.m: "):
        check_design(design_of(graded({"a": "1"}), metrics={"m": sql.format(tmp_path)}))
    assert [path.name for path in tmp_path.iterdir()] == ["own.csv"]
