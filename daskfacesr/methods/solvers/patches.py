"""Overlapping square patches, and blends of the bank's patches at the same position in the face."""

from collections.abc import Callable
from itertools import product

import numpy as np

from daskfacesr.imaging.arrays import Array, Region, Size, scale_region, split_rows
from daskfacesr.methods.solvers.linear import flat, nearest, squared_distances

PATCH, STRIDE = 3, 2
BATCH = 256
_CACHED_WEIGHTS = 1 << 15


def list_starts(length: int) -> list[int]:
    """Start a patch every STRIDE pixels, and one flush with the end."""
    return [*range(0, length - PATCH, STRIDE), length - PATCH]


def list_patches(small: Size, scale: int, hann: bool = False) -> list[tuple[Region, Region, Array]]:
    """Return each patch, the large pixels under it, and its weight in those, which sums to one."""
    side = PATCH * scale
    taper = np.hanning(side + 2)[1:-1] if hann else np.ones(side)
    weight, total, found = np.outer(taper, taper), np.zeros(small.enlarged(scale)), []
    for top, left in product(*map(list_starts, small)):
        patch = slice(top, top + PATCH), slice(left, left + PATCH)
        found.append((patch, scale_region(patch, scale)))
        total[scale_region(patch, scale)] += weight
    return [(patch, window, (weight / total[window]).astype(np.float32)) for patch, window in found]


def by_position(
    blend: Callable[[Array, Array, Array], Array], faces: Array, small: Array, large: Array
) -> Array:
    """Blend at every position and average the overlaps."""
    out = np.zeros((len(faces), *large.shape[1:]), np.float32)
    for patch, window, share in list_patches(Size.of(small), large.shape[1] // small.shape[1]):
        bank, targets = flat(small[:, *patch]), flat(large[:, *window], np.float32)
        for rows in split_rows(len(faces), max(32, _CACHED_WEIGHTS // len(bank))):
            blended = blend(flat(faces[rows, *patch]), bank, targets)
            out[rows, *window] += blended.reshape(-1, *share.shape) * share
    return out


def solve_affine(patches: Array, bank: Array, freedom: Array) -> Array:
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


def solve_embedding(patches: Array, bank: Array, neighbors: int, ridge: float) -> Array:
    """Return locally linear embedding weights on the nearest patches, with a relative ridge."""
    distances = squared_distances(patches, bank)
    chosen = nearest(distances, neighbors)
    trace = (distances * chosen).sum(axis=1, keepdims=True)
    return solve_affine(patches, bank, chosen / (ridge * trace + 1e-4))
