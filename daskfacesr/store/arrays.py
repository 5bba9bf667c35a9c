"""The zarr arrays of a face store or result: their types, and reading or writing one chunk."""

import asyncio
import json
import os
import struct
import warnings
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import google_crc32c
import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.sync import sync
from zarr.errors import UnstableSpecificationWarning
from zarr.storage import StorePath

from daskfacesr.caching import cached_property
from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Array
from daskfacesr.io.location import Location
from daskfacesr.io.source import Columns, Shape
from daskfacesr.io.zarr_arrays import open_store

PENDING = "pending"
TEXT, SCORE = "string", "float32"
SHAPE_COLUMNS = ("image_height", "image_width", "image_channels")
"""In a store of many sizes, these give each image's shape, or zero where a row has none."""
MIXED_CHUNK_BYTES = 128 << 20
_EVERY_ROW = {"name": TEXT, "subject": TEXT, "status": TEXT, "source_crc": "uint32"}
COMPRESSED = (ZstdCodec(level=1), Crc32cCodec())
# By default zarr compares every chunk with the fill value, which takes ten times as long as
# writing it, and stores none that is equal, which would look like a loss.
CONFIG: Any = {"write_empty_chunks": True}
_ENDLESS = 1 << 40
_WORTH_EVICTING = 4 << 20
_lately_written: deque[str] = deque(maxlen=3)


@dataclass(frozen=True)
class Schema:
    shape: Shape | None
    """The shape of every image, or None if each has its own."""
    extra: Mapping[str, str] = field(default_factory=dict)
    """Each further column's type, as zarr names it."""
    scores: tuple[str, ...] = ()
    """The columns whose mean over the rows that are ok is worth knowing."""
    is_stored: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        # Each column is a folder, and some disks ignore case. An earlier store must still open.
        own = [self.pixels, *_EVERY_ROW, *([] if self.shape else SHAPE_COLUMNS)]
        counts = Counter(name.casefold() for name in (*own, *self.extra, *self.scores))
        name, count = counts.most_common(1)[0]
        if count > 1 and not self.is_stored:
            raise Refused(f"Two columns are named '{name}'. Give the score another name.")

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> "Schema":
        shape = tuple(attributes["shape"][1:]) or None
        return cls(shape, attributes["columns"], tuple(attributes["scores"]), is_stored=True)

    def attributes(self, count: int) -> dict[str, Any]:
        return {
            "shape": [count, *(self.shape or ())],
            "columns": dict(self.extra),
            "scores": list(self.scores),
            "members": [self.pixels, *self.columns],
        }

    @property
    def pixels(self) -> str:
        """The name of the array that holds the images."""
        return "images" if self.shape else "pixels"

    @property
    def columns(self) -> dict[str, str]:
        shapes = {} if self.shape else dict.fromkeys(SHAPE_COLUMNS, "uint32")
        return _EVERY_ROW | dict(self.extra) | shapes | dict.fromkeys(self.scores, SCORE)

    def fill_value(self, name: str) -> Any:
        if (kind := self.columns[name]) == TEXT:
            return PENDING if name == "status" else ""
        return np.nan if kind.startswith("float") else 0

    def blank(self, count: int, names: Iterable[str] | None = None) -> Columns:
        """Return these columns, or all of them, with their fill value in each of `count` rows."""
        kinds = {name: "T" if kind == TEXT else kind for name, kind in self.columns.items()}
        names = kinds if names is None else names
        return {name: np.full(count, self.fill_value(name), kinds[name]) for name in names}


def cap_chunk_size(chunk_size: int, row_bytes: Array) -> int:
    """Halve `chunk_size` until no chunk of these rows is too large to hold in memory.

    A chunk's largest image does not count, or a single one would shorten every chunk.
    """
    while chunk_size > 1 and len(row_bytes):
        starts = np.arange(0, len(row_bytes), chunk_size)
        rest = np.add.reduceat(row_bytes, starts) - np.maximum.reduceat(row_bytes, starts)
        if rest.max() <= MIXED_CHUNK_BYTES:
            break
        chunk_size //= 2
    return chunk_size


class DamagedChunk(Exception):
    """A chunk's file is gone, or is not what was written."""


class ChunkArrays:
    """The arrays that a schema declares, at a store's own location or in its staging folder.

    They do not depend on the metadata on disk, which can lag behind a store that is growing.
    """

    def __init__(self, location: Location, schema: Schema, chunk_size: int) -> None:
        self.location, self.schema, self.chunk_size = location, schema, chunk_size

    def describe(self, count: int) -> dict[str, dict[str, Any]]:
        """Return the content of each array's zarr.json, for a store of `count` rows."""
        names = [self.schema.pixels, *self.schema.columns]
        return {name: metadata_of(self._declare(name, count)) for name in names}

    def key(self, name: str, index: int) -> str:
        """Return the name of the file that holds a chunk of an array."""
        metadata = self._declare(name).metadata
        return f"{name}/{metadata.encode_chunk_key((index, *[0] * (metadata.ndim - 1)))}"

    def write(self, index: int, values: Columns) -> dict[str, int]:
        """Write a whole chunk of each of these arrays, and return the size of each file."""
        rows = slice(index * self.chunk_size, (index + 1) * self.chunk_size)
        store = open_store(self.location)
        _run_together([self._open(name, store).setitem(rows, values[name]) for name in values])
        keys = [self.key(name, index) for name in values]
        sizes = self.location.map(lambda key: (self.location / key).size(), keys)
        if sizes[0] > _WORTH_EVICTING and self.location.is_local:
            _evict((self.location / keys[0]).url)
        return dict(zip(keys, sizes, strict=True))

    def read(self, index: int, count: int, names: Sequence[str]) -> Columns:
        """Read the first `count` rows of a chunk of each of these arrays, or raise DamagedChunk."""
        arrays, start = [self._open(name, self._reader) for name in names], index * self.chunk_size
        try:
            found = _run_together([each.getitem(slice(start, start + count)) for each in arrays])
        except (ValueError, RuntimeError):  # of a codec; the disk and the network raise OSError
            raise DamagedChunk from None
        # zarr reads a missing chunk as the fill value.
        for name, array, first in zip(names, arrays, (each[:1] for each in found), strict=True):
            is_blank = ((first == array.metadata.fill_value) | (first != first)).all()
            if is_blank and not (self.location / self.key(name, index)).exists():
                raise DamagedChunk
        return dict(zip(names, found, strict=True))

    @cached_property
    def _reader(self) -> Any:
        return open_store(self.location, read_only=True)

    def _open(self, name: str, store: Any) -> Any:
        return zarr.AsyncArray(self._declare(name).metadata, StorePath(store, name), CONFIG)

    def _declare(self, name: str, count: int = _ENDLESS) -> "zarr.Array[Any]":
        schema, rows = self.schema, (count, self.chunk_size)
        if name != schema.pixels:
            return _declare(schema.columns[name], schema.fill_value(name), *rows, (), COMPRESSED)
        # Pixels are not compressed: zstd saves 5 to 11%, and takes half as long as restoring them.
        if schema.shape:
            return _declare("uint8", 0, *rows, schema.shape, Crc32cCodec())
        # zarr warns that its specification has byte strings only as an extension.
        warnings.filterwarnings("ignore", ".*VariableLengthBytes", UnstableSpecificationWarning)
        return _declare("variable_length_bytes", b"", *rows, (), Crc32cCodec())


@lru_cache(maxsize=256)
def _declare(
    kind: str, fill: Any, count: int, chunk_size: int, shape: tuple[int, ...], codecs: Any
) -> "zarr.Array[Any]":
    """Create an empty array in memory, for its metadata."""
    return zarr.create_array(
        {},
        shape=(count, *shape),
        chunks=(chunk_size, *shape),
        dtype=kind,
        fill_value=fill,
        compressors=codecs,
        dimension_names=["face", "y", "x", "channel"][: 1 + len(shape)],
        zarr_format=3,
    )


def _run_together(requests: list[Any]) -> list[Any]:
    """Make several of zarr's requests in one call, since each call waits for two of its threads."""

    async def run() -> list[Any]:
        return await asyncio.gather(*requests)

    return sync(run())


def _evict(path: str) -> None:
    """Start writing a file back to its disk, and drop the files before it from the page cache.

    Letting the cache grow by gigabytes that nobody reads more than doubles the time to write.
    """
    _lately_written.append(path)
    for written in tuple(_lately_written) if hasattr(os, "posix_fadvise") else ():
        with suppress(OSError), open(written, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def metadata_of(array: "zarr.Array[Any]") -> dict[str, Any]:
    """Return the content of an array's zarr.json."""
    return dict(json.loads(json.dumps(array.metadata.to_dict())))


def checksum_pixels(pixels: Array, chunk_size: int) -> int:
    """Return the CRC-32C of a chunk's first rows, laid out as they are in its file.

    zarr checks that a file is intact. This tells that it is the file that a receipt was made for.
    """
    if pixels.dtype != object:
        return int(google_crc32c.value(pixels.ravel()))
    checksum = google_crc32c.Checksum(struct.pack("<I", chunk_size))
    for image in pixels:
        checksum.update(struct.pack("<I", len(image)))
        checksum.update(image)
    return int.from_bytes(checksum.digest())
