"""Which engine runs each cell. Cells are named `format.condition` here."""

from collections.abc import Collection, Mapping
from importlib.util import find_spec

from ...schemas.errors import InputError, quote
from ...schemas.runtime.trials import EngineName
from ...schemas.spec.kinds.experiment_spec import ExperimentSpec
from ..model_run import changed


def route(
    spec: ExperimentSpec, confirmatory: Mapping[str, Collection[str]], stored: Mapping[str, EngineName], gpu: bool
) -> dict[str, EngineName]:
    """Return the engine of each cell, and refuse a change of engine for a cell that has rows.

    `confirmatory` has the cells of each such contrast, and `stored` the engine of each cell that has rows.
    """
    wanted = spec.engine == "vllm" or (spec.engine == "auto" and gpu and find_spec("vllm") is not None)
    wanted &= spec.table == "generations"
    engines: dict[str, EngineName] = {
        f"{form}.{name}": "vllm" if wanted and not spec.conditions[name].edit else "hooked"
        for form, name in spec.cells.values()
    }
    if spec.engine == "auto":
        engines |= stored
    for _ in confirmatory:  # One contrast's cells can pull along those of the next.
        for cells in confirmatory.values():
            kept = {stored[cell] for cell in cells if cell in stored}
            clean = not any(spec.conditions[cell.partition(".")[2]].edit for cell in cells)
            if len({engines[cell] for cell in cells}) > 1:
                engines |= dict.fromkeys(cells, "vllm" if clean and kept == {"vllm"} else "hooked")
    for cell, engine in stored.items():
        if engines.setdefault(cell, engine) != engine:
            names = [name for name, cells in confirmatory.items() if cell in cells and spec.engine != "hooked"]
            cause = f"the confirmatory contrast {quote(names[0])}" if names else f"engine: {spec.engine}"
            raise changed(spec.name, f"{cause} would change the engine of {quote(cell)} from {quote(engine)}")
    return engines


def require_vllm() -> None:
    """Refuse to go on if vLLM is not installed."""
    if not find_spec("vllm"):
        raise InputError(
            "this job's clean cells run on vLLM, which is not installed. "
            "In jsvc's checkout, on every node, run `.venv/bin/pip install '.[vllm]'` (the extra jsvc[vllm]); "
            "or start a job with `engine: hooked`."
        )
