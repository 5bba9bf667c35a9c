"""Deep samples to 8 bits, by one rule for every format and for grey and colour alike."""

import numpy as np

from daskfacesr.errors import BadImage
from daskfacesr.imaging.resample import to_uint8
from daskfacesr.imaging.types import Array, Faces


def eight_bit(values: Array, bits: int | None = None) -> Faces:
    """`bits` is the depth that the file declares. Sixteen says little: less is often kept in it."""
    if values.dtype.kind == "u" and bits is not None and bits < 16 and bits != 8:
        return to_uint8(values * np.float32(255 / (2**bits - 1)))
    if values.dtype == np.uint8:
        return values
    if values.ndim == 3 and values.shape[2] in (2, 4):
        # Alpha is at full range even where the colours are not.
        return np.dstack([_by_range(values[..., :-1]), _by_range(values[..., -1])])
    return _by_range(values)


def _by_range(values: Array) -> Faces:
    low, high = values.min(), values.max()
    if values.dtype.kind == "f":
        if not (low > -1 and high < 256):
            raise BadImage(f"float values from {low:g} to {high:g}; save it as 8-bit or 16-bit")
        return to_uint8(values * np.float32(255 if high < 2 else 1))
    if low < 0 or high > 65535 or 255 < high < 4096:
        raise BadImage(f"values from {low} to {high} are neither 8-bit nor 16-bit; rescale it")
    if high <= 255:
        return values.astype(np.uint8)
    # Programs widen 8 bits either by shifting or by scaling with 257.
    return to_uint8(values / np.float32(257 if (values & 255).any() else 256))
