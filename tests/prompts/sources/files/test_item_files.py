"""The same items, as people really save them."""

import csv
import io
import json

import pytest
from hub_server import parquet
from hypothesis import given, settings
from hypothesis import strategies as st

from jsvc.prompts.items import read_items
from jsvc.schemas.errors import InputError
from jsvc.schemas.fields.templates import field_text, render
from jsvc.schemas.spec.items_spec import ItemsSpec

HEADER = ["key", "question", "answer", "level"]
CELLS = [
    ["007", "What is 1,000 + 250; in digits?", "1,250", 1],
    ["NA", 'Spell "café",\nthen stop: ', "'null'", 2],
    ["#3", "Red, green, blue, or a|b?", "1e3", 10],
]
ROWS = [dict(zip(HEADER, cells, strict=True)) for cells in CELLS]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(rows=(HEADER, *CELLS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


CSV = table()

SAME = {
    "clean.csv": CSV,
    "upper-suffix.CSV": CSV,
    "byte-order-mark.csv": "\ufeff" + CSV,
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "mixed-line-ends.csv": CSV.replace("\n", "\r\n", 2),
    "no-last-newline.csv": CSV.rstrip("\n"),
    "semicolons.csv": table(delimiter=";"),
    "tabs.csv": table(delimiter="\t"),
    "bars.csv": table(delimiter="|"),
    "typed-spaces.csv": table(delimiter="^", quoting=csv.QUOTE_NONNUMERIC).replace("^", ", "),
    "all-quoted.csv": table(quoting=csv.QUOTE_ALL),
    "empty-lines.csv": table([[], HEADER, [], CELLS[0], [" "], *CELLS[1:], []]),
    "empty-rows.csv": table([HEADER, CELLS[0], [""] * 4, *CELLS[1:], [""] * 4]),
    "empty-columns.csv": table([[*row, "", ""] for row in (HEADER, *CELLS)]),
    "title.csv": "My questions\n\n" + CSV,
    "padded-titles.csv": table([["Questions, May", "", "", ""], ["Draft", "", "", ""], [""] * 4, HEADER, *CELLS]),
    "separator-line.csv": "sep=;\n" + table(delimiter=";"),
    "header-case.csv": table([["KEY", "Question", "Answer", "Level"], *CELLS]),
    "header-spaces.csv": table([[" key", "question ", " answer ", "level\u00a0"], *CELLS]),
    "all-at-once.csv": "\ufeffQuiz\r\n" + table([[f"{name.title()} " for name in HEADER], [], *CELLS], delimiter=";"),
    "clean.tsv": table(delimiter="\t"),
    "title.tsv": "My questions\n" + table(delimiter="\t"),
    "clean.jsonl": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "escaped.ndjson": "\n".join(map(json.dumps, ROWS)),
    "list.json": json.dumps(ROWS, indent=2),
    "under-items.json": json.dumps({"about": "x", "items": ROWS}),
    "clean.parquet": parquet(ROWS),
}

REFUSED = {
    "latin-1.csv": (CSV.encode("cp1252"), "not UTF-8.*Save it as UTF-8"),
    "utf-16.csv": (CSV.encode("utf-16"), "not UTF-8"),
    "bare-utf-16.csv": ("a,b\n1,2".encode("utf-16-le"), "as UTF-16 and binary files do"),
    "unquoted-comma.csv": (CSV.replace('"1,250"', "1,250"), "line 2 has 5 cell.*header at line 1 names 4.*quotes"),
    "unquoted-semicolon.csv": (table(delimiter=";") + "a;b;c;d;e\n", "line 6 has 5 cell.*parted by ';'"),
    "short-row.csv": (CSV + "4,Why?\n", "line 6 has 2 cell"),
    "footer.csv": (CSV + "3 rows\n", "line 6 has 1 cell.*remove any line that is not an item"),
    "title-like-a-header.csv": ("Questions, May\n" + CSV, "line 2 has 4 cell.*header at line 1 names 2"),
    "open-quote.csv": (CSV + '4,"Why?,So,1\n5,How?,Thus,2\n', "line 6: a quote is out of place or not closed"),
    "backslashes.csv": (CSV.replace('""', '\\"'), "line 3: a quote.*double its own quotes"),
    "two-files-joined.csv": (CSV + CSV, "line 6 repeats the header"),
    "repeated-name.csv": (CSV.replace("level", "Key"), "two columns are named 'key'"),
    "header-only.csv": (table([HEADER]), "it has 0 items"),
    "empty.csv": ("", "it has 0 items"),
    "lines.json": (JSONL, "a .jsonl file one item a line"),
    "columns.json": (json.dumps({"key": ["007"], "n": [1]}), "a table's columns"),
    "workbook.xlsx": (b"PK", "not a whole .xlsx workbook"),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")

    def read(name, content, **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_items(ItemsSpec(path=folder / name, **options))

    return read


@pytest.mark.parametrize("name", SAME)
def test_each_way_of_saving_gives_the_same_items(read, name):
    assert [(item.id, item.fields) for item in read(name, SAME[name])] == list(zip("012", ROWS, strict=True))


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_could_be_misread_is_refused_with_the_cause(read, name):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, content)


def test_a_spec_may_name_a_column_as_the_file_does(read):
    items = read("a.csv", SAME["header-case.csv"], id="KEY", rename={"Answer": "gold"}, where="Level > 1")
    assert [(item.id, render("{Level} {gold}", item.fields)) for item in items] == [
        ("NA", "2 'null'"),
        ("#3", "10 1e3"),
    ]


def test_case_is_set_aside_only_where_one_field_can_be_meant():
    assert field_text({"a": "small", "A": "large"}, "A") == "large"
    with pytest.raises(InputError, match="there is no field 'ab'"):
        field_text({"Ab": "1", "AB": "2"}, "ab")


@pytest.mark.parametrize("cell", ["007", "1.50", "+1", "-0", "1e3", "1_000", " 1", "0.00001", "9" * 20, "NaN", "true"])
def test_a_column_is_text_unless_its_numbers_would_be_written_the_same_again(read, cell):
    items = read("a.csv", f"odd,plain\n{cell},-2.5\n1,3\n")
    assert [item.fields for item in items] == [{"odd": cell, "plain": -2.5}, {"odd": "1", "plain": 3}]


def test_an_empty_cell_never_reaches_a_prompt(read):
    with pytest.raises(InputError, match="the field 'b' holds None"):
        render("{b}", read("a.csv", "a,b\nx,\n")[0].fields)


def test_one_column_and_unnamed_row_numbers_are_read(read):
    assert [item.fields["q"] for item in read("a.csv", 'q\nWhy; and how?\n"Me, or you?"\nWho?\n')] == [
        "Why; and how?",
        "Me, or you?",
        "Who?",
    ]
    assert read("a.csv", ",q\n0,Why?\n")[0].fields == {"column0": 0, "q": "Why?"}


def test_a_text_file_has_an_item_on_each_line(read):
    items = read("a.txt", '\ufeff007\r\n\r\n"Two", it is \r\n')
    assert [item.fields for item in items] == [{"text": "007"}, {"text": '"Two", it is '}]


cell = st.text(",;|\t\"'\n #\\a1é", max_size=6).filter(str.strip)


@settings(max_examples=25)
@given(st.lists(st.lists(cell, min_size=2, max_size=2), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_saves_comes_back(read, rows, separator):
    items = read("a.csv", table([["x", "y"], *rows], delimiter=separator))
    assert [[field_text(item.fields, name) for name in "xy"] for item in items] == rows


@settings(max_examples=20)
@given(st.text(',;\t"\n ab', max_size=20))
def test_any_text_gives_items_or_a_message(read, text):
    try:
        assert read("a.csv", text)
    except InputError as error:
        assert "a.csv" in str(error)


def test_no_row_of_a_long_file_is_lost_past_what_is_sniffed(read):
    text = "n,q\n" + "".join(f"{number},plain\n" for number in range(30_000)) + '007,"a, b"\n'
    items = read("a.csv", text, offset=29_999)
    assert [item.fields for item in items] == [{"n": "29999", "q": "plain"}, {"n": "007", "q": "a, b"}]


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(501_000_000)
    with pytest.raises(InputError, match="holds 501 MB, and the limit for a file of items is 500 MB"):
        read_items(ItemsSpec(path=tmp_path / "a.csv", limit=1))


def test_a_parquet_file_past_the_limit_can_be_read_in_part(read, monkeypatch):
    monkeypatch.setattr("jsvc.prompts.sources.files.item_files.MOST_BYTES", 10)
    assert len(read("a.parquet", parquet(ROWS), limit=2)) == 2
    with pytest.raises(InputError, match="Parquet with a 'limit'"):
        read("a.parquet", parquet(ROWS))


def test_published_files_load_as_they_are(shared):
    path = shared / "data/riddles/riddles.csv"
    with path.open(encoding="utf-8-sig") as file:
        expected = [{"riddle": row["QUESTIONS"], "answers": row["ANSWERS"]} for row in csv.DictReader(file)]
    assert [item.fields for item in read_items(ItemsSpec(path=path, rename={"QUESTIONS": "riddle"}))] == expected
    paths = list((shared / "data/workspace_paper").glob("*.json"))
    assert len(paths) == 7
    for path in paths:
        assert [item.fields for item in read_items(ItemsSpec(path=path))] == json.loads(path.read_bytes())["items"]
