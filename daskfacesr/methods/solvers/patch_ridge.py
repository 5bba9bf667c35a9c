"""Ma et al.'s second step: at each position, a ridge regression from small to large residues."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from daskfacesr.caching import cached_property
from daskfacesr.imaging.arrays import Array, split_rows
from daskfacesr.methods.method import Pairs
from daskfacesr.methods.solvers.patches import PATCH, Window, enlarged, rows_of

_POOLED_A_SIDE = 6
_CACHED_BYTES = 32 << 10
_LEAST_PENALTY = 1e-5
"""As a share of the mean input's energy. Under it, float32 rounding would steer the solution."""


class HighResidues:
    """The large residues of eq. 12, `inflation * (large - design @ basis)`, never written out."""

    def __init__(self, pairs: Pairs, design: Array, basis: Array, inflation: Array) -> None:
        self.large, self.scale, self.basis = pairs.large, pairs.scale, basis
        self.design, self.inflation = design.astype(np.float32), inflation.astype(np.float32)
        self._strip: tuple[int, Array] | None = None

    def weigh(self, weights: Array, patch: Window) -> Array:
        """Return `weights @ residues` under a patch, as (len(weights), large pixels)."""
        weights = weights * self.inflation
        pixels = self._columns(patch[0])[patch[1]].astype(np.float32)
        parts = (weights @ pixels).reshape(PATCH, len(weights), -1, self.scale)
        fitted = weights @ self.design @ rows_of(self.basis, enlarged(patch, self.scale))
        return parts.transpose(1, 2, 0, 3).reshape(fitted.shape) - fitted

    def _columns(self, rows: slice) -> Array:
        """Return these small rows of every large face, as (small columns, faces, pixels).

        Neighbouring patches share it. Gathering each from the faces would miss the cache.
        """
        if self._strip is None or self._strip[0] != rows.start:
            strip = self.large[:, rows.start * self.scale : rows.stop * self.scale]
            cells = np.ascontiguousarray(strip).view((np.void, self.scale))
            columns = np.empty((cells.shape[2], *cells.shape[:2]), cells.dtype)
            for faces in split_rows(len(cells), _CACHED_BYTES // strip[0].size):
                columns[:, faces] = cells[faces].transpose(2, 0, 1)
            self._strip = rows.start, columns.view(np.uint8)
        return self._strip[1]


@dataclass(frozen=True)
class PatchRidge:
    low: Array
    """The small residues, float32 (h, w, rows), so that a window is quick to gather."""
    high: HighResidues
    rings: int
    penalty: float
    pooling: float
    """The weight of the whole face's examples, where a position's own weigh one."""

    def context(self, patch: Window) -> Window:
        """Return the patch and its rings, as far as they lie in the face."""
        rows, columns = (
            slice(max(0, side.start - self.rings), min(length, side.stop + self.rings))
            for side, length in zip(patch, self.low.shape[:2], strict=True)
        )
        return rows, columns

    def solve(self, patch: Window) -> tuple[Array, Array]:
        """Solve the regression that eq. 14 and 15 amount to.

        Its slope is (context rows, context columns, large rows, large columns).
        """
        context = self.context(patch)
        mean = self._mean[context]
        gram, cross, target_mean = self._products(self.low[context], mean, patch)
        if self.pooling:
            pooled_gram, pooled_cross = self._pooled_at(patch)
            gram, cross = gram + pooled_gram, cross + pooled_cross
        penalty = max(self.penalty, _LEAST_PENALTY * gram.diagonal().mean())
        slope = np.linalg.inv(gram + penalty * np.eye(len(gram))) @ cross
        side = round(len(target_mean) ** 0.5)
        intercept = target_mean - mean.ravel() @ slope
        return slope.reshape(*mean.shape, side, side), intercept.reshape(side, side)

    @cached_property
    def _mean(self) -> Array:
        return self.low.mean(axis=2)

    def _products(self, inputs: Array, mean: Array, patch: Window) -> tuple[Array, Array, Array]:
        """Return the centred inputs times themselves and times the targets, and the mean target."""
        weights = np.empty((mean.size + 1, inputs.shape[2]), np.float32)
        np.subtract(inputs, mean[..., None], out=weights[:-1].reshape(inputs.shape))
        weights[-1] = 1 / inputs.shape[2]
        weighed = self.high.weigh(weights, patch)
        return weights[:-1] @ weights[:-1].T, weighed[:-1], weighed[-1]

    def _pooled_at(self, patch: Window) -> tuple[Array, Array]:
        """Return the pooled products, less the pixels that the face's edge cuts off here."""
        side = PATCH + 2 * self.rings
        rows, columns = (
            np.arange(seen.start, seen.stop) - own.start + self.rings
            for seen, own in zip(self.context(patch), patch, strict=True)
        )
        kept = (rows[:, None] * side + columns).ravel()
        gram, cross = self._pooled
        return gram[np.ix_(kept, kept)], cross[kept]

    @cached_property
    def _pooled(self) -> tuple[Array, Array]:
        """Inputs times inputs, and times targets, over a lattice of positions."""
        height, width = self.low.shape[:2]
        lattice = (
            np.linspace(0, length - PATCH, _POOLED_A_SIDE + 2)[1:-1].round().astype(int)
            for length in (height, width)
        )
        around, found = np.arange(-self.rings, PATCH + self.rings), []
        for top, left in product(*lattice):
            at = np.ix_((top + around).clip(0, height - 1), (left + around).clip(0, width - 1))
            patch = slice(top, top + PATCH), slice(left, left + PATCH)
            found.append(self._products(self.low[at], self._mean[at], patch))
        grams, crosses, _ = zip(*found, strict=True)
        return self.pooling * np.mean(grams, axis=0), self.pooling * np.mean(crosses, axis=0)
