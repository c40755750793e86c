"""Writes a function object as the source of a module, with all that it takes from outside.

That is its imports, the functions that it calls, and the present values of numbers, texts and tensors. Whatever could
not be written exactly is a fault, and never a guess.
"""

import ast
import dis
import inspect
import linecache
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ..errors import InputError, first_line, quote
from .own_modules import is_own

# The source goes to a replica with every unit.
_MOST_NUMBERS = 200_000


class Draft(NamedTuple):
    """The source of a module, which is whole only if there are no faults."""

    text: str
    faults: list[str]


def name_of(function: Callable[..., Any]) -> str:
    """Return the name that messages and files give a function."""
    name = getattr(function.func if isinstance(function, partial) else function, "__name__", type(function).__name__)
    return name if name.isidentifier() else "function"


def draft_of(function: Callable[..., Any], name: str) -> Draft:
    """Return the source of a module that has the function under `name`, and what could not be written into it."""
    inner = inspect.unwrap(function.func if isinstance(function, partial) else function)
    writer = _ModuleWriter(getattr(inner, "__globals__", {}))
    writer.define(name, function)
    text = "\n\n\n".join(filter(None, ["\n".join(sorted(writer.imports)), *writer.statements]))
    return Draft(f"{text}\n", writer.faults)


def literal_of(value: Any) -> str | None:
    """Return an expression for a value, or None if it is of no kind that has one."""
    with suppress(InputError, RecursionError):
        return _ModuleWriter({})._literal(value)
    return None


class _ModuleWriter:
    """Collects the statements that give some names their present values. `scope` is the function's own globals."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self._scope = scope
        self._defined: dict[str, Any] = {}
        self.imports: set[str] = set()
        self.statements: list[str] = []
        self.faults: list[str] = []

    def define(self, name: str, value: Any) -> None:
        """Add what gives `name` this value, after all that it needs."""
        if name in self._defined:
            if self._defined[name] is not value:
                self.faults.append(f"it uses two things that are both named {quote(name)}")
            return
        self._defined[name] = value
        try:
            if isinstance(value, partial):
                self._partial(name, value)
            elif isinstance(value, ModuleType):
                self.imports.add(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
            elif self._is_own(value):
                self._function(name, value)
            elif module := _module_that_has(value):
                self.imports.add(f"from {module} import {value.__name__}" + f" as {name}" * (name != value.__name__))
            else:
                self.statements.append(f"{name} = {self._literal(value)}")
        except InputError as error:
            self.faults.append(f"{quote(name)} {error}")
        except (ValueError, RuntimeError, SyntaxError) as error:  # An unset variable, or a list that holds itself.
            self.faults.append(f"{quote(name)} can't be written as source ({first_line(error)})")

    def _is_own(self, value: Any) -> bool:
        inner = inspect.unwrap(value) if callable(value) else value
        return isinstance(inner, FunctionType) and inner.__globals__ is self._scope

    def _partial(self, name: str, bound: partial[Any]) -> None:
        values = [*map(self._literal, bound.args), *(f"{key}={self._literal(v)}" for key, v in bound.keywords.items())]
        if (inner := name_of(bound)) == name:  # The name is taken over by the partial.
            del self._defined[name]
        self.define(inner, bound.func)
        self.imports.add("import functools")
        self.statements.append(f"{name} = functools.partial({', '.join([inner, *values])})")

    def _function(self, name: str, value: Any) -> None:
        """Write a function as the object that it is. A wrapper of the user's is one more function, with its closure."""
        function, wrappers = value, 0
        while not (isinstance(function, FunctionType) and function.__globals__ is self._scope):
            function, wrappers = function.__wrapped__, wrappers + 1
        node, text = definition(function)
        decorators = getattr(node, "decorator_list", [])
        kept = decorators[len(decorators) - wrappers :] if wrappers else []
        if wrappers > len(decorators) or not all(map(_has_fixed_arguments, kept)):
            raise InputError(
                "is wrapped by a function of another module, other than by a decorator with fixed arguments"
            )
        if extra := vars(function).keys() - {"__wrapped__"}:
            raise InputError(f"has the attribute {quote(min(extra))}")
        defaults = filter(None, (*node.args.defaults, *node.args.kw_defaults))
        as_written = isinstance(node, ast.FunctionDef) and (node.name, node.col_offset, decorators) == (name, 0, kept)
        if not as_written or not all(isinstance(default, ast.Constant) for default in defaults):
            decorators[:] = kept
            text = self._rewritten(name, node, function)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        outside = self._scope | {free: cell.cell_contents for free, cell in cells}
        code = compile(text, "", "exec", dont_inherit=True)
        for used in operands(code, "LOAD_GLOBAL", "LOAD_NAME"):
            if used in outside and not (used == name and outside[used] is value):
                self.define(used, outside[used])
                self._import_inner_modules(used, outside[used], operands(code, "LOAD_ATTR", "LOAD_METHOD"))
        self.statements.append(text)

    def _import_inner_modules(self, name: str, value: Any, attributes: list[str]) -> None:
        """`import package` alone does not give `package.module`."""
        is_a_package = isinstance(value, ModuleType) and value.__name__ == name and is_own(value)
        for inner in (f"{name}.{attribute}" for attribute in attributes) if is_a_package else ():
            if inner in sys.modules:
                self.imports.add(f"import {inner}")
                self._import_inner_modules(inner, sys.modules[inner], attributes)

    def _rewritten(self, name: str, node: ast.FunctionDef | ast.Lambda, function: FunctionType) -> str:
        """Return a definition under `name`, at the margin, and with the values that its defaults had."""

        def parsed(value: Any) -> ast.expr:
            return ast.parse(self._literal(value), mode="eval").body

        arguments, keywords = node.args, function.__kwdefaults__ or {}
        arguments.defaults = list(map(parsed, function.__defaults__ or ()))
        arguments.kw_defaults = [parsed(keywords[a.arg]) if a.arg in keywords else None for a in arguments.kwonlyargs]
        if isinstance(node, ast.Lambda):
            return f"{name} = {ast.unparse(node)}"
        node.name, node.returns = name, None
        for inner in ast.walk(node):
            if isinstance(inner, ast.arg):
                inner.annotation = None
            elif isinstance(inner, ast.Nonlocal):
                raise InputError(f"changes the variable {quote(inner.names[0])} of the function around it")
        return ast.unparse(node)

    def _literal(self, value: Any) -> str:
        """Return an expression for a value, exactly."""
        kind, library = type(value), type(value).__module__.partition(".")[0]
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or kind in (bool, int, float, str, bytes, range, slice):
            return repr(value)
        if kind in (list, tuple, set, frozenset):
            parts = ", ".join(
                sorted(map(self._literal, value)) if kind in (set, frozenset) else map(self._literal, value)
            )
            return f"[{parts}]" if kind is list else f"{kind.__name__}([{parts}])"
        if isinstance(value, dict) and library in ("builtins", "jsvc"):
            return f"{{{', '.join(f'{self._literal(key)}: {self._literal(inner)}' for key, inner in value.items())}}}"
        if library in ("torch", "numpy") and hasattr(value, "tolist") and isinstance(getattr(value, "shape", 0), tuple):
            if (count := math.prod(value.shape)) > _MOST_NUMBERS:
                raise InputError(f"holds {count:,} numbers, and the limit is {_MOST_NUMBERS:,}")
            self.define(library, sys.modules[library])
            numbers = self._literal(value.tolist())
            if library == "numpy":
                return f"numpy.array({numbers}, {str(value.dtype)!r})" + "[()]" * (kind.__name__ != "ndarray")
            device = f", device={value.device.type!r}" * (value.device.type != "cpu")
            return f"torch.tensor({numbers}, dtype={value.dtype}{device})"
        if library == "torch" and kind.__name__ in ("device", "dtype"):
            self.define(library, sys.modules[library])
            return str(value) if kind.__name__ == "dtype" else f"torch.device({str(value)!r})"
        if library in ("re", "pathlib") and kind.__name__ in ("Pattern", "PosixPath"):
            self.define(library, sys.modules[library])
            return (
                f"pathlib.Path({str(value)!r})"
                if library == "pathlib"
                else f"re.compile({value.pattern!r}, {value.flags})"
            )
        raise InputError(f"is or holds a {kind.__name__}, which can't be written as source")


def _has_fixed_arguments(decorator: ast.expr) -> bool:
    """Say whether a decorator's arguments are what they were when it ran."""
    given = [*decorator.args, *(word.value for word in decorator.keywords)] if isinstance(decorator, ast.Call) else []
    return all(isinstance(argument, ast.Constant) for argument in given)


def _module_that_has(value: Any) -> str | None:
    """Return the module from which a function or a class can be imported."""
    module = getattr(value, "__module__", None) if callable(value) else None
    held = getattr(sys.modules.get(module or ""), getattr(value, "__name__", ""), None) if module else None
    return module if held is value and module != "__main__" else None


def is_from_a_file(function: Any) -> bool:
    """Say whether Python compiled a function from its file as it was written, which a notebook or pytest does not."""
    scope = function.__globals__
    return type(scope.get("__loader__")) is SourceFileLoader and scope["__file__"] == function.__code__.co_filename


def definition(function: FunctionType) -> tuple[ast.FunctionDef | ast.Lambda, str]:
    """Return a function's syntax tree and its lines."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename)
    spots = [(line, column) for line, _, column, end in code.co_positions() if line and column is not None and end]
    with suppress(SyntaxError):
        tree = ast.parse("".join(lines))
        if is_from_a_file(function) and code not in _within(compile(tree, code.co_filename, "exec", dont_inherit=True)):
            raise InputError(
                f"differs from what {quote(code.co_filename)} now holds, as that has changed. Import it again."
            )
        for node in reversed([*ast.walk(tree)]):  # The innermost first.
            if isinstance(node, ast.FunctionDef):
                first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
                if (node.name, first) == (code.co_name, code.co_firstlineno):
                    return node, "".join(lines[first - 1 : node.end_lineno]).rstrip()
            elif isinstance(node, ast.Lambda) and (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno):
                start, end = (node.body.lineno, node.body.col_offset), (node.end_lineno, node.end_col_offset)
                if spots and start <= min(spots[1:] or spots) <= max(spots) <= end:  # A line may have several.
                    return node, ""
    raise InputError("has no source that Python has kept")


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _within(inner)


def operands(code: CodeType, *operations: str) -> list[str]:
    """Return the names that these operations load, in some code and in the functions within it."""
    steps = (step for inner in _within(code) for step in dis.get_instructions(inner))
    return list(dict.fromkeys(step.argval for step in steps if step.opname in operations))
