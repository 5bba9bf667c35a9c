"""Write pixels as image files. `ENCODINGS`, at the end, lists the formats."""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import imagecodecs
import imageio.v3 as iio

from daskfacesr.errors import BadImage
from daskfacesr.imaging.arrays import Faces, Size
from daskfacesr.imaging.color import is_grey, over_white
from daskfacesr.io.decode import ImageFile
from daskfacesr.io.metadata import Metadata
from daskfacesr.limits import LARGEST_WEBP_PIXELS


def encode(pixels: Faces, format: str, metadata: Metadata | None = None) -> bytes:
    """Return a file of (H, W), (H, W, 3) or (H, W, 4) pixels, with only the channels they need."""
    require_encodable(Size(*pixels.shape[:2]), format)
    if pixels.shape[2:] == (4,) and pixels[..., 3].min() == 255:
        pixels = pixels[..., :3]
    if pixels.ndim == 3 and is_grey(pixels[..., :3]):
        pixels = pixels[..., 0] if pixels.shape[2] == 3 else pixels[..., 2:]
    content = bytes(ENCODINGS[format].write(pixels if pixels.flags.c_contiguous else pixels.copy()))
    return metadata.write_into(content) if metadata else content


def require_encodable(size: Size, format: str) -> None:
    if max(size) > (longest := ENCODINGS[format].longest_side):
        raise BadImage(f"{format} holds at most {longest:,} pixels a side; export it as png")
    if format == "webp" and size.pixels > LARGEST_WEBP_PIXELS:
        raise BadImage(
            f"oversized: it would be {size}, and the limit for webp is "
            f"{LARGEST_WEBP_PIXELS // 10**6} megapixels; export it as png or jpeg"
        )


def matching_encoding(image: ImageFile) -> str:
    """Return the format for a copy: JPEG, unless the original is lossless or may be transparent."""
    return "png" if image.is_lossless or image.may_have_alpha else "jpeg"


def _write_png(pixels: Faces) -> bytes | bytearray:
    # This is twice as fast as imageio at the same settings. Searching for repeats further back
    # than a run would take five times as long, and shrink a photo by a few percent at most.
    paeth = imagecodecs.PNG.FILTER.PAETH
    return imagecodecs.png_encode(pixels, level=1, strategy=zlib.Z_RLE, filter=paeth)


def _write_jpeg(pixels: Faces) -> bytes | bytearray:
    # This is four times as fast as imageio on a face, and makes no copy of a photo.
    return imagecodecs.jpeg8_encode(over_white(pixels), level=95, subsampling="444", optimize=False)


def _write_webp(pixels: Faces) -> bytes:
    fastest: dict[str, Any] = {"lossless": True, "exact": True, "method": 0, "quality": 0}
    return iio.imwrite("<bytes>", pixels, plugin="pillow", extension=".webp", **fastest)


class Encoding(NamedTuple):
    suffix: str
    write: Callable[[Faces], bytes | bytearray]
    longest_side: int


ENCODINGS = {
    "png": Encoding(".png", _write_png, 1_000_000),
    "jpeg": Encoding(".jpg", _write_jpeg, 65_500),
    "webp": Encoding(".webp", _write_webp, 16_383),
}
