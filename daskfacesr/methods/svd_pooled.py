"""A repair of Jian and Lam's method that can add detail.

Mapping the singular vectors from the left gives (Pu U) W (Pv V)' = Pu X Pv', so no
decomposition is needed and no sign is ambiguous.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskfacesr.imaging.batches import map_batches
from daskfacesr.imaging.resample import to_uint8
from daskfacesr.imaging.types import Array, Faces, Size
from daskfacesr.methods.method import Arrays, Method, Restorer, parameter
from daskfacesr.methods.pairs import Pairs
from daskfacesr.methods.solvers.linear import flat, nearest, squared_distances


@dataclass(frozen=True)
class SvdPooled(Method):
    """Our repair of svd: row and column maps pooled over the nearest faces."""

    name = "svd-pooled"
    keeps_bank = True
    largest_chunk = 4096

    references: int = parameter(40, "nearest bank faces pooled", 1, 1e6)
    ridge: float = parameter(0.3, "regulariser, per pooled column", 1e-6, 1e9)

    def fit(self, pairs: Pairs) -> Arrays:
        reduce = pairs.degradation.operator(pairs.large_size)
        return {
            "small": pairs.small,
            "rows": map_batches(
                lambda faces: _measure_moments(faces, reduce.rows), 64, pairs.large
            ),
            "columns": map_batches(
                lambda faces: _measure_moments(faces.mT, reduce.columns), 64, pairs.large
            ),
        }

    def bind(self, arrays: Arrays) -> Restorer:
        bank = flat(arrays["small"])

        def restore(batch: Faces) -> Faces:
            chosen = nearest(squared_distances(flat(batch), bank), self.references)
            pooling = chosen / chosen.sum(axis=1, keepdims=True)
            rows, columns = (self._map(pooling, arrays[axis]) for axis in ("rows", "columns"))
            return to_uint8(rows.mT @ batch @ columns)

        return partial(map_batches, restore, 32)

    def memory(self, count: int, large: Size, scale: int) -> int:
        return count * (large.pixels + 16 * (large.height**2 + large.width**2) // scale)

    def _map(self, pooling: Array, moments: Array) -> Array:
        pooled = np.tensordot(pooling, moments, 1)
        side = pooled.shape[1]
        return np.linalg.inv(pooled[..., :side] + self.ridge * np.eye(side)) @ pooled[..., side:]


def _measure_moments(faces: Faces, reduce: Array) -> Array:
    """Return the mean products of each face's reduced columns with those and its full ones."""
    reduced = reduce @ faces
    return reduced @ np.concatenate([reduced, faces], axis=1).mT / faces.shape[2]
