"""Decode steps as CUDA graphs: one for each shape of plan, which then costs no Python and one launch.

A shape runs eagerly the first time, which also warms its kernels up, and is captured the second. A replay skips Python,
so edits are counted on the device, and the engine checks that count at each trial's end.

Under tensor parallelism each rank captures its own graph, collectives included. A capture only records them, so a rank
that fails holds no other up, and they agree on the outcome before any replays.
"""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from ...devices import ranks
from ..forward.uploads import StagedUploads

Compute = Callable[[], list[Tensor]]
Capture = Callable[[Compute], Compute]
"""Records the device's work without its effects, and returns a function that does that work, into the same tensors."""

_BUFFER, _MOST_GRAPHS = 1 << 20, 64


class CaptureFailed(RuntimeError):
    """A step could not be captured as a graph, and was not done."""


class CudaCapture:
    """The `Capture` that makes real CUDA graphs."""

    def __init__(self) -> None:
        self._pool: Any = torch.cuda.graph_pool_handle()  # One step runs at a time, so all graphs share their memory.

    def __call__(self, compute: Compute) -> Compute:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        try:
            # NCCL's watchdog queries events from a thread of its own, which the default mode would take for a fault.
            with torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"):
                outputs = compute()
        finally:
            torch.cuda.set_stream(stream)  # A capture that fails leaves its own stream current.

        def replay() -> list[Tensor]:
            graph.replay()
            return outputs

        return replay


class Graphs:
    """An engine's captured steps, by the shape of their plans."""

    def __init__(self, device: torch.device, new_capture: Callable[[], Capture] = CudaCapture) -> None:
        self._buffer, self._new_capture = torch.zeros(_BUFFER, dtype=torch.long, device=device), new_capture
        self.replays = 0
        self.paused = False
        """Whether steps run eagerly, though padded as for a graph."""
        self.forget()

    def forget(self) -> None:
        """Drop all graphs. They hold the addresses of the cache, so they must go when those change."""
        self._capture = self._new_capture()
        self._graphs: dict[Hashable, Compute] = {}
        self._seen: set[Hashable] = set()

    def uploads(self) -> StagedUploads:
        """Return the uploads for a new plan, in the buffer that all graphs read."""
        return StagedUploads(self._buffer)

    def run(self, uploads: StagedUploads, compute: Compute) -> list[Tensor]:
        """Do a step eagerly, or capture it, or replay it. Its results hold until the next step."""
        uploads.send()
        shape = tuple(uploads.shape)
        if self.paused or not uploads.fits or shape not in self._seen:
            if len(self._graphs) >= _MOST_GRAPHS or len(self._seen) >= 16 * _MOST_GRAPHS:
                self.forget()
            self._seen.add(shape)
            return compute()
        if shape not in self._graphs:
            failure = None
            try:
                self._graphs[shape] = self._capture(compute)
            except RuntimeError as error:
                failure = error
            if not ranks.minimum(failure is None)[0]:
                raise CaptureFailed(str(failure or "another rank could not capture a step")) from failure
        self.replays += 1
        return self._graphs[shape]()
