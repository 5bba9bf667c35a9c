"""Open zarr at any location, and read faces from anybody's array, or group as xarray saves it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from itertools import product
from math import prod
from typing import Any

import numpy as np
import scipy
import zarr
from fsspec.archive import AbstractArchiveFileSystem
from zarr.abc.store import Store, SuffixByteRequest
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from daskfacesr.caching import cached_property
from daskfacesr.console import format_gib
from daskfacesr.errors import Refused
from daskfacesr.imaging.arrays import Array
from daskfacesr.io.location import ZARR_MARKERS, Location
from daskfacesr.io.source import LABELS, UNREADABLE, Columns, Rows, Source, face_shape, label_rows
from daskfacesr.limits import LARGEST_CHUNK_BYTES

_TALLEST_READ_BYTES = 256 << 20


class ZarrFaces(Source):
    """These are the faces in a zarr array or group that another program wrote."""

    location: Location

    def __init__(self, location: Location) -> None:
        self.location = location
        try:
            self.member, self.label_members = _find_faces(self._root, location)
        except Refused:
            raise
        except (ValueError, TypeError, KeyError) as error:
            raise Refused(f"{location} is not a readable zarr array: {error}") from None
        array = self._array
        self.shape, self.count = face_shape(array, location), array.shape[0]
        if (needed := prod(array.chunks)) > LARGEST_CHUNK_BYTES:
            raise Refused(
                f"{location} has chunks of {format_gib(needed)}, over the limit of "
                f"{format_gib(LARGEST_CHUNK_BYTES)}. Rechunk it along the first axis."
            )
        # Chunks that also split the face can span more rows than are worth holding at once.
        most = max(_TALLEST_READ_BYTES, needed) // prod(array.shape[1:])
        self.chunk_size = max(1, min(array.chunks[0], most))
        self.is_named = "name" in self.label_members

    def __getstate__(self) -> dict[str, Any]:
        # An open zarr array would take the driver's storage credentials along.
        return {key: value for key, value in vars(self).items() if key[0] != "_"}

    def labels(self, rows: slice) -> Columns:
        return label_rows({name: self._root[name] for name in self.label_members}, rows, self.count)

    def read(self, rows: slice) -> Rows:
        if not any((self.location / marker).is_file() for marker in ZARR_MARKERS):
            raise FileNotFoundError(f"cannot see {self.location}")
        assert self.shape
        shape, columns = (rows.stop - rows.start, *self.shape), self.labels(rows)
        try:
            images = np.ascontiguousarray(self._array[rows])
        except Exception as error:  # each codec has its own errors for bytes that do not decode
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            first, last = rows.start // self.chunk_size, (rows.stop - 1) // self.chunk_size
            if first < last:
                middle = (first + last + 1) // 2 * self.chunk_size
                halves = slice(rows.start, middle), slice(middle, rows.stop)
                return Rows.joined([self.read(half) for half in halves])
            columns["status"][:] = f"{UNREADABLE} {rows.start // self._array.chunks[0]} is damaged"
            return Rows(np.zeros(shape, np.uint8), columns)
        self._flag_holes(images, rows, columns["status"])
        return Rows(images.reshape(shape), columns)

    def _flag_holes(self, images: Array, rows: slice, status: Array) -> None:
        """Fail the rows of chunks that are not stored, which zarr reads as the fill value."""
        array, folder = self._array, self.location / self.member
        steps, fill = array.chunks, array.fill_value or 0
        grid = [-(-side // step) for side, step in zip(array.shape[1:], steps[1:], strict=True)]
        for index in range(rows.start // steps[0], (rows.stop - 1) // steps[0] + 1):
            start = index * steps[0] - rows.start
            part = slice(max(0, start), start + steps[0])
            hole = np.zeros(array.shape[1:], bool)
            for cell in product(*map(range, grid)):
                tile = [slice(i * s, (i + 1) * s) for i, s in zip(cell, steps[1:], strict=True)]
                pixels = images[(part, *tile)]
                if (pixels[0] == fill).all() and (pixels == fill).all():
                    file = folder / array.metadata.encode_chunk_key((index, *cell))
                    # A shard's file says nothing about the chunks inside it.
                    hole[tuple(tile)] = bool(array.shards) or not file.exists()
            if hole.any() and not _is_backdrop(hole, images[part], fill):
                status[part] = f"{UNREADABLE} {index} is not stored (deleted, or all {fill})"

    @cached_property
    def _root(self) -> Any:
        return zarr.open(store=open_store(self.location, read_only=True), mode="r")

    @cached_property
    def _array(self) -> "zarr.Array[Any]":
        return self._root[self.member] if self.member else self._root


def _find_faces(root: Any, location: Location) -> tuple[str, list[str]]:
    """Return the name of the array of faces, and of the arrays that label its rows."""
    if not isinstance(root, zarr.Group):
        return "", []
    arrays = dict(root.arrays())
    stacks = [name for name, array in arrays.items() if array.ndim >= 3]
    if "images" not in arrays and len(stacks) != 1:
        inside = ", ".join(sorted(arrays)) or "it has none"
        raise Refused(f"{location} is a zarr group. Give the path of an array in it ({inside}).")
    member = "images" if "images" in arrays else stacks[0]
    length = arrays[member].shape[:1]
    return member, [name for name in LABELS if name in arrays and arrays[name].shape == length]


def _is_backdrop(hole: Array, faces: Array, fill: int) -> bool:
    """Tell whether what is not stored can be black corners or bars around whole faces."""
    hole = np.asarray(np.atleast_3d(hole).any(axis=2))
    inner = scipy.ndimage.binary_fill_holes(~hole) & hole
    return bool(hole.mean() <= 0.5 and not inner.any() and (faces[:, hole] == fill).all())


def open_store(location: Location, *, read_only: bool = False) -> Store:
    """Return a zarr store. It may hold credentials, so it must not travel in a task."""
    if location.is_local:
        return LocalStore(location.url, read_only=read_only)
    files, path = location.resolve()
    store = FsspecStore.from_mapper(files.get_mapper(path), read_only=read_only)
    # An archive must stay open, or its directory would be read again for each chunk.
    return store if isinstance(files, AbstractArchiveFileSystem) else _RemoteStore(store, location)


class _RemoteStore(WrapperStore[FsspecStore]):
    """This goes through `Location`, which makes folders, checks byte ranges and raises OSError."""

    def __init__(self, store: FsspecStore, location: Location) -> None:
        super().__init__(store)
        self._location = location

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        file = self._location / key
        try:
            start = getattr(byte_range, "start", getattr(byte_range, "offset", None))
            if isinstance(byte_range, SuffixByteRequest):
                start = max(0, await self._run(file.size) - byte_range.suffix)
            content = await self._run(file.read, start, getattr(byte_range, "end", None))
        except (FileNotFoundError, NotADirectoryError):
            return None
        return prototype.buffer.from_bytes(content)

    async def set(self, key: str, value: Any) -> None:
        await self._run((self._location / key).write, value.to_bytes())

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await self._run((self._location / prefix).children):
            yield name

    async def _run(self, request: Callable[..., Any], *arguments: Any) -> Any:
        if self._location.is_object_store:
            return await asyncio.to_thread(request, *arguments)
        return request(*arguments)  # zarr's one thread then needs only one connection
