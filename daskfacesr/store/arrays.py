"""Our arrays as zarr 3 files, written and read a whole chunk at a time.

zarr itself would copy the pixels several times, and cannot write a chunk in pieces or under
another name, which is what makes replacing one safe. Importing it also takes a quarter of a small
job's time. The tests read everything back with zarr.
"""

import os
import struct
import uuid
from contextlib import ExitStack
from math import prod
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8, Zstd

from daskfacesr.imaging.batches import spans
from daskfacesr.imaging.types import Array, Faces
from daskfacesr.io.location import Location
from daskfacesr.io.source import Columns, Images
from daskfacesr.store.schema import SHAPE_COLUMNS, TEXT, Schema, numpy_type

_WORTH_EVICTING = 4 << 20
_WORTH_MAPPING = 256 << 20
_BYTE_STRINGS = "variable_length_bytes"
_LENGTH = struct.Struct("<I")


class DamagedChunk(Exception):
    """A chunk's file is gone, or is not what was written."""


def array_metadata(schema: Schema, count: int, chunk_size: int) -> dict[str, dict[str, Any]]:
    """The content of the zarr.json of each array of a table."""
    shape = schema.shape or ()
    axes = ["face", "y", "x", "channel"][: 1 + len(shape)]
    # Pixels are not compressed: zstd saves 5 to 11%, and takes half as long as restoring them.
    kind, fill, codec = ("uint8", 0, "bytes") if shape else (_BYTE_STRINGS, "", "vlen-bytes")
    pixels = _metadata(
        kind, fill, (count, *shape), chunk_size, axes, [{"name": codec, "configuration": {}}]
    )
    return {schema.pixels: pixels} | {
        name: packed_metadata(kind, schema.fill_value(name), (count,), chunk_size, ["face"])
        for name, kind in schema.columns.items()
    }


def packed_metadata(
    kind: str, fill: Any, shape: tuple[int, ...], chunk_size: int, axes: list[str]
) -> dict[str, Any]:
    """Of an array whose chunks `encode_column` packs."""
    numbers = {"name": "bytes", "configuration": {"endian": "little"}}
    text = {"name": "vlen-utf8", "configuration": {}}
    zstd = {"name": "zstd", "configuration": {"level": 1, "checksum": False}}
    return _metadata(kind, fill, shape, chunk_size, axes, [text if kind == TEXT else numbers, zstd])


def _metadata(
    kind: str, fill: Any, shape: tuple[int, ...], chunk_size: int, axes: list[str], codecs: Any
) -> dict[str, Any]:
    chunk = [chunk_size, *(max(1, side) for side in shape[1:])][: len(shape)]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": kind,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": "NaN" if fill is np.nan else fill,
        "codecs": [*codecs, {"name": "crc32c"}],
        "attributes": {},
        "dimension_names": axes,
    }


def encode_column(values: Array) -> bytes:
    """`values` is a whole chunk long, as zarr wants of an array's last chunk too."""
    plain = VLenUTF8().encode(values.astype(object)) if values.dtype.kind == "T" else values
    packed = bytes(Zstd(level=1).encode(plain))
    return packed + _LENGTH.pack(google_crc32c.value(packed))


def read_column(file: Location, kind: str, count: int) -> Array:
    content = _read(file)
    packed = content[:-4]
    if not len(packed) or _crc(packed) != _LENGTH.unpack(content[-4:].data)[0]:
        raise DamagedChunk
    plain = Zstd().decode(packed)
    values = VLenUTF8().decode(plain) if kind == TEXT else np.frombuffer(plain, numpy_type(kind))
    return np.asarray(values[:count].astype(numpy_type(kind)))


def read_pixels(file: Location, end: int, crc: int) -> Array:
    """The first `end` bytes, checked against the `crc` that their writer gave."""
    content = _read(file, end)
    if len(content) < end or _crc(content) != crc:
        raise DamagedChunk
    return content


def verify_pixels(file: Location, end: int, crc: int) -> None:
    """The rows as `read_pixels` checks them, then the rest as zarr does, in little memory."""
    piece = np.empty(1 << 20, np.uint8)

    def onward(count: int, so_far: int) -> int:
        while count and (got := stream.readinto(piece[:count].data)):
            count, so_far = count - got, _crc(piece[:got], so_far)
        return so_far

    try:
        size = file.size()
        stream: Any
        with file.open("rb") as stream:
            if onward(end, 0) != crc:
                raise DamagedChunk
            if _LENGTH.pack(onward(max(0, size - 4 - end), crc)) != stream.read():
                raise DamagedChunk
    except FileNotFoundError:
        raise DamagedChunk from None


def images_in(content: Array, schema: Schema, columns: Columns) -> Images:
    if schema.shape:
        return content.reshape(-1, *schema.shape)
    shapes = np.column_stack([columns[name] for name in SHAPE_COLUMNS]).astype(np.int64)
    ends = _LENGTH.size + np.cumsum(shapes.prod(axis=1) + _LENGTH.size)
    return [
        content[stop - prod(shape) : stop].reshape(shape if shape[2] > 1 else shape[:2])
        for stop, shape in zip(ends.tolist(), shapes.tolist(), strict=True)
    ]


class PixelWriter:
    """Takes a chunk's images as they are made. The file appears on `finish`, or not at all."""

    def __init__(self, file: Location, schema: Schema, chunk_size: int) -> None:
        self.crc, self.size = 0, 0
        self._schema, self._rows_left, self._is_local = schema, chunk_size, file.is_local
        self._exits = ExitStack()
        temporary = Location(f"{file}.{uuid.uuid4().hex}.partial")
        self._out = self._exits.enter_context(file.replacing(temporary))
        if not schema.shape:
            self._write(_LENGTH.pack(chunk_size))

    def __enter__(self) -> "PixelWriter":
        return self

    def __exit__(self, *exception: Any) -> None:
        self._exits.__exit__(*exception)

    def append(self, images: Images) -> None:
        """In a table of one shape, an empty image stands for a black one."""
        self._rows_left -= len(images)
        shape = self._schema.shape
        if shape and isinstance(images, np.ndarray):
            self._write(images)
        else:
            for image in images:
                if not shape:
                    self._write(_LENGTH.pack(image.size))
                self._write(image if image.size or not shape else bytes(prod(shape)))
        if self._is_local and self.size >= _WORTH_EVICTING and hasattr(os, "posix_fadvise"):
            # Starts writing these pages back and drops the earlier ones, so the page cache
            # reuses a few megabytes instead of growing by gigabytes that nobody reads.
            os.posix_fadvise(self._out.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def finish(self) -> int:
        """Returns the checksum of the rows, without the padding of an array's last chunk."""
        crc, shape = self.crc, self._schema.shape
        self._pad(self._rows_left * (prod(shape) if shape else _LENGTH.size))
        self._write(_LENGTH.pack(self.crc))
        self._exits.close()
        return crc

    def _pad(self, count: int) -> None:
        zeros = np.zeros(min(count, 1 << 20), np.uint8)
        for part in spans(count, len(zeros)):
            piece = zeros[: part.stop - part.start]
            if self._is_local:  # a hole reads as zeros, and takes no time or room
                self.crc, self.size = _crc(piece, self.crc), self.size + piece.size
                self._out.seek(self.size)
            else:
                self._write(piece)

    def _write(self, content: Faces | bytes) -> None:
        flat = np.frombuffer(content, np.uint8) if isinstance(content, bytes) else content.ravel()
        self.crc, self.size = _crc(flat, self.crc), self.size + flat.size
        self._out.write(flat.data)


def _crc(content: Array, so_far: int = 0) -> int:
    return int(google_crc32c.extend(so_far, content))


def _read(file: Location, end: int | None = None) -> Array:
    try:
        if not file.is_local:
            return np.frombuffer(file.read(), np.uint8)[:end]
        # Large photos can make a chunk larger than a worker's memory.
        if os.path.getsize(file.url) > _WORTH_MAPPING:
            return np.asarray(np.memmap(file.url, np.uint8, "r"))[:end]
        return np.fromfile(file.url, np.uint8, -1 if end is None else end)
    except FileNotFoundError:
        raise DamagedChunk from None
