"""Finds a function's source, and hashes what the function depends on. It reads files, and runs none.

The hash covers the function, the definitions in its file that it reaches, every other statement that the file runs, and
the user's modules that those import. Comments, docstrings, layout and unrelated functions are not in it.
"""

import ast
import hashlib
import json
import sys
import tokenize
from collections.abc import Iterator, Sequence
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from ..errors import InputError, quote
from .own_modules import is_installed, own_folders
from .user_code import SourceFile, UserCode

OWN_MODULE = "__function__"
"""The module name of a file that is named by its path."""

# With one of these a function can reach any name of its module.
_REACH_ANYTHING = {"globals", "eval", "exec"}


def code_in_file(path: Path, name: str) -> UserCode:
    """Return the function of a file, which may import the modules that lie beside it."""
    return code_in_text(_read(OWN_MODULE, path), name, path.parent)


def code_in_module(module: str, name: str) -> UserCode:
    """Return the function of a module that Python could import."""
    top = module.partition(".")[0]
    found = None if top == "__main__" else find_spec(top)  # Of a top-level name, this imports nothing.
    places = [*(found.submodule_search_locations or [found.origin or ""])] if found else []
    for root in (Path(place).parent for place in places if place):
        if files := _files_of(module, root):
            if not is_installed(root):
                return code_in_text(files[-1], name, root)
            return UserCode(name, _hash(_shape(_needed(_parse(files[-1]), name))), (files[-1],), installed=True)
    raise InputError(f"there is no module {quote(module)} with Python source. For a file, write {module}.py:{name}.")


def code_in_text(own: SourceFile, name: str, root: Path) -> UserCode:
    """Return the function of a module's text, with the user's modules that it imports. `root` is searched first."""
    roots, needed = [root, *own_folders()], _needed(tree := _parse(own), name)
    # The whole file runs, so even the modules that the function does not use must travel, and what they do counts.
    carried, used = (_imported(own, statements, roots) for statements in (tree.body, needed))
    parts = {
        module: _parse(file).body if module in used else _needed(_parse(file), "") for module, file in carried.items()
    }
    identity = _hash([_shape(needed), {module: shape for module, part in parts.items() if (shape := _shape(part))}])
    nodes = (node for statements in (needed, *parts.values()) for part in statements for node in ast.walk(part))
    read = [node for node in nodes if isinstance(node, ast.Attribute)]
    attributes = sorted(
        {node.attr for node in read} | {ast.unparse(node) for node in read if ast.unparse(node.value) == "at"}
    )
    return UserCode(name, identity, (own, *carried.values()), tuple(attributes))


def _read(module: str, path: Path) -> SourceFile:
    try:
        with tokenize.open(path) as file:
            return SourceFile(module, str(path), file.read())
    except OSError as error:
        raise InputError(f"can't read {str(path)!r}: {error.strerror}.") from None
    except (SyntaxError, UnicodeDecodeError):
        raise InputError(f"{str(path)!r} is not UTF-8. Save it as UTF-8.") from None


def _parse(file: SourceFile) -> ast.Module:
    try:
        return ast.parse(file.text, file.path)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file.path!r} is not valid Python: {error}.") from None


def _needed(tree: ast.Module, name: str) -> list[ast.stmt]:
    """Return a module's statements, without those that only define a name which the function never reaches."""
    body = [statement for statement in tree.body if not _is_a_main_block(statement)]
    reached, kept = {name}, list[ast.stmt]()
    while True:
        before, anything = len(kept), not reached.isdisjoint(_REACH_ANYTHING)
        kept = [node for node in body if anything or not (names := _only_defines(node)) or names & reached]
        if len(kept) == before:
            return kept
        reached |= {node.id for statement in kept for node in ast.walk(statement) if isinstance(node, ast.Name)}


def _is_a_main_block(statement: ast.stmt) -> bool:
    is_an_if = isinstance(statement, ast.If) and not statement.orelse
    return is_an_if and ast.unparse(statement.test) == "__name__ == '__main__'"  # type: ignore[attr-defined]


def _only_defines(statement: ast.stmt) -> set[str]:
    """Return the names that a statement defines, or none if it may do anything else."""
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() if not statement.decorator_list:
            return {statement.name}
        case ast.Import() | ast.ImportFrom() if statement.names[0].name != "*":
            return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
        case ast.Assign(targets=[ast.Name() as target]) | ast.AnnAssign(target=ast.Name() as target):
            return set() if any(isinstance(node, ast.Call) for node in ast.walk(statement)) else {target.id}
    return set()


def _imported(own: SourceFile, statements: Sequence[ast.stmt], roots: Sequence[Path]) -> dict[str, SourceFile]:
    """Return the user's modules that these statements import, directly or not, and the packages of `own`."""
    found: dict[str, SourceFile] = {}
    waiting = [own.module, *_imports(own, statements)]
    while waiting:
        top = (module := waiting.pop()).partition(".")[0]
        if top not in (*sys.stdlib_module_names, "jsvc"):
            for file in next(filter(None, (_files_of(module, root) for root in roots)), ()):
                if file.module != own.module and found.setdefault(file.module, file) is file:
                    waiting += _imports(file, _parse(file).body)
    return found


def _imports(file: SourceFile, statements: Sequence[ast.stmt]) -> Iterator[str]:
    """Yield every name that may be a module which these statements import, inside functions too."""
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= file.package.count(".") + bool(file.package):
            yield (module := resolve_name("." * node.level + (node.module or ""), file.package))
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _files_of(module: str, root: Path) -> list[SourceFile]:
    """Return a module under `root`, after the packages that hold it, or nothing if it is not there."""
    parts, files = module.split("."), []
    for depth in range(1, len(parts) + 1):
        name, folder = ".".join(parts[:depth]), root.joinpath(*parts[:depth])
        if (path := folder / "__init__.py").is_file() or (path := folder.with_name(f"{folder.name}.py")).is_file():
            files.append(_read(name, path))
        elif depth < len(parts) and folder.is_dir():
            files.append(SourceFile(name, str(folder / "__init__.py"), ""))
        else:
            return []
    return files


def _shape(node: Any) -> Any:
    """Return a syntax tree as plain data, without docstrings or the empty fields that a newer Python adds."""
    if isinstance(node, list):
        return [_shape(n) for n in node if not (isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant))]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        fields = {name: _shape(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
        return [type(node).__name__, fields]
    return node


def _hash(shape: Any) -> str:
    return hashlib.sha256(json.dumps(shape, sort_keys=True).encode()).hexdigest()[:16]
