"""A user's function as plain data, which can be stored and sent to a worker, and loaded there.

Only `UserCode.load` runs any of it. It runs the text that was hashed, never a module that Python has cached.
"""

import builtins
import inspect
import linecache
import sys
import traceback
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from importlib import import_module
from importlib.util import resolve_name
from pathlib import PurePath
from types import ModuleType
from typing import Any, NamedTuple

from ..errors import InputError, first_line, quote, suggest
from .own_modules import is_own


class SourceFile(NamedTuple):
    """One of the user's modules."""

    module: str
    """The name by which the others import it."""
    path: str
    text: str

    @property
    def package(self) -> str:
        """The package at which its relative imports start."""
        return self.module if PurePath(self.path).name == "__init__.py" else self.module.rpartition(".")[0]


@dataclass(frozen=True)
class UserCode:
    """A function and the source that it needs. Two are equal, and hash alike, if their name and `identity` are."""

    name: str
    identity: str
    """A hash of the source that the function depends on."""
    files: tuple[SourceFile, ...] = field(default=(), compare=False, repr=False)
    """Its own module, and then those of the user's that this imports. A try in a workbench has none."""
    attributes: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The attributes that its source reads of anything, which show what it wants. Of `at`, also as `at.name`."""
    installed: bool = field(default=False, compare=False)
    """Whether it is part of an installed package, which is imported in the usual way."""
    live: Any = field(default=None, compare=False, repr=False)
    """The function itself, if the caller passed that. It does not leave the caller's process."""
    draft: Any = field(default=None, compare=False, repr=False)
    """Of a try: the function as source, with the values that it used then."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self.name, self.identity, self.files, self.attributes, self.installed)

    def by_file_name(self) -> dict[str, str]:
        """Return the text of each of its files, by the path that it would have within one folder."""
        named = {}
        for file in self.files:
            name, is_a_package = PurePath(file.path).name, file.package == file.module
            folders = file.module.split(".") if is_a_package else file.module.split(".")[:-1]
            named["/".join([*folders, name])] = file.text
        return named

    def may_read(self, *attributes: str) -> bool:
        """Say whether it might read one of these attributes. It might, if some of its source is out of sight."""
        return self.installed or not self.files or any(name in self.attributes for name in attributes)

    @cached_property
    def function(self) -> Callable[..., Any]:
        """The function. Its file runs once in each process."""
        return self.live or self.load()

    def load(self) -> Callable[..., Any]:
        """Run the source afresh, and return the function."""
        own = self.files[0]
        try:
            module = import_module(own.module) if self.installed else _Importer(self.files).module(own.module)
        except (Exception, SystemExit) as error:
            raise InputError(f"importing {quote(PurePath(own.path).name)} {self.describe(error)}") from None
        if self.installed and inspect.getsource(module) != own.text:
            raise InputError(f"this machine has another version of {quote(own.module)}. Install the same on all.")
        if not callable(function := getattr(module, self.name, None)):
            names = [name for name, value in vars(module).items() if inspect.isfunction(value)]
            raise InputError(f"{quote(own.path)} has no function {quote(self.name)}. {suggest(self.name, names)}")
        return function

    def imported_modules(self) -> dict[str, ModuleType]:
        """Run the user's modules that its file imports, and return them by path."""
        importer = _Importer(self.files)
        try:
            return {file.path: importer.module(file.module) for file in self.files[1:]}
        except (Exception, SystemExit) as error:
            raise InputError(f"importing what {quote(self.name)} uses {self.describe(error)}") from None

    def check_call(self, positional: Sequence[str], keywords: Mapping[str, Any]) -> None:
        """Load the function, and refuse it unless it takes these arguments."""
        try:
            inspect.signature(self.function).bind(*positional, **keywords)
        except ValueError as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{quote(self.name)} is built in. Call it from a function of your own.") from None
        except TypeError as error:
            call = ", ".join([*positional, *(f"{name}=…" for name in keywords)])
            raise InputError(f"it is called as {self.name}({call}), which fails: {error}.") from None

    def describe(self, error: BaseException) -> str:
        """Return words for an exception of the user's code, with the last line of theirs that it passed."""
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        places = [self.place(*frame) for frame in frames if frame[0] in self._texts]
        said = f": {first_line(error)[:300].rstrip('.')}" if str(error) else ""
        return f"raised {type(error).__name__}{said}" + (f", at {places[-1]}." if places else ".")

    def place(self, path: str, line: int) -> str:
        """Return words for a line of the user's code, with its text."""
        lines = text.split("\n") if (text := self._texts.get(path)) else linecache.getlines(path)
        shown = f": {lines[line - 1].strip()[:120]}" if 0 < line <= len(lines) else ""
        return f"line {line} of {PurePath(path).name}{shown}"

    def returns_at(self, call: Callable[[], Any]) -> str:
        """Make a call of the function again, and return words for the line at which it returns."""
        last, before = list[Any](), sys.getprofile()

        def note(frame: Any, event: str, _: Any) -> None:
            if event == "return" and frame.f_code.co_filename in self._texts:
                last[:] = [frame.f_code.co_filename, frame.f_lineno]

        sys.setprofile(note)
        try:
            call()
        except Exception:  # A function that is not repeatable. The fault to tell is the first.
            last.clear()
        finally:
            sys.setprofile(before)
        return f", at {self.place(*last)}" if last else ""

    @property
    def _texts(self) -> dict[str, str]:
        """The user's files by path. The text of a live function's is left to `linecache`."""
        inner = inspect.unwrap(self.live.func if isinstance(self.live, partial) else self.live)
        code = getattr(inner, "__code__", None) or getattr(getattr(inner, "forward", None), "__code__", None)
        return ({code.co_filename: ""} if code else {}) | {file.path: file.text for file in self.files}


@cache
def _received(*fields: Any) -> UserCode:
    """Return one object for all copies. Every unit brings its own, and a replica runs the source only once."""
    return UserCode(*fields)


class _Importer:
    """Runs the user's modules from their texts, under names of their own, so that two versions never meet."""

    def __init__(self, files: Sequence[SourceFile]) -> None:
        self._files = {file.module: file for file in files}
        self._modules: dict[str, ModuleType] = {}
        self._libraries: set[str] = set()
        self._prefix = f"_jsvc_user_{uuid.uuid4().hex}_"

    def module(self, name: str) -> ModuleType:
        """Return one of the modules, after its packages. Each runs once."""
        package, _, last = name.rpartition(".")
        holder = self.module(package) if package and name not in self._modules else None
        if name not in self._modules:  # Its package may just have imported it.
            file, module = self._files[name], ModuleType(self._prefix + name)
            self._modules[name] = sys.modules[module.__name__] = module  # A dataclass looks for its module there.
            scope = vars(builtins) | {"__import__": partial(self._import, file)}
            vars(module).update(__file__=file.path, __builtins__=scope)
            exec(compile(file.text, file.path, "exec", dont_inherit=True), vars(module))
            if holder:
                setattr(holder, last, module)
        return self._modules[name]

    def _import(
        self, file: SourceFile, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        name = resolve_name("." * level + name, file.package)
        if name not in self._files:
            library = builtins.__import__(name, fromlist=fromlist)
            if name not in self._libraries and is_own(found := sys.modules[name]) and vars(found).get("__file__"):
                raise ImportError(
                    f"{name!r} is not installed, and was not on sys.path when the function was read, so a job could "
                    "neither store it nor see it change. Put it beside this file, or on PYTHONPATH"
                )
            self._libraries.add(name)
            return library
        module = self.module(name)
        for inner in (f"{name}.{part}" for part in fromlist or ()):
            if inner in self._files:
                self.module(inner)
        return module if fromlist else self.module(name.partition(".")[0])
