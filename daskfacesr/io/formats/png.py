"""PNG: checked against its checksums, which Pillow skips, and at its full depth."""

import logging
import struct
import zlib

import imagecodecs
from isal.isal_zlib import crc32

from daskfacesr.errors import BadImage
from daskfacesr.imaging.types import Faces, Size
from daskfacesr.io.formats import exif, pillow
from daskfacesr.io.formats.picture import Picture
from daskfacesr.io.formats.profiles import coded_profile
from daskfacesr.io.formats.samples import eight_bit

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_END = b"\0\0\0\0IEND\xaeB`\x82"
_CHUNK = struct.Struct(">I4s")
_COLOR, _ALPHA = 2, 4  # bits of the colour type
_LARGEST_METADATA = 16 << 20
# libpng remarks on harmless things, and Python would print each remark.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


def read(content: bytes) -> Picture:
    width, height, color_type = struct.unpack_from(">IIxB", content, 16)
    chunks, essential, text = _chunks(content)
    tags = chunks.get(b"eXIf")
    if b"Raw profile type " in text:  # as ImageMagick keeps EXIF
        tags = tags or pillow.raw_profile(content)
    profile = _inflated(chunks[b"iCCP"].partition(b"\0")[2][1:]) if b"iCCP" in chunks else None

    def pixels() -> Faces:
        for chunk in essential:
            if crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
                raise BadImage("truncated or damaged: it does not match its checksum")
        # Without the other chunks, a fault in one of them cannot cost the picture.
        return eight_bit(imagecodecs.png_decode(b"".join([SIGNATURE, *essential, _END])))

    return Picture(
        Size(height, width),
        bool(color_type & _COLOR),
        bool(color_type & _ALPHA) or b"tRNS" in chunks,
        pixels,
        exif.orientation_of(tags, text),
        int.from_bytes(chunks.get(b"acTL", b"")[:4]) or 1,
        coded_profile(*chunks[b"cICP"][:2]) if b"cICP" in chunks else profile,
        tags,
    )


def _chunks(content: bytes) -> tuple[dict[bytes, bytes], list[memoryview], bytes]:
    """The small chunks' bodies by kind, the whole chunks that make the pixels, and all text."""
    bodies, essential, text = {}, [], b""
    view, at = memoryview(content), len(SIGNATURE)
    while at + _CHUNK.size <= len(content):
        length, kind = _CHUNK.unpack_from(content, at)
        if kind == b"IEND" or not kind.isalpha():
            break
        if kind in (b"IHDR", b"PLTE", b"tRNS", b"IDAT"):
            essential.append(view[at : at + length + 12])
        if kind in (b"tEXt", b"zTXt", b"iTXt"):
            text += view[at + 8 : at + 8 + length]
        elif kind not in (b"IDAT", b"fdAT"):
            bodies[kind] = content[at + 8 : at + 8 + length]
        at += length + 12
    return bodies, essential, text


def _inflated(packed: bytes) -> bytes | None:
    try:
        return zlib.decompressobj().decompress(packed, _LARGEST_METADATA)
    except zlib.error:
        return None
