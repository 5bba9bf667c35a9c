"""Zhuang, Zhang and Wu's locality preserving hallucination."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskfacesr.imaging.arrays import Array, Faces, Size, map_batches
from daskfacesr.imaging.resample import Separable, to_uint8
from daskfacesr.methods.method import Arrays, Method, Pairs, Restorer, parameter
from daskfacesr.methods.solvers.linear import find_components, flat, nearest, squared_distances
from daskfacesr.methods.solvers.patches import BATCH, by_position, solve_embedding


@dataclass(frozen=True)
class Lph(Method):
    """Zhuang et al.: LPP features by RBF regression, then neighbour-embedded residues."""

    name = "lph"
    keeps_bank = True
    largest_chunk = 1024

    features: int = parameter(135, "LPP dimensions (h)", 1, 1e5)
    graph_neighbors: int = parameter(8, "neighbours in the LPP graph (K1)", 1, 1e5)
    neighbors: int = parameter(5, "nearest residue patches (K2)", 1, 1e6)
    ridge: float = parameter(0.03, "regulariser of the RBF regression", 1e-9, 1e6)
    steps: int = parameter(2, "1 stops after the global step", 1, 2)

    def fit(self, pairs: Pairs) -> Arrays:
        small, large = flat(pairs.small), flat(pairs.large)
        mean = large.mean(axis=0)
        features = self._project(large)
        decoder = np.linalg.pinv(features) @ (large - mean)

        distances = squared_distances(small, small)
        width = 10 * distances.mean() + 1
        inverse = np.linalg.inv(np.exp(-distances / width) + self.ridge * np.eye(len(small)))
        coefficients = inverse @ features
        # Residues of fitted faces would be near zero, unlike any new face's, so these are
        # what the same regression misses on each face when fitted without it.
        missed = inverse @ (large - mean) / inverse.diagonal()[:, None]
        held_out = (large - missed).reshape(pairs.large.shape)
        return {
            "small": pairs.small,
            "width": np.array([width]),
            "coefficients": coefficients,
            "decoder": decoder.astype(np.float32),
            "mean": mean.reshape(pairs.large_size).astype(np.float32),
            "reduce_rows": pairs.reduce.rows,
            "reduce_columns": pairs.reduce.columns,
            "low_residues": pairs.small - pairs.reduce(held_out),
            "high_residues": (pairs.large - held_out).astype(np.float32),
        }

    def bind(self, arrays: Arrays) -> Restorer:
        bank, mean = flat(arrays["small"]), arrays["mean"]
        reduce = Separable(arrays["reduce_rows"], arrays["reduce_columns"])

        def blend(patches: Array, small: Array, large: Array) -> Array:
            return solve_embedding(patches, small, self.neighbors, 0.01) @ large

        def restore(batch: Faces) -> Faces:
            kernel = np.exp(-squared_distances(flat(batch), bank) / arrays["width"])
            # In float64: which residue patches are nearest must not depend on the batch.
            first = (kernel @ arrays["coefficients"] @ arrays["decoder"]).reshape(-1, *mean.shape)
            first += mean
            if self.steps == 2:
                missed = batch - reduce.rows @ first @ reduce.columns.T
                first += by_position(blend, missed, arrays["low_residues"], arrays["high_residues"])
            return to_uint8(first)

        return partial(map_batches, restore, BATCH)

    def memory(self, count: int, large: Size, scale: int) -> int:
        return 56 * count * large.pixels + 64 * count**2

    def _project(self, large: Array) -> Array:
        """Return the projections of the bank that vary least between neighbouring faces."""
        parts = find_components(large)
        # LPP is singular without a PCA first, and picks noise if that PCA keeps everything.
        scores = parts.first(round(1.1 * self.features)).scores
        distances = squared_distances(scores, scores)
        linked = nearest(distances, self.graph_neighbors + 1)
        affinity = (linked | linked.T) * np.exp(-distances / (distances.mean() + 1))
        degree = affinity.sum(axis=1)
        spread, rotation = np.linalg.eigh(scores.T @ (degree[:, None] * scores))
        whitened = scores @ (rotation / np.sqrt(spread))
        _, smoothest = np.linalg.eigh(whitened.T @ (np.diag(degree) - affinity) @ whitened)
        return whitened @ smoothest[:, : self.features]
