"""Jian and Lam's mapping of singular vectors, as printed (eq. 9 to 15).

The paper also stretches U and V sideways. That adds no new column, and eq. 13 undoes it, so only
their length is interpolated here. tests/oracle.py does both, and agrees within a grey level.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskfacesr.imaging.batches import map_batches
from daskfacesr.imaging.resample import bicubic_matrix, to_uint8
from daskfacesr.imaging.types import Array, Faces, Size
from daskfacesr.methods.method import Arrays, Method, Restorer, parameter
from daskfacesr.methods.pairs import Pairs
from daskfacesr.methods.solvers.linear import flat, squared_distances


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

        return {
            "small": pairs.small,
            "u": u,
            "v": v,
            "mappings": map_batches(fit_mappings, 32, pairs.large, u, v),
            "scale": np.array([pairs.scale]),
        }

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
