"""Read the header of a JPEG XL file (ISO/IEC 18181-1), since its decoder gives only pixels."""

import re
from typing import Any

from daskfacesr.errors import BadImage
from daskfacesr.imaging.arrays import Size
from daskfacesr.io.profiles import LINEAR, SRGB_CURVE, profile_from_codes

# The stream is the whole file, or is in a box, or starts in the first of some numbered boxes.
_STREAM = re.compile(rb"(?:^|jxlc|jxlp.\0\0\0)\xff\x0a(.{,4096})", re.DOTALL)
_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
# A field is two bits that choose one of four (offset, number of bits), and then those bits.
_SIDE = (1, 9), (1, 13), (1, 18), (1, 30)
_PREVIEW_SIDE = (1, 6), (65, 8), (321, 10), (1345, 12)
_PREVIEW_EIGHTS = (16, 0), (32, 0), (1, 5), (33, 9)
_CODE = (0, 0), (1, 0), (2, 4), (18, 6)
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


def parse_header(content: bytes) -> dict[str, Any]:
    """Return the fields of the file's `ImageFile`."""
    if not (stream := _STREAM.search(content)):
        raise ValueError("it has no picture")
    bits = _Bits(stream[1])
    facts = {"stored_size": _read_size(bits), "may_have_color": True, "may_have_alpha": False}
    if bits.take():  # everything has its default
        return facts
    if bits.take():
        facts["orientation"], is_animated = _read_presentation(bits)
        facts["frames"] = 2 if is_animated else 1  # counting them would take decoding them
    facts["bits"] = _read_depth(bits)
    bits.take()  # whether 16 bits hold its samples
    extras = [_is_alpha(bits) for _ in range(bits.field((0, 0), (1, 0), (2, 4), (1, 12)))]
    if extras not in ([], [True]):
        raise BadImage("a JPEG XL with extra channels; save it as RGB")
    facts["is_lossless"] = not bits.take()  # lossy files are coded in another colour space
    is_grey, facts["profile"] = _read_colors(bits)
    return facts | {"may_have_color": not is_grey, "may_have_alpha": bool(extras)}


def _read_size(bits: _Bits) -> Size:
    is_small = bits.take()
    height = 8 * (bits.take(5) + 1) if is_small else bits.field(*_SIDE)
    if ratio := bits.take(3):
        across, down = _RATIOS[ratio - 1]
        return Size(height, height * across // down)
    return Size(height, 8 * (bits.take(5) + 1) if is_small else bits.field(*_SIDE))


def _read_presentation(bits: _Bits) -> tuple[int, bool]:
    orientation = bits.take(3) + 1
    if bits.take():  # the size to show it at
        _read_size(bits)
    if bits.take():  # a preview's size
        side = _PREVIEW_EIGHTS if bits.take() else _PREVIEW_SIDE
        bits.field(*side)
        if not bits.take(3):
            bits.field(*side)
    if is_animated := bits.take():  # its rate, loops and time codes
        bits.field((100, 0), (1000, 0), (1, 10), (1, 30))
        bits.field((1, 0), (1001, 0), (1, 8), (1, 10))
        bits.field((0, 0), (0, 3), (0, 16), (0, 32))
        bits.take()
    return orientation, bool(is_animated)


def _read_depth(bits: _Bits) -> int:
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
    _read_depth(bits)
    bits.field((0, 0), (3, 0), (4, 0), (1, 3))  # its subsampling
    bits.take(8 * bits.field((0, 0), (0, 4), (16, 5), (48, 10)))  # its name
    is_premultiplied = bits.take()
    return not is_premultiplied


def _read_colors(bits: _Bits) -> tuple[bool, bytes | None]:
    """Return whether the picture is grey, and its profile."""
    if bits.take():
        return False, None
    if bits.take():  # an ICC profile, packed in a way that only the decoder can read
        raise BadImage(_OTHER_COLORS)
    is_grey = bits.field(*_CODE) == _GREY
    white = bits.field(*_CODE)
    primaries = 1 if is_grey else bits.field(*_CODE)
    if white != _D65 or primaries == _CUSTOM:
        raise BadImage(_OTHER_COLORS)
    if not bits.take():
        return is_grey, profile_from_codes(primaries, bits.field(*_CODE), is_grey)
    gamma = bits.take(24) / 1e7
    return is_grey, profile_from_codes(primaries, LINEAR if gamma > 0.9 else SRGB_CURVE, is_grey)
