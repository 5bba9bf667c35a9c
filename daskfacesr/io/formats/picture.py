"""An image file whose header has been read, and whose pixels have not."""

from collections.abc import Callable
from typing import NamedTuple

from daskfacesr.errors import BadImage
from daskfacesr.imaging.types import Faces, Size

ZERO_TAIL = 48
"""More zeros than end a sound stream by chance."""
ZERO_FILLED = "truncated or damaged: its end is filled with zeros"


class Picture(NamedTuple):
    size: Size
    """As stored, before `orientation`."""
    may_have_color: bool
    may_have_alpha: bool
    pixels: Callable[[], Faces]
    """Decodes to 8-bit grey (H, W), grey and alpha, RGB or RGBA."""
    orientation: int = 1
    """What is still to be applied to the pixels, in EXIF's numbering."""
    frames: int = 1
    profile: bytes | None = None
    """The ICC profile of the pixels."""
    exif: bytes | None = None


def refusing_zero_fill(content: bytes, decode: Callable[[bytes], Faces]) -> Faces:
    """For compressed formats with no checksum, whose decoders make pixels out of zeros."""
    pixels = decode(content)
    if content.endswith(bytes(ZERO_TAIL)):
        # The zeros may be padding or metadata. They are not, if the pixels depend on them.
        kept = len(content.rstrip(b"\0")) + ZERO_TAIL // 2
        if (decode(content[:kept].ljust(len(content), b"\x55")) != pixels).any():
            raise BadImage(ZERO_FILLED)
    return pixels
