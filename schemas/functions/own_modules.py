"""Tells a user's own modules, which are hashed and travel with a function, from libraries, which are installed."""

import site
import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import ModuleType


def is_installed(path: Path) -> bool:
    """Say whether a path is in Python's own library or in a folder of installed packages."""
    in_a_site = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_a_site or path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())


@cache
def _of_editable_installs() -> set[Path]:
    files = (file for folder in site.getsitepackages() for file in Path(folder).glob("*.pth"))
    return {(file.parent / line).resolve() for file in files for line in file.read_text(errors="replace").splitlines()}


def own_folders() -> list[Path]:
    """Return the folders of `sys.path` that no installer put there."""
    folders = dict.fromkeys(Path(entry).resolve() for entry in sys.path)
    return [
        path for path in folders if path.is_dir() and not is_installed(path) and path not in _of_editable_installs()
    ]


def is_own(module: ModuleType) -> bool:
    """Say whether a module that Python has imported is source from one of those folders."""
    path = Path(vars(module).get("__file__") or next(iter(vars(module).get("__path__") or ["/"])) + "/__init__.py")
    depth = module.__name__.count(".") + (path.name == "__init__.py")
    if path.suffix != ".py" or is_installed(path) or module.__name__.partition(".")[0] == "jsvc":
        return False
    return depth < len(path.parents) and path.parents[depth].resolve() in own_folders()
