"""A batch of faces: its types, how it is cut into pieces, and how its pixels are recognised."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray
from PIL import Image

from daskfacesr.errors import Refused
from daskfacesr.limits import LARGEST_FACE_SIDE

Faces = NDArray[np.uint8]
"""A batch of faces: (N, H, W) grey or (N, H, W, 3) RGB."""

Array = NDArray[Any]
Pictures = Sequence[Image.Image]
Region = tuple[slice, slice]
"""Some rows and columns of an image."""
CACHED_PIXELS = 400_000


def strings(values: Any) -> Array:
    return np.array(values, np.dtypes.StringDType())


class Size(NamedTuple):
    """A size is kept in array order, but printed as users write it: width x height."""

    height: int
    width: int

    @classmethod
    def of(cls, faces: Array) -> "Size":
        return cls(*faces.shape[1:3])

    @property
    def pixels(self) -> int:
        return self.height * self.width

    def enlarged(self, scale: int) -> "Size":
        return Size(self.height * scale, self.width * scale)

    def reduced(self, scale: int) -> "Size":
        return Size(self.height // scale, self.width // scale)

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


def reuse_freed_memory() -> None:
    """Make glibc keep freed scratch arrays, where it would map each one afresh at twice the cost.

    It keeps freed memory only up to twice the largest block that it has had back.
    """
    np.empty(30 << 20, np.uint8)  # never touched, so it takes no memory


def split_rows(count: int, step: int) -> Iterator[slice]:
    """Cut `count` rows into slices of `step` rows, of which the last may be shorter."""
    step = max(1, step)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def split_tiles(
    size: Size, tile: Size, margin: int = 0, scale: int = 1
) -> Iterator[tuple[Region, Region, Region]]:
    """Cut an image into tiles, for a filter that sees `margin` pixels far and enlarges by `scale`.

    For each tile, yield what to read, what to keep of the filter's result, and where that goes.
    """
    for rows, columns in product(*map(split_rows, size, tile)):
        top, left = max(0, rows.start - margin), max(0, columns.start - margin)
        read = np.s_[top : rows.stop + margin, left : columns.stop + margin]
        keep = np.s_[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]
        yield read, scale_region(keep, scale), scale_region((rows, columns), scale)


def scale_region(region: Region, scale: float) -> Region:
    """Return where a region lies in its image enlarged by `scale`."""
    rows, columns = (slice(int(side.start * scale), int(side.stop * scale)) for side in region)
    return rows, columns


def group_by_shape(images: Faces | Sequence[Faces]) -> Iterator[tuple[Array, Faces]]:
    """Yield the positions of the images of each shape and type, with those images as one batch."""
    if isinstance(images, np.ndarray):
        yield np.arange(len(images)), images
        return
    positions: dict[object, list[int]] = {}
    for position, image in enumerate(images):
        positions.setdefault((image.shape, image.dtype), []).append(position)
    for group in positions.values():
        yield np.array(group), np.stack([images[position] for position in group])


def map_batches(function: Callable[..., Array], step: int, *stacks: Array) -> Array:
    """Apply `function` to `step` rows of each stack at a time, and join the results."""
    count = len(stacks[0])
    if count <= step:
        return function(*stacks)
    joined = None
    for rows in split_rows(count, step):
        piece = function(*(stack[rows] for stack in stacks))
        if joined is None:
            joined = np.empty((count, *piece.shape[1:]), piece.dtype)
        joined[rows] = piece
    assert joined is not None
    return joined


def pick_evenly(count: int, most: int) -> Array:
    """Return at most `most` of the numbers below `count`, spread evenly."""
    return np.linspace(0, count - 1, min(most, count)).round().astype(int)


def parse_size(text: str | None) -> Size | None:
    """Return the size that `--size` gives as WxH, if it is given."""
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX\N{MULTIPLICATION SIGN}]\s*(\d{1,9})\s*", str(text))
    if not match or not (size := Size(int(match[2]), int(match[1]))).pixels:
        raise Refused(f"--size is {text!r}. Give width x height in pixels, such as 100x120.")
    if max(size) > LARGEST_FACE_SIDE:
        raise Refused(f"--size is {size}. Give at most {LARGEST_FACE_SIDE} pixels a side.")
    return size


def checksums(faces: Faces | list[Faces]) -> Array:
    """Return a CRC-32 for each face, which tells whether a given row has changed."""
    rows: Any = map(np.ascontiguousarray, faces)
    return np.fromiter(map(crc32, rows), np.uint32, len(faces))


def fingerprints(grey: Faces) -> Array:
    """Return 64 bits for each face, shared with its mirror image, as the first models held."""
    firsts = (min(face.tobytes(), face[:, ::-1].tobytes()) for face in grey)
    return np.array([int(hash_bytes(first), 16) for first in firsts], np.uint64)


def person_prints(names: Array, subjects: Array) -> Array:
    """Return 64 bits for each person named as one, so that a model need not hold names."""
    named = set(subjects[subjects != names].tolist())
    return np.array(sorted(int(hash_bytes(subject.encode()), 16) for subject in named), np.uint64)


def hash_bytes(*parts: Any) -> str:
    """Return the short checksum by which stores record a bank, a model or a file."""
    checksum = hashlib.sha256()
    for part in parts:
        checksum.update(part)
    return checksum.hexdigest()[:16]
