"""Face stores and results: one row per face, in chunks that each have a receipt."""

import time
import uuid
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskfacesr.caching import cached_property
from daskfacesr.errors import Refused, RunFailed
from daskfacesr.imaging.arrays import Array, hash_bytes, strings
from daskfacesr.imaging.color import with_channels
from daskfacesr.io.location import ZARR_MARKERS, Location
from daskfacesr.io.source import OK, UNREADABLE, Columns, Images, Rows, Shape, Source, label_rows
from daskfacesr.io.zarr_arrays import ZarrFaces
from daskfacesr.store import groups
from daskfacesr.store.arrays import (
    PENDING,
    SHAPE_COLUMNS,
    ChunkArrays,
    DamagedChunk,
    Schema,
    checksum_pixels,
)
from daskfacesr.store.groups import BOOKKEEPING
from daskfacesr.store.receipts import Receipt, ReceiptBook, add_by_name
from daskfacesr.store.staging import Staging

NO_IMAGE = np.empty((0, 0), np.uint8)


class Store(Source):
    """A face store or result, as it was when its root attributes were read."""

    location: Location
    is_named = True

    def __init__(self, location: Location, attributes: groups.Attributes) -> None:
        self.location, self.attributes = location, attributes
        self.schema = Schema.from_attributes(attributes)
        self.count, self.shape = attributes["shape"][0], self.schema.shape
        self.chunk_size, self.template = attributes["chunk_size"], attributes.get("template")
        self.chunks = range(-(-self.count // self.chunk_size))
        self.arrays = ChunkArrays(location, self.schema, self.chunk_size)
        self.book = ReceiptBook(location / groups.BOOKKEEPING, attributes["store_id"])
        self.run_id: str = attributes.get("run_id", "")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.location, self.attributes)

    @classmethod
    def open(cls, location: Location, *kinds: str) -> "Store":
        """Open a store of one of these kinds, whether it is finished or not."""
        return cls(location, groups.require_store(location, *kinds))

    @classmethod
    def open_finished(cls, location: Location, *kinds: str) -> "Store":
        """Open a store, and refuse it unless every chunk is done and still there."""
        store = cls.open(location, *kinds)
        if missing := [index for index in store.chunks if not store.is_done(index)]:
            raise Refused(
                f"{location} is unfinished or damaged: {len(missing):,} of "
                f"{len(store.chunks):,} chunks are missing or changed, first chunk {missing[0]}.\n"
                "Run the command that wrote it again; only those chunks are redone."
            )
        if not store.is_finished:
            raise Refused(f"{location} is unfinished. Run the command that wrote it again.")
        return store

    def update(self, **attributes: Any) -> "Store":
        """Save these root attributes, and return the store with them. This needs the lease."""
        store = Store(self.location, self.attributes | attributes)
        groups.write_metadata(store.location, store.attributes, store.arrays.describe(store.count))
        return store

    def reopen(self, **attributes: Any) -> "Store":
        """Mark the store as unfinished, and close it to the tasks of any earlier run."""
        return self.update(**attributes, summary=None, run_id=uuid.uuid4().hex)

    def finish(self, summary: Mapping[str, Any]) -> None:
        """Delete what killed writers left and what no row needs, and mark it as finished."""
        Staging(self.location).clear()
        now = Store(self.location, self.attributes)
        if not all(map(now.is_done, now.chunks)):
            raise self.damage_error()
        self.book.discard(set(self.book.indices()) - set(self.chunks))
        needed = {key for receipt in now.receipts.values() for key in receipt.sizes}
        chunk_files = tuple(f"{member}/c/" for member in self.attributes["members"])
        for name in now._sizes.keys() - needed:
            is_temporary = name.startswith(groups.BOOKKEEPING) and name.endswith(".partial")
            if is_temporary or name.startswith(chunk_files):
                (self.location / name).remove()
        self.update(summary=summary)

    def require_visible(self) -> None:
        """Check that this process sees the store. A worker without the mount would not."""
        found = groups.read_attributes(self.location)
        if found is None:
            raise FileNotFoundError(f"cannot see {self.location}")
        # A killed run's task can outlive the plan that it was part of.
        if any(found.get(key) != self.attributes.get(key) for key in ("store_id", "run_id")):
            raise RunFailed(f"Another run has changed {self.location} meanwhile. Run this again.")

    @cached_property
    def receipts(self) -> dict[int, Receipt]:
        """The receipts of the chunks whose files were all there when this was first asked."""
        found, sizes = self.book.all(), self._sizes
        return {
            index: receipt
            for index, receipt in found.items()
            if index in self.chunks and receipt.sizes.items() <= sizes.items()
        }

    def is_done(self, index: int) -> bool:
        rows, receipt = self.rows(index), self.receipts.get(index)
        return bool(receipt and receipt.faces - receipt.pending == rows.stop - rows.start)

    @property
    def is_finished(self) -> bool:
        return bool(self.attributes.get("summary")) and all(map(self.is_done, self.chunks))

    def rows(self, index: int) -> slice:
        return slice(index * self.chunk_size, min((index + 1) * self.chunk_size, self.count))

    def chunk_columns(self, receipt: Receipt, names: Iterable[str] | None = None) -> Columns:
        """Read a chunk's columns. One that is newer than the chunk has its fill value.

        This and the next two methods raise DamagedChunk.
        """
        blank = self.schema.blank(receipt.faces, names)
        stored = [name for name in blank if self.arrays.key(name, receipt.index) in receipt.sizes]
        return blank | self.arrays.read(receipt.index, receipt.faces, stored)

    def chunk_pixels(self, receipt: Receipt) -> Array:
        """Read a chunk's images as they are stored: as one array, or as a byte string each."""
        [pixels] = self.arrays.read(receipt.index, receipt.faces, [self.schema.pixels]).values()
        if checksum_pixels(pixels, self.chunk_size) != receipt.pixels_crc:
            raise DamagedChunk
        return pixels

    def chunk(self, receipt: Receipt) -> Rows:
        columns, pixels = self.chunk_columns(receipt), self.chunk_pixels(receipt)
        if self.shape:
            return Rows(pixels, columns)
        shapes = np.column_stack([columns[name] for name in SHAPE_COLUMNS]).tolist()
        pairs = zip(pixels, map(_to_shape, shapes), strict=True)
        return Rows([np.ndarray(shape, np.uint8, content) for content, shape in pairs], columns)

    def columns(self, *names: str) -> Columns:
        """Read whichever of these columns it has. Rows that are not done have the fill value."""
        names = tuple(name for name in names if name in self.schema.columns)
        found, receipts = self.schema.blank(self.count, names), list(self.receipts.values())
        try:
            parts = self.location.map(lambda one: self.chunk_columns(one, names), receipts)
        except DamagedChunk:
            raise self.damage_error() from None
        for receipt, part in zip(receipts, parts, strict=True):
            start = receipt.index * self.chunk_size
            for name in names:
                found[name][start : start + receipt.faces] = part[name]
        return found

    def column(self, name: str) -> Array:
        return self.columns(name)[name]

    @property
    def block(self) -> int:
        return self.chunk_size

    def labels(self, rows: slice) -> Columns:
        return self._read(rows, pixels=False).columns

    def read(self, rows: slice) -> Rows:
        return self._read(rows, pixels=True)

    def version(self, rows: slice) -> str:
        receipts = (self.receipts[index] for index in self._chunks_of(rows))
        signed = [(receipt.store_id, receipt.run_id, receipt.finished) for receipt in receipts]
        return hash_bytes(repr((signed, rows)).encode())

    def shapes(self) -> Mapping[Shape, int]:
        if self.shape:
            return super().shapes()
        rows = np.column_stack([*self.columns(*SHAPE_COLUMNS).values()])
        shapes, counts = np.unique(rows[self.column("status") == OK], axis=0, return_counts=True)
        return dict(zip(map(_to_shape, shapes.tolist()), counts.tolist(), strict=True))

    def row_bytes(self) -> Array:
        """Return the size of each row's image, in bytes."""
        sides = self.shape or [*self.columns(*SHAPE_COLUMNS).values()]
        return np.full(self.count, np.prod(sides, axis=0, dtype=np.int64))

    def damage_error(self) -> RunFailed:
        return RunFailed(
            f"{self.location} has a damaged chunk. Run jobs.status --verify on it, and then the "
            "command that wrote it, which redoes only what is damaged."
        )

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return self.location.sizes()

    def _chunks_of(self, rows: slice) -> range:
        return range(rows.start // self.chunk_size, (rows.stop - 1) // self.chunk_size + 1)

    def _read(self, rows: slice, *, pixels: bool) -> Rows:
        self.require_visible()
        parts = []
        for index in self._chunks_of(rows):
            whole, start = self._read_or_black(index, pixels), index * self.chunk_size
            parts.append(whole[max(0, rows.start - start) : rows.stop - start])
        return Rows.joined(parts)

    def _read_or_black(self, index: int, pixels: bool) -> Rows:
        """Read a chunk. The rows of a damaged one are black, and their status says so."""
        receipt = self.book.get(index)
        with suppress(DamagedChunk):
            if receipt:
                return self.chunk(receipt) if pixels else Rows([], self.chunk_columns(receipt))
        rows = self.rows(index)
        count = rows.stop - rows.start
        columns = self.schema.blank(count) | label_rows({}, rows, self.count)
        with suppress(DamagedChunk):
            if receipt:
                columns |= self.chunk_columns(receipt, ("name", "subject"))
        columns["status"] = strings([f"{UNREADABLE} {index} is damaged"] * count)
        if pixels and self.shape:
            return Rows(np.zeros((count, *self.shape), np.uint8), columns)
        return Rows([NO_IMAGE] * count if pixels else [], columns)


def _to_shape(sides: list[int]) -> Shape:
    """Return the shape that a row's `SHAPE_COLUMNS` stand for."""
    return tuple(sides if sides[2] > 1 else sides[:2])


def find_store(location: Location) -> Location | None:
    """Return the zarr store that is here, or that a zip here holds, if there is one."""
    if any((location / marker).is_file() for marker in ZARR_MARKERS):
        return location
    if not (location.name.lower().endswith(".zip") and location.is_file()):
        return None
    try:
        with location.open("rb") as file, zipfile.ZipFile(file) as archive:
            names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
    except zipfile.BadZipFile:
        return None
    # The store is at the top, or is the one folder there.
    for top in "", names[0].partition("/")[0] + "/" if names else "":
        if all(n.startswith(top) for n in names) and {top + m for m in ZARR_MARKERS} & {*names}:
            return Location(f"zip://{top.rstrip('/')}::{location}")
    return None


def open_faces(store: Location) -> Source:
    if groups.read_attributes(store):
        return Store.open_finished(store, "faces", "result")
    return ZarrFaces(store)


def find_source(location: Location) -> Location:
    """Return the files that a side store was read from, and any other location as it is."""
    if location.name.removesuffix(".zarr").endswith((".input", ".bank")):
        with suppress(Refused, OSError):
            return Location((groups.read_attributes(location) or {}).get("source") or location.url)
    return location


def list_origins(table: Store) -> list[Location]:
    """List the store itself, and every known place that its faces or its bank came from."""
    found, waiting = [], [table.location]
    while waiting:
        if (place := waiting.pop()) in found:
            continue
        found.append(place)
        with suppress(Refused, OSError):  # an input need not be within reach any more
            attributes = groups.read_attributes(place) or {}
            urls = [attributes.get(key) for key in ("input", "source", "bank_source")]
            waiting += [Location.parse(url) for url in urls if url]
            waiting += [place.beside("bank")] if attributes.get("kind") == "result" else []
    return found


@dataclass(frozen=True)
class Batch:
    """Some rows of a chunk, counted from its start."""

    rows: Array
    columns: Columns
    images: Images | None = None
    """Without images, the batch amends its columns and keeps the rest of each row."""


class ChunkWriter:
    """Gathers a chunk in memory. Raises DamagedChunk if its earlier rows cannot be read."""

    def __init__(self, table: Store, index: int, old: Receipt | None) -> None:
        self.table, self.index, self.old = table, index, old
        span, size = table.rows(index), table.chunk_size
        self.count = span.stop - span.start
        # zarr stores a last chunk at full length too, and would copy a shorter one to pad it.
        self._padded = table.schema.blank(size)
        self._pixels = np.empty((size, *(table.shape or ())), np.uint8 if table.shape else object)
        self._is_new = np.zeros(size, bool)
        self.columns = {name: values[: self.count] for name, values in self._padded.items()}
        if old:
            for name, values in table.chunk_columns(old).items():
                self.columns[name][: old.faces] = values
        self._staging = Staging(table.location, str(index))
        # Rows whose source has vanished exist only here, so they are never written over.
        self._target = self._staging.begin() if old else table.location

    def add(self, batch: Batch) -> None:
        if not len(batch.rows):
            return
        for name, values in self.columns.items():
            if name in batch.columns:
                values[batch.rows] = batch.columns[name]
            elif batch.images is not None and self.old:
                values[batch.rows] = self.table.schema.fill_value(name)
        if batch.images is not None:
            self._is_new[batch.rows] = True
            self._put_images(batch.rows, batch.images)

    def finish(self) -> None:
        """Write every file but the receipt."""
        table, index = self.table, self.index
        self._pixels[~self._is_new] = 0 if table.shape else b""
        if self.old and (kept := np.flatnonzero(~self._is_new[: self.old.faces])).size:
            self._pixels[kept] = table.chunk_pixels(self.old)[kept]
        table.require_visible()
        arrays = ChunkArrays(self._target, table.schema, table.chunk_size)
        self._sizes = arrays.write(index, {table.schema.pixels: self._pixels} | self._padded)

    def sign(self, input_version: str, started: float, seconds: dict[str, float]) -> Receipt:
        """Write the receipt, which makes the chunk count."""
        receipt = Receipt.count(
            self.columns,
            self.table.schema.scores,
            index=self.index,
            store_id=self.table.book.store_id,
            run_id=self.table.run_id,
            started=started,
            finished=time.time(),
            seconds=add_by_name(self.old.seconds if self.old else {}, seconds),
            sizes=self._sizes,
            pixels_crc=checksum_pixels(self._pixels[: self.count], self.table.chunk_size),
            input_version=input_version,
            computed=int(self._is_new.sum()),
            pending=int((self.columns["status"] == PENDING).sum()),
        )
        replace(self.table.book, folder=self._target / BOOKKEEPING).put(receipt)
        if self.old:
            self._staging.commit(self._target)
        return receipt

    def _put_images(self, rows: Array, images: Images) -> None:
        """Store images. An empty one stands for none, which is black in a store of one shape."""
        if not (shape := self.table.shape):
            self._pixels[rows] = np.array([image.tobytes() for image in images], object)
            shapes = [(*image.shape, 1)[:3] if image.size else (0, 0, 0) for image in images]
            for name, values in zip(SHAPE_COLUMNS, np.transpose(shapes), strict=True):
                self.columns[name][rows] = values
        elif isinstance(images, np.ndarray):
            self._pixels[rows] = _widen(images, shape)
        else:
            for row, image in zip(rows, images, strict=True):
                self._pixels[row] = _widen(image[None], shape)[0] if image.size else 0


def _widen(images: Array, shape: tuple[int, ...]) -> Array:
    assert images.shape[1:3] == shape[:2], f"{images.shape} in a store of {shape}"
    return images if images.shape[1:] == shape else with_channels(images, shape[2:])
