"""Find the damage in image files that their decoders would paint over without a word."""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import imagecodecs
from isal.isal_zlib import crc32

from daskfacesr.errors import BadImage
from daskfacesr.imaging.arrays import Array

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_ZERO_TAIL = bytes(48)  # more zeros than end a sound stream by chance
_ZERO_FILLED = "truncated or damaged: its end is filled with zeros"

_TABLES, _SCAN, _END = 0xC4, 0xDA, 0xD9
_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd8\xff])")
_HOLE = bytes(64)
# A refining scan of a progressive JPEG holds bare bits, of which many in a row can be zero.
_HOLE_IN_REFINEMENT = bytes(256)


def decode_unless_zero_filled(decode: Callable[[bytes], Array], content: bytes) -> Array:
    """Decode a compressed file that has no checksum, and refuse it if zeros replace its end."""
    values = decode(content)
    if content.endswith(_ZERO_TAIL):
        # The zeros may be padding or metadata. They are not, if the pixels depend on them.
        kept = len(content.rstrip(b"\0")) + len(_ZERO_TAIL) // 2
        if (decode(content[:kept].ljust(len(content), b"\x55")) != values).any():
            raise BadImage(_ZERO_FILLED)
    return values


def split_png(content: bytes) -> tuple[list[memoryview], dict[bytes, list[memoryview]]]:
    """Return the chunks that make a PNG's pixels, and its other intact chunks by kind.

    Pillow skips the checksums of the first, and gives up the picture for a fault in the second.
    """
    essential: list[memoryview] = []
    others: dict[bytes, list[memoryview]] = {}
    view, at = memoryview(content), len(PNG_SIGNATURE)
    while at + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, at)
        if kind == b"IEND" or not kind.isalpha():
            break
        chunk, at = view[at : at + length + 12], at + length + 12
        is_intact = crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        if kind in (b"IHDR", b"PLTE", b"tRNS", b"IDAT"):
            if not is_intact:
                raise BadImage("truncated or damaged: it does not match its checksum")
            essential.append(chunk)
        elif is_intact:
            others.setdefault(kind, []).append(chunk)
    return essential, others


def join_png(chunks: list[memoryview]) -> bytes:
    return b"".join([PNG_SIGNATURE, *chunks, b"\0\0\0\0IEND\xaeB`\x82"])


def require_whole_webp(content: bytes) -> None:
    """Refuse a WebP that ends in spare zeros. A flat area ends in zeros too, but needs them all."""
    at = 12
    while (kind := content[at : at + 4]) and kind not in (b"VP8 ", b"VP8L"):
        length = int.from_bytes(content[at + 4 : at + 8], "little")
        at += 8 + (16 if kind == b"ANMF" else length + length % 2)  # a frame has chunks inside
    stream = content[at + 8 : at + 8 + int.from_bytes(content[at + 4 : at + 8], "little")]
    if stream.endswith(_ZERO_TAIL):
        stream = stream[: (len(stream) - len(_ZERO_TAIL) // 4) & ~1]
        chunk = b"WEBP" + kind + len(stream).to_bytes(4, "little") + stream
        with suppress(imagecodecs.WebpError):
            imagecodecs.webp_decode(b"RIFF" + len(chunk).to_bytes(4, "little") + chunk)
            raise BadImage(_ZERO_FILLED)


def require_whole_jpeg(content: bytes, values: Array) -> None:
    """Refuse a JPEG if libjpeg made up part of `values`, which is what it decoded from it."""
    # Once its data has run out, libjpeg fills the rest with middle grey.
    ends_grey = set(values[-1, -1:].ravel().tolist()) <= {127, 128}
    if content.endswith(b"\xff\xd9") and not ends_grey and _HOLE not in content:
        return
    end, has_zeros = _find_end_of_data(content)
    if ends_grey or has_zeros:
        # Pixels that change with what is put after the data were made from bytes that are missing.
        probe = content[:end] + bytes(range(255)) + b"\xff\xd9"
        if (imagecodecs.jpeg8_decode(probe) != values).any():
            raise BadImage("truncated or damaged: its data stops before its last pixel")


class _Segment(NamedTuple):
    marker: int
    body: bytes
    start: int
    end: int


def _split_jpeg(content: bytes) -> Iterator[_Segment]:
    """Yield the segments of the first picture. Coded data lies between a scan and the next one."""
    end = 2
    while match := _MARKER.search(content, end):
        start, after = match.span()
        if (marker := match[1][0]) == _END:
            yield _Segment(marker, b"", start, after)
            return
        end = after + int.from_bytes(content[after : after + 2])
        yield _Segment(marker, content[after + 2 : end], start, end)
    raise BadImage("truncated or damaged: it stops before its end")


def _find_end_of_data(content: bytes) -> tuple[int, bool]:
    """Return where the last scan ends, less any padding, and whether it has a long run of zeros."""
    zero_codes: dict[int, int] = {}
    end, has_zeros, scan = 0, False, None
    for segment in _split_jpeg(content):
        if scan is not None:
            data = content[scan.end : segment.start].rstrip(b"\xff")
            has_zeros = _HOLE in data
            if has_zeros and not _codes_flat_as_zeros(scan.body, zero_codes):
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


def _codes_flat_as_zeros(scan: bytes, zero_codes: dict[int, int]) -> bool:
    """Return whether this scan codes a flat area as zeros, as optimised tables can."""
    has_only_averages = scan[-2] == 0
    tables = (0x10 | selector & 0x0F for selector in scan[2:-3:2])
    return has_only_averages or all(zero_codes.get(table) == 0 for table in tables)
