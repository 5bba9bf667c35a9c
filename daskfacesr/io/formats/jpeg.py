"""JPEG. It has no checksum, and libjpeg paints whatever is missing, so damage is looked for."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import imagecodecs

from daskfacesr.errors import BadImage
from daskfacesr.imaging.types import Array, Faces, Size
from daskfacesr.io.formats import exif, pillow
from daskfacesr.io.formats.picture import Picture
from daskfacesr.io.formats.samples import eight_bit

_TABLES, _SCAN, _END, _APP1, _APP2 = 0xC4, 0xDA, 0xD9, 0xE1, 0xE2
_FRAMES = set(range(0xC0, 0xD0)) - {_TABLES, 0xC8, 0xCC}
_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd8\xff])")
_ICC = b"ICC_PROFILE\0"
_HOLE = bytes(64)
# A refining scan of a progressive file holds bare bits, of which many in a row can be zero.
_HOLE_IN_REFINEMENT = bytes(256)


class _Segment(NamedTuple):
    marker: int
    body: bytes
    start: int
    end: int


def read(content: bytes) -> Picture:
    frame, tags, xmp, profile = b"", None, b"", []
    for marker, body, _, _ in _segments(content):
        if marker == _SCAN:
            break
        if marker in _FRAMES:
            frame = body
        elif marker == _APP1 and body.startswith(exif.PREFIX):
            tags = tags or body
        elif marker == _APP1:
            xmp += body
        elif marker == _APP2 and body.startswith(_ICC):
            profile.append(body[len(_ICC) :])  # its number, the number of parts, and the part
    bits, height, width, channels = struct.unpack_from(">BHHB", frame)

    def pixels() -> Faces:
        values = imagecodecs.jpeg8_decode(content)
        _require_whole(content, values)
        return pillow.read(content, "JPEG").pixels() if channels == 4 else eight_bit(values, bits)

    # What follows the first picture in a phone's file is a gain map or a preview, not a frame.
    return Picture(
        Size(height, width),
        channels > 1,
        False,
        pixels,
        exif.orientation_of(tags, xmp),
        profile=b"".join(part[2:] for part in sorted(profile)) or None,
        exif=tags,
    )


def _segments(content: bytes) -> Iterator[_Segment]:
    """Up to the end of the first picture. Coded data lies between a scan's and the next."""
    end = 2
    while match := _MARKER.search(content, end):
        start, after = match.span()
        if (marker := match[1][0]) == _END:
            yield _Segment(marker, b"", start, after)
            return
        end = after + int.from_bytes(content[after : after + 2])
        yield _Segment(marker, content[after + 2 : end], start, end)
    raise BadImage("truncated or damaged: it stops before its end")


def _require_whole(content: bytes, values: Array) -> None:
    # Once its data has run out, libjpeg fills the rest with middle grey.
    ends_grey = set(values[-1, -1:].ravel().tolist()) <= {127, 128}
    if content.endswith(b"\xff\xd9") and not ends_grey and _HOLE not in content:
        return
    end, has_zeros = _end_of_data(content)
    if ends_grey or has_zeros:
        # Pixels that change with what is put after the data were made from bytes that are missing.
        probe = content[:end] + bytes(range(255)) + b"\xff\xd9"
        if (imagecodecs.jpeg8_decode(probe) != values).any():
            raise BadImage("truncated or damaged: its data stops before its last pixel")


def _end_of_data(content: bytes) -> tuple[int, bool]:
    """Where the last scan ends, less any padding, and whether it has a long run of zeros."""
    zero_codes: dict[int, int] = {}
    end, has_zeros, scan = 0, False, None
    for segment in _segments(content):
        if scan is not None:
            data = content[scan.end : segment.start].rstrip(b"\xff")
            has_zeros = _HOLE in data
            if has_zeros and not _flat_is_zero(scan.body, zero_codes):
                is_refinement = scan.body[-1] >> 4
                if segment.marker == _END and not is_refinement:
                    data = data.rstrip(b"\0") + bytes(8)  # some cameras pad with zeros
                if (_HOLE_IN_REFINEMENT if is_refinement else _HOLE) in data:
                    raise BadImage("truncated or damaged: part of it is filled with zeros")
            end = scan.end + len(data)
        scan = segment if segment.marker == _SCAN else None
        tables = segment.body if segment.marker == _TABLES else b""
        while len(tables) > 17:  # its class and number, 16 counts, and the symbols in code order
            zero_codes[tables[0]] = tables[17]
            tables = tables[17 + sum(tables[1:17]) :]
    return end, has_zeros


def _flat_is_zero(scan: bytes, zero_codes: dict[int, int]) -> bool:
    """Whether a flat area is coded as zeros in this scan, as optimised tables can have it."""
    has_only_averages = scan[-2] == 0
    tables = (0x10 | selector & 0x0F for selector in scan[2:-3:2])
    return has_only_averages or all(zero_codes.get(table) == 0 for table in tables)
