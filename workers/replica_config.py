"""How the replicas of a stage are loaded, and whether one that is loaded already can serve it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..schemas.runtime.hardware import Placement
from ..schemas.runtime.trials import Setup, VllmSetup
from .engine import lens_bytes
from .rank import Rank


@dataclass(frozen=True)
class ReplicaConfig:
    """What all replicas of a stage have in common."""

    setup: Setup
    matrices: Mapping[int, Any] | None
    placement: Placement
    cores: float
    rank_class: type = Rank
    revision: str = ""
    """The commit or hash of the model's files, which a folder's name does not pin."""

    @property
    def ranks(self) -> int:
        """The number of actors in a replica. vLLM starts processes of its own, and a pipeline is one process."""
        return self.placement.devices if self.placement.parallel == "tensor" and self.setup.engine == "hooked" else 1

    @property
    def loading(self) -> "LoadSettings":
        """The settings that a loaded replica can't change."""
        setup, layout = self.setup, replace(self.placement, device_bytes=0)
        if isinstance(setup, VllmSetup):
            room = setup.length
        else:
            room = lens_bytes(setup, self.matrices) if layout.parallel == "pipeline" else 0
        return LoadSettings((setup.model, self.revision, setup.engine, layout, self.cores, self.rank_class), room)


@dataclass(frozen=True)
class LoadSettings:
    """What is settled when a replica loads its model. All else can change from one stage to the next."""

    identity: tuple[object, ...]
    room: int
    """vLLM's longest trial, or the bytes that a pipeline leaves for the lens."""

    def covers(self, other: "LoadSettings") -> bool:
        """Say whether a replica that was loaded in this way can stand in for one loaded in the other."""
        return self.identity == other.identity and self.room >= other.room
