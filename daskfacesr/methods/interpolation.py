"""The interpolations that need no bank: bicubic, the spline and NEDI."""

from dataclasses import dataclass
from functools import partial
from math import ceil, log2
from typing import Any

import numpy as np

from daskfacesr.imaging.arrays import CACHED_PIXELS, Array, Faces, Size, map_batches
from daskfacesr.imaging.resample import Separable, bicubic_matrix, keys_taps, to_uint8
from daskfacesr.methods.method import Arrays, Method, Pairs, Restorer, parameter

_Phase = tuple[int, int]
"""A pixel's row and column within each 2x2 cell of the doubled grid."""
_DIAGONAL = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)])
_AXIAL = np.array([(-1, 0), (0, -1), (0, 1), (1, 0)])


@dataclass(frozen=True)
class Bicubic(Method):
    """Keys' cubic interpolation."""

    name = "bicubic"
    learns = False
    streams = True

    def matrix(self, small: int, large: int) -> Array:
        return bicubic_matrix(small, large)

    def fit(self, pairs: Pairs) -> Arrays:
        rows, columns = map(self.matrix, pairs.small_size, pairs.large_size)
        return {"rows": rows.astype(np.float32), "columns": columns.astype(np.float32)}

    def bind(self, arrays: Arrays) -> Restorer:
        return Separable(arrays["rows"], arrays["columns"]).faces


@dataclass(frozen=True)
class Spline(Bicubic):
    """Interpolating cubic B-spline."""

    name = "spline"

    def matrix(self, small: int, large: int) -> Array:
        from scipy.ndimage import zoom  # slow to import, and `--help` imports this module

        responses = zoom(np.eye(small), (large / small, 1), mode="nearest", grid_mode=True)
        # The tails never reach zero, and would become slow subnormal numbers in float32.
        return np.where(np.abs(responses) < 1e-9, 0, responses)


@dataclass(frozen=True)
class Nedi(Method):
    """Li and Orchard: edge-directed interpolation, by repeated doubling."""

    name = "nedi"
    learns = False
    streams = True
    largest_chunk = 256

    window: int = parameter(3, "half the side of the training window, in known pixels", 1, 8)
    threshold: float = parameter(8.0, "variance below which interpolation is linear", 0, 1e5)

    def fit(self, pairs: Pairs) -> Arrays:
        return {"scale": np.array([pairs.scale])}

    def bind(self, arrays: Arrays) -> Restorer:
        return partial(self._enlarge, int(arrays["scale"][0]))

    def _enlarge(self, scale: int, faces: Faces) -> Faces:
        small, doublings = Size.of(faces), ceil(log2(scale))
        # Doubling keeps known pixels on its own grid; this moves them to centred positions.
        places = (((np.arange(side * scale) + 0.5) / scale - 0.5) * 2**doublings for side in small)
        centre = Separable(*map(keys_taps, places, small.enlarged(2**doublings)))

        def restore(batch: Faces) -> Faces:
            images = batch.astype(np.float64)
            for _ in range(doublings):
                images = self._double(images)
            return to_uint8(centre(images))

        return map_batches(restore, CACHED_PIXELS // (8 * small.pixels * 4**doublings), faces)

    def _double(self, images: Array) -> Array:
        margin = 2 * self.window + 2
        padded = np.pad(images, ((0, 0), (margin, margin), (margin, margin)), "edge")
        grid = padded.repeat(2, axis=1).repeat(2, axis=2)
        # Cell centres first; then the remaining pixels, on a lattice turned by 45 degrees.
        self._fill(grid, _DIAGONAL, known=[(0, 0)], wanted=[(1, 1)])
        self._fill(grid, _AXIAL, known=[(0, 0), (1, 1)], wanted=[(0, 1), (1, 0)])
        return grid[:, 2 * margin : -2 * margin, 2 * margin : -2 * margin]

    def _fill(self, grid: Array, offsets: Array, known: list[_Phase], wanted: list[_Phase]) -> None:
        """Predict pixels from four neighbours, as known pixels follow from theirs twice as far."""
        height, width = grid.shape[1] // 2 - 2, grid.shape[2] // 2 - 2

        def plane(phase: _Phase, offset: Array) -> Array:
            top, left = 2 + offset + phase
            return grid[:, top::2, left::2][:, :height, :width]

        here = np.zeros(2, int)
        products = []
        for phase in known:
            samples = np.stack([plane(phase, far) for far in (*(2 * offsets), here)], axis=1)
            # Relative to the neighbours' mean, the weights sum to one and flat areas stay flat.
            samples -= samples[:, :4].mean(axis=1, keepdims=True)
            products.append(samples[:, :4, None] * samples[:, None])
        for phase in wanted:
            around = np.stack([plane(phase, near) for near in offsets], axis=-1)
            value = around.mean(axis=-1)
            edge = around.var(axis=-1) > self.threshold
            moments: Any = sum(
                self._band(height, source[0] - phase[0])
                @ product
                @ self._band(width, source[1] - phase[1]).T
                for source, product in zip(known, products, strict=True)
            )
            system = np.moveaxis(moments, (1, 2), (3, 4))[edge]
            gram = system[..., :4]
            ridge = 1e-3 * np.trace(gram, axis1=1, axis2=2)[:, None, None] + 1e-3
            weights = np.linalg.solve(gram + ridge * np.eye(4), system[..., 4:])[..., 0]
            value[edge] += np.vecdot(weights, around[edge] - value[edge][:, None])
            plane(phase, here)[:] = value.clip(0, 255)

    def _band(self, length: int, shift: int) -> Array:
        """Sum the known samples near each wanted one; `shift` is their offset on the fine grid."""
        distance = 2 * (np.arange(length) - np.arange(length)[:, None]) + shift
        return (np.abs(distance) < 2 * self.window).astype(np.float64)
