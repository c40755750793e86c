"""The machines that there are, what a model needs of them, and how a replica is laid out on one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Node:
    """One machine of a cluster, with its cores, its main memory in bytes, and its cards."""

    id: str
    name: str
    cores: int
    memory: int
    cards: int = 0
    card_memory: int = 0
    """The memory of its smallest card, in bytes."""
    remote: bool = False
    """Whether it is another machine than this process's, and so has its own disk."""


@dataclass(frozen=True)
class Footprint:
    """The memory that one replica is estimated to need, in bytes."""

    weights: int
    head: int
    """The unembedding, which every rank of a hooked replica holds whole besides its share of the weights."""
    lens: int
    cache: int
    """The cache of a small batch of the job's trials, or a fit's activations."""
    heads: tuple[int, ...]
    """The counts of heads and experts, which ranks must divide. Empty if the model can't be sharded."""
    least_cache: int = 0
    """The cache of one run at the greatest length that a trial may reach."""
    unsharded: int = 0
    """The part of `weights`, within the blocks, that every tensor-parallel rank holds whole."""
    unsharded_cache: bool = False
    """Whether every tensor-parallel rank holds the whole cache."""


@dataclass(frozen=True)
class Placement:
    """How one replica is split among devices, and of which kind they are."""

    parallel: Literal["single", "tensor", "pipeline"]
    devices: int
    gpu: bool
    device_bytes: int
    """The memory that the fullest device must hold."""

    def describe(self) -> str:
        """Return it in a few words, such as `2 cards (tensor parallel)`."""
        noun = "card" if self.gpu else "CPU rank" if self.parallel == "tensor" else "CPU stage"
        if self.devices == 1:
            return "one card" if self.gpu else "the CPU"
        return f"{self.devices} {noun}s ({self.parallel} parallel)"


@dataclass(frozen=True)
class Site:
    """What one process of a replica is told at start: the placement, its rank and cores, and how to find the others."""

    placement: Placement
    cores: float = 1
    rank: int = 0
    ranks: int = 1
    meeting_place: str = ""
    """A file on the node, through which the ranks find each other."""
    halvings: int = 0
    """How often replicas of several ranks have had to start again with half the batch."""
    graphs: bool = True
    """Whether decode steps may be captured as CUDA graphs. `jsvc doctor --run` tries them apart from eager steps."""

    @property
    def device(self) -> str:
        """The torch device of this rank."""
        return f"cuda:{self.rank}" if self.placement.gpu else "cpu"


LINK_ADVICE = (
    "Peer copies between cards can corrupt or hang under an IOMMU or PCIe ACS: turn those off, or set "
    "NCCL_P2P_DISABLE=1 on the node and use `parallel: tensor`, or give each replica one card."
)

CARD_LABEL = "jsvc/card-gib"
"""The Ray label by which a node may state its cards' memory."""


def peer_copies_are_off(environment: Mapping[str, str]) -> bool:
    """Return whether the user has told NCCL to send data between cards through main memory."""
    return environment.get("NCCL_P2P_DISABLE", "0") not in ("", "0")
