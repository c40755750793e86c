"""The runner on Ray: it runs stages on an elastic pool of replicas, which one stage leaves loaded for the next.

Where the spec leaves the choice open, a fast path that does not start gives way to a slower one: tensor parallelism to
a pipeline, and then vLLM to the hooked engine. `private_cluster` must be the first to import Ray, so the modules that
use Ray are imported only once it has been entered.
"""

from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from typing import Any

from ...jobs.model_run import ModelRun, Stage
from ...schemas.errors import InputError, RunError
from ...schemas.runtime.hardware import Node, Placement
from ...workers.devices.sizing import cores_each, place
from ...workers.replica_config import ReplicaConfig
from ..cluster.private import private_cluster
from .preflight import machines
from .ray_pool.feeder import Feeder
from .runner import RunnerEvent, RunnerEvents, fall_back_from_vllm, fallback_event, loading_event


class RayRunner:
    """A `Runner` on the Ray that this process has joined, or else on a private one that its first stage starts."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._known_nodes: set[str] | None = None  # None while it is not on a cluster.
        self._failures: list[tuple[type, Any, InputError | RunError]] = []  # With the `LoadSettings` that failed.

    def nodes(self) -> list[Node]:
        return machines()

    def close(self) -> None:
        self._known_nodes, self._failures = None, []
        self._stack.close()

    def run(self, model_run: ModelRun[Any], stage: Stage) -> RunnerEvents:
        self._join_cluster()
        model, engine, nodes = model_run.checkpoint.spec, stage.setup.engine, self._nodes.possible()
        footprint = model_run.footprint(engine)
        placement = place(model, engine, footprint, nodes)
        failure = yield from self._attempt(model_run, stage, placement)

        if failure and placement.parallel == "tensor" and model.parallel == "auto":
            pipeline = None
            with suppress(InputError):  # If none fits, the failure is what the user must hear of.
                pipeline = place(model.model_copy(update={"parallel": "pipeline"}), engine, footprint, nodes)
            if pipeline:
                what = "Tensor parallelism did not start" + (" in vLLM" if engine == "vllm" else "")
                yield fallback_event(f"{what}, so {model_run.label} falls back to a pipeline", failure)
                failure = yield from self._attempt(model_run, stage, pipeline)
        if failure:
            yield fall_back_from_vllm(model_run, stage, failure)

    def _join_cluster(self) -> None:
        """Start the cluster if need be, and measure its nodes. That takes seconds, so only when one is new."""
        if self._known_nodes is None:
            self._stack.enter_context(private_cluster())
            from .ray_pool.idle_replicas import IdleReplicas

            self._idle = self._stack.enter_context(closing(IdleReplicas()))
        elif all(node.id in self._known_nodes for node in self._nodes.present()):
            return
        from ...workers.nodes import Nodes

        self._nodes: Nodes = Nodes()
        self._known_nodes = {node.id for node in self._nodes.present()}

    def _attempt(
        self, model_run: ModelRun[Any], stage: Stage, placement: Placement
    ) -> Generator[RunnerEvent, None, InputError | RunError | None]:
        """Run the stage with this placement, or return why no replica loads in that way, now or earlier."""
        from .ray_pool.pool import Pool

        cores = cores_each(placement, self._nodes.possible(), model_run.spec.replicas)
        config = ReplicaConfig(
            stage.setup, stage.matrices, placement, cores, revision=model_run.checkpoint.weights_identity
        )
        for kind, loading, failure in self._failures:  # Each kind of stage has checks of its own.
            if kind is type(stage.setup) and config.loading.covers(loading):
                return failure
        yield loading_event(model_run, stage, placement, self._idle.holds(config.loading))
        feeder = Feeder()
        pool = Pool(config, self._nodes, stage.units, model_run.spec.replicas, feeder.say, self._idle)
        try:
            yield from feeder.run(pool.run())
        except (InputError, RunError) as error:
            if not pool.could_not_load:
                raise
            self._failures.append((type(stage.setup), config.loading, error.with_traceback(None)))
            return error
        return None
