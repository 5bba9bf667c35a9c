"""How large faces become small ones: a linear operator, and for `mixed` also noise."""

from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np

from daskfacesr.errors import Refused
from daskfacesr.imaging.batches import map_batches
from daskfacesr.imaging.mixed import mixed
from daskfacesr.imaging.resample import BlockMean, Separable, bicubic_matrix
from daskfacesr.imaging.taps import Taps, bicubic_taps
from daskfacesr.imaging.types import Array, Faces, Size

SCALES = (2, 3, 4, 8)
ANY_SIZE_SCALES = (1, *SCALES)
"""A model that takes any size can also restore an image without enlarging it."""
DEGRADATIONS = ("mixed", "box", "gaussian", "subsample", "bicubic", "fei")
_MIXED_PIXELS = 32 << 20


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
