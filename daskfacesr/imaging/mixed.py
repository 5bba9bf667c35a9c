"""The `mixed` degradation: whatever may have happened to a real small face, drawn by chance."""

import io
from typing import NamedTuple

import numpy as np
from isal.isal_zlib import crc32
from PIL import Image

from daskfacesr.imaging.batches import split_rows
from daskfacesr.imaging.color import luminance
from daskfacesr.imaging.resample import refocused, to_uint8
from daskfacesr.imaging.types import Array, Faces, Size

_FILTERS = {
    Image.Resampling.BOX: 0.22,
    Image.Resampling.BILINEAR: 0.22,
    Image.Resampling.BICUBIC: 0.21,
    Image.Resampling.LANCZOS: 0.21,
    Image.Resampling.NEAREST: 0.14,
}
_NOISE_SHARE, _LARGEST_NOISE = 0.5, 6.0
_JPEG_SHARE, _JPEG_QUALITIES = 0.5, (35, 96)
# Amounts for `refocused`. Pillow's SHARPEN is about 0.4.
_SHARPEN_SHARE, _SHARPEN = 0.15, (0.05, 0.45)
_DEFOCUS_SHARE, _DEFOCUS = 0.07, (-0.2, -0.03)
_JPEG_BLOCK, _LARGEST_JPEG_SIDE = 8, 65_000


class _Draws(NamedTuple):
    """One entry a face."""

    filters: Array
    sharpening: Array
    noise: Array
    qualities: Array
    """0 for a face that is not saved as a JPEG."""


def mixed(faces: Faces, size: Size, seed: int, refocus: bool) -> Faces:
    """Reduce, sharpen or defocus, add noise, and save as a JPEG. Like cases go together."""
    draws = _draw(faces, size, seed)
    small = np.empty((len(faces), *size, *faces.shape[3:]), np.uint8)
    for index, kernel in enumerate(_FILTERS):
        if (rows := draws.filters == index).any():
            small[rows] = _resized(faces[rows], size, kernel)
    if refocus and (rows := draws.sharpening != 0).any():
        small[rows] = to_uint8(refocused(small[rows], draws.sharpening[rows]))
    small = to_uint8(small + (draws.noise[..., None] if small.ndim == 4 else draws.noise))
    for quality in np.unique(draws.qualities[draws.qualities > 0]):
        chosen = np.flatnonzero(draws.qualities == quality)
        # Grey blocks are coded independently. Chroma is smoothed across their edges.
        together = _LARGEST_JPEG_SIDE // (size.height + _JPEG_BLOCK) if small.ndim == 3 else 1
        for part in split_rows(len(chosen), together):
            small[chosen[part]] = _as_jpeg(small[chosen[part]], int(quality))
    return small


def _draw(faces: Faces, size: Size, seed: int) -> _Draws:
    count = len(faces)
    filters, sharpening, qualities = np.zeros((3, count))
    noise = np.zeros((count, *size))
    for row, grey in enumerate(np.ascontiguousarray(luminance(faces))):
        # Seeded by content, so a face's draw is the same in any chunk, store or call.
        random = np.random.default_rng([seed, crc32(grey)])
        filters[row] = random.random()
        if random.random() < _NOISE_SHARE:
            noise[row] = random.normal(0, random.uniform(0, _LARGEST_NOISE), size)
        if random.random() < _JPEG_SHARE:
            qualities[row] = random.integers(*_JPEG_QUALITIES)
        if (lens := random.random()) < _SHARPEN_SHARE + _DEFOCUS_SHARE:
            sharpening[row] = random.uniform(*(_SHARPEN if lens < _SHARPEN_SHARE else _DEFOCUS))
    chosen = np.searchsorted(np.cumsum(list(_FILTERS.values())), filters)
    return _Draws(chosen, sharpening, noise, qualities)


def _resized(faces: Faces, size: Size, kernel: Image.Resampling) -> Faces:
    """Pillow's two passes, each over all the faces at once: the same pixels, in fewer calls."""
    count, height, width, *channels = faces.shape
    column = Image.fromarray(faces.reshape(count * height, width, *channels))
    narrow = np.asarray(column.resize((size.width, count * height), kernel))
    side_by_side = narrow.reshape(count, height, -1).swapaxes(0, 1).reshape(height, -1, *channels)
    small = Image.fromarray(side_by_side).resize((count * size.width, size.height), kernel)
    return np.asarray(small).reshape(size.height, count, size.width, *channels).swapaxes(0, 1)


def _as_jpeg(faces: Faces, quality: int) -> Faces:
    """One file for them all, each face filled to whole blocks as the encoder would fill it."""
    count, height = faces.shape[:2]
    filled = height + (-height % _JPEG_BLOCK if count > 1 else 0)
    column = faces[:, np.arange(filled).clip(max=height - 1)].reshape(-1, *faces.shape[2:])
    Image.fromarray(column).save(file := io.BytesIO(), "JPEG", quality=quality)
    decoded = np.asarray(Image.open(file, formats=["JPEG"]))
    return decoded.reshape(count, filled, *faces.shape[2:])[:, :height]
