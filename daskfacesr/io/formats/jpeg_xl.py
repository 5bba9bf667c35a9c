"""JPEG XL. The decoder gives only pixels, so the header (ISO/IEC 18181-1) is read here."""

import re
from collections.abc import Iterator
from contextlib import suppress

import imagecodecs

from daskfacesr.errors import BadImage
from daskfacesr.imaging.types import Faces, Size
from daskfacesr.io.formats import jpeg
from daskfacesr.io.formats.picture import Picture, refusing_zero_fill
from daskfacesr.io.formats.profiles import LINEAR, SRGB_CURVE, coded_profile
from daskfacesr.io.formats.samples import eight_bit

_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
# A field is two bits that choose one of four (offset, number of bits), and then those bits.
_Field = tuple[tuple[int, int], ...]
_SIDE: _Field = ((1, 9), (1, 13), (1, 18), (1, 30))
_CODE: _Field = ((0, 0), (1, 0), (2, 4), (18, 6))
_GREY, _CUSTOM, _D65 = 1, 2, 1
_OTHER_COLORS = "a JPEG XL with its own colour profile; save it as sRGB, or as a PNG"


class _Bits:
    def __init__(self, data: bytes) -> None:
        self.rest = int.from_bytes(data, "little")

    def take(self, count: int = 1) -> int:
        self.rest, value = divmod(self.rest, 1 << count)
        return value

    def field(self, *choices: tuple[int, int]) -> int:
        offset, count = choices[self.take(2)]
        return offset + self.take(count)


def read(content: bytes) -> Picture:
    boxes = dict(reversed([*_boxes(content)])) if content[0] == 0 else {b"jxlc": content}
    if b"jbrd" in boxes:  # a JPEG that was packed without loss, with all its metadata
        return jpeg.read(bytes(imagecodecs.jpegxl_decode_jpeg(content, numthreads=1)))
    stream = boxes.get(b"jxlc") or b"".join(b[4:] for kind, b in _boxes(content) if kind == b"jxlp")
    bits = _Bits(stream[2:4096])
    size = _size(bits)
    orientation, is_animated, depth, has_alpha, is_grey, profile = 1, False, 8, False, False, None
    if not bits.take():  # else all is as just set
        if bits.take():
            orientation, is_animated = _presentation(bits)
        depth = _depth(bits)
        bits.take()
        extras = [_is_alpha(bits) for _ in range(bits.field((0, 0), (1, 0), (2, 4), (1, 12)))]
        if extras not in ([], [True]):
            raise BadImage("a JPEG XL with extra channels; save it as RGB")
        has_alpha = bool(extras)
        bits.take()
        is_grey, profile = _colors(bits)

    def decode(data: bytes) -> Faces:
        values = imagecodecs.jpegxl_decode(data, 0, keeporientation=True, numthreads=1)
        return eight_bit(values[0] if values.shape[:2] != size else values, depth)

    tags = re.search(rb"(?s)(II\*\0|MM\0\*).*", boxes.get(b"Exif", b""))  # after an offset
    # Counting frames would take decoding them.
    return Picture(
        size,
        not is_grey,
        has_alpha,
        lambda: refusing_zero_fill(content, decode),
        orientation,
        2 if is_animated else 1,
        profile,
        tags[0] if tags else None,
    )


def _boxes(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while at + 8 <= len(content):
        length, kind, start = int.from_bytes(content[at : at + 4]), content[at + 4 : at + 8], at + 8
        if length == 1:
            length, start = int.from_bytes(content[start : start + 8]), start + 8
        at = max(at + length, start) if length else len(content)
        if kind == b"brob" and content[start : start + 4] == b"Exif":
            with suppress(imagecodecs.BrotliError):
                yield (
                    b"Exif",
                    bytes(imagecodecs.brotli_decode(content[start + 4 : at], out=1 << 20)),
                )
        else:
            yield kind, content[start:at]


def _size(bits: _Bits) -> Size:
    is_small = bits.take()
    height = 8 * (bits.take(5) + 1) if is_small else bits.field(*_SIDE)
    if ratio := bits.take(3):
        across, down = _RATIOS[ratio - 1]
        return Size(height, height * across // down)
    return Size(height, 8 * (bits.take(5) + 1) if is_small else bits.field(*_SIDE))


def _presentation(bits: _Bits) -> tuple[int, bool]:
    orientation = bits.take(3) + 1
    if bits.take():  # the size to show it at
        _size(bits)
    if bits.take():  # a preview's size
        in_eights = bits.take()
        side = (
            ((16, 0), (32, 0), (1, 5), (33, 9))
            if in_eights
            else ((1, 6), (65, 8), (321, 10), (1345, 12))
        )
        bits.field(*side)
        if not bits.take(3):
            bits.field(*side)
    if is_animated := bits.take():  # its rate, loops and time codes
        bits.field((100, 0), (1000, 0), (1, 10), (1, 30))
        bits.field((1, 0), (1001, 0), (1, 8), (1, 10))
        bits.field((0, 0), (0, 3), (0, 16), (0, 32))
        bits.take()
    return orientation, bool(is_animated)


def _depth(bits: _Bits) -> int:
    if not bits.take():
        return bits.field((8, 0), (10, 0), (12, 0), (1, 6))
    depth = bits.field((32, 0), (16, 0), (24, 0), (1, 6))
    bits.take(4)  # the floats' exponent
    return depth


def _is_alpha(bits: _Bits) -> bool:
    if bits.take():
        return True
    if bits.field(*_CODE) != 0:
        return False
    _depth(bits)
    bits.field((0, 0), (3, 0), (4, 0), (1, 3))  # its subsampling
    bits.take(8 * bits.field((0, 0), (0, 4), (16, 5), (48, 10)))  # its name
    is_premultiplied = bits.take()
    return not is_premultiplied


def _colors(bits: _Bits) -> tuple[bool, bytes | None]:
    """Whether it is grey, and its profile."""
    if bits.take():
        return False, None
    if bits.take():  # an ICC profile, packed in a way that only the decoder can read
        raise BadImage(_OTHER_COLORS)
    is_grey = bits.field(*_CODE) == _GREY
    if bits.field(*_CODE) != _D65 or (primaries := 1 if is_grey else bits.field(*_CODE)) == _CUSTOM:
        raise BadImage(_OTHER_COLORS)
    if not bits.take():
        return is_grey, coded_profile(primaries, bits.field(*_CODE), is_grey)
    gamma = bits.take(24) / 1e7
    return is_grey, coded_profile(primaries, LINEAR if gamma > 0.9 else SRGB_CURVE, is_grey)
