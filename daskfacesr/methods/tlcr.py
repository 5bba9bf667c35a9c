"""Jiang et al.'s context-patch hallucination with reproducing learning (TLcR-RL, 2018)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from daskfacesr.imaging.arrays import Array, Faces, Region, Size, map_batches
from daskfacesr.imaging.resample import Separable, bicubic, to_uint8
from daskfacesr.methods.method import Arrays, Method, Pairs, Restorer, parameter
from daskfacesr.methods.solvers.linear import squared_distances
from daskfacesr.methods.solvers.patches import PATCH, list_patches

_COSINES = 6
"""An enlarged patch is smooth, so this many cosines a side stand for its pixels."""
_BATCH_PIXELS = 240_000


@dataclass(frozen=True)
class Tlcr(Method):
    """Jiang et al.: the nearest bank patches around a position, then its own result too."""

    name = "tlcr"
    keeps_bank = True
    largest_chunk = 64

    neighbors: int = parameter(360, "nearest patches used (K)", 1, 1e4)
    tau: float = parameter(0.04, "weight of the locality penalty", 1e-3, 1e6)
    position: float = parameter(10.0, "weight of a patch's offset in its distance (f)", 0, 1e6)
    rounds: int = parameter(5, "rounds of reproducing learning", 0, 100)

    def fit(self, pairs: Pairs) -> Arrays:
        matrices = {"reduce_rows": pairs.reduce.rows, "reduce_columns": pairs.reduce.columns}
        return {"small": pairs.small, "large": pairs.large, **matrices}

    def bind(self, arrays: Arrays) -> Restorer:
        small, large = Size.of(arrays["small"]), Size.of(arrays["large"])
        scale, enlarge = large.height // small.height, bicubic(small, large)
        reduce = Separable(arrays["reduce_rows"], arrays["reduce_columns"])
        grid = [(window, share) for _, window, share in list_patches(small, scale)]
        bank = enlarge(arrays["small"])
        bank_detail = arrays["large"] - bank

        def restore(batch: Faces) -> Faces:
            plain = enlarge(batch)
            sums = (self._sum_bank(plain, bank, bank_detail, window) for window, _ in grid)
            queries, totals, floors = zip(*sums, strict=True)

            def blend(totals: Iterable[Array]) -> Array:
                estimate = plain.copy()
                for (window, share), total in zip(grid, totals, strict=True):
                    estimate[:, *window] += _solve(total).reshape(-1, *share.shape) * share
                return estimate

            estimate = blend(totals)
            for _ in range(self.rounds):
                # Reproducing learning: a face's last estimate joins the bank, for that face alone.
                seen = enlarge(reduce(estimate))
                detail = estimate - seen
                own = (
                    self._sum(self._describe(seen, window) - query, _cut(detail, window), floor)
                    for (window, _), query, floor in zip(grid, queries, floors, strict=True)
                )
                estimate = blend(map(np.add, totals, own))
            return to_uint8(estimate)

        return partial(map_batches, restore, max(1, _BATCH_PIXELS // large.pixels))

    def memory(self, count: int, large: Size, scale: int) -> int:
        return 12 * count * large.pixels

    def _sum_bank(
        self, plain: Array, bank: Array, detail: Array, window: Region
    ) -> tuple[Array, Array, Array]:
        """Return the faces' features, `_sum` over their nearest bank patches, and its floor."""
        query = self._describe(plain, window, reach=0)
        features = self._describe(bank, window).reshape(-1, query.shape[2])
        distances = squared_distances(query[:, 0].astype(float), features.astype(float))
        count = min(self.neighbors, len(features))
        near = np.argpartition(distances, count - 1)[:, :count]
        floor = 1e-6 * np.take_along_axis(distances, near, 1).sum(1, keepdims=True) + 1e-3
        corners, side = _list_corners(bank, window, 1), window[0].stop - window[0].start
        faces, at = np.divmod(near, len(corners))
        patches = sliding_window_view(detail, (side, side), (1, 2))[faces, *corners.T[:, at]]
        patches = patches.reshape(*near.shape, -1)
        return query, self._sum(features[near] - query, patches, floor), floor

    def _describe(self, images: Array, window: Region, reach: int = 1) -> Array:
        """Return, for each patch of `_cut`, its cosines less the mean, and its weighted offset."""
        corners, side = _list_corners(images, window, reach), window[0].stop - window[0].start
        waves = np.cos(np.pi * np.arange(_COSINES)[:, None] * (np.arange(side) + 0.5) / side)
        waves /= np.linalg.norm(waves, axis=1, keepdims=True)
        cosines = _cut(images, window, reach) @ np.kron(waves, waves)[1:].T.astype(np.float32)
        offsets = abs(corners - [each.start for each in window])
        places = np.broadcast_to(self.position * offsets, (len(images), *offsets.shape))
        return np.concatenate([cosines, places], axis=2, dtype=np.float32)

    def _sum(self, differences: Array, patches: Array, floor: Array) -> Array:
        """Return the normal equations that predict `patches` from a one and `differences`."""
        freedom = 1 / (self.tau * np.vecdot(differences, differences) + floor.astype(np.float32))
        design = np.concatenate([np.ones_like(freedom)[..., None], differences], axis=2)
        return (design * freedom[..., None]).mT @ np.concatenate([design, patches], axis=2)


def _solve(sums: Array) -> Array:
    """Return the blend under the paper's sum-to-one weights: a ridge regression's intercept."""
    size = sums.shape[1]
    gram = sums[..., :size] + np.diag(np.arange(size) > 0)
    return np.vecmat(np.linalg.solve(gram, np.eye(size, dtype=np.float32)[0]), sums[..., size:])


def _list_corners(images: Array, window: Region, reach: int) -> Array:
    """Return the corners of the patches up to `reach` small pixels away, in steps of half."""
    side = window[0].stop - window[0].start
    steps = np.round(np.arange(-2 * reach, 2 * reach + 1) * side / PATCH / 2).astype(int)
    corners = np.reshape(np.meshgrid(*(each.start + steps for each in window)), (2, -1)).T
    return corners[((corners >= 0) & (corners + side <= images.shape[1:])).all(axis=1)]


def _cut(images: Array, window: Region, reach: int = 1) -> Array:
    """Return (images, corners, pixels): the context patches around `window`."""
    side, corners = window[0].stop - window[0].start, _list_corners(images, window, reach)
    patches = sliding_window_view(images, (side, side), axis=(1, 2))[:, *corners.T]
    return patches.reshape(len(images), len(corners), -1)
