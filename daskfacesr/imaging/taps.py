"""Filters along one axis, kept as their few taps: a long axis's matrix would be huge."""

from typing import NamedTuple

import numpy as np

from daskfacesr.imaging.batches import split_rows
from daskfacesr.imaging.types import Array

Bands = list[tuple[slice, slice, Array]]
"""A matrix without its zeros: output span, input span, and the float32 block between them."""


class Taps(NamedTuple):
    at: Array
    """(outputs, taps): the input pixels. Those beyond an edge fall on the edge pixel."""
    weights: Array
    length: int
    """Of the input."""

    @classmethod
    def of(cls, matrix: Array) -> "Taps":
        used, length = matrix != 0, matrix.shape[1]
        first, last = used.argmax(axis=1), length - used[:, ::-1].argmax(axis=1)
        width = (last - first).max()
        at = np.minimum(first, length - width)[:, None] + np.arange(width)
        return cls(at, np.take_along_axis(matrix, at, axis=1), length)

    def matrix(self) -> Array:
        """One row per output sample."""
        return self._spread(self.at.clip(0, self.length - 1), self.length)

    def bands(self, height: int) -> Bands:
        """`matrix()` in blocks of `height` rows."""
        at, used = self.at.clip(0, self.length - 1), self.weights != 0
        starts = np.arange(0, len(at), height)
        lows = np.minimum.reduceat(np.where(used, at, self.length - 1).min(axis=1), starts)
        highs = np.maximum.reduceat(np.where(used, at, 0).max(axis=1), starts) + 1
        within = np.where(used, at - lows.repeat(height)[: len(at), None], 0)
        blocks = self._spread(within, within.max() + 1).astype(np.float32)
        return [
            (to, slice(low, high), blocks[to, : max(0, high - low)])
            for to, low, high in zip(
                split_rows(len(at), height), lows.tolist(), highs.tolist(), strict=True
            )
        ]

    def _spread(self, at: Array, width: int) -> Array:
        matrix = np.zeros((len(at), width))
        np.add.at(matrix, (np.arange(len(at))[:, None], at), self.weights)
        return matrix


def keys_taps(positions: Array, length: int, widen: float = 1.0) -> Taps:
    """Keys' cubic (a = -0.5) sampled at `positions`, where pixel i is centred on i."""
    reach = int(np.ceil(2 * widen))
    at = np.floor(positions).astype(int)[:, None] + np.arange(-reach, reach + 2)
    x = np.abs(at - positions[:, None]) / widen
    inner = (1.5 * x - 2.5) * x * x + 1
    outer = ((-0.5 * x + 2.5) * x - 4) * x + 2
    weights = np.where(x < 1, inner, np.where(x < 2, outer, 0))
    return Taps(at, weights / weights.sum(axis=1, keepdims=True), length)


def bicubic_taps(source: int, target: int, window: float | None = None) -> Taps:
    """Resample the central `window` pixels (all by default), antialiased when reducing."""
    window = window or source
    step = window / target
    positions = (source - window) / 2 + (np.arange(target) + 0.5) * step - 0.5
    return keys_taps(positions, source, max(1.0, step))
