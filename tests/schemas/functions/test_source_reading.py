"""A function's hash changes with all that could change its results, and with nothing else."""

import pickle
import sys

import pytest
from own_code import write

from jsvc.schemas.errors import InputError
from jsvc.schemas.functions.source_reading import code_in_file, code_in_module
from jsvc.schemas.loading.documents import parse_value

SOURCE = """
import math
from tools import offset

SCALE = 2
TABLE = {"a": 1}
TABLE["a"] += 1


def helper(x):
    return SCALE * x + TABLE["a"]


def f(x):
    return helper(x) + offset()


def unrelated():
    return math.pi


if __name__ == "__main__":
    print(f(1))
"""


def code(folder, source=SOURCE, tools="def offset():\n    return 10\n"):
    write(folder, tools, "tools.py")
    return code_in_file(write(folder, source), "f")


@pytest.mark.parametrize(
    "old, new",
    [("SCALE = 2", "SCALE = 3"), ("* x", "+ x"), ("+= 1", "+= 2"), ("+ offset", "- offset"), ("2\n", "2.0\n")],
)
def test_a_change_to_what_it_reaches_changes_the_hash(tmp_path, old, new):
    assert code(tmp_path).identity != code(tmp_path, SOURCE.replace(old, new)).identity


@pytest.mark.parametrize(
    "old, new",
    [
        ("def f(x):", 'def f(x):\n    """Says what."""\n    # And why.\n'),
        ("math.pi", "math.e"),
        ("import math", "import math\nimport json\nOTHER = 4\n\ndef more():\n    return OTHER"),
        ("print(f(1))", "print(f(2))"),
        ('{"a": 1}', "{ 'a':1 }"),
    ],
)
def test_comments_layout_and_other_functions_do_not(tmp_path, old, new):
    assert code(tmp_path).identity == code(tmp_path / "elsewhere", SOURCE.replace(old, new)).identity


def test_a_name_that_is_looked_up_brings_in_the_whole_file(tmp_path):
    source = SOURCE.replace("helper(x) +", "globals()['unrelated']() +")
    assert code(tmp_path, source).identity != code(tmp_path, source.replace("math.pi", "math.e")).identity


def test_a_module_beside_it_is_hashed_and_travels_and_two_versions_never_meet(tmp_path):
    first, second = code(tmp_path), code(tmp_path, tools="def offset():\n    return 20\n")
    for path in tmp_path.glob("*.py"):
        path.unlink()
    assert first.identity != second.identity
    assert [pickle.loads(pickle.dumps(version)).function(1) for version in (first, second)] == [14, 24]
    assert "tools" not in sys.modules


def test_a_package_is_read_without_being_imported_and_its_relative_imports_travel(tmp_path, monkeypatch):
    write(tmp_path, "from pathlib import Path\nPath(__file__).with_name('ran').touch()", "mylab/__init__.py")
    write(tmp_path, "def twice(x):\n    return 2 * x", "mylab/linear/algebra.py")
    source = """
        from dataclasses import dataclass
        from .linear import algebra

        @dataclass
        class Box:
            value: "int"

        def f(x):
            return algebra.twice(Box(x).value)
    """
    write(tmp_path, source, "mylab/edits.py")
    monkeypatch.syspath_prepend(tmp_path)
    found = code_in_module("mylab.edits", "f")
    assert not (tmp_path / "mylab/ran").exists()
    assert found.function(4) == 8 and (tmp_path / "mylab/ran").exists() and "mylab" not in sys.modules
    assert {"mylab/edits.py", "mylab/__init__.py", "mylab/linear/algebra.py"} <= found.by_file_name().keys()


def test_what_a_module_does_as_it_is_imported_counts_though_nothing_of_it_is_used(tmp_path):
    def identity(settings):
        write(tmp_path, settings, "settings.py")
        return code(tmp_path, f"import settings{SOURCE}").identity

    assert identity("A = 1") == identity("A = 2") == code(tmp_path).identity
    assert identity("import tools\ntools.K = 1") != identity("import tools\ntools.K = 2")


def test_a_module_that_the_file_finds_by_changing_the_path_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write(tmp_path, "K = 1", "utils/out_of_sight.py")
    source = f"import sys\nsys.path.append({str(tmp_path / 'utils')!r})\nimport out_of_sight\ndef f(): pass"
    with pytest.raises(InputError, match=r"'out_of_sight' is not installed.*line 3 of own.py"):
        code(tmp_path, source).load()


def test_an_installed_function_is_imported_as_usual():
    import statistics

    assert code_in_module("statistics", "mean").function is statistics.mean


@pytest.mark.parametrize(
    "source, said",
    [
        ("def f(:\n", "not valid Python.*line 1"),
        ("def ff(x): pass", "has no function 'f'. Did you mean 'ff'"),
        ("\n\nimport no_such_module\ndef f(x): pass", "ModuleNotFoundError.*line 1 of own.py: import no_such_module"),
        ("import sys\nsys.exit(3)", "SystemExit.*line 2"),
        ("def f(): pass", r"called as f\(x, k=…\)"),
    ],
)
def test_a_file_that_will_not_do_says_why(tmp_path, source, said):
    with pytest.raises(InputError, match=said):
        code_in_file(write(tmp_path, source), "f").check_call(["x"], {"k": 1})


def test_an_exponent_is_a_number_among_a_functions_arguments_alone():
    assert parse_value("{name: 1e3, with: {eps: 1e-6, list: [2.5E3], text: '1e-6'}}") == {
        "name": "1e3",
        "with": {"eps": 1e-6, "list": [2500.0], "text": "1e-6"},
    }
    assert parse_value("1e-6", "conditions.mine.with.eps") == 1e-6
