"""Keep a result in step with its input, row for row, as the input grows and changes."""

from collections import Counter
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from daskfacesr.imaging.arrays import Array, Size, checksums
from daskfacesr.io.source import OK, Shape, Source
from daskfacesr.pipeline.diff import diff, is_same_input, make_index
from daskfacesr.pipeline.fill import PROBLEM, Chunk, Filler, Tasks, is_settled, report_problems
from daskfacesr.pipeline.inputs import Input
from daskfacesr.pipeline.output import (
    Output,
    Overwrite,
    choose_chunk_size,
    find_added_prefix,
    shape_holding,
)
from daskfacesr.pipeline.restore import InputChunk, Restore
from daskfacesr.pipeline.summary import Summary
from daskfacesr.store.arrays import PENDING, TEXT
from daskfacesr.store.store import Store


class Mirror:
    """Creates or resizes a result, so that it has the input's rows and then the vanished ones.

    `fill` then computes what it lacks. A side store, which a job has ingested beside its result,
    keeps the rows of vanished files itself, so a row that it drops leaves the result too.
    """

    def __init__(self, output: Output, faces: Input, step: Restore, prune: bool, **attributes: Any):
        source, is_side_store = faces.faces, faces.summary is not None
        store = source.attributes if isinstance(source, Store) else {}
        was = output.table.attributes if output.table else {}
        is_same_store = bool(store) and was.get("input_id") == store["store_id"]
        if output.table and is_same_store and (added := find_added_prefix(was, store)):
            output.add_prefix(output.table, added)
        if output.table and not is_same_store and not _is_same_input(output.table, source):
            output.conflict(f"was made from other faces than those in {source}")
        earlier, is_overwriting = output.table, output.overwrite is not Overwrite.NO
        prune = prune or is_overwriting or (is_side_store and is_same_store)
        order, self.vanished = _align(earlier, source, prune) if earlier else (None, 0)

        shape, row_bytes = _choose_shape(source, step, earlier)
        count, self._largest = source.count + self.vanished, step.limit_chunk(row_bytes)
        chunk_size = choose_chunk_size(count, row_bytes, self._largest, output.cluster)
        attributes |= {
            "bank_name": step.model.bank_name or None,
            "input": source.location.url if source.location else None,
            "prefix": store.get("prefix"),
        }
        # Later runs must not take a store that was made anew for the one that they followed.
        if not earlier or not self.vanished:
            attributes["input_id"] = store.get("store_id")
        schema = step.schema(shape)
        if restores_files := is_side_store and not step.degradation:
            schema = replace(schema, extra={**schema.extra, PROBLEM: TEXT})
        self._keeps_good_rows = restores_files and not is_overwriting
        sizes = source.row_bytes() * step.growth if isinstance(source, Store) and not shape else ()
        self.table = output.create_or_resize(schema, count, chunk_size, order, sizes, **attributes)
        self.source, self.step, self.cluster = source, step, output.cluster

    def stale_chunks(self, step: Restore) -> list[int]:
        """Return the chunks that `fill` would write."""
        tasks = Filler(step, self.table).select_stale(self._tasks(step), self.cluster)
        return [chunk.number for chunks in tasks.values() for chunk in chunks]

    def fill(self, step: Restore) -> Summary:
        """Compute what is missing, with the planned step or one that gives the same results."""
        filler, stale = Filler(step, self.table, self._keeps_good_rows), set[str]()
        summary = filler.fill(self._tasks(step), self.cluster)
        if self._keeps_good_rows:
            result = Store(self.table.location, self.table.attributes)
            reasons = result.column(PROBLEM)[: self.source.count]
            if (rows := np.flatnonzero(reasons != "")).size:
                names = result.column("name")[rows]
                report_problems(dict(zip(names, reasons[rows], strict=True)), stale)
        return replace(summary, vanished=self.vanished, stale=len(stale))

    def _tasks(self, step: Restore) -> Tasks:
        """Put the chunks that lie in one long input chunk in one task, which decodes it once."""
        table, source = self.table, self.source
        input_version = partial(step.version, source)
        length = 1 if isinstance(source, Store) else min(source.chunk_size, self._largest)
        # But not at the price of idle workers.
        per_thread = -(-len(table.chunks) // self.cluster.threads)
        together = max(1, min(length // table.chunk_size, per_thread))
        groups: dict[int, list[tuple[int, slice]]] = {}
        for index in table.chunks:
            rows = slice(table.rows(index).start, min(table.rows(index).stop, source.count))
            if rows.start >= rows.stop:  # all of the chunk's rows have vanished
                if table.is_done(index):
                    continue
                rows = slice(source.count - 1, source.count - 1)
            if not is_settled(table, index, input_version(rows)):
                groups.setdefault(index // together, []).append((index, rows))
        tasks = {}
        for group in groups.values():
            start, stop = group[0][1].start, group[-1][1].stop
            part = source.part(slice(start, max(stop, start + 1)))
            tasks[group[0][0]] = [Chunk(i, InputChunk(part, r), input_version(r)) for i, r in group]
        return tasks


def _choose_shape(source: Source, step: Restore, earlier: Store | None) -> tuple[Shape | None, int]:
    """Return the shape of the result's images, and about how many bytes each has."""
    if step.frame:
        return (*step.frame, 3), 3 * step.frame.pixels
    counts: Counter[Shape] = Counter()
    for shape, count in source.shapes().items():
        if size := step.output_size(Size(*shape[:2])):
            channels = (3,) if step.degradation and shape[2:] else shape[2:]
            counts[(*size, *channels)] += count
    mean = sum(prod(shape) * count for shape, count in counts.items()) // max(1, counts.total())
    shapes: list[Shape | None] = [*counts] or [step.model.large_size and (*step.model.large_size,)]
    shapes = [None] if step.keeps_own_shapes else shapes
    return shape_holding([*shapes, *([earlier.shape] if earlier and earlier.count else [])]), mean


def _read_names(earlier: Store, source: Source) -> tuple[Array, Array, Array]:
    """Return the input's names, and the result's names and statuses. Positions may be the names."""
    status = earlier.column("status")
    if not source.is_named:
        return np.arange(source.count), np.arange(earlier.count), status
    names = source.columns("name") if isinstance(source, Store) else source.labels(slice(None))
    return names["name"], earlier.column("name"), status


def _is_same_input(earlier: Store, source: Source) -> bool:
    # An array may be edited where it is. One of our stores that was made anew is another.
    is_in_place = source.location and earlier.attributes["input"] == source.location.url
    if is_in_place and not isinstance(source, Store):
        return True
    names, stored, status = _read_names(earlier, source)
    good, crcs = make_index(stored)[status == OK], earlier.column("source_crc")

    def compare(rows: pd.Series) -> Array:
        found = source.take(rows.index.to_numpy())
        return (checksums(found.images) == crcs[rows]) | ~found.ok

    count = min(len(good), source.count or len(good))
    return is_same_input(diff(make_index(names), good).stored_row, count, compare)


def _align(earlier: Store, source: Source, prune: bool) -> tuple[Array | None, int]:
    """Return the earlier row for each place, or None if none moves, and how many have vanished."""
    if not source.is_named and source.count >= earlier.count:
        return None, 0
    names, stored, status = _read_names(earlier, source)
    if len(names) >= len(stored) and (names[: len(stored)] == stored).all():
        return None, 0  # the usual case, which needs no index of a million names
    changes = diff(make_index(names), make_index(stored)[status != PENDING])
    gone = changes.vanished.index.to_numpy()
    vanished = gone[(status[gone] == OK) & (not prune)]
    order = np.concatenate([changes.stored_row, vanished])
    stays = (order == np.arange(len(order))) | (order < 0)
    return None if stays.all() and len(order) >= earlier.count else order, len(vanished)
