"""Overlapping square patches, named by their position in the face."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from daskfacesr.imaging.types import Array, Size

PATCH, STRIDE = 3, 2
Window = tuple[slice, slice]


def patch_starts(length: int) -> list[int]:
    """Every STRIDE pixels, and one flush with the end."""
    return [*range(0, length - PATCH, STRIDE), length - PATCH]


def rows_of(faces: Array, window: Window) -> Array:
    """The same window of every face, one row each."""
    return faces[:, window[0], window[1]].reshape(len(faces), -1)


def enlarged(window: Window, scale: int) -> Window:
    rows, columns = (slice(side.start * scale, side.stop * scale) for side in window)
    return rows, columns


@dataclass(frozen=True)
class PatchGrid:
    small: Size
    scale: int
    hann: bool = False

    def __iter__(self) -> Iterator[Window]:
        for top, left in product(*map(patch_starts, self.small)):
            yield slice(top, top + PATCH), slice(left, left + PATCH)

    def shares(self) -> Iterator[tuple[Window, Array]]:
        """Each patch with its weight in every large pixel it covers; overlaps sum to one."""
        side = PATCH * self.scale
        taper = np.hanning(side + 2)[1:-1] if self.hann else np.ones(side)
        weight = np.outer(taper, taper)
        total = np.zeros(self.small.enlarged(self.scale))
        for window in self:
            total[enlarged(window, self.scale)] += weight
        for window in self:
            yield window, (weight / total[enlarged(window, self.scale)]).astype(np.float32)
