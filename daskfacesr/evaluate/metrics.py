"""Per-face measures of (N, H, W) planes on a scale of 0 to 255."""

from collections.abc import Callable
from math import prod

import numpy as np

from daskfacesr.imaging.arrays import CACHED_PIXELS, Array, Faces, Size, map_batches, split_rows
from daskfacesr.imaging.color import reduced_luminance
from daskfacesr.imaging.resample import Separable, Taps

SSIM_WINDOW = 11
PERFECT_PSNR = 100.0
"""The cap on PSNR: an exact match would otherwise make every mean infinite."""

_REACH = SSIM_WINDOW - 1
_ROW_BAND, _COLUMN_BAND = 8, 24
_BELL = np.exp(-((np.arange(SSIM_WINDOW) - SSIM_WINDOW // 2) ** 2) / (2 * 1.5**2))
# The window is the same everywhere, so one small band matrix serves images of every size.
_BAND = (
    Taps(
        np.arange(_COLUMN_BAND)[:, None] + np.arange(SSIM_WINDOW),
        _BELL / _BELL.sum(),
        _COLUMN_BAND + _REACH,
    )
    .matrix()
    .astype(np.float32)
)
_BAND_ACROSS = _BAND.T.copy()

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
        blurred = _blur(terms)
        means, spreads = blurred[:2], blurred[2:]
        spreads -= np.square(means)
        means += centres
        np.square(means, out=means)
        means[0] += c1
        spreads[0] += c2
        above = (means[0] - means[1]) * (spreads[0] - spreads[1])
        above /= (means[0] + means[1]) * (spreads[0] + spreads[1])
        return above.mean(axis=tuple(range(1, above.ndim)))

    return _mean_over_tiles(score, faces, truth, CACHED_PIXELS // 8, overlap=_REACH)


def consistency(restored: Faces, small: Faces, reduce: Separable) -> Array:
    """Return the RMS difference, in grey levels, of each input from its output reduced again."""

    def error(large: Faces, batch: Faces) -> Array:
        return _mean_square(reduced_luminance(large, reduce) - batch)

    step = 2 * CACHED_PIXELS // prod(restored.shape[1:])
    return np.sqrt(map_batches(error, step, restored, small))


def _mean_over_tiles(
    measure: Callable[[Array, Array], Array], faces: Array, truth: Array, pixels: int, overlap: int
) -> Array:
    """Average over each face, about `pixels` at a time: many small faces, or part of one."""
    inner = Size(*(side - overlap for side in Size.of(faces)))
    if min(inner) < 1 or not len(faces):
        return np.full(len(faces), np.nan, np.float32)
    if inner.pixels <= pixels:
        return map_batches(measure, pixels // Size.of(faces).pixels, faces, truth)
    width = min(inner.width, int(pixels**0.5))
    total = np.zeros(len(faces))
    for rows in split_rows(inner.height, pixels // width):
        for columns in split_rows(inner.width, width):
            at = np.s_[:, rows.start : rows.stop + overlap, columns.start : columns.stop + overlap]
            area = (rows.stop - rows.start) * (columns.stop - columns.start)
            total += area * map_batches(measure, 1, faces[at], truth[at]).astype(float)
    return (total / inner.pixels).astype(np.float32)


def _mean_square(differences: Array) -> Array:
    rows = differences.reshape(len(differences), -1)
    return np.vecdot(rows, rows) / rows.shape[1]


def _blur(images: Array) -> Array:
    """Apply SSIM's window over the last two axes, wherever it fits."""
    stack = images.reshape(-1, *images.shape[-2:])
    height, width = (side - _REACH for side in stack.shape[1:])
    down = np.empty((len(stack), height, stack.shape[2]), np.float32)
    for to in split_rows(height, _ROW_BAND):
        count = to.stop - to.start
        band = _BAND[:count, : count + _REACH]
        np.matmul(band, stack[:, to.start : to.stop + _REACH], out=down[:, to])
    across = np.empty((len(stack), height, width), np.float32)
    for to in split_rows(width, _COLUMN_BAND):
        count = to.stop - to.start
        band = _BAND_ACROSS[: count + _REACH, :count]
        np.matmul(down[..., to.start : to.stop + _REACH], band, out=across[..., to])
    return across.reshape(*images.shape[:-2], height, width)
