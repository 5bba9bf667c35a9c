"""Make small faces of large ones: by a linear operator, or for `mixed` by random damage."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from imagecodecs import jpeg8_decode, jpeg8_encode
from PIL import Image

from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Array, Faces, Size, checksums
from daskfacesr.imaging.color import luminance
from daskfacesr.imaging.resample import BlockMean, Separable, Taps, bicubic_taps, resize, to_uint8

SCALES = (2, 3, 4, 8)
ANY_SIZE_SCALES = (1, *SCALES)
"""A model that takes any size can also restore an image without enlarging it."""
DEGRADATIONS = ("mixed", "box", "gaussian", "subsample", "bicubic", "fei")
_FILTERS = {
    Image.Resampling.BOX: 0.22,
    Image.Resampling.BILINEAR: 0.22,
    Image.Resampling.BICUBIC: 0.21,
    Image.Resampling.LANCZOS: 0.21,
    Image.Resampling.NEAREST: 0.14,
}
_KERNELS, _KERNEL_BOUNDS = [*_FILTERS], np.cumsum([*_FILTERS.values()])
_NOISE_SHARE, _LARGEST_NOISE = 0.5, 6.0
_JPEG_SHARE, _JPEG_QUALITIES = 0.5, (35, 96)
# Amounts for `_refocus`. Pillow's SHARPEN is about 0.4.
_SHARPEN_SHARE, _SHARPEN = 0.15, (0.05, 0.45)
_DEFOCUS_SHARE, _DEFOCUS = 0.07, (-0.2, -0.03)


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
        return _make_operator(self.name, self.scale, large)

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
        # Seeded by content, so a face's draws are the same in any chunk, store or call.
        randoms = (np.random.default_rng([self.seed, crc]) for crc in checksums(luminance(faces)))
        return np.array(list(map(self._damage, faces, randoms)))

    def _damage(self, face: Faces, random: np.random.Generator) -> Faces:
        """Reduce one face, and perhaps sharpen or defocus it, add noise, and save it as a JPEG."""
        kernel = _KERNELS[_KERNEL_BOUNDS.searchsorted(random.random())]
        face = resize(face, Size(*face.shape[:2]).reduced(self.scale), kernel)
        noise, quality = None, None
        if random.random() < _NOISE_SHARE:
            noise = random.normal(0, random.uniform(0, _LARGEST_NOISE), face.shape[:2])
        if random.random() < _JPEG_SHARE:
            quality = int(random.integers(*_JPEG_QUALITIES))
        # The lens is drawn last, so that the other draws are those of the first revision.
        if (lens := random.random()) < _SHARPEN_SHARE + _DEFOCUS_SHARE and not self.narrow:
            amounts = _SHARPEN if lens < _SHARPEN_SHARE else _DEFOCUS
            face = _refocus(face, random.uniform(*amounts))
        if noise is not None:
            face = to_uint8(face + (noise[..., None] if face.ndim == 3 else noise))
        return jpeg8_decode(jpeg8_encode(face, quality)) if quality else face


@lru_cache(maxsize=32)
def _make_operator(name: str, scale: int, large: Size) -> Separable:
    kind = BlockMean if name in ("box", "mixed") else Separable
    return kind(*(_make_taps(name, scale, length) for length in large))


def _make_taps(name: str, scale: int, length: int) -> Array | Taps:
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
            return bicubic_taps(length, length // scale).matrix() @ zero_padded_mean
        case _:
            return bicubic_taps(length, length // scale)


def _refocus(face: Faces, amount: float) -> Faces:
    """Filter both axes by (-amount, 1 + 2 amount, -amount), which sharpens if it is above 0."""
    out = face.astype(np.float32)
    for lines in out, out.swapaxes(0, 1):
        steps = (lines[1:] - lines[:-1]) * amount
        lines[1:] += steps
        lines[:-1] -= steps
    return to_uint8(out)
