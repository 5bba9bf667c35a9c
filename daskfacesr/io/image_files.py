"""Image files to upright 8-bit sRGB pixels."""

import re
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import IO, NamedTuple, TypeVar

import numpy as np

from daskfacesr.errors import BadImage
from daskfacesr.imaging.color import is_grey, over_white
from daskfacesr.imaging.types import Faces, Size
from daskfacesr.io.formats import exif, jpeg, pillow, png
from daskfacesr.io.formats.picture import Picture
from daskfacesr.io.formats.profiles import to_srgb
from daskfacesr.limits import LARGEST_PHOTO_PIXELS

_Result = TypeVar("_Result")
_HEAD_BYTES = 128 << 10
# Each format by its first bytes. Naming them keeps out decoders that run programs, as EPS's does.
_FORMAT = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n\x1a\n)|(?P<WEBP>RIFF....WEBP)|(?P<GIF>GIF8[79]a)"
    rb"|(?P<BMP>BM.{12}[\x0c-\x7c]\0\0\0)|(?P<PPM>P[1-6f]\s)|(?P<tiff>II[*+]\0|MM\0[*+])"
    rb"|(?P<AVIF>....ftyp(?:....){0,8}?avi[fs])|(?P<heif>....ftyp(?:he[iv][cxms]|m[is]f1))"
    rb"|(?P<jpeg_xl>\xff\x0a|\0\0\0\x0cJXL )|(?P<JPEG2000>\xff\x4f\xff\x51|\0\0\0\x0cjP  )",
    re.DOTALL,
)
_UNKNOWN = (
    "not a PNG, JPEG, TIFF, HEIC, AVIF, JPEG XL, JPEG 2000, WebP, BMP, GIF, PGM or PPM image; "
    "save it as one of those"
)
_READ = (
    "png apng jpg jpeg jpe jfif jif mpo tif tiff bmp dib webp gif pgm ppm pnm pbm pfm heic heif "
    "hif heics avif avifs jxl jp2 j2k j2c jpc jpf jpx "
)
# Not decoded, but they are photos, so they get a row that says so.
_NOT_READ = (
    "dng cr2 cr3 crw nef nrw arw sr2 srf raf orf rw2 rwl pef srw 3fr iiq erf kdc dcr mrw x3f "
    "psd tga pcx exr jxr wdp qoi pam "
)
_SUFFIXES = frozenset(f"{_READ} {_NOT_READ}".split())


class TooManyPixels(BadImage):
    """It is an image, whatever its name says."""


class Header(NamedTuple):
    size: Size
    """Upright."""
    may_have_color: bool
    may_have_alpha: bool
    frames: int
    """Above one for an animation or a stack of pages, of which only the first is decoded."""


def has_image_suffix(name: str) -> bool:
    _, dot, suffix = name.rpartition(".")
    return bool(dot) and suffix.lower() in _SUFFIXES


def read_header(file: IO[bytes]) -> Header:
    content = file.read(_HEAD_BYTES)
    if _format_of(content) == "JPEG":  # the one format whose header is all at the start
        with suppress(BadImage):
            return _with_picture(content, _header)
    return _with_picture(content + file.read(), _header)


def decode(content: bytes, *, keep_alpha: bool = False) -> Faces:
    """(H, W) if the picture has no colour, else (H, W, 3). Transparency goes over white.

    With `keep_alpha`, a picture that has a transparent pixel is (H, W, 4) instead.
    """
    return _with_picture(content, lambda picture: _finished(picture, keep_alpha))


def upright_exif(content: bytes) -> bytes | None:
    """The EXIF for a copy of the decoded photo at any size, to give to `encode`."""
    tags = _with_picture(content, lambda picture: picture.exif)
    return exif.for_new_pixels(tags) if tags else None


def _format_of(content: bytes) -> str:
    if not (match := _FORMAT.match(content)):
        raise BadImage(_UNKNOWN if content else "empty file")
    return str(match.lastgroup)


def _with_picture(content: bytes, use: Callable[[Picture], _Result]) -> _Result:
    format = _format_of(content)
    read: Callable[[bytes], Picture]
    if format.islower():  # these bring a library of their own, which few jobs need
        read = import_module(f"daskfacesr.io.formats.{format}").read
    else:
        read = {"JPEG": jpeg.read, "PNG": png.read}.get(format) or (
            lambda c: pillow.read(c, format)
        )
    try:
        picture = read(content)
        if picture.size.pixels > LARGEST_PHOTO_PIXELS:
            raise TooManyPixels(f"oversized: more than {LARGEST_PHOTO_PIXELS // 10**6} megapixels")
        if min(picture.size) < 1:
            raise BadImage("truncated or damaged: it has no pixels")
        return use(picture)
    except (BadImage, MemoryError):
        raise
    except Exception as error:  # decoders raise nearly anything for broken bytes
        raise BadImage(f"truncated or damaged: {' '.join(str(error).split())}") from None


def _header(picture: Picture) -> Header:
    size = Size(*picture.size[::-1]) if picture.orientation > 4 else picture.size
    return Header(size, picture.may_have_color, picture.may_have_alpha, picture.frames)


def _finished(picture: Picture, keep_alpha: bool) -> Faces:
    pixels, alpha = picture.pixels(), None
    if pixels.shape[:2] != picture.size:
        raise BadImage(f"truncated or damaged: its header says {picture.size}, its pixels do not")
    if pixels.shape[2:] in ((2,), (4,)):
        alpha = pixels[..., -1] if pixels[..., -1].min() < 255 else None
        pixels = pixels[..., 0] if pixels.shape[2] == 2 else pixels[..., :3]
    pixels = to_srgb(pixels, picture.profile)
    if alpha is not None and keep_alpha:
        pixels = np.dstack([*([pixels] * (3 if pixels.ndim == 2 else 1)), alpha])
    elif alpha is not None:
        pixels = over_white(np.dstack([pixels, alpha]))
    if pixels.shape[2:] == (3,) and is_grey(pixels):
        pixels = pixels[..., 0]
    return exif.upright(pixels, picture.orientation)
