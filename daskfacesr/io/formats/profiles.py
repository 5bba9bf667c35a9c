"""Colours to sRGB, from an ICC profile or from the codes that newer formats have instead."""

import io
from functools import lru_cache
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image

from daskfacesr.errors import BadImage
from daskfacesr.imaging.color import is_grey
from daskfacesr.imaging.types import Faces

# By their codes in ITU-T H.273, which HEIF, AVIF, PNG and JPEG XL share: x, y of red, green, blue.
_SRGB = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
_P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
_PRIMARIES = {9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046), 11: _P3, 12: _P3}
_D65 = (0.3127, 0.3290)
LINEAR, SRGB_CURVE, _PQ, _HLG = 8, 13, 16, 18


def to_srgb(pixels: Faces, profile: bytes | None) -> Faces:
    """Grey or RGB. As in a browser, a profile that is broken or of another kind is ignored."""
    mode = "L" if pixels.ndim == 2 else "RGB"
    if not profile or (transform := _transform(profile, mode)) is None:
        return pixels
    converted = np.asarray(transform.point(Image.fromarray(pixels)))
    return converted[..., 1] if is_grey(pixels) else converted


def cmyk_to_srgb(image: Image.Image, profile: bytes | None) -> Faces:
    transform = _transform(profile, "CMYK") if profile else None
    return np.asarray(transform.point(image) if transform else image.convert("RGB"))


@lru_cache(maxsize=16)
def coded_profile(primaries: int, transfer: int, grey: bool = False) -> bytes | None:
    """The profile that two H.273 codes stand for; None for sRGB and what passes for it."""
    if transfer in (_PQ, _HLG):
        raise BadImage("a high dynamic range picture; save a standard (SDR) copy")
    if primaries not in _PRIMARIES and transfer != LINEAR:
        return None
    if grey:
        return bytes(imagecodecs.cms_profile("gray", gamma=1.0)) if transfer == LINEAR else None
    light = np.linspace(0, 1, 1024, dtype=np.float32)
    if transfer != LINEAR:
        light = np.where(light < 0.04045, light / 12.92, ((light + 0.055) / 1.055) ** 2.4)
    corners = _PRIMARIES.get(primaries, _SRGB)
    return bytes(
        imagecodecs.cms_profile("rgb", whitepoint=_D65, primaries=corners, transferfunction=light)
    )


@lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> Any:
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:
        return None
    if mode == "CMYK":
        return transform
    # Most profiles are one of the many spellings of sRGB, where converting only adds rounding.
    levels = np.arange(0, 256, 17, dtype=np.uint8)
    colors = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(1, -1, 3)
    probe = Image.fromarray(colors).convert(mode)
    change = np.asarray(transform.point(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None
