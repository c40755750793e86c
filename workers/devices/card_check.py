"""What `jsvc doctor` asks of the cards. It runs each check in a process of its own, as CUDA may crash or hang."""

import torch

from ...schemas.errors import RunError, first_line
from ...schemas.runtime.hardware import Placement, Site
from . import ranks
from .links import between_cards, check_copies, check_links

_SIZE = 256


def check_arithmetic(device: str) -> None:
    """Allocate on the device and multiply there. Counting cards proves nothing: it asks NVML, and never starts CUDA."""
    generator = torch.Generator().manual_seed(0)
    # Every sum of these is a whole number that bfloat16 holds exactly, in whatever order a kernel adds.
    left, right = torch.randint(-1, 2, (2, _SIZE, _SIZE), generator=generator)
    for dtype in (torch.float32, torch.bfloat16):
        try:
            found = (left.to(device).to(dtype) @ right.to(device).to(dtype)).cpu()
        except (RuntimeError, AssertionError) as error:  # A build without CUDA asserts.
            raise RunError(f"{dtype} can't be computed: {first_line(error)}") from None
        if not torch.equal(found.double(), (left @ right).double()):
            raise RunError(f"a product of matrices in {dtype} came out wrong.")


def check_direct_copies(cards: int) -> None:
    """Copy between every two cards as a pipeline does, by torch's own peer copies."""
    check_copies(between_cards, range(cards))


def check_rank_copies(rank: int, count: int, meeting_place: str, gpu: bool = True) -> None:
    """Join the other ranks and exchange data with them, as a tensor-parallel replica does when it starts."""
    site = Site(Placement("tensor", count, gpu, 0), rank=rank, ranks=count, meeting_place=meeting_place)
    ranks.join(site)
    check_links(site)
    torch.distributed.destroy_process_group()
