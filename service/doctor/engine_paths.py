"""`jsvc doctor --run`: a tiny model through each path, that is, each way in which this machine can run a model."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from ...schemas.errors import RunError, first_line
from ...schemas.runtime.hardware import Node, Placement
from ...schemas.runtime.trials import EngineName, GenerateSetup, Unit, VllmSetup
from ...workers.devices.sizing import cores_each
from ..cluster.private import private_cluster
from ..cluster.timeouts import patience_seconds
from .finding import Finding
from .plain_reference import PlainReference
from .tiny_model import LONGEST_TRIAL, TinyModel, make_tiny_model, tiny_trials

# A path's time limit, in multiples of JSVC_PATIENCE. vLLM compiles the model as it starts.
_TIME_LIMITS = {"hooked": 2, "vllm": 5}


@dataclass(frozen=True)
class EnginePath:
    """One way to run a model: an engine, a kind of parallelism, and CUDA graphs or none."""

    name: str
    engine: EngineName = "hooked"
    parallel: Literal["single", "tensor", "pipeline"] = "single"
    graphs: bool = False

    @property
    def devices(self) -> int:
        """How many cards, or CPU ranks, the path takes."""
        return 1 if self.parallel == "single" else 2


PATHS = (
    EnginePath("eager"),
    EnginePath("graphs", graphs=True),
    EnginePath("pair", parallel="tensor"),
    EnginePath("pair, graphs", parallel="tensor", graphs=True),
    EnginePath("pipeline", parallel="pipeline"),
    EnginePath("vLLM", "vllm"),
    EnginePath("vLLM pair", "vllm", "tensor"),
)


def try_paths(say: Callable[[str], None]) -> list[Finding]:
    """Try each path in turn, on a private Ray. `say` is told of each as it begins."""
    seconds = patience_seconds()
    with ExitStack() as stack:
        try:
            stack.enter_context(private_cluster())
            from ...workers.nodes import Nodes  # It imports Ray, which the cluster must be the first to do.

            node = Nodes().present()[0]
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="jsvc-doctor", ignore_cleanup_errors=True))
            tiny = make_tiny_model(Path(folder), "bfloat16" if node.cards else "float32")
        except Exception as error:  # Whatever stops it here belongs in the bug report too.
            reason = f"Ray or the tiny model could not be set up: {type(error).__name__}: {first_line(error)}"
            return [Finding(path.name, "failed", reason) for path in PATHS]
        findings = []
        for path in PATHS:
            if reason := why_not_tried(path, node.cards):
                findings.append(Finding(path.name, "not tried", reason))
            else:
                say(f"Trying: {path.name}")
                findings.append(try_path(path, tiny, node, _TIME_LIMITS[path.engine] * seconds))
        return findings


def why_not_tried(path: EnginePath, cards: int) -> str:
    """Say what the path lacks here, if anything. Where there is a card, no job runs on the CPU, and so no path does."""
    if path.engine == "vllm" and not find_spec("vllm"):
        return "vLLM is not installed"
    on_cards = cards or path.graphs or (path.engine == "vllm" and path.devices > 1)
    if on_cards and cards < path.devices:
        return "it needs a card" if path.devices == 1 else "it needs two cards"
    return ""


def try_path(path: EnginePath, tiny: TinyModel, node: Node, seconds: float, rank_class: type | None = None) -> Finding:
    """Run the trials on a replica of the path's kind, and compare its outputs with the plain model's."""
    from ...workers.replica_config import ReplicaConfig
    from .replica_run import EagerRank, InspectedRank, run_unit

    hooked, placement = path.engine == "hooked", Placement(path.parallel, path.devices, bool(node.cards), 0)
    setup = GenerateSetup(tiny.source) if hooked else VllmSetup(tiny.source, LONGEST_TRIAL)
    cores = min(cores_each(placement, [node], None), 4)  # More threads would only wait for each other.
    rank_class = rank_class or (InspectedRank if path.graphs else EagerRank)
    config = ReplicaConfig(setup, tiny.matrices if hooked else None, placement, cores, rank_class)
    trials = tiny_trials(edited=hooked)
    try:
        run = run_unit(config, Unit("doctor", trials), seconds)
        difference = PlainReference(tiny).compare(trials, run.outputs)
    except RunError as error:
        return Finding(path.name, "failed", str(error))
    except Exception as error:  # Such as a Ray that has ended. The other paths' results must still be printed.
        return Finding(path.name, "failed", f"{type(error).__name__}: {first_line(error)}")

    kernels = run.states[0].report.kernels
    facts = [
        f"largest difference {difference:.2g} in {tiny.source.dtype}, {'clean and edited' if hooked else 'clean'}",
        run.hardware,
        f"{run.replays} graph replays" if run.replays else "",
        f"kernels ({kernels})" if kernels else "",
    ]
    fallback = run.fallback(path.engine, path.graphs)
    return Finding(path.name, "fell back" if fallback else "ok", "; ".join(filter(None, [fallback, *facts])))
