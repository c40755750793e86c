"""Finding the items in a workbook, in a JSON object, and in a table without a header."""

import datetime
import io
import json
from zipfile import ZipFile

import openpyxl
import pytest

from jsvc.prompts.items import read_items
from jsvc.schemas.errors import InputError
from jsvc.schemas.spec.items_spec import ItemsSpec

TABLE = [["Question", "n"], ["a", 1], ["b", 2]]
ROWS = [{"question": "a", "n": 1}, {"question": "b", "n": 2}]


@pytest.fixture
def read(tmp_path):
    def read(content, name="items.xlsx", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [item.fields for item in read_items(ItemsSpec(path=tmp_path / name, **options))]

    return read


def workbook(rows=TABLE, merge=None, formats=(), other=None, state="visible", xml=()):
    """`xml` has replacements in the saved file, for what other programs write and openpyxl does not."""
    book, saved, changed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    if merge:
        book.active.merge_cells(merge)
    for cell, number_format in dict(formats).items():
        book.active[cell].number_format = number_format
    if other is not None:
        sheet = book.create_sheet("2024")
        sheet.sheet_state = state
        for row in other:
            sheet.append(row)
    book.save(saved)
    with ZipFile(saved) as source, ZipFile(changed, "w") as target:
        parts = {name: source.read(name).decode().replace(" />", "/>") for name in source.namelist()}
        for old, new in dict(xml).items():
            assert any(old in text for text in parts.values()), old
            parts = {name: text.replace(old, new) for name, text in parts.items()}
        for name, text in parts.items():
            target.writestr(name, text)
    return changed.getvalue()


FORMULA = [*TABLE[:2], ["b", "=1+1"]]
SAME = {
    "plain": {},
    "title": {"rows": [["Quiz"], [], *TABLE], "merge": "A1:D1"},
    "margins": {"rows": [["Quiz"], [], *([None, *row] for row in TABLE)]},
    "empty rows": {"rows": [TABLE[0], [], TABLE[1], [" "], TABLE[2]], "formats": {"F40": "0.00"}},
    "floats": {"xml": {"<v>1</v>": "<v>1.0</v>", "<v>2</v>": "<v>2.0000000000000004</v>"}},
    "numbers as text": {"rows": [TABLE[0], ["a", "1"], ["b", 2]]},
    "formula": {"rows": FORMULA, "xml": {"</f><v/>": "</f><v>2</v>"}},
    "empty sheet": {"other": []},
    "hidden sheet": {"other": [["x"]], "state": "hidden"},
    "understated size": {"xml": {'ref="A1:B3"': 'ref="A1"'}},
}


@pytest.mark.parametrize("name", SAME)
def test_a_workbook_gives_the_same_items_however_it_was_saved(read, name):
    assert json.dumps(read(workbook(**SAME[name]))) == json.dumps(ROWS)


def test_cells_are_read_as_they_were_typed(read):
    day = datetime.datetime(2024, 2, 1)
    typed = {"day": day, "time": day.replace(hour=9), "share": 0.07, "code": 7, "text": "007", "yes": True}
    typed |= {"small": 1e-7, "lines": "a_x000D_\nb", "gap": None}
    content = workbook([list(typed), list(typed.values())], formats={"A2": "d/m/yy", "C2": "0%", "D2": "000"})
    changed = {"day": "2024-02-01", "time": "2024-02-01T09:00:00", "share": "7%", "code": "007", "lines": "a\nb"}
    assert json.dumps(read(content)) == json.dumps([typed | changed])


def test_a_sheet_is_chosen_by_name(read):
    assert read(workbook([["notes"]], other=TABLE), sheet=2024) == ROWS


@pytest.mark.parametrize(
    ("saved", "options", "message"),
    [
        ({"other": TABLE}, {}, "several sheets, so give 'sheet'. Choose from: Sheet, 2024"),
        ({}, {"sheet": "Shet"}, "no sheet 'Shet'. Did you mean 'Sheet'"),
        ({"rows": FORMULA}, {}, "cell B3 has a formula whose result is not stored"),
        ({"rows": FORMULA, "xml": {"</f><v/>": "</f><v>0</v>"}}, {}, "cell B3 has a formula whose result is not"),
        ({"rows": [*TABLE, ["c", "#DIV/0!"]]}, {}, "cell B4 holds the error #DIV/0!"),
        ({"merge": "A2:A3"}, {}, "A2:A3 are merged"),
        ({"rows": [["Item", None, "Key"], ["q", "n", "a"], [1, 2, 3]], "merge": "A1:B1"}, {}, "A1:B1 are merged"),
        ({"rows": [["a", "A "], [1, 2]]}, {}, "row 1: two columns are named 'a'"),
        ({"rows": [*TABLE, TABLE[0]]}, {}, "row 4 repeats the header"),
        ({"rows": [*TABLE, ["c", 3, "note"]]}, {}, "row 4 has 3 cells"),
        ({"rows": []}, {}, "it has 0 items"),
        ({"xml": {"</sheetData>": ""}}, {}, "can't be read as a workbook"),
        ({}, {"columns": ["question", "n"]}, "row 1 is a header"),
        ({}, {"under": "rows"}, "'under' is only for .json"),
    ],
)
def test_a_workbook_that_could_be_misread_is_refused_with_the_cause(read, saved, options, message):
    with pytest.raises(InputError, match=f"items.xlsx.*{message}"):
        read(workbook(**saved), **options)


def test_columns_name_a_table_without_a_header(read):
    columns = ["question", "n"]
    assert read(workbook(TABLE[1:]), columns=columns) == read("a;1\nb;2\n", "a.csv", columns=columns) == ROWS
    assert read("a,1", "a.csv", columns=columns) == ROWS[:1]
    assert read("a, 1\nb, 2", "a.csv", columns=columns) == ROWS
    with pytest.raises(InputError, match="line 1 is a header"):
        read("Question,n\na,1", "a.csv", columns=columns)
    with pytest.raises(InputError, match=r"line 1 has 3 cell.*'columns' names 2"):
        read("a,1,x", "a.csv", columns=columns)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ({"canary": "x", "examples": ROWS}, {}),
        ({"keywords": ["x"], "none": [], "data": ROWS}, {}),
        ({"items": ROWS, "sources": [{"x": 1}]}, {}),
        ({"items": [{"x": 1}], "test": ROWS}, {"under": "test"}),
        ({"data": {"rows": ROWS}}, {"under": "data.rows"}),
    ],
)
def test_an_objects_list_of_items_is_read_whatever_its_name(read, content, options):
    assert read(json.dumps(content), "a.json", **options) == ROWS


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ({"train": ROWS, "test": ROWS}, {}, "several lists.*'under'.*train, test"),
        ({"data": {"rows": ROWS}}, {}, "Name a deeper one with 'under'"),
        ({"test": ROWS}, {"under": "tset"}, "Did you mean 'test'"),
        ({"test": "x"}, {"under": "test"}, "not a list of items"),
        (ROWS, {"under": "test"}, "holds no object"),
    ],
)
def test_an_object_without_one_list_of_items_is_refused(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(json.dumps(content), "a.json", **options)
