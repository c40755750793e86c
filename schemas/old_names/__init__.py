"""Keeps programs written for an earlier release working, by leading each old name in `old_to_new.py` to its new place.

Importing any part of jsvc installs the finder below. No other code knows an old name.
"""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from .old_to_new import OLD_TO_NEW

_ROOT = __name__.removesuffix("schemas.old_names")


def _new_path(module: str, name: str) -> str | None:
    """Return `module:name` of what an old module had under this name, if the table leads anywhere."""
    if (path := f"{module}:{name}") in OLD_TO_NEW:
        return OLD_TO_NEW[path]
    return f"{OLD_TO_NEW[module]}:{name}" if module in OLD_TO_NEW and not name.startswith("__") else None


def _place(path: str) -> tuple[ModuleType, str]:
    module, name = path.split(":")
    return import_module(_ROOT + module), name


class _ForwardingModule(ModuleType):
    """A module that also has the names that it had in an earlier release. Setting one sets it at its new place."""

    def __getattr__(self, name: str) -> Any:
        module = self.__name__.removeprefix(_ROOT)
        if name == "__all__":
            home = import_module(_ROOT + OLD_TO_NEW[module]) if module in OLD_TO_NEW else self
            moved = [path.split(":")[1] for path in OLD_TO_NEW if path.startswith(f"{module}:")]
            return [name for name in (*vars(home), *moved) if name.isidentifier() and not name.startswith("_")]
        if not (path := _new_path(module, name)):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        _restore_keywords(module, name)
        return getattr(*_place(path))

    def __setattr__(self, name: str, value: Any) -> None:
        if path := _new_path(self.__name__.removeprefix(_ROOT), name):
            _REPLACED.setdefault(path, []).append(getattr(*_place(path), None))
            setattr(*_place(path), value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        """Undo the last setting, since that is how pytest and `unittest.mock` end a patch of a name that is lent."""
        if (path := _new_path(self.__name__.removeprefix(_ROOT), name)) and _REPLACED.get(path):
            setattr(*_place(path), _REPLACED[path].pop())
        else:
            super().__delattr__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return import_module, (self.__name__,)


class _OldMember:
    """A class's old attribute. It stands for another attribute, or for a retired method at `module:name`."""

    def __init__(self, new: str) -> None:
        self._new = new

    def __get__(self, instance: Any, owner: type) -> Any:
        if ":" in self._new:
            return getattr(*_place(self._new)).__get__(instance, owner)
        return getattr(owner if instance is None else instance, self._new)

    def __set__(self, instance: Any, value: Any) -> None:
        setattr(instance, self._new, value)


def _taking(old: str, new: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function, with `old` as another keyword for its parameter `new`."""

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if old in keywords:
            keywords[new] = keywords.pop(old)
        return function(*arguments, **keywords)

    signature = inspect.signature(function)
    parameters = [p.replace(name=old) if p.name == new else p for p in signature.parameters.values()]
    call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return call


def _restore_keywords(module: str, outer: str) -> None:
    """Give an old module's function, or the methods of its class, their old keywords."""
    for method, old, new in _KEYWORDS.get(module, {}).pop(outer, ()):
        holder, name = _place(_new_path(module, outer) or f"{module}:{outer}")
        if method:
            holder, name = getattr(holder, name), OLD_TO_NEW.get(f"{module}:{outer}.{method}", method)
        function = inspect.getattr_static(holder, name)
        if isinstance(function, classmethod | staticmethod):
            setattr(holder, name, type(function)(_taking(old, new, function.__func__)))
        else:
            setattr(holder, name, _taking(old, new, function))


class _LoaderOfGone(Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _ForwardingModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


class _LoaderOfLiving(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return _ForwardingModule(spec.name) if spec.name.removeprefix(_ROOT) in _FORWARDING else None

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        name = self.name.removeprefix(_ROOT)
        for owner, old, new in _MEMBERS.get(name, ()):
            setattr(getattr(module, owner), old, _OldMember(new))
        for outer in _KEYWORDS.get(name, {}).keys() & vars(module).keys():
            _restore_keywords(name, outer)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        module = name.removeprefix(_ROOT) if name.startswith(_ROOT) else ""
        if module in OLD_TO_NEW:
            return ModuleSpec(name, _LoaderOfGone())
        if module in _TOUCHED and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _LoaderOfLiving(name, spec.origin)
            return spec
        return None


_REPLACED: dict[str, list[Any]] = {}
_FORWARDING: set[str] = set()
_MEMBERS: dict[str, list[tuple[str, str, str]]] = {}
"""By the module that defines the class now: the class, the old attribute and the new."""
_KEYWORDS: dict[str, dict[str, list[tuple[str, str, str]]]] = {}
"""By old module and name, until a program asks for that name: any method, the old keyword and the new."""
for _old, _new in OLD_TO_NEW.items():
    _module, _, _name = _old.partition(":")
    if "(" in _name:
        _function, _keyword = _name.removesuffix(")").split("(")
        _outer, _, _method = _function.partition(".")
        _KEYWORDS.setdefault(_module, {}).setdefault(_outer, []).append((_method, _keyword, _new))
    elif "." in _name:
        _class, _member = _name.split(".")
        _module, _class = (_new_path(_module, _class) or f"{_module}:{_class}").split(":")
        _MEMBERS.setdefault(_module, []).append((_class, _member, _new))
    else:
        _FORWARDING.add(_module)
_TOUCHED = {*_FORWARDING, *_MEMBERS, *_KEYWORDS}
sys.meta_path.insert(0, _Finder)
