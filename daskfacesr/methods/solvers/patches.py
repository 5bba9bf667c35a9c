"""Overlapping square patches, and blends of the bank's patches at the same position in the face."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from daskfacesr.imaging.arrays import Array, Faces, Size, map_batches, split_rows
from daskfacesr.imaging.resample import to_uint8
from daskfacesr.methods.method import Arrays, Method, Pairs, Restorer
from daskfacesr.methods.solvers.linear import nearest, squared_distances

PATCH, STRIDE = 3, 2
Window = tuple[slice, slice]
BATCH = 256
_CACHED_WEIGHTS = 1 << 15


def patch_starts(length: int) -> list[int]:
    """Every STRIDE pixels, and one flush with the end."""
    return [*range(0, length - PATCH, STRIDE), length - PATCH]


def rows_of(faces: Array, window: Window) -> Array:
    """The same window of every face, one row each."""
    return faces[:, window[0], window[1]].reshape(len(faces), -1)


def enlarged(window: Window, scale: int) -> Window:
    rows, columns = (slice(side.start * scale, side.stop * scale) for side in window)
    return rows, columns


@dataclass(frozen=True)
class PatchGrid:
    small: Size
    scale: int
    hann: bool = False

    def __iter__(self) -> Iterator[Window]:
        for top, left in product(*map(patch_starts, self.small)):
            yield slice(top, top + PATCH), slice(left, left + PATCH)

    def shares(self) -> Iterator[tuple[Window, Array]]:
        """Each patch with its weight in every large pixel it covers; overlaps sum to one."""
        side = PATCH * self.scale
        taper = np.hanning(side + 2)[1:-1] if self.hann else np.ones(side)
        weight = np.outer(taper, taper)
        total = np.zeros(self.small.enlarged(self.scale))
        for window in self:
            total[enlarged(window, self.scale)] += weight
        for window in self:
            yield window, (weight / total[enlarged(window, self.scale)]).astype(np.float32)


@dataclass(frozen=True)
class PositionPatches(Method):
    keeps_bank = True
    largest_chunk = 1024

    @abstractmethod
    def blend(self, patches: Array, small: Array, large: Array) -> Array:
        """Return large patches (N, Q) for small ones (N, P), from the bank's (M, P) and (M, Q)."""

    def fit(self, pairs: Pairs) -> Arrays:
        return {"small": pairs.small, "large": pairs.large}

    def bind(self, arrays: Arrays) -> Restorer:
        def restore(batch: Faces) -> Faces:
            return to_uint8(by_position(self.blend, batch, arrays["small"], arrays["large"]))

        return partial(map_batches, restore, BATCH)

    def memory(self, count: int, large: Size, scale: int) -> int:
        return 4 * count * large.pixels


def by_position(
    blend: Callable[[Array, Array, Array], Array], faces: Array, small: Array, large: Array
) -> Array:
    """Blend at every position and average the overlaps."""
    scale = large.shape[1] // small.shape[1]
    out = np.zeros((len(faces), *large.shape[1:]), np.float32)
    for patch, share in PatchGrid(Size.of(small), scale).shares():
        window = enlarged(patch, scale)
        inputs, bank = (rows_of(stack, patch).astype(np.float64) for stack in (faces, small))
        targets = rows_of(large, window).astype(np.float32)
        for rows in split_rows(len(faces), max(32, _CACHED_WEIGHTS // len(bank))):
            blended = blend(inputs[rows], bank, targets)
            out[rows, window[0], window[1]] += blended.reshape(-1, *share.shape) * share
    return out


def affine_weights(patches: Array, bank: Array, freedom: Array) -> Array:
    """Return the sum-to-one w that minimises |patch - w @ bank|^2 + sum(w^2 / freedom).

    That is the M x M system (ZZ' + diag(1 / freedom)) w = 1 with Z = bank - patch. Written as
    a weighted ridge regression around the bank's weighted mean, only a P x P system remains.
    """
    origin = bank.mean(axis=0)
    bank, patches = bank - origin, patches - origin
    side = bank.shape[1]
    total = freedom.sum(axis=1, keepdims=True)
    mean = freedom @ bank / total
    scatter = freedom @ (bank[:, :, None] * bank[:, None]).reshape(len(bank), -1)
    scatter = scatter.reshape(-1, side, side) - (total * mean)[:, :, None] * mean[:, None]
    slope = np.linalg.solve(scatter + np.eye(side), (patches - mean)[..., None])[..., 0]
    weights = slope @ bank.T
    weights += 1 / total - np.vecdot(slope, mean)[:, None]
    weights *= freedom
    return weights.astype(np.float32)


def embedding_weights(patches: Array, bank: Array, neighbors: int, ridge: float) -> Array:
    """Return locally linear embedding weights on the nearest patches, with a relative ridge."""
    distances = squared_distances(patches, bank)
    chosen = nearest(distances, neighbors)
    trace = (distances * chosen).sum(axis=1, keepdims=True)
    return affine_weights(patches, bank, chosen / (ridge * trace + 1e-4))
