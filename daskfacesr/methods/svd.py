"""Jian and Lam's mapping of singular vectors, as printed (eq. 9 to 15), and our repair of it.

The paper also stretches U and V sideways. That adds no new column, and eq. 13 undoes it, so only
their length is interpolated here. tests/oracle.py does both, and agrees within a grey level.

The repair can add detail. Mapping the singular vectors from the left gives (Pu U) W (Pv V)' =
Pu X Pv', so no decomposition is needed and no sign is ambiguous.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskfacesr.imaging.arrays import Array, Faces, Size, map_batches
from daskfacesr.imaging.resample import bicubic_matrix, to_uint8
from daskfacesr.methods.method import Arrays, Method, Pairs, Restorer, parameter
from daskfacesr.methods.solvers.linear import flat, nearest, squared_distances


def decompose(faces: Faces) -> tuple[Array, Array, Array]:
    """Return U, the singular values and V of each face."""
    u, values, v_transposed = np.linalg.svd(faces.astype(np.float64), full_matrices=False)
    return u, values, v_transposed.mT


@dataclass(frozen=True)
class Svd(Method):
    """Jian and Lam as published; it loses to bicubic."""

    name = "svd"
    keeps_bank = True
    largest_chunk = 4096

    ridge: float = parameter(0.001, "lambda of eq. 13", 1e-9, 1e9)

    def fit(self, pairs: Pairs) -> Arrays:
        u, _, v = decompose(pairs.small)
        rank = u.shape[2]

        def fit_mappings(large: Faces, small_u: Array, small_v: Array) -> Array:
            large_u, _, large_v = decompose(large)
            # Eq. 9 leaves all later singular values zero, so later columns are never used.
            targets = (small_u, large_u[..., :rank]), (small_v, large_v[..., :rank])
            return np.stack([self._fit_mapping(*pair, pairs.scale) for pair in targets], axis=1)

        mappings, scale = map_batches(fit_mappings, 32, pairs.large, u, v), np.array([pairs.scale])
        return {"small": pairs.small, "u": u, "v": v, "mappings": mappings, "scale": scale}

    def bind(self, arrays: Arrays) -> Restorer:
        bank, scale = flat(arrays["small"]), int(arrays["scale"][0])

        def restore(batch: Faces) -> Faces:
            reference = squared_distances(flat(batch), bank).argmin(axis=1)
            u, values, v = decompose(batch)
            # A pair (u, v) is only defined up to its sign, which the mapping would expose.
            agreement = (u * arrays["u"][reference]).sum(1) + (v * arrays["v"][reference]).sum(1)
            signs = np.where(agreement < 0, -1, 1)[:, None]
            mappings = arrays["mappings"][reference]
            large_u = _interpolate(u * signs, scale) @ mappings[:, 0]
            large_v = _interpolate(v * signs, scale) @ mappings[:, 1]
            return to_uint8((large_u * (scale * values[:, None])) @ large_v.mT)

        return partial(map_batches, restore, 32)

    def memory(self, count: int, large: Size, scale: int) -> int:
        return count * large.pixels * (2 + 64 // scale**2)

    def _fit_mapping(self, small: Array, large: Array, scale: int) -> Array:
        vectors = _interpolate(small, scale)
        gram = vectors.mT @ vectors + self.ridge * np.eye(vectors.shape[2])
        return np.linalg.solve(gram, vectors.mT @ large)


def _interpolate(vectors: Array, scale: int) -> Array:
    return bicubic_matrix(vectors.shape[1], vectors.shape[1] * scale) @ vectors


@dataclass(frozen=True)
class SvdPooled(Method):
    """Our repair of svd: row and column maps pooled over the nearest faces."""

    name = "svd-pooled"
    keeps_bank = True
    largest_chunk = 4096

    references: int = parameter(40, "nearest bank faces pooled", 1, 1e6)
    ridge: float = parameter(0.3, "regulariser, per pooled column", 1e-6, 1e9)

    def fit(self, pairs: Pairs) -> Arrays:
        rows = map_batches(partial(_measure_moments, pairs.reduce.rows), 64, pairs.large)
        columns = map_batches(partial(_measure_moments, pairs.reduce.columns), 64, pairs.large.mT)
        return {"small": pairs.small, "rows": rows, "columns": columns}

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


def _measure_moments(reduce: Array, faces: Faces) -> Array:
    """Return the mean products of each face's reduced columns with those and its full ones."""
    reduced = reduce @ faces
    return reduced @ np.concatenate([reduced, faces], axis=1).mT / faces.shape[2]
