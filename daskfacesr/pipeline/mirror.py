"""Keeping a result in step with its input, row for row, as the input grows and changes."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from daskfacesr.cluster.connection import Cluster
from daskfacesr.imaging.batches import evenly
from daskfacesr.imaging.fingerprint import checksums
from daskfacesr.imaging.types import Array, Size
from daskfacesr.io.source import OK, Shape, Source
from daskfacesr.pipeline.fill import Chunk, Filler, Tasks, fill, is_settled, stale_tasks
from daskfacesr.pipeline.output import Output, Overwrite, choose_chunk_size, shape_holding
from daskfacesr.pipeline.restore import Restore, Share
from daskfacesr.pipeline.spec import RunSpec
from daskfacesr.pipeline.summary import Summary
from daskfacesr.store.schema import PENDING
from daskfacesr.store.store import Store

_SAMPLE = 64
_SECONDS_A_PIXEL = 2e-9
"""For the fastest methods. Slower ones say how much slower by their `largest_chunk`."""


class Mirror:
    """Creating one creates or reshapes the result. `fill` then computes what it lacks."""

    def __init__(
        self,
        output: Output,
        source: Source,
        step: Restore,
        spec: RunSpec,
        cluster: Cluster,
        *,
        prune: bool = False,
        is_side_store: bool = False,
        **attributes: object,
    ) -> None:
        """A side store keeps the rows of vanished files itself, so the result can follow it."""
        output.require(spec)
        identity = source.book.store_id if isinstance(source, Store) else None
        earlier = output.table
        is_same_store = bool(
            earlier and identity and earlier.attributes.get("input_id") == identity
        )
        if earlier and not is_same_store and _is_another_input(earlier, source):
            output.conflict(f"was made from other faces than those in {source}")
            earlier = None
        prune = prune or output.overwrite is not Overwrite.NO or (is_side_store and is_same_store)
        order, self.vanished = _aligned(earlier, source, prune) if earlier else (None, 0)

        shape, row_bytes = _result_shape(source, step, earlier)
        count, method = source.count + self.vanished, step.model.recipe.method
        chunk_size = choose_chunk_size(count, row_bytes, method.largest_chunk, cluster)
        attributes |= {
            "settings": spec.settings(),
            "bank_name": step.model.bank_name or None,
            "input": source.location.url if source.location else None,
        }
        # Later runs must not take a store that was made anew for the one that they followed.
        if not earlier or not self.vanished:
            attributes["input_id"] = identity
        self.table = output.shaped(
            step.schema(shape), count, chunk_size, order, attributes, cluster
        )
        self.source, self.step, self.cluster = source, step, cluster
        slowness = max(1, (1 << 16) // method.largest_chunk) * (4 if step.degradation else 1)
        self._seconds_a_row = row_bytes * slowness * _SECONDS_A_PIXEL

    def stale_chunks(self, step: Restore, input_version: Callable[[slice], str]) -> list[int]:
        """The chunks that `fill` would write."""
        tasks = stale_tasks(Filler(step, self.table), self._tasks(input_version), self.cluster, 0)
        return [chunk.number for chunks in tasks.values() for chunk in chunks]

    def fill(
        self, step: Restore | None = None, input_version: Callable[[slice], str] | None = None
    ) -> Summary:
        """`step` and `input_version` replace the planned step and the version of the input."""
        tasks = self._tasks(input_version or self.source.version)
        summary = fill(step or self.step, self.table, tasks, self.cluster, self._seconds_a_row)
        return replace(summary, vanished=self.vanished)

    def _rows(self, index: int) -> slice | None:
        """Of the input. None for a chunk of vanished rows."""
        rows = self.table.rows(index)
        return (
            slice(rows.start, stop)
            if (stop := min(rows.stop, self.source.count)) > rows.start
            else None
        )

    def _tasks(self, input_version: Callable[[slice], str]) -> Tasks:
        """Chunks that lie in one tall input chunk share a task, so that it is decoded once."""
        table, source = self.table, self.source
        tall = 1 if isinstance(source, Store) else max(1, source.chunk_size // table.chunk_size)
        # But not at the price of idle workers.
        together = max(1, min(tall, -(-len(table.chunks) // self.cluster.threads)))
        groups: dict[int, list[tuple[int, slice]]] = {}
        for index in table.chunks:
            if not (rows := self._rows(index)):
                if table.is_done(index):
                    continue
                rows = slice(source.count - 1, source.count - 1)
            if not is_settled(table, index, input_version(rows)):
                groups.setdefault(index // together, []).append((index, rows))
        tasks = {}
        for group in groups.values():
            part = source.part(
                slice(group[0][1].start, max(group[-1][1].stop, group[0][1].start + 1))
            )
            tasks[group[0][0]] = [
                Chunk(i, Share(part, rows), input_version(rows)) for i, rows in group
            ]
        return tasks


def _result_shape(source: Source, step: Restore, earlier: Store | None) -> tuple[Shape | None, int]:
    """The shape of its images, and about how many bytes each has."""
    if step.frame:
        return (*step.frame, 3), 3 * step.frame.pixels
    counts: Counter[Shape] = Counter()
    for shape, count in source.shapes().items():
        if size := step.output_size(Size(*shape[:2])):
            channels = (3,) if step.degradation and shape[2:] else shape[2:]
            counts[(*size, *channels)] += count
    mean = sum(prod(shape) * count for shape, count in counts.items()) // max(
        1, sum(counts.values())
    )
    shapes: list[Shape | None] = [*counts] or [
        step.model.large_size and tuple(step.model.large_size)
    ]
    if "kept" in step.schema(None).columns:
        shapes = [None]  # large faces keep their own size
    return shape_holding(shapes + ([earlier.shape] if earlier and earlier.count else [])), mean


def _is_another_input(earlier: Store, source: Source) -> bool:
    """An input may move. Mostly other faces in another place are a mistaken output."""
    is_in_place = source.location and earlier.attributes["input"] == source.location.url
    # An array may be edited where it is. One of our stores that was made anew is another.
    if is_in_place and not isinstance(source, Store):
        return False
    if not (receipts := [r for r in earlier.receipts.values() if r.faces > r.failed]):
        return False
    was = earlier.chunk_columns(receipts[0], ("name", "status", "source_crc"))
    rows = np.flatnonzero(was["status"] == OK)
    there = rows + earlier.rows(receipts[0].index).start
    if source.is_named:
        there = _positions(was["name"][rows], source.labels(slice(0, source.count))["name"])
    shared = np.flatnonzero((there >= 0) & (there < source.count))
    if not len(sample := shared[evenly(len(shared), _SAMPLE)]):
        return True
    same = checksums(source.take(there[sample]).images) == was["source_crc"][rows[sample]]
    return bool(same.mean() < 0.5)


def _aligned(earlier: Store, source: Source, prune: bool) -> tuple[Array | None, int]:
    """The earlier row for each place, or None if none moves; and how many vanished rows stay."""
    if not source.is_named and source.count >= earlier.count:
        return None, 0
    was = earlier.columns("name", "status")
    places = np.arange(source.count)
    order = np.where(places < earlier.count, places, -1)
    if source.is_named:
        names = (
            source.column("name")
            if isinstance(source, Store)
            else source.labels(slice(None))["name"]
        )
        shared = slice(0, min(source.count, earlier.count))
        if ((was["name"][shared] != names[shared]) & (was["status"][shared] != PENDING)).any():
            order = _positions(names, was["name"])
    lost = was["status"] == OK
    lost[order[order >= 0]] = False
    vanished = np.flatnonzero(lost & (not prune))
    order = np.concatenate([order, vanished])
    stays = (order == np.arange(len(order))) | (order < 0)
    return None if stays.all() and len(order) >= earlier.count else order, len(vanished)


def _positions(names: Array, among: Array) -> Array:
    position = {name: row for row, name in enumerate(among.tolist())}
    return np.array([position.get(name, -1) for name in names.tolist()], int)
