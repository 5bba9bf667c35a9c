"""The formats that Pillow reads well: WebP, AVIF, GIF, BMP, Netpbm and JPEG 2000."""

import io
import warnings
from contextlib import suppress
from importlib import import_module
from typing import Any

import imagecodecs
import numpy as np

from daskfacesr.errors import BadImage
from daskfacesr.imaging.types import Faces, Size
from daskfacesr.io.formats import exif
from daskfacesr.io.formats.picture import ZERO_FILLED, ZERO_TAIL, Picture, refusing_zero_fill
from daskfacesr.io.formats.profiles import cmyk_to_srgb, coded_profile
from daskfacesr.io.formats.samples import eight_bit

_PLUGINS = {"WEBP": "WebP", "JPEG2000": "Jpeg2K"}


def read(content: bytes, format: str) -> Picture:
    with warnings.catch_warnings(action="ignore"):
        image = _opened(content, format)
        frames = getattr(image, "n_frames", 1)
    info = image.info
    profile = info.get("icc_profile")
    if format == "AVIF" and not profile and (at := content.find(b"colrnclx", 0, 4096)) > 0:
        profile = coded_profile(content[at + 9], content[at + 11])

    def decode(data: bytes) -> Faces:
        with warnings.catch_warnings(action="ignore"):
            return _pixels(image if data is content else _opened(data, format), data)

    def pixels() -> Faces:
        if format in ("AVIF", "JPEG2000"):
            return refusing_zero_fill(content, decode)
        if format == "WEBP" and _has_spare_zeros(content):
            raise BadImage(ZERO_FILLED)
        return decode(content)

    return Picture(
        Size(image.height, image.width),
        image.mode[0] not in "1LIF" or image.mode == "LAB",
        image.has_transparency_data,
        pixels,
        exif.orientation_of(info.get("exif"), info.get("xmp") or b""),
        frames,
        profile,
        info.get("exif"),
    )


def raw_profile(png: bytes) -> bytes | None:
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        text = _opened(png, "PNG").text["Raw profile type exif"]
        return bytes.fromhex("".join(text.split("\n")[3:]))
    return None


def _opened(content: bytes, format: str) -> Any:
    """Not `Image.open`: it loads every plugin, and its limit on pixels is below a phone's."""
    name = _PLUGINS.get(format, format.title())
    plugin = import_module(f"PIL.{name}ImagePlugin")
    return getattr(plugin, f"{name}ImageFile")(io.BytesIO(content))


def _has_spare_zeros(webp: bytes) -> bool:
    """A flat area can end a sound WebP in zeros too, but then the decoder needs them all."""
    at = 12
    while (kind := webp[at : at + 4]) and kind not in (b"VP8 ", b"VP8L"):
        length = int.from_bytes(webp[at + 4 : at + 8], "little")
        at += 8 + (16 if kind == b"ANMF" else length + length % 2)  # a frame has chunks inside
    stream = webp[at + 8 : at + 8 + int.from_bytes(webp[at + 4 : at + 8], "little")]
    if not stream.endswith(bytes(ZERO_TAIL)):
        return False
    stream = stream[: (len(stream) - ZERO_TAIL // 4) & ~1]
    chunk = b"WEBP" + kind + len(stream).to_bytes(4, "little") + stream
    with suppress(imagecodecs.WebpError):
        imagecodecs.webp_decode(b"RIFF" + len(chunk).to_bytes(4, "little") + chunk)
        return True
    return False


def _pixels(image: Any, content: bytes) -> Faces:
    # Pillow keeps only the high byte of deep colour, whatever range is in use.
    if image.format == "JPEG2000" and content[content.find(b"\xff\x4f\xff\x51") + 42] >= 15:
        return eight_bit(imagecodecs.jpeg2k_decode(content))
    if content.startswith(b"P6") and image.tile[0].args == ("RGB", 65535):
        shape = image.height, image.width, 3
        return eight_bit(np.ndarray(shape, ">u2", content, image.tile[0].offset))
    image.load()
    if image.mode == "CMYK":
        return cmyk_to_srgb(image, image.info.get("icc_profile"))
    if image.mode[0] in "IF":
        return eight_bit(np.asarray(image))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))
