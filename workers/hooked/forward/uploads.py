"""The numbers that a step's plan sends to the device.

A plan is made on the host, and the device's work then depends only on its shape and on these numbers. So a graph that
was captured from one plan can carry out any other of the same shape.
"""

from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

Element = TypeVar("Element")

_SIZES = (8, 32, 64, 128, 192, 256, 384, 512, 768)
_FEWEST_PAGES, _FEWEST_WIPES = 64, 32


class Uploads:
    """Sends a plan's numbers for a step that is not captured: each list goes at once, and nothing is padded."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.shape: list[Hashable] = []
        """All that the device's work depends on, besides the numbers."""

    def integers(self, values: Any) -> Tensor:
        """Return these integers on the device."""
        return torch.from_numpy(np.array(values, np.int64)).to(self.device)

    def floats(self, values: Sequence[Sequence[float]]) -> Tensor:
        """Return these numbers on the device, in float64."""
        return self.integers(np.array(values, np.float64).view(np.int64)).view(torch.float64)

    def size(self, count: int) -> int:
        """Return the length to which a list of this many is padded."""
        return count

    def pages(self, count: int) -> int:
        """Return the number to which this many pages are padded."""
        return count

    def wipes(self, count: int) -> int:
        """Return the number to which this many pages to wipe are padded."""
        return count

    def mark(self) -> None:
        """Note that what has been uploaded so far holds for later steps too."""
        self._shape_kept = len(self.shape)

    def rewind(self) -> None:
        """Drop what came after the mark, to upload the next step's numbers in its place."""
        del self.shape[self._shape_kept :]

    def padded(self, values: Sequence[Element]) -> list[Element]:
        """Pad a list by repeating its last element. Whatever is done to that twice must give the same twice."""
        return [*values, *list(values[-1:]) * (self.size(len(values)) - len(values))]


class StagedUploads(Uploads):
    """Sends a captured step's numbers: lists are padded to a few sizes, and go in one copy into a fixed buffer."""

    def __init__(self, buffer: Tensor) -> None:
        super().__init__(buffer.device)
        self._buffer, self._arrays, self._filled = buffer, list[Any](), 0
        self._views: dict[Hashable, Tensor] = {}  # A plan that runs again mostly asks for the same ones.
        self.fits = True

    def integers(self, values: Any) -> Tensor:
        array = np.asarray(values, np.int64)
        self.fits &= self._filled + array.size <= len(self._buffer)
        if not self.fits:
            return super().integers(array)
        self.shape.append(array.shape)
        self._arrays.append(array.ravel())
        first, self._filled = self._filled, self._filled + array.size
        if (place := (first, array.shape)) not in self._views:
            self._views[place] = self._buffer[first : self._filled].view(array.shape)
        return self._views[place]

    def size(self, count: int) -> int:
        return next((size for size in _SIZES if size >= count), count + -count % 256)

    def pages(self, count: int) -> int:
        """Round up to one of four sizes to each doubling."""
        return count + -count % max(1 << count.bit_length() >> 3, _FEWEST_PAGES)

    def wipes(self, count: int) -> int:
        """Round up to a size, of which most steps need just the first."""
        return _FEWEST_WIPES if count <= _FEWEST_WIPES else self.size(count)

    def mark(self) -> None:
        super().mark()
        self._kept = len(self._arrays), self._filled, self.fits

    def rewind(self) -> None:
        super().rewind()
        arrays, self._filled, self.fits = self._kept
        del self._arrays[arrays:]

    def send(self) -> None:
        """Copy all lists to the device."""
        self._buffer[: self._filled].copy_(torch.from_numpy(np.concatenate(self._arrays)))
