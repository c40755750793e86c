import json
import operator
from contextlib import suppress

import pytest
from hub_server import jsonl, parquet
from hypothesis import given, settings
from hypothesis import strategies as st

from jsvc.prompts.items import read_items
from jsvc.schemas.errors import InputError
from jsvc.schemas.spec.items_spec import ItemsSpec

ROWS = [
    {"level": 1, "answer": "18", "group": "é", "tags": ["a"], "meta": {"hard": False}, "gap": 1.5},
    {"level": 5, "answer": "18.2", "group": "b", "tags": [], "meta": {"hard": True}, "gap": None},
    {"level": 3, "answer": "007", "group": "b", "tags": ["a", "b"], "meta": {"hard": True}, "gap": float("nan")},
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("where")

    def read(rows, where, save=jsonl, **options):
        path = folder / f"items.{save.__name__}"
        path.write_bytes(save(rows))
        return read_items(ItemsSpec(path=path, where=where, **options))

    return read


@pytest.mark.parametrize("save", [jsonl, parquet])
@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("LEVEL >= 3 -- the hard ones", "12"),
        ("level IN (1, 5) AND answer <> '18'", "1"),
        ("answer::DOUBLE = 18", "0"),
        ("\"group\" = 'é' OR 'b' IN tags", "02"),
        ("meta.hard", "12"),
        ("len(list_filter(tags, lambda t: t = 'a')) = 1", "02"),
        ("(gap > 1) IS TRUE", "0"),
        ("(gap > 2) IS NOT FALSE", "12"),
        ("md5_number(level::TEXT) % 1 = 0", "012"),
        ("true", "012"),
    ],
)
def test_where_chooses_rows_which_keep_their_numbers(read, save, where, expected):
    assert "".join(item.id for item in read(ROWS, where, save)) == expected


@pytest.mark.parametrize("save", [jsonl, parquet])
@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("levl > 1", "there is no field 'levl'. Did you mean 'level'"),
        ('answer = "yes"', "there is no field 'yes'.*single quotes"),
        ("group = 'b'", "not one SQL expression.*double quotes"),
        ("level", "gives BIGINT, not true or false"),
        ("level > 9", "where 'level > 9' leaves 0 of its 3 items"),
        ("gap <> 7", r"(line 2|row 1): 'gap <> 7' is neither true nor false"),
        ("answer = 18", "'answer' holds text, and is compared with a number"),
        ("\"group\" <> 'é' AND answer IN (-1, '7')", "'answer' holds text, and is compared with a number"),
        ('"group"::INT > 1', "fails: Conversion Error"),
        ("max(level) > 1", "fails: Binder Error"),
        ("unnest(tags) = 'a'", "fails: Binder Error"),
        ("RANDOM() < 0.5", r"random\(\) could choose other items on each run"),
        ("row_number() OVER () < 2", "only a row's own fields"),
        ("COLUMNS(*) IS NOT NULL", "only a row's own fields"),
        ("level > 1 LIMIT 1", "not one SQL expression"),
        ("level > 1, level < 5", "not one SQL expression"),
        ("true UNION SELECT 2", "not one SQL expression"),
        ("true) OR (false", "not one SQL expression"),
        (" ", "not one SQL expression"),
    ],
)
def test_a_bad_where_is_refused(read, save, where, message):
    with pytest.raises(InputError, match=message) as caught:
        read(ROWS, where, save)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "where",
    [
        "(SELECT content FROM read_text('{folder}/own.csv')) <> ''",
        "EXISTS (FROM '{folder}/own.csv')",
        "EXISTS (WITH w AS (COPY (SELECT 1) TO '{folder}/new.csv') SELECT 1)",
        "true; COPY (SELECT 1) TO '{folder}/new.csv'",
        "true; LOAD '{folder}/own.csv'",
        "true; SELECT 1",
    ],
)
def test_where_touches_no_file(read, tmp_path, where):
    (tmp_path / "own.csv").write_text("a\n1\n")
    with pytest.raises(InputError, match=r"not one SQL expression|only a row's own fields"):
        read(ROWS, where.format(folder=tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["own.csv"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([3, "3"], r"fits no one SQL type \(3 at line 1 and '3' at line 2\)"),
        ([1.0, True], "1.0 at line 1 and True at line 2"),
        ([[1], ["a"]], "fits no one SQL type"),
        ([2**70, 1], "fits no one SQL type"),
    ],
)
def test_a_field_of_mixed_types_matters_only_if_where_names_it(read, values, message):
    rows = [{"x": value, "n": 1} for value in values]
    assert json.dumps([item.fields for item in read(rows, "n = 1")]) == json.dumps(rows)
    with pytest.raises(InputError, match=message):
        read(rows, "x IS NOT NULL")


def test_values_reach_items_as_they_were(read):
    rows = [{"x": 1, "day": "2024-01-02"}, {"x": 2.5, "only": 1}, {"x": 0}]
    assert json.dumps([item.fields for item in read(rows, "x > 0")]) == json.dumps(rows[:2])
    assert [item.id for item in read(rows, '"only" IS NOT NULL')] == ["1"]


def test_fields_that_differ_only_in_case_are_not_confused(read):
    rows = [{"a": 1, "A": 2, "z": 0}]
    with pytest.raises(InputError, match="can't tell 'A' from a field that differs only in case"):
        read(rows, '"A" = 2')
    assert len(read(rows, "big = 2 AND a = 1", rename={"A": "big"})) == 1


@settings(max_examples=25)
@given(
    st.lists(st.integers(0, 4), max_size=12),
    st.sampled_from([("<", operator.lt), ("<>", operator.ne), (">=", operator.ge)]),
    st.integers(0, 2),
    st.integers(1, 5),
    st.sampled_from([jsonl, parquet]),
)
def test_the_order_is_rename_where_offset_limit(read, values, comparison, offset, limit, save):
    values, (sign, holds) = [*values, 0, 0, 0, 4, 4, 4], comparison
    items = read([{"old": n} for n in values], f"n {sign} 2", save, rename={"old": "n"}, offset=offset, limit=limit)
    expected = [(str(number), {"n": n}) for number, n in enumerate(values) if holds(n, 2)]
    assert [(item.id, item.fields) for item in items] == expected[offset:][:limit]


WORDS = "level answer tags meta .hard 1 - '1' = > ( ) [ ] , ; AND NOT IN NULL ? $1 #1 * -- \0 é COLLATE BETWEEN ::"


@settings(max_examples=60)
@given(st.lists(st.sampled_from(WORDS.split()), min_size=1, max_size=5).map(" ".join))
def test_any_text_chooses_rows_or_is_an_input_error(read, where):
    with suppress(InputError):
        assert {item.id for item in read(ROWS, where)} <= set("012")
