"""Pixels to PNG, JPEG or lossless WebP, each at the fastest setting that keeps files small."""

import io
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

from daskfacesr.errors import BadImage
from daskfacesr.imaging.color import is_grey
from daskfacesr.imaging.types import Faces, Size
from daskfacesr.io.formats.exif import PREFIX
from daskfacesr.io.jpeg_writer import write_jpeg
from daskfacesr.io.png_writer import write_png
from daskfacesr.limits import LARGEST_WEBP_PIXELS


class Encoding(NamedTuple):
    suffix: str
    write: Callable[[Iterable[Faces], Size, bytes], bytes]
    longest_side: int


def encode(image: Faces, encoding: str, *, exif: bytes | None = None) -> bytes:
    """From (H, W), (H, W, 3) or (H, W, 4), with no more channels than the picture needs."""
    if image.shape[2:] == (4,) and image[..., 3].min() == 255:
        image = image[..., :3]
    if image.ndim == 3 and is_grey(image[..., :3]):
        image = image[..., 0] if image.shape[2] == 3 else image[..., 2:]
    return encode_bands([image], Size(*image.shape[:2]), encoding, exif)


def encode_bands(bands: Iterable[Faces], size: Size, encoding: str, exif: bytes | None) -> bytes:
    """A whole photo may fill half a gigabyte, so it can come in bands of rows, top first.

    All but the last are a multiple of 8 rows high. Only a WebP is ever held whole.
    """
    require_encodable(size, encoding)
    return ENCODINGS[encoding].write(bands, size, (exif or b"").removeprefix(PREFIX))


def require_encodable(size: Size, encoding: str) -> None:
    if max(size) > (longest := ENCODINGS[encoding].longest_side):
        raise BadImage(f"{encoding} holds at most {longest:,} pixels a side; export it as png")
    if encoding == "webp" and size.pixels > LARGEST_WEBP_PIXELS:
        raise BadImage(
            f"oversized: it would be {size}, and the limit for webp is "
            f"{LARGEST_WEBP_PIXELS // 10**6} megapixels; export it as png or jpeg"
        )


def _write_webp(bands: Iterable[Faces], size: Size, tags: bytes) -> bytes:
    image, file = Image.fromarray(np.concatenate(list(bands))), io.BytesIO()
    image.save(file, "WEBP", exif=tags, lossless=True, method=0, quality=0, exact=True)
    return file.getvalue()


ENCODINGS = {
    "png": Encoding(".png", write_png, 2**31 - 1),
    "jpeg": Encoding(".jpg", write_jpeg, 65_500),
    "webp": Encoding(".webp", _write_webp, 16_383),
}
