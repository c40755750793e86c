"""The `jsvc` commands and the Python API: `from jsvc.service import submit, connect`.

Names load on first use, so that `jsvc --help` and `jsvc query` never wait for torch or Ray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..schemas import old_names as old_names

if TYPE_CHECKING:
    from .api import *  # noqa: F403
    from .driver.in_process_runner import InProcessRunner as InProcessRunner
    from .reader import Reader as Reader
    from .workbench.workbench import Workbench as Workbench

_CLASSES = {"Reader": ".reader", "InProcessRunner": ".driver.in_process_runner", "Workbench": ".workbench.workbench"}
_API = (
    *("InputError", "JobRecord", "RunError", "connect", "delete", "dry_run", "list_jobs", "logs", "query", "read"),
    *("pilot", "register", "regrade", "report", "status", "stop", "submit", "validate"),
    *("Calibration", "calibrate", "export_probe", "load_activations"),
)
__all__ = [*_API, *_CLASSES]


def __getattr__(name: str) -> Any:
    # `from . import terminal` asks here first, and must not wait for the API.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_CLASSES.get(name, ".api"), __name__), name)
