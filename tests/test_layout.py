"""The source stays easy to find one's way in: small folders, one name for one thing, and a first line on everything."""

import ast
import re
from collections import Counter
from pathlib import Path

from jsvc.schemas.edits import EDIT_SPECS

ROOT = Path(__file__).parents[1]
FILES = [path for top in ROOT.glob("*/__init__.py") for path in sorted(top.parent.rglob("*.py"))]
TREES = {str(path.relative_to(ROOT)): ast.parse(path.read_text()) for path in FILES}
MODULES = [path for path in FILES if path.stem != "__init__"]


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


def test_no_folder_has_more_than_a_dozen_modules():
    assert [folder for folder, count in Counter(path.parent for path in MODULES).items() if count > 12] == []


def test_no_two_modules_or_classes_share_a_name():
    assert repeated(path.stem for path in MODULES) == []
    assert repeated(node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)) == []


def test_every_module_and_every_public_class_and_function_says_what_it_is_for():
    silent = [path for path, tree in TREES.items() if not ast.get_docstring(tree)]
    for path, tree in TREES.items():
        public = [
            node for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name[0] != "_"
        ]
        silent += [f"{path}:{node.name}" for node in public if not ast.get_docstring(node)]
    assert silent == []


def test_no_code_outside_the_edits_tests_an_edits_class():
    """But for the doctor's plain reference, which must share nothing with them."""
    classes = {name for spec in EDIT_SPECS.values() for name in (spec.__name__, spec.__name__.removesuffix("Spec"))}
    classes |= {
        name + suffix for name in ("Placed", "Directed", "Derived", "Control", "Several") for suffix in ("", "Spec")
    }
    asking = set()
    for path, tree in TREES.items():
        for node in ast.walk(tree):
            is_test = isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
            tested = node.args[1] if is_test else node.cls if isinstance(node, ast.MatchClass) else None
            if tested and classes & set(re.findall(r"\w+", ast.unparse(tested))):
                asking.add(path)
    assert asking == {"service/doctor/plain_reference.py"}
