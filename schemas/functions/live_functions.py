"""From a function object, such as one from a notebook's cell, to code that a job can hash, store and send.

The object and its source must not differ, or a job's rows would not be what its hash says.
"""

import inspect
import sys
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

from ..errors import InputError, about, quote
from .drafting import Draft, definition, draft_of, is_from_a_file, literal_of, name_of, operands
from .own_modules import is_installed
from .source_reading import OWN_MODULE, code_in_file, code_in_module, code_in_text
from .user_code import SourceFile, UserCode


def code_to_try(function: Callable[..., Any]) -> UserCode:
    """Return any callable for one use in this process. It equals no other, as what it uses may have changed."""
    code = getattr(inspect.unwrap(function.func if isinstance(function, partial) else function), "__code__", None)
    attributes, name = tuple(operands(code, "LOAD_ATTR", "LOAD_METHOD")) if code else (), name_of(function)
    return UserCode(name, uuid.uuid4().hex, attributes=attributes, live=function, draft=draft_of(function, name))


def code_of(function: Callable[..., Any], draft: Draft | None = None) -> UserCode:
    """Return a function with its source: as it is now, or as an earlier `draft` has it.

    One that is just as its file makes it is the same as `file.py:name`.
    """
    name, scope = name_of(function), getattr(inspect.unwrap(function), "__globals__", {})
    draft = draft or draft_of(function, name)
    with about(f"the function {quote(name)} can't be stored with a job"):
        if not (code := _of_its_file(function, name, scope, draft)):
            if draft.faults:
                remedy = "Put the function in a file that makes all that it needs, and name it as file.py:name."
                raise InputError(f"{draft.faults[0].rstrip('.')}. {remedy}")
            folder = Path(scope["__file__"]).resolve().parent if "__file__" in scope else Path.cwd()
            code = code_in_text(SourceFile(OWN_MODULE, f"{name}.py", draft.text), name, folder)
        _refuse_changed_modules(code)
    return replace(code, live=function)


def _of_its_file(function: Callable[..., Any], name: str, scope: dict[str, Any], draft: Draft) -> UserCode | None:
    inner = inspect.unwrap(function)
    if scope.get(name) is not function or scope["__name__"] == "__main__" or not is_from_a_file(inner):
        return None
    path = Path(scope["__file__"]).resolve()
    in_a_package = scope.get("__package__") or is_installed(path)
    code = code_in_module(scope["__name__"], name) if in_a_package else code_in_file(path, name)
    if code.installed:
        return code
    definition(inner)  # It refuses a file that has changed.
    return code if draft == draft_of(code.function, name) else None  # Else the program has changed one of its values.


def _refuse_changed_modules(code: UserCode) -> None:
    """Refuse a function whose modules, as this process has them, are not what their files would make."""
    fresh = code.imported_modules()
    for file in code.files[1:]:
        module = sys.modules.get(file.module)
        if not module or Path(vars(module).get("__file__") or "/").resolve() != Path(file.path).resolve():
            continue
        for name, made in vars(fresh[file.path]).items():
            if not name.startswith("__") and _differ(made, vars(module).get(name)):
                raise InputError(
                    f"{file.module}.{name} is not what {quote(file.path)} makes it, as one of them has changed since "
                    f"the import. Put what you mean in that file, and run importlib.reload({file.module})."
                )


def _differ(made: Any, held: Any) -> bool:
    if isinstance(made, FunctionType) and isinstance(held, FunctionType):
        made, held = inspect.unwrap(made), inspect.unwrap(held)
        return made.__code__ != held.__code__ or literal_of(made.__defaults__) != literal_of(held.__defaults__)
    if isinstance(made, type) and isinstance(held, type) and made is not held:
        return any(_differ(one, vars(held).get(name)) for name, one in vars(made).items() if name != "__module__")
    return made is not held and literal_of(made) != literal_of(held)
