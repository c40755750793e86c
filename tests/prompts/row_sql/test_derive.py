"""Derived fields and lettered options."""

import json

import pytest
from experiments import ITEMS
from hub_server import jsonl, parquet
from pydantic import ValidationError

from jsvc.prompts.items import read_items
from jsvc.schemas.errors import InputError
from jsvc.schemas.spec.items_spec import ItemsSpec

ROWS = [
    {"q": "a b", "n": 1, "meta": {"s": "X", "p": "{} is"}, "tags": ["u", "v"]},
    {"q": "c", "n": 2, "meta": {"s": "Y", "p": "of {}"}, "tags": ["w"]},
    {"q": "d e f", "n": 3, "meta": {"s": "Z", "p": "{}"}, "tags": ["x", "y"]},
]


@pytest.fixture
def read(tmp_path):
    def read(rows, save=jsonl, **options):
        (path := tmp_path / f"items.{save.__name__}").write_bytes(save(rows))
        return read_items(ItemsSpec(path=path, **options))

    return read


@pytest.mark.parametrize("save", [jsonl, parquet])
@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("replace(meta.p, '{}', meta.s)", ["X is", "of Y", "Z"]),
        ("q.upper() || meta.s.lower()", ["A Bx", "Cy", "D E Fz"]),
        ("n * 0.5", [0.5, 1.0, 1.5]),
        ("n > 1", [False, True, True]),
        ("tags[2]", ["v", None, "y"]),
        ("[upper(t) for t in tags[:1]]", [["U"], ["W"], ["X"]]),
        ("TRY(q::INT)", [None] * 3),
        ("DATE '2024-02-28' + n::INT", ["2024-02-29", "2024-03-01", "2024-03-02"]),
        ("'same'", ["same"] * 3),
    ],
)
def test_a_derived_field_joins_the_others_which_stay_as_they_were(read, save, sql, expected):
    fields = [item.fields for item in read(ROWS, save, derive={"new": sql})]
    assert json.dumps(fields) == json.dumps([row | {"new": new} for row, new in zip(ROWS, expected, strict=True)])


@pytest.mark.parametrize("save", [jsonl, parquet])
def test_the_steps_come_in_their_order(read, save):
    derive = {"words": "string_split(question, ' ')", "size": "len(words)"}
    options = {"of": "words", "answer": "size", "answer_is": "index_from_1"}
    steps = {"rename": {"q": "question"}, "derive": derive, "where": "size > 1", "offset": 1, "options": options}
    (item,) = read(ROWS, save, **steps, id=["gold_letter", "tags[0]"], cluster="meta.s")
    assert (item.id, item.cluster, item.fields["lettered"]) == ("C/x", "Z", "A. d\nB. e\nC. f")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        *((sql, "on each run") for sql in ("random()", "uuid()", "now()", "current_date", "localtimestamp")),
        ("ago(INTERVAL 1 DAY)", "on each run"),
        ("age(DATE '2020-01-01')", "on each run"),
        ("tags[0]", "SQL counts a list from 1"),
        ("nn + 1", "no field 'nn'"),
        ("unnest(tags)", "fails"),
        ("max(n)", "fails"),
        ("q::INT", "Conversion Error"),
        ("row_number() OVER ()", "only a row's own fields"),
        ("(SELECT 1)", "only a row's own fields"),
        ("n; SELECT 1", "not one SQL expression"),
    ],
)
def test_a_bad_expression_is_refused(read, sql, message):
    with pytest.raises(InputError, match=f"derive.new: .*{message}"):
        read(ROWS, derive={"new": sql})


def test_a_derived_field_replaces_none(read):
    with pytest.raises(InputError, match="'q' is a field already"):
        read(ROWS, derive={"Q": "upper(q)"})


def test_derived_fields_serve_a_job_and_a_changed_one_does_not_resume_it(lab):
    def run(prompt):
        spec = lab.spec("score", ITEMS[:4])["items"] | {"derive": {"asked": prompt, "late": "name >= 'i2'"}}
        formats = {"raw": {"template": "{asked}", "chat": False}}
        contrasts = {"share": {"of": "clean", "metric": "is_late", "by": "late"}}
        return lab.run("score", spec, formats=formats, metrics={"is_late": "item.late"}, contrasts=contrasts)

    rows = run("prompt || middle").contrasts
    assert {row.subgroup: row.estimate for row in rows} == {"": 0.5, "false": 0, "true": 1}
    assert lab.rows("SELECT fields->>'asked' FROM items WHERE item = 'i0'") == [("0 is far: b",)]
    with pytest.raises(InputError, match="changed"):
        run("prompt || other")


@pytest.mark.parametrize(
    ("choices", "answer", "answer_is", "letter"),
    [
        (["2", "0", "1"], 1, "index_from_0", "B"),
        (["2", "0", "1"], 1, "index_from_1", "A"),
        (["2", "0", "1"], 1, "text", "C"),
        ([2, 0, 1], "0", "index_from_0", "A"),
        ([2, 0, 1, None], 2.0, "index_from_0", "C"),
        (["2", "0", "1"], "(b)", "label", "B"),
        ({"label": ["3", "1", "2"], "text": ["2", "0", "1"]}, 1, "label", "B"),
        ([{"label": label, "text": text} for label, text in zip("CAB", "201", strict=True)], "A", "label", "B"),
        ({"A": "2", "B": "0", "C": "1"}, "C", "label", "C"),
    ],
)
def test_the_answer_is_read_as_the_spec_says(read, choices, answer, answer_is, letter):
    (item,) = read([{"c": choices, "a": answer}], options={"of": "c", "answer": "a", "answer_is": answer_is})
    assert item.fields["lettered"] == "A. 2\nB. 0\nC. 1" and item.fields["letters"] == ["A", "B", "C"]
    assert (item.fields["gold_letter"], item.fields["gold_text"]) == (letter, "201"["ABC".index(letter)])


def test_options_may_have_a_field_each_and_a_line_of_their_own(read):
    (item,) = read([{"a": "{text}", "b": 2, "c": None}], options={"of": ["a", "b", "c"], "line": "({letter}) {text}"})
    assert item.fields["lettered"] == "(A) {text}\n(B) 2" and "gold_letter" not in item.fields


@pytest.mark.parametrize(
    ("row", "answer_is", "message"),
    [
        ({"a": 2}, "index_from_0", "'2' is none of"),
        ({"a": -1}, "index_from_0", "'-1' is none of"),
        ({"a": 0}, "index_from_1", "'0' is none of"),
        ({"a": True}, "index_from_0", "'true' is none of"),
        ({"a": 1}, "label", "'1' is none of"),
        ({"a": None}, "label", "holds None"),
        ({"c": ["x", "x"], "a": "x"}, "text", "names 2 options"),
        ({"c": ["x", None, "y"]}, "label", "option 2 of 'c' is empty"),
        ({"c": ["x"]}, "label", "has 1 option"),
        ({"c": list(range(27))}, "label", "has 27 option"),
        ({"c": "['x', 'y']"}, "label", "not options"),
        ({"c": {"yes": 1, "no": 0}}, "label", "not options"),
        ({"c": {"label": ["A"], "text": ["x", "y"]}}, "label", "1 labels for 2 texts"),
        ({"Lettered": 1}, "label", "the items have 'Lettered'"),
    ],
)
def test_options_that_give_no_one_right_letter_are_refused(read, row, answer_is, message):
    with pytest.raises(InputError, match=f"line 1: options: .*{message}"):
        read([{"c": ["x", "y"], "a": "A"} | row], options={"of": "c", "answer": "a", "answer_is": answer_is})


@pytest.mark.parametrize(
    ("options", "message"),
    [({"answer": "a"}, "Give 'answer_is'"), ({"answer_is": "text"}, "needs 'answer'"), ({"line": "{text}"}, "must")],
)
def test_a_spec_leaves_nothing_about_its_options_to_guess(read, options, message):
    with pytest.raises(ValidationError, match=message):
        read(ROWS, options={"of": "tags", **options})
