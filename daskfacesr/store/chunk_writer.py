"""Writing one chunk of a table: new rows over the ones it had, and the receipt last."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskfacesr.caching import cached_property
from daskfacesr.imaging.color import with_channels
from daskfacesr.imaging.types import Array
from daskfacesr.io.location import Location
from daskfacesr.io.source import Columns, Images
from daskfacesr.store.arrays import PixelWriter, encode_column
from daskfacesr.store.groups import BOOKKEEPING
from daskfacesr.store.receipts import Receipt
from daskfacesr.store.schema import SHAPE_COLUMNS
from daskfacesr.store.staging import Staging
from daskfacesr.store.store import NO_IMAGE, Store


@dataclass(frozen=True)
class Batch:
    """Rows of a chunk, counted from its start. Batches with images come in rising order."""

    rows: Array
    columns: Columns
    images: Images | None = None
    """None amends those columns alone, and keeps the rest of each row."""


class ChunkWriter:
    """Raises DamagedChunk if what the chunk had cannot be read."""

    def __init__(self, table: Store, index: int, old: Receipt | None) -> None:
        self.table, self.index, self.old = table, index, old
        span = table.rows(index)
        self.count = span.stop - span.start
        self._padded = table.schema.blank(table.chunk_size)
        self.columns = {name: values[: self.count] for name, values in self._padded.items()}
        if old:
            for name, values in table.chunk_columns(old).items():
                self.columns[name][: old.faces] = values
        self.computed = 0
        self._written, self._exits = 0, ExitStack()
        self._staging = Staging(table.location, str(index))
        # Rows whose source has vanished exist only here, so they are never written over.
        self._target = self._staging.begin() if old else table.location

    def __enter__(self) -> "ChunkWriter":
        return self

    def __exit__(self, *exception: Any) -> None:
        self._exits.__exit__(*exception)

    def add(self, batch: Batch) -> None:
        if not len(batch.rows):
            return
        schema = self.table.schema
        for name, values in self.columns.items():
            if name in batch.columns:
                values[batch.rows] = batch.columns[name]
            elif batch.images is not None and self.old:
                values[batch.rows] = schema.fill_value(name)
        if batch.images is None:
            return
        self.computed += len(batch.rows)
        starts = [0, *(np.flatnonzero(np.diff(batch.rows) != 1) + 1).tolist()]
        for start, stop in zip(starts, [*starts[1:], len(batch.rows)], strict=True):
            self._keep_until(int(batch.rows[start]))
            self._append(batch.images[start:stop])

    def finish(self) -> None:
        """Write every file but the receipt."""
        self._keep_until(self.count)
        self.table.require_visible()
        self._crc = self._pixels.finish()
        files = {f"{name}/c/{self.index}": encode_column(v) for name, v in self._padded.items()}
        self._target.map(lambda key: (self._target / key).write(files[key]), files)
        self._sizes = {key: len(content) for key, content in files.items()}
        self._sizes[self.table.schema.pixels_key(self.index)] = self._pixels.size

    def sign(self, receipt: Receipt) -> Receipt:
        """Complete `receipt` with what was written, and make the chunk count."""
        receipt = replace(receipt, sizes=self._sizes, pixels_crc=self._crc)
        replace(self.table.book, folder=self._target / BOOKKEEPING).put(receipt)
        if self.old:
            self._staging.commit(self._target)
        return receipt

    @cached_property
    def _pixels(self) -> PixelWriter:
        schema = self.table.schema
        file: Location = self._target / schema.pixels_key(self.index)
        return self._exits.enter_context(PixelWriter(file, schema, self.table.chunk_size))

    @cached_property
    def _old_images(self) -> Images:
        return self.table.chunk(self.old).images if self.old else []

    def _keep_until(self, row: int) -> None:
        if self.old and self._written < (kept := min(row, self.old.faces)):
            self._append(self._old_images[self._written : kept])
        if self._written < row:
            self._append([NO_IMAGE] * (row - self._written))

    def _append(self, images: Images) -> None:
        rows = slice(self._written, self._written + len(images))
        if not (shape := self.table.schema.shape):
            shapes = np.array(
                [(*image.shape, 1)[:3] if image.size else (0, 0, 0) for image in images]
            )
            for name, values in zip(SHAPE_COLUMNS, shapes.T, strict=True):
                self.columns[name][rows] = values
        elif isinstance(images, np.ndarray):
            images = _widened(images, shape)
        else:
            images = [_widened(image[None], shape)[0] if image.size else image for image in images]
        self._pixels.append(images)
        self._written = rows.stop


def _widened(images: Array, shape: tuple[int, ...]) -> Array:
    assert images.shape[1:3] == shape[:2], f"{images.shape} in a table of {shape}"
    return images if images.shape[1:] == shape else with_channels(images, shape[2:])
