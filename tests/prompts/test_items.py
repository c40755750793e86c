import datetime
import json
import tracemalloc
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hub_server import parquet

from jsvc.prompts.items import read_items
from jsvc.schemas.errors import InputError
from jsvc.schemas.fields.templates import field_text
from jsvc.schemas.spec.items_spec import ItemsSpec

ROWS = [{"k": "007", "n": 1, "q": "a\u2028b"}, {"k": "NA", "n": 1, "q": "é"}, {"k": "NA", "n": 2, "q": "c"}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


@pytest.fixture
def read(tmp_path):
    def read(content, name="items.jsonl", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_items(ItemsSpec(path=tmp_path / name, **options))

    return read


def test_a_line_ends_only_at_a_newline(read):
    assert [item.fields for item in read("\n".join(LINES))] == ROWS


def test_an_items_id_is_its_row_in_the_source_or_its_fields(read):
    assert [item.id for item in read("\n".join(LINES), offset=1, limit=1)] == ["1"]
    assert [item.id for item in read("\n".join(LINES), id=["k", "n"])] == ["007/1", "NA/1", "NA/2"]


def test_a_bare_string_is_an_item_with_text(read):
    assert read('["one"]', "a.json")[0].fields == {"text": "one"}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("\n".join(LINES), {"id": "k"}, "line 3: the id 'NA' is repeated from line 2"),
        ("\n".join(LINES), {"id": "key"}, "line 1: there is no field 'key'"),
        ("\n".join(LINES), {"offset": 3}, "it has 3 items, and offset is 3"),
        (LINES[0] + "\n{'q': 1}", {}, "line 2: not valid JSON"),
        (json.dumps(ROWS, indent=1), {}, "line 1: not valid JSON.*a .jsonl file one item a line"),
        ('{"q": 1, "q": 2}', {}, "line 1: the key 'q' is repeated"),
        ("[1, 2]", {}, r"an item is an object or a string, not \[1, 2\]"),
        ('{"q": "\\ud83d"}', {}, "half of a surrogate pair"),
        ("", {}, "it has 0 items"),
        (LINES[1].encode("cp1252"), {}, "not UTF-8"),
        ("q\n1", {"name": "a.xls"}, "from a spreadsheet, as .xlsx"),
        ("q\n1", {"name": "a.parquet"}, "can't read .* as Parquet"),
        (LINES[0], {"rename": {"kk": "key"}}, "rename: there is no field 'kk'. Did you mean 'k'"),
        (LINES[0], {"rename": {"question": "q"}}, "The old name comes first"),
        ('{"a": 1}\n{"b": 1}', {"rename": {"a": "b"}}, "'a' can't become 'b', which is a field already"),
        ('{"a": 1}\n{"b": 1}', {"cluster": "a"}, "line 2: cluster: there is no field 'a'"),
        ('{"a": null}', {"cluster": "a"}, "line 1: cluster: the field 'a' holds None"),
        ("\n".join(LINES), {"where": "n = 1", "offset": 2}, "leaves 2 of its 3 items, and offset is 2"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_bundled_sets_are_found_by_name():
    questions = read_items(ItemsSpec(bundled="two_hop_small", id="name"))
    assert len(questions) == 48
    for item in questions:
        assert not any(item.fields[hidden] in item.fields["prompt"] for hidden in ("intermediate", "answer"))
    with pytest.raises(InputError, match="Did you mean 'passages'"):
        read_items(ItemsSpec(bundled="pasages"))


def test_fields_are_renamed_at_once_and_before_the_id_and_cluster_are_read(read):
    items = read("\n".join(LINES), rename={"k": "q", "q": "k", "n": "part"}, id="k", cluster="part")
    assert [(item.id, item.cluster) for item in items] == [("a\u2028b", "1"), ("é", "1"), ("c", "2")]
    assert items[2].fields == {"q": "NA", "part": 2, "k": "c"}
    with pytest.raises(ValueError, match="both 'k' and 'n' would become 'x'"):
        read(LINES[0], rename={"k": "x", "n": "x"})


def test_a_bundled_set_is_selected_like_any_other():
    items = read_items(ItemsSpec(bundled="two_hop_small"))
    spec = ItemsSpec(bundled="two_hop_small", rename={"answer": "gold"}, where="length(gold) > 5", cluster="gold")
    expected = [(item.id, item.fields["answer"]) for item in items if len(item.fields["answer"]) > 5]
    assert [(item.id, item.cluster) for item in read_items(spec)] == expected


def test_values_that_json_lacks_become_text_or_null(read):
    row = {
        "day": datetime.date(2024, 1, 2),
        "times": [datetime.datetime(2024, 1, 2, 3, 4)],
        "price": Decimal("0.000000010"),
        "image": {"bytes": b"\xff", "path": "a.png"},
        "score": float("inf"),
    }
    (item,) = read(parquet([row]), "a.parquet", where="year(day) = 2024 AND price < 1")
    assert item.fields == {
        "day": "2024-01-02",
        "times": ["2024-01-02T03:04:00"],
        "price": "0.000000010",
        "image": {"bytes": None, "path": "a.png"},
        "score": None,
    }
    with pytest.raises(InputError, match="the field 'score' holds None"):
        field_text(item.fields, "score")
    assert read('{"a": NaN}')[0].row()["fields"] == '{"a": null}'


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pa.table([[1], [2]], names=["a", "a"]), "two columns are named 'a'"),
        (pa.table({"day": pa.array([10**8], pa.date32())}), "row 0: the field 'day' .* can't be read"),
    ],
)
def test_a_parquet_file_that_would_lose_a_value_is_refused(tmp_path, table, message):
    pq.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(InputError, match=message):
        read_items(ItemsSpec(path=tmp_path / "a.parquet"))


def test_a_large_file_is_read_only_as_far_as_the_limit(tmp_path):
    # Past row 30,000 the expression is an error, so reading on would show.
    texts = ["x" * 700 if number % 5000 == 4999 else "" for number in range(30_000)] + [None] * 1_770_000
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet")
    tracemalloc.start()
    items = read_items(ItemsSpec(path=tmp_path / "a.parquet", where="length(text) > 600", limit=4))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [item.id for item in items] == ["4999", "9999", "14999", "19999"]
    assert peak < 10e6
