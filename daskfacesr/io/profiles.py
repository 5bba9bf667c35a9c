"""Convert decoded samples of any depth and colour space to 8-bit sRGB.

However a file declares its colours, they are first expressed as an ICC profile.
"""

import io
import re
import struct
from contextlib import suppress
from functools import lru_cache
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Base, Interop

from daskfacesr.errors import BadImage
from daskfacesr.imaging.arrays import Array, Faces
from daskfacesr.imaging.color import is_grey
from daskfacesr.imaging.resample import to_uint8

# Chromaticities: x and y of white, red, green and blue.
_D65 = (0.3127, 0.3290)
SRGB = (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
_ADOBE_RGB = (*_D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
_P3 = (*_D65, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
# The codes of ITU-T H.273, which HEIF, AVIF, PNG and JPEG XL share.
_PRIMARIES = {9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046), 11: _P3, 12: _P3}
LINEAR, SRGB_CURVE, _PQ, _HLG = 8, 13, 16, 18


def to_eight_bits(values: Array, bits: int | None = None) -> Faces:
    """Scale samples to 8 bits. `bits` is the depth that their file declares, if it does."""
    if values.dtype == np.uint8 and bits in (None, 8):
        return values
    return to_uint8(values * np.float32(255 / _find_white_level(values, bits)))


def _find_white_level(values: Array, bits: int | None) -> int:
    # A declared depth of 16 says little, since less is often kept in it.
    if values.dtype.kind == "u" and bits is not None and bits < 16:
        return 2**bits - 1
    low, high = values.min(), values.max()
    if values.dtype.kind == "f":
        if not (low > -1 and high < 256):
            raise BadImage(f"float values from {low:g} to {high:g}; save it as 8-bit or 16-bit")
        return 1 if high < 2 else 255
    if low < 0 or high > 65535 or 255 < high < 4096:
        raise BadImage(f"values from {low} to {high} are neither 8-bit nor 16-bit; rescale it")
    # Programs widen 8 bits either by shifting or by scaling with 257.
    return 255 if high <= 255 else 255 * (257 if (values & 255).any() else 256)


def to_srgb(values: Array, bits: int | None, profile: bytes | None) -> Faces:
    """Convert grey or RGB. Like a browser, ignore a profile that is broken or of another kind."""
    pixels, mode = to_eight_bits(values, bits), "L" if values.ndim == 2 else "RGB"
    if not profile or (transform := _build_transform(profile, mode)) is None:
        return pixels
    darkest = np.asarray(transform.point(Image.new(mode, (1, 1), "#010101"))).max()
    if values.itemsize > 1 and darkest > 4:  # in linear light, 8 bits are too few for the shadows
        light = values.astype(np.float32) / _find_white_level(values, bits)
        srgb, space = imagecodecs.cms_profile("srgb"), "gray" if mode == "L" else "rgb"
        converted = imagecodecs.cms_transform(
            light, profile, srgb, colorspace=space, outcolorspace="rgb", outdtype=np.uint8
        )
    else:
        converted = np.asarray(transform.point(Image.fromarray(pixels)))
    return converted[..., 1] if is_grey(pixels) else converted


def cmyk_to_srgb(inks: Faces, profile: bytes | None) -> Faces:
    image = Image.frombytes("CMYK", inks.shape[1::-1], inks.tobytes())
    transform = _build_transform(profile, "CMYK") if profile else None
    return np.asarray(transform.point(image) if transform else image.convert("RGB"))


@lru_cache(maxsize=32)
def _build_transform(profile: bytes, mode: str) -> Any:
    from PIL import ImageCms

    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    if mode == "CMYK":
        return transform
    levels = np.arange(0, 256, 17, dtype=np.uint8)
    greys = np.asarray(transform.point(Image.fromarray(levels[None]).convert(mode)), int)[0]
    if np.diff(greys, axis=0).min() < -64:  # no sound profile makes a lighter grey much darker
        return None
    # Most profiles are one of the many spellings of sRGB, where converting only adds rounding.
    colors = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(1, -1, 3)
    probe = Image.fromarray(colors).convert(mode)
    change = np.asarray(transform.point(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None


@lru_cache(maxsize=32)
def build_profile(colors: tuple[float, ...], gamma: float | None, grey: bool) -> bytes | None:
    """Return the profile of these chromaticities and this gamma, which is None for sRGB's curve.

    There is no profile for values that are impossible, or that programs write to mean sRGB.
    """
    if len(colors) != len(SRGB) or not all(-0.1 < value < 1.01 for value in colors):
        return None
    means_srgb = gamma is None or abs(gamma - 2.2) < 0.05
    if means_srgb and (grey or np.allclose(colors, SRGB, atol=0.002)):
        return None
    levels = np.linspace(0, 1, 1024, dtype=np.float32)
    curve = np.where(levels < 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    options: dict[str, Any] = {"gamma": gamma} if gamma else {"transferfunction": curve}
    if not grey:
        options |= {"whitepoint": colors[:2], "primaries": colors[2:]}
    with suppress(imagecodecs.CmsError):
        if 0.2 < (gamma or 1) < 5:
            return bytes(imagecodecs.cms_profile("gray" if grey else "rgb", **options))
    return None


def profile_from_codes(primaries: int, transfer: int, grey: bool) -> bytes | None:
    """Return the profile that two H.273 codes stand for."""
    if transfer in (_PQ, _HLG):
        raise BadImage("a high dynamic range picture; save a standard (SDR) copy")
    return build_profile(_PRIMARIES.get(primaries, SRGB), 1.0 if transfer == LINEAR else None, grey)


def profile_from_exif(exif: Image.Exif, grey: bool) -> bytes | None:
    """Return the profile that EXIF tags describe. Cameras mark Adobe RGB so, and embed nothing."""
    with suppress(Exception):  # a tag may hold anything
        tags = exif.get_ifd(IFD.Exif)
        if (space := tags.get(Base.ColorSpace)) == 1:
            return None
        interop = exif.get_ifd(IFD.Interop) if IFD.Interop in tags else {}
        if space == 2 or interop.get(Interop.InteropIndex) == "R03":
            return build_profile(_ADOBE_RGB, 563 / 256, grey)
        colors = *exif.get(Base.WhitePoint, _D65), *exif[Base.PrimaryChromaticities]
        return build_profile(tuple(map(float, colors)), float(tags.get(Base.Gamma, 2.2)), grey)
    return None


def find_profile(content: bytes, format: str, grey: bool) -> bytes | None:
    """Return a profile from the places where Pillow does not look for one."""
    if format == "JPEG2000" and (box := re.search(rb"(?s)(....)colr[\2\3]..", content)):
        return content[box.end() : box.start() + int.from_bytes(box[1])]
    if format == "GIF" and (at := content.find(b"\x0bICCRGBG1012") + 12) > 12:
        blocks = []
        while length := int.from_bytes(content[at : at + 1]):
            blocks.append(content[at + 1 : (at := at + 1 + length)])
        return b"".join(blocks)
    if format == "BMP" and content[14] == 124 and content[70:74] == b"DEBM":  # embedded
        start, length = struct.unpack_from("<II", content, 126)
        return content[14 + start : 14 + start + length]
    if format == "BMP" and content[14] >= 108 and content[70:74] == bytes(4):  # calibrated
        xyz = np.frombuffer(content, "<i4", 9, 74).reshape(3, 3)
        xy = xyz[:, :2] / np.maximum(1, xyz.sum(axis=1, keepdims=True))
        gamma = int.from_bytes(content[114:118], "little") / 65536
        if gamma and xy.any():  # programs differ on whether 2.2 is written as its inverse
            return build_profile((*_D65, *xy.flat), max(gamma, 1 / gamma), grey)
    return None
