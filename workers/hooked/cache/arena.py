"""The device memory behind a cache: one tensor for each layer's keys, values or state, divided into equal places."""

from collections.abc import Hashable

import torch
from torch import Tensor

from ...devices.memory import zeros


class Arena:
    """Tensors whose first axis counts places: pages of keys and values, or slots of recurrent state.

    Copies and wipes are queued until `flush`, so that they cost a few kernels a tensor however many there are.
    """

    def __init__(self) -> None:
        self.tensors: dict[Hashable, Tensor] = {}
        self.capacity = 0
        self.place_bytes = 0
        """The size of one place, in all the tensors."""
        self._queued: dict[int, tuple[Arena, int] | None] = {}  # Where each place's content lies now. None: zeros.
        self._readers: set[Arena] = set()

    def add(self, key: Hashable, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> None:
        """Allocate one more tensor, whose places have this shape."""
        self.tensors[key] = zeros(torch.Size([self.capacity, *shape]), dtype, device)
        self.place_bytes += torch.Size(shape).numel() * dtype.itemsize

    def wipe(self, place: int) -> None:
        """Queue zeros for a place.

        What an earlier run left must go even where it is masked: a NaN survives a weight of zero.
        """
        self._queued[place] = None

    def copy(self, source: "Arena", old: int, new: int) -> None:
        """Queue a copy of a place of `source`, which has at least this arena's tensors."""
        self._queued[new] = origin = source._queued.get(old, (source, old))
        if origin and origin[0] is not self:
            origin[0]._readers.add(self)

    def flush(self) -> None:
        """Make the queued copies and wipes."""
        while self._readers:  # They must take what they were promised before it is overwritten.
            self._readers.pop().flush()
        queued, self._queued = self._queued, {}
        if not queued or not self.tensors:
            return
        moves: dict[Arena | None, list[tuple[int, int]]] = {self: []}  # Its own places are read before any is written.
        for new, origin in queued.items():
            source, old = origin or (None, new)
            moves.setdefault(source, []).append((old, new))
        devices = {tensor.device for tensor in self.tensors.values()}
        for source, pairs in moves.items():
            if not pairs:
                continue
            columns = list(zip(*pairs, strict=True))
            places = {device: torch.tensor(columns, device=device).unbind() for device in devices}
            for key, tensor in self.tensors.items():
                olds, news = places[tensor.device]
                if source:
                    tensor.index_copy_(0, news, source.tensors[key].index_select(0, olds))
                else:
                    tensor.index_fill_(0, news, 0)

    def resize(self, capacity: int, used: int) -> None:
        """Change the capacity, and keep the first `used` places.

        It moves one tensor at a time, so that memory never holds the cache twice.
        """
        self.flush()
        self.capacity = capacity
        for key, old in self.tensors.items():
            self.tensors[key] = zeros(torch.Size([capacity, *old.shape[1:]]), old.dtype, old.device)
            self.tensors[key][:used] = old[:used]
