"""Ma, Zhang and Qi: a global linear model, then residue compensation by position.

The paper's sum-to-one weights with `Z + aI` are those of a ridge regression with an intercept.
Both steps are therefore affine, and are folded into one map when fitting.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from daskfacesr.imaging.arrays import CACHED_PIXELS, Array, Size, map_batches, split_rows
from daskfacesr.imaging.resample import bicubic, to_uint8
from daskfacesr.methods.method import Arrays, Method, Pairs, Restorer, parameter
from daskfacesr.methods.solvers.guards import fit_centring, fit_sharpness, fit_softening, soften
from daskfacesr.methods.solvers.linear import combine, flat, leading_components
from daskfacesr.methods.solvers.patch_ridge import HighResidues, PatchRidge
from daskfacesr.methods.solvers.patches import PatchGrid, enlarged
from daskfacesr.methods.solvers.tiles import TileMap, apply_tiles, factor_tiles

_SOFTENING_EXAMPLES = 1024
_MARGIN = 0.015
"""Input is softened this much more than the bank was, as a wide unsharp mask hardly shows."""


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
        pooling = self.borrowed_faces / len(pairs)
        bank, pairs, guards = pairs, pairs.augmented(self.rows), {}
        if self.tuned and pairs.degradation.is_noisy:
            guards["softening"], pairs = _fit_softening(pairs)
            if pairs.scale == 8:  # where half a small pixel's shift is enough to misplace the eyes
                guards |= fit_centring(bank.small)
        count = len(pairs)
        per = count if self.tuned else 1
        parts = leading_components(pairs.small.reshape(count, -1), self.rank or count)

        # Step one predicts `design @ basis`: the ridge's scores, then its intercept.
        design = np.column_stack([parts.scores, np.ones(count)])
        solver = (design / np.append(parts.energy + self.a * per, count)).T
        basis = combine(solver, pairs.large).reshape(-1, *pairs.large_size)
        reduced = pairs.degradation.operator(pairs.large_size)(basis)

        tiles = TileMap(pairs.small_size, pairs.scale, self.rings)
        if self.steps == 2 and count > 1:
            # Leave-one-out residuals of a ridge need no refits (eq. 11 and 12).
            inflation = 1 / np.maximum(1 - np.vecdot(design, solver.T), 1e-9)
            low = _find_low_residues(pairs, design, reduced, inflation)
            high = HighResidues(pairs, design, basis, inflation)
            ridge = PatchRidge(low, high, self.rings, self.b * per, pooling)
            for patch, share in PatchGrid(pairs.small_size, pairs.scale, hann=self.tuned).shares():
                slope, intercept = ridge.solve(patch)
                tiles.add(patch, ridge.context(patch), slope * share)
                tiles.offset[enlarged(patch, pairs.scale)] += intercept * share
        # The tiles see x - mean, so the mean joins the constant term.
        reduced[-1] -= parts.mean.reshape(pairs.small_size)
        arrays = (
            tiles.fold(basis, reduced)
            | guards
            | {
                "mean": parts.mean.astype(np.float32),
                "axes": parts.axes.astype(np.float32),
            }
        )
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


def _fit_softening(pairs: Pairs) -> tuple[Array, Pairs]:
    """Return the softening that these pairs call for, and the softened pairs."""
    clean = bicubic(pairs.large_size, pairs.small_size).faces(pairs.large[:_SOFTENING_EXAMPLES])
    coefficients = fit_softening(pairs.small[: len(clean)], clean)
    step = CACHED_PIXELS // pairs.small_size.pixels
    small = map_batches(lambda batch: to_uint8(soften(coefficients, batch)), step, pairs.small)
    return coefficients + np.array([0, 0, _MARGIN], np.float32), replace(pairs, known_small=small)


def _find_low_residues(pairs: Pairs, design: Array, reduced: Array, inflation: Array) -> Array:
    """Return (h, w, rows): each small face less its reduced leave-one-out estimate (eq. 11)."""
    reduce, basis = pairs.degradation.operator(pairs.large_size), flat(reduced)
    low = np.empty((pairs.small_size.pixels, len(pairs)), np.float32)
    for rows in split_rows(len(pairs), max(16, 4 * CACHED_PIXELS // pairs.large_size.pixels)):
        exact = flat(reduce(pairs.large[rows]))
        estimate = exact - (exact - design[rows] @ basis) * inflation[rows, None]
        low[:, rows] = (flat(pairs.small[rows]) - estimate).T
    return low.reshape(*pairs.small_size, -1)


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
