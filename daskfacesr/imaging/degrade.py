"""Make small faces of large ones: by a linear operator, or for `mixed` by random damage."""

import io
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from isal.isal_zlib import crc32
from PIL import Image

from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Array, Faces, Size, map_batches, split_rows
from daskfacesr.imaging.color import luminance
from daskfacesr.imaging.resample import (
    BlockMean,
    Separable,
    Taps,
    bicubic_matrix,
    bicubic_taps,
    refocused,
    to_uint8,
)

SCALES = (2, 3, 4, 8)
ANY_SIZE_SCALES = (1, *SCALES)
"""A model that takes any size can also restore an image without enlarging it."""
DEGRADATIONS = ("mixed", "box", "gaussian", "subsample", "bicubic", "fei")
_MIXED_PIXELS = 32 << 20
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


@dataclass(frozen=True)
class Degradation:
    """A way to reduce large faces. Call it on a uint8 batch, (N, H, W) or (N, H, W, 3).

    Parameters
    ----------
    name : str
        `mixed`, `box`, `gaussian`, `subsample`, `bicubic` or `fei`: see docs/methods.md.
    scale : int
        1, 2, 3, 4 or 8. H and W are multiples of it, and the result is (N, H / scale, W / scale).
    seed : int
        With a face's pixels, fixes what `mixed` draws for that face.

    Examples
    --------
    >>> import numpy as np
    >>> Degradation("box", 4)(np.full((5, 120, 100), 90, np.uint8)).shape
    (5, 30, 25)
    """

    name: str
    scale: int
    seed: int = 0
    narrow: bool = field(default=False, kw_only=True)
    """Whether `mixed` leaves out sharpening and defocus, as it did in its first revision."""

    def __post_init__(self) -> None:
        for name in "scale", "seed":
            if isinstance(value := getattr(self, name), np.integer):
                object.__setattr__(self, name, int(value))
        if self.name not in DEGRADATIONS:
            raise Refused(f"Unknown degradation {self.name!r}. Choose {', '.join(DEGRADATIONS)}.")
        if not isinstance(self.scale, int) or self.scale not in ANY_SIZE_SCALES:
            scales = ", ".join(map(str, ANY_SIZE_SCALES))
            raise Refused(f"The scale is {self.scale!r}. Choose {scales}.")
        if not isinstance(self.seed, int) or not 0 <= self.seed < 2**32:
            raise Refused(f"The seed is {self.seed!r}. Choose one from 0 to {2**32 - 1}.")

    @property
    def revision(self) -> int:
        """A number that grows whenever the same name and seed would give other pixels."""
        return 2 if self.is_noisy and not self.narrow else 1

    @property
    def is_noisy(self) -> bool:
        return self.name == "mixed"

    def operator(self, large: Size) -> Separable:
        """Return the linear part, A in Ma et al.'s eq. 7. `mixed` is represented by `box`."""
        return _operator(self.name, self.scale, large)

    def __call__(self, faces: Faces) -> Faces:
        """Reduce a uint8 batch whose sides are multiples of the scale."""
        faces = np.asarray(faces)
        batch = faces.dtype == np.uint8 and faces.ndim >= 3 and faces.shape[3:] in ((), (3,))
        if not batch or any(not side or side % self.scale for side in Size.of(faces)):
            raise Refused(
                f"The faces are {faces.dtype} with shape {faces.shape}. Give a uint8 batch, "
                f"(N, H, W) or (N, H, W, 3), where H and W are multiples of {self.scale}."
            )
        if not len(faces):
            return faces[:, :: self.scale, :: self.scale]
        if not self.is_noisy:
            return self.operator(Size.of(faces)).faces(faces)
        large = Size.of(faces)
        draw = partial(
            mixed, size=large.reduced(self.scale), seed=self.seed, refocus=not self.narrow
        )
        return map_batches(draw, _MIXED_PIXELS // large.pixels, faces)


@lru_cache(maxsize=32)
def _operator(name: str, scale: int, large: Size) -> Separable:
    kind = BlockMean if name in ("box", "mixed") else Separable
    return kind(*(_axis_operator(name, scale, length) for length in large))


def _axis_operator(name: str, scale: int, length: int) -> Array | Taps:
    starts = np.arange(0, length, scale)[:, None]
    match name:
        case "box" | "mixed":
            return Taps(starts + np.arange(scale), np.full(scale, 1 / scale), length)
        case "subsample":
            return Taps(starts, np.ones(1), length)
        case "gaussian":
            offsets = np.arange(-3, 4)
            bell = np.exp(-(offsets**2) / (2 * 0.85**2))
            return Taps(starts + offsets, bell / bell.sum(), length)
        case "fei":
            zero_padded_mean = sum(np.eye(length, k=tap) for tap in range(-1, 3)) / 4
            return bicubic_matrix(length, length // scale) @ zero_padded_mean
        case _:
            return bicubic_taps(length, length // scale)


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
