"""Measure the PSNR, SSIM and consistency of each face, on a scale of 0 to 255."""

from collections.abc import Callable
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from daskfacesr.imaging.arrays import CACHED_PIXELS, Array, Faces, Size, map_batches, split_rows
from daskfacesr.imaging.color import BT601, drop_alpha
from daskfacesr.imaging.degrade import Degradation
from daskfacesr.imaging.resample import BlockMean, Separable, Taps

SSIM_WINDOW = 11
PERFECT_PSNR = 100.0
"""The cap on PSNR: an exact match would otherwise make every mean infinite."""
_BAND_PIXELS = 4 << 20

Convert = Callable[[Array], Array]
"""Turns a piece of a batch into (N, H, W) or (N, C, H, W) planes."""


def psnr(faces: Array, truth: Array, planes: Convert = np.asarray) -> Array:
    """Return the peak signal-to-noise ratio of each face, in dB against a peak of 255."""

    def error(x: Array, y: Array) -> Array:
        return _mean_square(np.subtract(planes(x), planes(y), dtype=np.float32))

    errors = _mean_over_tiles(error, faces, truth, CACHED_PIXELS, overlap=0)
    with np.errstate(divide="ignore"):
        return np.minimum(-10 * np.log10(errors / 255**2), PERFECT_PSNR)


def ssim(faces: Array, truth: Array, planes: Convert = np.asarray) -> Array:
    """Return Wang et al.'s SSIM: 11x11 Gaussian, sigma 1.5, valid region, population covariance.

    It is NaN for faces smaller than the window.
    """
    c1, c2 = 2 * (0.01 * 255) ** 2, 2 * (0.03 * 255) ** 2

    def score(first: Array, second: Array) -> Array:
        x, y = planes(first), planes(second)
        # In terms of x + y and x - y, SSIM needs four blurs, not five.
        terms = np.empty((4, *np.broadcast_shapes(x.shape, y.shape)), np.float32)
        np.add(x, y, out=terms[0], dtype=np.float32)
        np.subtract(x, y, out=terms[1], dtype=np.float32)
        # Centring keeps float32 variances accurate in flat, bright regions.
        centres = terms[:2, ..., ::4, ::4].mean(axis=(-2, -1), keepdims=True).round()
        terms[:2] -= centres
        np.square(terms[:2], out=terms[2:])
        blurred = _make_window(Size(*terms.shape[-2:]))(terms)
        means, spreads = blurred[:2], blurred[2:]
        spreads -= np.square(means)
        means += centres
        np.square(means, out=means)
        means[0] += c1
        spreads[0] += c2
        above = (means[0] - means[1]) * (spreads[0] - spreads[1])
        above /= (means[0] + means[1]) * (spreads[0] + spreads[1])
        return above.mean(axis=tuple(range(1, above.ndim)))

    return _mean_over_tiles(score, faces, truth, CACHED_PIXELS // 8, overlap=SSIM_WINDOW - 1)


def measure_consistency(restored: Faces, small: Faces, degradation: Degradation) -> Array:
    """Return the RMS difference of each grey input from its result's luminance, reduced again."""

    def error(large: Faces, batch: Faces) -> Array:
        return _mean_square(_reduce_luminance(large, degradation.operator(Size.of(large))) - batch)

    # A huge image is measured in bands, to bound the scratch memory.
    scale, height, total = degradation.scale, small.shape[1], np.zeros(len(small))
    for rows in split_rows(height, _BAND_PIXELS // (scale * restored.shape[2])):
        band = drop_alpha(restored[:, scale * rows.start : scale * rows.stop])
        errors = map_batches(error, 2 * CACHED_PIXELS // band[0].size, band, small[:, rows])
        total += (rows.stop - rows.start) / height * errors
    return np.sqrt(total).astype(np.float32)


def _reduce_luminance(faces: Faces, reduce: Separable) -> Array:
    """Return `reduce(luminance(faces))`, unrounded. Weighing half-way down is far cheaper."""
    if faces.ndim == 3:
        return reduce(faces)
    low = reduce.down(faces.reshape(*faces.shape[:2], -1))
    if isinstance(reduce, BlockMean):
        return reduce.across(low, BT601)
    return reduce.across((low.reshape(len(low), -1, 3) @ BT601).reshape(*low.shape[:2], -1))


def _mean_over_tiles(
    measure: Callable[[Array, Array], Array], faces: Array, truth: Array, pixels: int, overlap: int
) -> Array:
    """Average over each face, about `pixels` at a time: many small faces, or part of one."""
    inner = Size(*(side - overlap for side in Size.of(faces)))
    if min(inner) < 1 or not len(faces):
        return np.full(len(faces), np.nan, np.float32)
    width = inner.width if inner.pixels <= pixels else min(inner.width, int(pixels**0.5))
    total, step = np.zeros(len(faces)), pixels // Size.of(faces).pixels
    for rows, columns in product(*map(split_rows, inner, (pixels // width, width))):
        at = np.s_[:, rows.start : rows.stop + overlap, columns.start : columns.stop + overlap]
        area = (rows.stop - rows.start) * (columns.stop - columns.start)
        total += area * map_batches(measure, step, faces[at], truth[at]).astype(float)
    return (total / inner.pixels).astype(np.float32)


def _mean_square(differences: Array) -> Array:
    rows = differences.reshape(len(differences), -1)
    return np.vecdot(rows, rows) / rows.shape[1]


@lru_cache(maxsize=32)
def _make_window(size: Size) -> Separable:
    """Return SSIM's Gaussian as a filter that is applied wherever it fits."""
    bell = np.exp(-((np.arange(SSIM_WINDOW) - SSIM_WINDOW // 2) ** 2) / (2 * 1.5**2))
    rows, columns = (sliding_window_view(np.arange(side), SSIM_WINDOW) for side in size)
    bell /= bell.sum()
    return Separable(Taps(rows, bell, size.height), Taps(columns, bell, size.width))
