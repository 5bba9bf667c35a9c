"""The former names of `decode`, until their callers have moved."""

from daskfacesr.io.decode import TooManyPixels, decode, has_image_suffix, open_image, read_header
from daskfacesr.io.formats import exif

__all__ = ["TooManyPixels", "decode", "has_image_suffix", "read_header", "upright_exif"]


def upright_exif(content: bytes) -> bytes | None:
    import io

    from PIL import Image

    open_image(content)
    tags = Image.open(io.BytesIO(content)).info.get("exif")
    return exif.for_new_pixels(tags) if tags else None
