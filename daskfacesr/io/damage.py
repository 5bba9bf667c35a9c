"""Find the damage in image files that their decoders would paint over without a word."""

import re
import struct
from collections.abc import Callable
from contextlib import suppress

import imagecodecs
from isal.isal_zlib import crc32

from daskfacesr.errors import BadImage
from daskfacesr.imaging.arrays import Array

_PNG_START, _PNG_END = b"\x89PNG\r\n\x1a\n", b"\0\0\0\0IEND\xaeB`\x82"
_PNG_HEADER = b"IHDR", b"PLTE", b"tRNS"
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


def split_png(content: bytes) -> dict[bytes, list[memoryview]]:
    """Return a PNG's intact chunks by kind, and refuse it if its pixels need a damaged one.

    Pillow skips the pixels' checksums, and gives up the picture for a fault in any other chunk.
    """
    chunks: dict[bytes, list[memoryview]] = {}
    view, at = memoryview(content), len(_PNG_START)
    while at + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, at)
        if kind == b"IEND" or not kind.isalpha():
            break
        chunk = view[at : at + length + 12]
        if crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            chunks.setdefault(kind, []).append(chunk)
        elif kind in (*_PNG_HEADER, b"IDAT"):
            raise BadImage("truncated or damaged: it does not match its checksum")
        at += length + 12
    return chunks


def join_png(chunks: dict[bytes, list[memoryview]], *kinds: bytes) -> bytes:
    """Return a PNG that has only its header and these kinds of chunk."""
    kept = (chunk for kind in (*_PNG_HEADER, *kinds) for chunk in chunks.get(kind, ()))
    return b"".join([_PNG_START, *kept, _PNG_END])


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


def _find_end_of_data(content: bytes) -> tuple[int, bool]:
    """Return where the last scan ends, less any padding, and whether it has a long run of zeros."""
    zero_codes: dict[int, int] = {}
    at, scan = 2, b""
    end, has_zeros = 0, False
    while match := _MARKER.search(content, at):
        marker, after = match[1][0], match.end()
        if scan:  # coded data lies between a scan's header and the next marker
            data = content[at : match.start()].rstrip(b"\xff")
            has_zeros = _HOLE in data
            if has_zeros and not _codes_flat_as_zeros(scan, zero_codes):
                is_refinement = scan[-1] >> 4
                if marker == _END and not is_refinement:
                    data = data.rstrip(b"\0") + bytes(8)  # some cameras pad with zeros
                if (_HOLE_IN_REFINEMENT if is_refinement else _HOLE) in data:
                    raise BadImage("truncated or damaged: part of it is filled with zeros")
            end = at + len(data)
        if marker == _END:
            return end, has_zeros
        at = after + int.from_bytes(content[after : after + 2])
        body = content[after + 2 : at]
        scan = body if marker == _SCAN else b""
        # A Huffman table is its class and number, 16 counts, and the symbols in code order.
        while marker == _TABLES and len(body) > 17:
            zero_codes[body[0]] = body[17]
            body = body[17 + sum(body[1:17]) :]
    raise BadImage("truncated or damaged: it stops before its end")


def _codes_flat_as_zeros(scan: bytes, zero_codes: dict[int, int]) -> bool:
    """Return whether this scan codes a flat area as zeros, as optimised tables can."""
    has_only_averages = scan[-2] == 0
    tables = (0x10 | selector & 0x0F for selector in scan[2:-3:2])
    return has_only_averages or all(zero_codes.get(table) == 0 for table in tables)
