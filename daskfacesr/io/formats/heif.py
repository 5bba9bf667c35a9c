"""HEIC, as phones and cameras write it."""

import numpy as np
import pillow_heif

from daskfacesr.imaging.resample import to_uint8
from daskfacesr.imaging.types import Faces, Size
from daskfacesr.io.formats.picture import Picture, refusing_zero_fill
from daskfacesr.io.formats.profiles import coded_profile


def read(content: bytes) -> Picture:
    file = pillow_heif.open_heif(content)
    profile, codes = file.info.get("icc_profile"), file.info.get("nclx_profile")
    if codes and not profile:
        profile = coded_profile(codes["color_primaries"], codes["transfer_characteristics"])
    # libheif turns the pixels upright; the EXIF orientation only repeats that.
    return Picture(
        Size(*file.size[::-1]),
        file.mode.startswith("RGB"),
        file.has_alpha,
        lambda: refusing_zero_fill(content, _pixels),
        frames=len(file),
        profile=profile,
        exif=file.info.get("exif"),
    )


def _pixels(content: bytes) -> Faces:
    file = pillow_heif.open_heif(content)
    values = np.asarray(file)[:, : file.size[0]]
    # Deep grey comes widened to 16 bits, so its range is known.
    pixels = values.copy() if values.dtype == np.uint8 else to_uint8(values / np.float32(257))
    if file.premultiplied_alpha:
        alpha = np.maximum(pixels[..., -1:], 1)
        pixels[..., :-1] = to_uint8(pixels[..., :-1] * (np.float32(255) / alpha))
    return pixels
