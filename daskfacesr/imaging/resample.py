"""Resize and filter images. A filter is a pair of matrices, each kept as its few taps."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from daskfacesr.caching import cached_property
from daskfacesr.imaging.arrays import (
    CACHED_PIXELS,
    Array,
    Faces,
    Size,
    map_batches,
    split_rows,
    split_tiles,
)

Bands = list[tuple[slice, slice, Array]]
"""A matrix without its zeros: output span, input span, and the float32 block between them."""
NEAR = 0.2
"""How far a side may be from the wanted length, as a share of it, and still be fitted."""
_ROW_BAND, _COLUMN_BAND = 8, 24
_BAND_PIXELS, _CUBIC_REACH = 1 << 21, 2
_ONE = np.ones(1, np.float32)
_BLACK, _WHITE = np.int16(0), np.int16(255)


class Taps(NamedTuple):
    """A filter along one axis, where each output is a weighted sum of a few input pixels."""

    at: Array
    """(outputs, taps): the input pixels. Those beyond an edge fall on the edge pixel."""
    weights: Array
    length: int
    """The number of input pixels."""

    def matrix(self) -> Array:
        """Return the filter with a row for each output, and a column for each input."""
        matrix, outputs = np.zeros((len(self.at), self.length)), np.arange(len(self.at))
        np.add.at(matrix, (outputs[:, None], self.at.clip(0, self.length - 1)), self.weights)
        return matrix

    def bands(self, height: int) -> Bands:
        """Return `matrix()` in blocks of `height` rows, without building the whole of it."""
        at, used = self.at.clip(0, self.length - 1), self.weights != 0
        starts = np.arange(0, len(at), height)
        lows = np.minimum.reduceat(np.where(used, at, self.length - 1).min(axis=1), starts)
        highs = np.maximum.reduceat(np.where(used, at, 0).max(axis=1), starts) + 1
        within = np.where(used, at - lows.repeat(height)[: len(at), None], 0)
        blocks = Taps(within, self.weights, within.max() + 1).matrix().astype(np.float32)
        spans = zip(split_rows(len(at), height), lows.tolist(), highs.tolist(), strict=True)
        return [(to, slice(low, high), blocks[to, : max(0, high - low)]) for to, low, high in spans]


def _as_taps(axis: Array | Taps) -> Taps:
    return axis if isinstance(axis, Taps) else Taps(np.indices(axis.shape)[1], axis, axis.shape[1])


def keys_taps(positions: Array, length: int, widen: float = 1.0) -> Taps:
    """Return Keys' cubic (a = -0.5) sampled at `positions`, where pixel i is centred on i."""
    reach = int(np.ceil(2 * widen))
    at = np.floor(positions).astype(int)[:, None] + np.arange(-reach, reach + 2)
    x = np.abs(at - positions[:, None]) / widen
    inner = (1.5 * x - 2.5) * x * x + 1
    outer = ((-0.5 * x + 2.5) * x - 4) * x + 2
    weights = np.where(x < 1, inner, np.where(x < 2, outer, 0))
    return Taps(at, weights / weights.sum(axis=1, keepdims=True), length)


def bicubic_taps(source: int, target: int, window: float | None = None) -> Taps:
    """Resample the central `window` pixels (all by default), antialiased when reducing."""
    window = window or source
    step = window / target
    positions = (source - window) / 2 + (np.arange(target) + 0.5) * step - 0.5
    return keys_taps(positions, source, max(1.0, step))


def to_uint8(values: Array) -> Faces:
    """Round half up and clip: a bare cast would store 300 as 44."""
    shifted = values + np.float32(0.5)
    return np.clip(shifted, 0, 255, out=shifted).astype(np.uint8)


def levels(values: Array) -> Array:
    """Cut off fractions and clip to 0..255, as int16: three times as fast as clipping floats."""
    whole = values.astype(np.int16, copy=False)
    return whole.clip(_BLACK, _WHITE, out=whole)


def bicubic_matrix(source: int, target: int) -> Array:
    return bicubic_taps(source, target).matrix()


class Separable:
    """A filter that computes `rows @ image @ columns.T` in float32, skipping their zeros.

    Each image is a product of its own, so that its rounding does not depend on its batch.
    """

    def __init__(self, rows: Array | Taps, columns: Array | Taps) -> None:
        self.row_taps, self.column_taps = _as_taps(rows), _as_taps(columns)
        self.target = Size(len(self.row_taps.at), len(self.column_taps.at))

    @property
    def rows(self) -> Array:
        return self.row_taps.matrix()

    @property
    def columns(self) -> Array:
        return self.column_taps.matrix()

    def __call__(self, images: Array) -> Array:
        """Filter the last two axes."""
        stack = images.reshape(-1, *images.shape[-2:])
        if self.target.height > stack.shape[1]:  # the dearer half goes where there are few rows
            out = self.down(self.across(stack.astype(np.float32, copy=False)))
        else:
            out = self.across(self.down(stack))
        return out.reshape(*images.shape[:-2], *self.target)

    def faces(self, faces: Faces) -> Faces:
        """Filter every channel of a batch and round to 8 bits."""

        def filtered(batch: Faces) -> Faces:
            if batch.ndim == 3:
                return to_uint8(self(batch))
            return np.stack([filtered(plane) for plane in np.unstack(batch, axis=3)], axis=3)

        pixels = max(self.target.pixels, Size.of(faces).pixels)
        return map_batches(filtered, CACHED_PIXELS // pixels, faces)

    def down(self, stack: Array) -> Array:
        """Apply half of the filter, to (N, H, any width)."""
        stack = stack.astype(np.float32, copy=False)
        out = np.empty((len(stack), self.target.height, stack.shape[2]), np.float32)
        for to, at, band in self._row_bands:
            np.matmul(band, stack[:, at], out=out[:, to])
        return out

    def across(self, stack: Array) -> Array:
        """Apply the other half, to float32 (N, any height, W)."""
        out = np.empty((*stack.shape[:2], self.target.width), np.float32)
        for to, at, band in self._column_bands:
            np.matmul(stack[..., at], band, out=out[..., to])
        return out

    @cached_property
    def _row_bands(self) -> Bands:
        return self.row_taps.bands(max(_ROW_BAND, 6 * self.target.height // self.row_taps.length))

    @cached_property
    def _column_bands(self) -> Bands:
        width = max(_COLUMN_BAND, 13 * self.target.width // self.column_taps.length)
        return [(to, at, band.T.copy()) for to, at, band in self.column_taps.bands(width)]


class BlockMean(Separable):
    """The `box` filter, which every bulk run applies to every result: pixels just add up."""

    def down(self, stack: Array) -> Array:
        """Return sums, which are exact for 8-bit pixels. `across` divides."""
        lines = stack.reshape(-1, stack.shape[1] // self.target.height, stack.shape[2])
        # Whole arrays add up several times as fast as short lines do.
        kind = np.uint16 if stack.dtype == np.uint8 else np.float32
        sums, *others = lines.swapaxes(0, 1).astype(kind, order="C")
        for other in others:
            sums += other
        return sums.astype(np.float32, copy=False).reshape(len(stack), self.target.height, -1)

    def across(self, stack: Array, channels: Array = _ONE) -> Array:
        """`channels` weighs the values of a pixel, if each has several."""
        blocks = stack.reshape(len(stack), self.target.pixels, -1)
        scale = blocks.shape[2] // len(channels)
        means = blocks @ np.tile(channels, scale) / scale**2
        return means.reshape(len(stack), *self.target)


@lru_cache(maxsize=32)
def bicubic(source: Size, target: Size) -> Separable:
    return Separable(*map(bicubic_taps, source, target))


def resize(image: Array, size: Size, kernel: Image.Resampling = Image.Resampling.LANCZOS) -> Array:
    """Resize one image with Pillow."""
    return np.asarray(Image.fromarray(image).resize(size[::-1], kernel))


def laplacian(faces: Faces) -> Array:
    """Sum each pixel's excess over its four neighbours, as a float32 row for each grey face."""
    # On the flattened stack, since NumPy is slow along lines as short as a small face's.
    pixels, width = faces.astype(np.int16).ravel(), faces.shape[2]
    across, down = np.empty((2, *faces.shape), np.int16)
    np.subtract(pixels[:-1], pixels[1:], out=across.ravel()[:-1])
    np.subtract(pixels[:-width], pixels[width:], out=down.ravel()[:-width])
    across[:, :, -1] = down[:, -1] = 0
    out = across + down
    out.ravel()[1:] -= across.ravel()[:-1]
    out.ravel()[width:] -= down.ravel()[:-width]
    return out.reshape(len(faces), -1).astype(np.float32)


def cover(faces: Faces, size: Size) -> Faces:
    """Scale evenly until `size` is covered, and cut the overhang from both ends."""
    return faces if Size.of(faces) == size else covering(Size.of(faces), size).faces(faces)


@lru_cache(maxsize=64)
def covering(source: Size, size: Size) -> Separable:
    step = min(source.height / size.height, source.width / size.width)
    return Separable(*(bicubic_taps(a, b, b * step) for a, b in zip(source, size, strict=True)))


def blend_with_plain(restored: Faces, small: Faces, weights: Array) -> Array:
    """Mix each restored image, in place, with the plain enlargement of its small one.

    A weight of 1 leaves the image as it is, and 0 gives the plain enlargement. Returns the RMS
    difference that is left between the two, in grey levels.
    """
    large, squares = Size.of(restored), np.zeros(len(small))
    for batch in split_rows(len(small), CACHED_PIXELS // large.pixels):
        weight = weights[batch].astype(np.float32).reshape(-1, *(1,) * (small.ndim - 1))
        for rows, plain in _enlarge_in_bands(small[batch], large):
            change = np.subtract(restored[batch, rows], plain, dtype=np.float32)
            if (weight != 1).any():
                change *= weight
                restored[batch, rows] = to_uint8(plain + change)
            change = change.reshape(len(change), -1)
            squares[batch] += np.vecdot(change, change)
    return np.sqrt(squares / restored[0].size).astype(np.float32)


def _enlarge_in_bands(small: Faces, large: Size) -> Iterator[tuple[slice, Faces]]:
    """Yield `cover(small, large)` in bands, so that a huge image needs little scratch memory."""
    scale = large.height // small.shape[1]
    if large.pixels <= _BAND_PIXELS or large != Size.of(small).enlarged(scale):
        yield slice(None), cover(small, large)
        return
    band = Size(_BAND_PIXELS // (scale * large.width), small.shape[2])
    for read, keep, (rows, _) in split_tiles(Size.of(small), band, _CUBIC_REACH, scale):
        yield rows, cover(part := small[:, *read], Size.of(part).enlarged(scale))[:, *keep]


def add_own_detail(restored: Faces, faces: Faces, shares: Array, scale: int) -> Faces:
    """Enlarge `faces`, and add a share of the detail in `restored` that is too fine for them."""
    size, large = Size.of(faces), Size.of(restored)
    step = min(size.height / large.height, size.width / large.width)
    seen = Size(*(round(side * step) for side in large))
    enlarge, reduce, back = covering(size, large), bicubic(large, seen), bicubic(seen, large)

    # `restored` came from faces `scale` times smaller. The larger these are, the less it adds.
    shares = shares * ((1 - step) / (1 - 1 / scale)) ** 2

    def joined(fine: Faces, batch: Faces, share: Array) -> Faces:
        if batch.ndim == 4:
            return np.stack([joined(fine[..., at], batch[..., at], share) for at in range(3)], -1)
        return to_uint8(enlarge(batch) + (fine - back(reduce(fine))) * share[:, None, None])

    return map_batches(joined, CACHED_PIXELS // large.pixels, restored, faces, shares)


def is_near(size: Size, wanted: Size) -> bool:
    return all(abs(a - b) <= NEAR * b for a, b in zip(size, wanted, strict=True))


def is_between(size: Size, small: Size, large: Size) -> bool:
    """Say whether `size` is near `small`, or has roughly its shape and is under `large`."""
    ratios = size.height / small.height, size.width / small.width
    shaped = min(ratios) >= max(ratios) * (1 - NEAR) / (1 + NEAR)
    under = size.height < large.height and size.width < large.width
    return is_near(size, small) or (shaped and under and min(ratios) >= 1 - NEAR)


def crop_to_scale(faces: Faces, scale: int) -> Faces:
    """Cut each face to its centre, so that its sides are multiples of `scale`."""
    height, width = Size.of(faces).reduced(scale).enlarged(scale)
    top, left = (faces.shape[1] - height) // 2, (faces.shape[2] - width) // 2
    return faces[:, top : top + height, left : left + width]
