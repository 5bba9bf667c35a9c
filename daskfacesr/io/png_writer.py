"""Writing PNG. libpng spends most of its time in zlib's search, which packs a face no better."""

import struct
from collections.abc import Iterable, Iterator
from itertools import chain

import imagecodecs
import numpy as np
from isal.isal_zlib import compress, compressobj, crc32

from daskfacesr.imaging.types import Faces, Size
from daskfacesr.io.damage import PNG_SIGNATURE as SIGNATURE

_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
_UP, _PAETH = 2, 4
_LARGEST_FACE = 1 << 18
"""In pixels. Anything larger is packed as a photo: band by band, and for speed."""
_ISAL_LEVEL = 3
"""At 1 and 2 the bytes can depend on a memory address, and an export knows its files by them."""


def write_png(bands: Iterable[Faces], size: Size, tags: bytes) -> bytes:
    rows = (band.reshape(len(band), -1) for band in bands)
    first = next(rows)
    channels = first.shape[1] // size.width
    if size.pixels <= _LARGEST_FACE:
        packed: Iterable[bytes] = [_face(np.concatenate([first, *rows]), channels)]
    else:
        packed = _photo(chain([first], rows))
    header = b"IHDR" + struct.pack(">IIBB3x", *size[::-1], 8, _COLOR_TYPES[channels])
    data = (b"IDAT" + part for part in packed if part)
    chunks = chain([header], [b"eXIf" + tags] if tags else [], data, [b"IEND"])
    framed = ((len(c) - 4).to_bytes(4) + c + crc32(c).to_bytes(4) for c in chunks)
    return b"".join([SIGNATURE, *framed])


def _face(rows: Faces, channels: int) -> bytes:
    filtered = _paeth(rows, channels).tobytes()
    if channels > 1:
        return bytes(imagecodecs.deflate_encode(filtered, level=2))
    # In grey, a repeat from further back is mostly chance, and costs more than it saves.
    return compress(filtered, _ISAL_LEVEL, wbits=9)


def _photo(bands: Iterable[Faces]) -> Iterator[bytes]:
    """Each row is its filter byte, and each sample less the one above it."""
    packer, above = compressobj(_ISAL_LEVEL), np.zeros(1, np.uint8)
    for rows in bands:
        filtered = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
        filtered[:, 0], filtered[0, 1:], above = _UP, rows[0] - above, rows[-1]
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
        yield packer.compress(filtered.ravel())
    yield packer.flush()


def _paeth(rows: Faces, channels: int) -> Faces:
    """Each row's filter byte, and each sample less the neighbour that best predicts it."""
    stride = channels + rows.shape[1]
    padded = np.zeros((1 + len(rows), stride), np.int16)
    padded[1:, channels:] = rows
    # Flat slices are contiguous, and sums of products are faster than `where`.
    flat, reach = padded.ravel(), stride + channels
    left, upper, corner = flat[stride:-channels], flat[channels:-stride], flat[:-reach]
    down, across = upper - corner, left - corner
    to_left, to_upper, to_corner = abs(down), abs(across), abs(down + across)
    guess = corner + down * (to_upper <= to_corner)
    guess += (left - guess) * ((to_left <= to_upper) & (to_left <= to_corner))
    flat[reach:] -= guess
    padded[:, channels - 1] = _PAETH
    return padded[1:, channels - 1 :].astype(np.uint8)
