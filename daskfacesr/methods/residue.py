"""Ma, Zhang and Qi: a global linear model, then residue compensation by position.

The paper's sum-to-one weights with `Z + aI` are those of a ridge regression with an intercept.
Both steps are therefore affine, and are folded into one map when fitting.
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from typing import ClassVar

import numpy as np

from daskfacesr.imaging.arrays import CACHED_PIXELS, Array, Size, scale_region, split_rows
from daskfacesr.methods.method import Arrays, Method, Pairs, Restorer, parameter
from daskfacesr.methods.solvers.guards import fit_centring, fit_sharpness, fit_softening
from daskfacesr.methods.solvers.linear import Ridge, fit_ridge, flat, leading_components
from daskfacesr.methods.solvers.patches import PATCH, list_patches
from daskfacesr.methods.solvers.tiles import TileMap, apply_tiles, factor_tiles

_POOLED_A_SIDE = 6
_LEAST_PENALTY = 1e-5
"""As a share of the mean input's energy. Under it, float32 rounding would steer the solution."""


@dataclass(frozen=True)
class Residue(Method):
    """Ma's two steps with an enlarged bank and wider context: the fast default."""

    name = "residue"
    revision = 3
    guarded = True
    tuned: ClassVar[bool] = True
    """Regularisers count per bank row, and overlaps are Hann-weighted."""
    borrowed_faces: ClassVar[int] = 10
    """How many bank faces' worth of examples each position takes from the other positions."""

    a: float = parameter(3e5, "regulariser of the global step, per bank row", 1e-6, 1e15)
    b: float = parameter(0.3, "regulariser of the patch step, per bank row", 1e-6, 1e15)
    rank: int = parameter(8, "components kept in the global step; 0 keeps all", 0, 1e5)
    rings: int = parameter(2, "rings of small pixels around a patch used as context", 0, 4)
    rows: int = parameter(2000, "rows to reach with mirrored and shifted copies", 0, 1e6)
    codes: int = parameter(15, "numbers that describe a tile; 0 keeps its full matrix", 0, 1e3)
    steps: int = parameter(2, "1 stops after the global step", 1, 2)

    def fit(self, pairs: Pairs) -> Arrays:
        bank, pairs, guards = pairs, pairs.augmented(self.rows), {}
        if self.tuned and pairs.degradation.is_noisy:
            guards["softening"], pairs = fit_softening(pairs)
            if pairs.scale == 8:  # where half a small pixel's shift is enough to misplace the eyes
                guards |= fit_centring(bank.small)
        per = len(pairs) if self.tuned else 1
        parts = leading_components(pairs.small.reshape(len(pairs), -1), self.rank or len(pairs))
        ridge = fit_ridge(parts, pairs.large, self.a * per)
        reduced = pairs.reduce(ridge.basis)

        tiles = TileMap(pairs.small_size, pairs.scale, self.rings)
        if self.steps == 2 and len(pairs) > 1:
            low = _find_low_residues(pairs, ridge, reduced)
            second = _PatchRidge(pairs, ridge, low, self.rings, self.borrowed_faces / len(bank))
            for patch, window, share in list_patches(pairs.small_size, pairs.scale, self.tuned):
                slope, intercept = second.solve(patch[0].start, patch[1].start, self.b * per)
                tiles.add(patch, slope * share)
                tiles.offset[window] += intercept * share
        # The tiles see x - mean, so the mean joins the constant term.
        reduced[-1] -= parts.mean.reshape(pairs.small_size)
        arrays = {"mean": parts.mean.astype(np.float32), "axes": parts.axes.astype(np.float32)}
        arrays |= tiles.fold(ridge.basis, reduced) | guards
        if self.codes:
            arrays = factor_tiles(arrays, pairs.small, self.codes)
        if self.tuned:
            arrays["trust_sharpness"] = fit_sharpness(bank, self.bind(arrays))
        return arrays

    def bind(self, arrays: Arrays) -> Restorer:
        return partial(apply_tiles, arrays)

    def memory(self, count: int, large: Size, scale: int) -> int:
        rows, small = max(count, min(self.rows, 100 * count)), large.reduced(scale).pixels
        side = min(rows, small)
        features = min(self.rank or side, side) + (5 + 2 * self.rings) ** 2
        return rows * (2 * large.pixels + 48 * small) + 32 * side**2 + 24 * features * large.pixels


@dataclass(frozen=True)
class ResiduePaper(Residue):
    """Ma, Zhang and Qi as published: global model and position-patch residues."""

    name = "residue-paper"
    revision = 1
    guarded = False
    tuned = False
    borrowed_faces = 0

    a: float = parameter(1e6, "regulariser of the global step", 1e-6, 1e15)
    b: float = parameter(100.0, "regulariser of the patch step", 1e-6, 1e15)
    rank: int = parameter(0, "components kept in the global step; 0 keeps all", 0, 1e5)
    rings: int = parameter(0, "rings of small pixels around a patch used as context", 0, 4)
    rows: int = parameter(0, "rows to reach with mirrored and shifted copies", 0, 1e6)
    codes: int = parameter(0, "numbers that describe a tile; 0 keeps its full matrix", 0, 1e3)


def _find_low_residues(pairs: Pairs, ridge: Ridge, reduced: Array) -> Array:
    """Return (h, w, rows): each small face less its reduced leave-one-out estimate (eq. 11)."""
    basis, low = flat(reduced), np.empty((pairs.small_size.pixels, len(pairs)), np.float32)
    for rows in split_rows(len(pairs), max(16, 4 * CACHED_PIXELS // pairs.large_size.pixels)):
        exact = flat(pairs.reduce(pairs.large[rows]))
        estimate = exact - (exact - ridge.design[rows] @ basis) * ridge.inflation[rows, None]
        low[:, rows] = (flat(pairs.small[rows]) - estimate).T
    return low.reshape(*pairs.small_size, -1)


class _PatchRidge:
    """Step two is a ridge regression at each position, from small residues to large ones.

    `pooling` is the weight of the whole face's examples, where a position's own weigh one.
    """

    def __init__(self, pairs: Pairs, ridge: Ridge, low: Array, rings: int, pooling: float) -> None:
        self.pairs, self.side = pairs, PATCH + 2 * rings
        self.ridge = Ridge(*(part.astype(np.float32) for part in ridge))
        self.inside = np.pad(np.ones(pairs.small_size, bool), rings)
        self.low = np.pad(low, [(rings, rings), (rings, rings), (0, 0)], "edge")
        self.mean = self.low.mean(axis=2)
        self.low -= self.mean[..., None]
        self.strip = lru_cache(maxsize=1)(partial(_cut_strip, pairs))
        lattice = np.linspace(0, np.subtract(pairs.small_size, PATCH), _POOLED_A_SIDE + 2)[1:-1]
        found = [
            self._multiply(self.low[top : top + self.side, left : left + self.side], top, left)
            for top, left in product(*lattice.round().astype(int).T)
        ]
        self.gram, self.cross, _ = (pooling * np.mean(each, 0) for each in zip(*found, strict=True))

    def solve(self, top: int, left: int, penalty: float) -> tuple[Array, Array]:
        """Return the slope and the intercept that eq. 14 and 15 amount to, for one patch.

        The slope is (rows, columns, large rows, large columns), for the context within the face.
        """
        context = np.s_[top : top + self.side, left : left + self.side]
        seen, large = self.inside[context], (PATCH * self.pairs.scale,) * 2
        gram, cross, target_mean = self._multiply(self.low[context][seen], top, left)
        gram += self.gram[np.ix_(seen.ravel(), seen.ravel())]
        cross += self.cross[seen.ravel()]
        penalty = max(penalty, _LEAST_PENALTY * gram.diagonal().mean())
        slope = np.linalg.inv(gram + penalty * np.eye(len(gram))) @ cross
        intercept = target_mean - self.mean[context][seen] @ slope
        return slope.reshape(seen.any(axis=1).sum(), -1, *large), intercept.reshape(large)

    def _multiply(self, inputs: Array, top: int, left: int) -> tuple[Array, Array, Array]:
        """Return a patch's inputs times themselves and times the targets, and the mean target."""
        design, basis, inflation = self.ridge
        inputs, scale = inputs.reshape(-1, len(design)), self.pairs.scale
        weights = np.vstack([inputs, np.full_like(inflation, 1 / len(design))])
        weights *= inflation
        # The targets of eq. 12, `inflation * (large - design @ basis)`, are never written out.
        window = scale_region(np.s_[top : top + PATCH, left : left + PATCH], scale)
        fitted = weights @ design @ flat(basis[:, *window], np.float32)
        by_column = weights @ self.strip(top)[left : left + PATCH].astype(np.float32)
        cross = by_column.reshape(PATCH, len(weights), -1, scale).transpose(1, 2, 0, 3)
        cross = cross.reshape(fitted.shape) - fitted
        return inputs @ inputs.T, cross[:-1], cross[-1]


def _cut_strip(pairs: Pairs, top: int) -> Array:
    """Return the large pixels under a row of patches, as (small columns, faces, pixels).

    Neighbouring patches share it. Gathering each from the faces would miss the cache.
    """
    strip = pairs.large[:, top * pairs.scale : (top + PATCH) * pairs.scale].copy()
    return strip.view((np.void, pairs.scale)).transpose(2, 0, 1).copy().view(np.uint8)
