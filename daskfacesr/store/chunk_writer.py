"""Writing one chunk of a store: new rows over the ones it had, and the receipt last."""

import time
from dataclasses import dataclass, replace

import numpy as np

from daskfacesr.imaging.arrays import Array
from daskfacesr.imaging.color import with_channels
from daskfacesr.io.source import Columns, Images
from daskfacesr.store.arrays import PENDING, SHAPE_COLUMNS, ChunkArrays, checksum_pixels
from daskfacesr.store.groups import BOOKKEEPING
from daskfacesr.store.receipts import Receipt, add_by_name
from daskfacesr.store.staging import Staging
from daskfacesr.store.store import Store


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
        values = {table.schema.pixels: self._pixels} | self._padded
        sizes = self._target.map(lambda name: arrays.write(name, index, values[name]), values)
        self._sizes = {arrays.key(name, index): n for name, n in zip(values, sizes, strict=True)}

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
