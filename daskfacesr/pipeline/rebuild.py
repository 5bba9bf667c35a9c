"""Copy a store's rows to a new layout, when some go or it outgrows its chunks or its shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from daskfacesr.cluster import Cluster, Stopwatch
from daskfacesr.evaluate.subjects import find_subjects
from daskfacesr.imaging.batches import split_rows
from daskfacesr.imaging.types import Array, strings
from daskfacesr.io.source import Columns
from daskfacesr.pipeline.fill import Chunk, Filler
from daskfacesr.store.chunk_writer import Batch
from daskfacesr.store.schema import Schema
from daskfacesr.store.staging import Staging
from daskfacesr.store.store import NO_IMAGE, Store


@dataclass(frozen=True)
class Copy:
    """The step whose item gives, for each row of a chunk, the row of `table` to copy, or -1."""

    table: Store
    prefix: str
    label: str = "copy"

    def compute(self, item: Array, old: Columns, watch: Stopwatch) -> Iterator[Batch]:
        rows = np.flatnonzero(item >= 0)
        for part in split_rows(len(rows), self.table.block):
            with watch("read"):
                found = self.table.take(item[rows[part]])
            # A failed row's black image is not carried into a store of mixed sizes.
            images = [x if ok else NO_IMAGE for x, ok in zip(found.images, found.ok, strict=True)]
            columns = found.columns
            if self.prefix:
                columns |= {n: self.prefix + columns[n] for n in {"name", "photo"} & {*columns}}
                files = columns.get("photo", columns["name"]).tolist()
                pattern = self.table.attributes["settings"].get("subjects")
                columns["subject"] = strings(find_subjects(files, pattern))
            yield Batch(rows[part], columns, images)

    def labels(self, item: Array) -> Columns:
        return {}


def add_prefix(table: Store, prefix: str, cluster: Cluster, **attributes: object) -> Store:
    """Put a folder before every name, and set `attributes`, in one step that a kill cannot split.

    The attribute `prefix` holds all that was ever added, so that a result can follow its input.
    """
    attributes["prefix"] = prefix + (table.attributes.get("prefix") or "")
    return rebuilt(table, table.schema, table.chunk_size, None, cluster, prefix, attributes)


def rebuilt(
    table: Store,
    schema: Schema,
    chunk_size: int,
    order: Array | None,
    cluster: Cluster,
    prefix: str = "",
    attributes: dict[str, object] | None = None,
) -> Store:
    """Return the store with its rows in `order`. The old rows stay until the new ones are whole."""
    table = table.reopen()
    has_row = np.zeros(table.count + 1, bool)  # the last is for -1
    for index, receipt in table.receipts.items():
        has_row[table.rows(index).start :][: receipt.faces] = True
    order = np.arange(table.count) if order is None else order
    order = np.where(has_row[order], order, -1)

    staging = Staging(table.location, "all")
    layout = schema.attributes(len(order)) | {"chunk_size": chunk_size}
    new = Store(staging.begin(), table.attributes | layout | (attributes or {}))
    new.save()
    same_layout = (new.shape, new.chunk_size) == (table.shape, table.chunk_size)

    def stays(index: int) -> bool:
        rows = table.rows(index)
        return same_layout and np.array_equal(order[rows], np.arange(rows.start, rows.stop))

    first = 0 if prefix else len(list(takewhile(stays, table.chunks)))
    chunks = {index: [Chunk(index, order[new.rows(index)])] for index in new.chunks[first:]}
    cluster.map_all("copy", Filler(Copy(table, prefix), new).write, chunks)
    staging.commit(new.location, [] if same_layout else table.attributes["members"])
    return Store(table.location, new.attributes)
