"""The regular patterns of print and video: halftone dots, and the combs of interlacing."""

from functools import cache

import numpy as np
from scipy import fft, ndimage

from daskfacesr.imaging.arrays import Array, Faces
from daskfacesr.imaging.resample import to_uint8

_SMALLEST_WINDOW, _LARGEST_WINDOW = 48, 192
_SAMPLED_LINES = 37
_FEWEST_DOTS = 7
"""A screen has at least this many dots across the window in which it is looked for."""
_FAINTEST_DOTS = 3.0
"""The amplitude, in grey levels, below which dots are left to the networks as noise."""


def find_combs(light: Faces) -> Array:
    """Say which of a batch of grey images are two fields of video between which things moved.

    In any other picture, a row is more like the next than like the one after. The same test on
    columns tells combs from dots, and from noise.
    """
    if min(light.shape[1:]) < 12:
        return np.zeros(len(light), bool)
    step = -(-min(light.shape[1:]) // _SAMPLED_LINES)
    columns = light[:, :, ::step].astype(np.int16)
    rows = light[:, ::step].swapaxes(1, 2).astype(np.int16, order="C")
    teeth, *others = (_measure_teeth(x).mean(axis=(1, 2)) for x in (columns, columns[:, ::2], rows))
    return (teeth > 0.5) & (teeth > 2 * np.maximum(*others))


def remove_combs(image: Faces) -> Faces:
    """Replace the second field of one RGB image by the first, except where nothing moved."""
    first = np.pad(image[::2].astype(np.float32), ((1, 2), (0, 0), (0, 0)), "edge")
    between = (9 * (first[1:-2] + first[2:-1]) - first[:-3] - first[3:])[: len(image) // 2] / 16
    teeth = np.pad(_measure_teeth(image[None, ..., 1].astype(np.int16))[0], ((1, 1), (0, 0)))
    moved = (ndimage.uniform_filter(teeth.astype(np.float32), 7)[1::2, :, None] / 1.5).clip(0, 1)
    whole = image.copy()
    whole[1::2] = to_uint8(image[1::2] + moved * (between - image[1::2]))
    return whole


def find_dot_spacing(light: Faces) -> float:
    """Return the distance between the halftone dots of one grey image, or 0 if it has none.

    Dots make two peaks in the spectrum, at right angles. They must do so on both sides of the
    centre, which a checked shirt or a net does not.
    """
    height, width = light.shape
    side = min(height, width, max(_SMALLEST_WINDOW, min(light.shape) // 48 * 16), _LARGEST_WINDOW)
    if side < _SMALLEST_WINDOW:
        return 0
    spacings = []
    for share in 0.5, 0.2, 0.8:
        top, left = int(share * (height - side)), int(share * (width - side))
        spacings.append(_find_spacing(light[top : top + side, left : left + side]))
        if not spacings[0]:
            return 0
    return spacings[0] if np.isclose(spacings[1:], spacings[0], rtol=0.1).any() else 0


def remove_dots(image: Faces, spacing: float) -> Faces:
    """Blur one RGB image by the smallest disc that cancels dots so far apart, at any angle."""
    radius = 0.61 * spacing
    offsets = np.arange(-int(radius + 1), int(radius + 1) + 1)
    disc = (radius + 0.5 - np.hypot(offsets, offsets[:, None])).clip(0, 1)
    blurred = ndimage.correlate(image.astype(np.float32), (disc / disc.sum())[..., None])
    # The disc leaves some of the dots' harmonics.
    return to_uint8(ndimage.gaussian_filter(blurred, (spacing / 4, spacing / 4, 0)))


def _measure_teeth(pixels: Array) -> Array:
    """Return how far each pixel lies beyond both the one above it and the one below."""
    above, here, below = pixels[:, :-2], pixels[:, 1:-1], pixels[:, 2:]
    return np.maximum(here - np.maximum(above, below), np.minimum(above, below) - here).clip(0)


def _find_spacing(window: Faces) -> float:
    side = len(window)
    taper, cycles = _prepare_spectrum(side)
    amplitudes = np.abs(fft.fft2((window - window.mean(dtype=np.float32)) * taper))
    down, across = divmod((amplitudes * (cycles >= _FEWEST_DOTS)).argmax(), side)
    near = np.arange(-1, 2)
    partner = amplitudes[(across + near[:, None]) % side, (near - down) % side].max()
    if (peak := amplitudes[down, across]) < _FAINTEST_DOTS or partner < 0.4 * peak:
        return 0
    radius = cycles[down, across]
    ring = amplitudes[np.abs(cycles - radius) < 1.5]
    # A picture's own spectrum falls outwards, and so is highest just where the search begins.
    inside = amplitudes[(cycles > 0.55 * radius) & (cycles < radius - 2)]
    return float(side / radius) if partner > max(6 * np.median(ring), 1.5 * inside.max()) else 0


@cache
def _prepare_spectrum(side: int) -> tuple[Array, Array]:
    """Return a taper that makes a wave's peak its amplitude, and each frequency's cycles."""
    taper, cycles = np.outer(np.hanning(side), np.hanning(side)), fft.fftfreq(side, 1 / side)
    return (2 * taper / taper.sum()).astype(np.float32), np.hypot(cycles, cycles[:, None])
