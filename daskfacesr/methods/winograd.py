"""Zero-padded 3x3 convolutions as matrix products, with a quarter of the multiplications.

Winograd's minimal filtering (as in Lavin and Gray): a tile is moved to a polynomial basis where
convolution is one channel-mixing product per point, and is then moved back.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from daskfacesr.imaging.types import Array, Size

_POINTS = (1, 0, -1, 2, -2, 0.5, -0.5)


class _Axis(NamedTuple):
    tile: int
    tiles: int
    to_points: Array
    kernel_to_points: Array
    from_points: Array


@cache
def _axis(length: int) -> _Axis:
    """The tile length that covers this axis with the fewest points."""
    tile = min(range(2, len(_POINTS)), key=lambda tile: (tile + 2) * -(-length // tile))

    def powers(count: int) -> Array:
        finite = np.vander(np.array(_POINTS[: tile + 1], float), count, increasing=True)
        return np.vstack([finite, np.eye(count)[-1]])  # the last point is at infinity

    to_points = np.linalg.inv(powers(tile + 2)).T.round(12).astype(np.float32, order="C")
    from_points = powers(tile).T.astype(np.float32, order="C")
    return _Axis(tile, -(-length // tile), to_points, powers(3), from_points)


def prepare(kernel: Array, size: Size) -> Array:
    """(out, in, 3, 3) weights as one (in, out) matrix per point."""
    down, across = (_axis(side).kernel_to_points for side in size)
    points = np.tensordot(np.kron(down, across), kernel.reshape(*kernel.shape[:2], 9).T, 1)
    return points.astype(np.float32, order="C")


class Tiles:
    """Feature maps as (row in tile, column in tile, tile row, tile column, face, channel).

    With the position inside the tile first, each change of basis is one wide product.
    """

    def __init__(self, size: Size, faces: int, channels: int) -> None:
        self.size, (self.down, self.across) = size, map(_axis, size)
        down, across = self.down, self.across
        shape = down.tile + 2, across.tile + 2, down.tiles, across.tiles, faces, channels
        self.padded = np.zeros(shape, np.float32)
        self.values = self.padded[1:-1, 1:-1]
        self._scratch = np.empty((2, self.padded.size), np.float32)

    def put(self, maps: Array) -> None:
        """From (row, column, face, channel)."""
        rows, columns, tile_rows, tile_columns, *rest = self.values.shape
        whole = np.zeros((tile_rows * rows, tile_columns * columns, *rest), np.float32)
        whole[: self.size.height, : self.size.width] = maps
        tiled = whole.reshape(tile_rows, rows, tile_columns, columns, *rest)
        self.values[:] = tiled.transpose(1, 3, 0, 2, 4, 5)

    def get(self) -> Array:
        rows, columns, tile_rows, tile_columns, *rest = self.values.shape
        whole = self.values.transpose(2, 0, 3, 1, 4, 5)
        whole = whole.reshape(tile_rows * rows, tile_columns * columns, *rest)
        return whole[: self.size.height, : self.size.width]

    def mean(self) -> Array:
        """Over the face, as (face, channel)."""
        self._clear_overhang()
        rows, columns = self.values.shape[:2]
        # Summing whole tile positions first keeps the inner loops long.
        sums = self.values.reshape(rows, columns, -1).sum(axis=(0, 1))
        return sums.reshape(-1, *self.values.shape[4:]).sum(axis=0) / self.size.pixels

    def scale(self, gains: Array) -> None:
        """By (face, channel)."""
        self.values *= np.broadcast_to(gains, self.values.shape[2:]).copy()

    def convolve(self, weights: Array, bias: Array, out: "Tiles") -> None:
        """`out` may be these same tiles."""
        self._fill_borders()
        rows, columns = self.padded.shape[:2]
        first, second = self._scratch
        np.matmul(self.down.to_points, self.padded.reshape(rows, -1), out=first.reshape(rows, -1))
        points = second.reshape(rows, columns, -1)
        np.matmul(self.across.to_points, first.reshape(rows, columns, -1), out=points)

        first, second = out._scratch
        mixed = first.reshape(rows * columns, -1, len(bias))
        np.matmul(points.reshape(rows * columns, -1, weights.shape[1]), weights, out=mixed)
        mixed[0] += bias  # what is at the point (1, 1) reaches every pixel of its tile unscaled
        half = second.reshape(rows, -1)[:-2]
        np.matmul(self.down.from_points, first.reshape(rows, -1), out=half)
        pixels = out.padded.reshape(rows, columns, -1)[1:-1, 1:-1]
        np.matmul(self.across.from_points, half.reshape(rows - 2, columns, -1), out=pixels)

    def _clear_overhang(self) -> None:
        down, across = self.down, self.across
        self.values[self.size.height - (down.tiles - 1) * down.tile :, :, -1] = 0
        self.values[:, self.size.width - (across.tiles - 1) * across.tile :, :, -1] = 0

    def _fill_borders(self) -> None:
        """Give each tile its neighbours' edge pixels, and zeros beyond the face."""
        self._clear_overhang()
        padded = self.padded
        padded[0, 1:-1, 1:] = padded[-2, 1:-1, :-1]
        padded[-1, 1:-1, :-1] = padded[1, 1:-1, 1:]
        padded[:, 0, :, 1:] = padded[:, -2, :, :-1]
        padded[:, -1, :, :-1] = padded[:, 1, :, 1:]
