"""Copying a table's rows to a new layout: when rows go, or it outgrows its chunks or its shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from daskfacesr.cluster.connection import Cluster
from daskfacesr.cluster.stopwatch import Stopwatch
from daskfacesr.imaging.batches import spans
from daskfacesr.imaging.types import Array
from daskfacesr.io.source import OK, Columns
from daskfacesr.pipeline.fill import Chunk, Filler
from daskfacesr.store.chunk_writer import Batch
from daskfacesr.store.schema import Schema
from daskfacesr.store.staging import Staging
from daskfacesr.store.store import NO_IMAGE, Store

_BYTES_A_SECOND = 500e6


@dataclass(frozen=True)
class Copy:
    table: Store
    label: str = "copy"

    def compute(self, item: Array, old: Columns, watch: Stopwatch) -> Iterator[Batch]:
        rows = np.flatnonzero(item >= 0)
        for part in spans(len(rows), self.table.block):
            with watch("read"):
                found = self.table.take(item[rows[part]])
            # A failed row's black image is not carried into a table of own shapes.
            is_ok = (found.columns["status"] == OK).tolist()
            images = [
                image if ok else NO_IMAGE for image, ok in zip(found.images, is_ok, strict=True)
            ]
            yield Batch(rows[part], found.columns, images)

    def labels(self, item: Array) -> Columns:
        return {}


def rebuilt(
    table: Store, schema: Schema, chunk_size: int, order: Array | None, cluster: Cluster
) -> Store:
    """The old rows stay until the new table is whole beside them."""
    table = table.reopen()
    has_row = np.zeros(table.count + 1, bool)  # the last is for -1
    for index, receipt in table.receipts.items():
        has_row[table.rows(index).start :][: receipt.faces] = True
    order = np.arange(table.count) if order is None else order
    order = np.where(has_row[order], order, -1)

    staging = Staging(table.location, "all")
    layout = schema.attributes(len(order)) | {"chunk_size": chunk_size}
    new = Store(staging.begin(), table.attributes | layout)
    new.save()
    same_layout = (new.shape, new.chunk_size) == (table.shape, table.chunk_size)

    def stays(index: int) -> bool:
        rows = table.rows(index)
        return same_layout and np.array_equal(order[rows], np.arange(rows.start, rows.stop))

    first = len(list(takewhile(stays, table.chunks)))
    chunks = {index: [Chunk(index, order[new.rows(index)])] for index in new.chunks[first:]}
    cluster.expect(sum(sum(r.sizes.values()) for r in table.receipts.values()) / _BYTES_A_SECOND)
    cluster.map_all("copy", Filler(Copy(table), new).write, chunks)
    staging.commit(new.location, [] if same_layout else table.attributes["members"])
    return Store(table.location, new.attributes)
