"""Writing JPEG, from bands of rows that need not all be in memory at once."""

import io
from collections.abc import Iterable
from itertools import chain
from math import ceil

import imagecodecs
import numpy as np

from daskfacesr.imaging.batches import spans
from daskfacesr.imaging.color import over_white
from daskfacesr.imaging.types import Faces, Size
from daskfacesr.io.formats.exif import PREFIX

_BLOCK, _MOST_BLOCKS = 8, 65_535


def write_jpeg(bands: Iterable[Faces], size: Size, tags: bytes) -> bytes:
    """Strips are encoded as JPEGs of their own. Restart markers join their data."""
    file, across = io.BytesIO(), ceil(size.width / _BLOCK)
    strips = iter(map(over_white, bands))
    first = next(strips)
    # Every strip but the last has the same number of blocks.
    is_whole = len(first) == size.height and across * ceil(size.height / _BLOCK) <= _MOST_BLOCKS
    down = ceil(size.height / _BLOCK) if is_whole else 1
    pieces = (band[r] for band in chain([first], strips) for r in spans(len(band), down * _BLOCK))
    for number, strip in enumerate(map(np.ascontiguousarray, pieces)):
        content = bytes(
            imagecodecs.jpeg8_encode(strip, level=95, subsampling="444", optimize=False)
        )
        scan = content.index(b"\xff\xda")
        data = scan + 2 + int.from_bytes(content[scan + 2 : scan + 4])
        if number:
            file.write(bytes([0xFF, 0xD0 + (number - 1) % 8]))
        else:
            tables, height = content.index(b"\xff\xdb"), content.index(b"\xff\xc0") + 5
            exif = _segment(0xE1, PREFIX + tags) if tags else b""
            file.writelines([content[:tables], exif, content[tables:height]])
            file.writelines([size.height.to_bytes(2), content[height + 2 : scan]])
            blocks_between_restarts = _segment(0xDD, (across * down).to_bytes(2))
            file.writelines([blocks_between_restarts, content[scan:data]])
        file.write(content[data:-2])
    file.write(b"\xff\xd9")
    return file.getvalue()


def _segment(marker: int, body: bytes) -> bytes:
    return bytes([0xFF, marker]) + (2 + len(body)).to_bytes(2) + body
