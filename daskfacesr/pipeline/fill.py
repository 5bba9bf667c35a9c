"""Filling a table chunk by chunk, so that a rerun does only what is missing, new or changed."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from daskfacesr.cluster import Cluster, Crashed, Stopwatch, explain_crash
from daskfacesr.console import counted, log, progress
from daskfacesr.errors import RunFailed
from daskfacesr.imaging.types import strings
from daskfacesr.io.location import Location
from daskfacesr.io.source import OK, Columns
from daskfacesr.pipeline.summary import Summary
from daskfacesr.store.arrays import DamagedChunk
from daskfacesr.store.chunk_writer import Batch, ChunkWriter
from daskfacesr.store.receipts import Receipt, Tally, added
from daskfacesr.store.schema import PENDING
from daskfacesr.store.staging import Staging
from daskfacesr.store.store import Store

KILLED = "its chunk killed every worker that ran it; the usual cause is too little memory"
_GIVEN_UP = "given up"
"""The input_version of a chunk with such rows, which every run tries again."""

Item = TypeVar("Item", contravariant=True)


class Step(Protocol[Item]):
    """What a worker does with a chunk. It is sent to each worker once."""

    @property
    def label(self) -> str:
        """Its name on the dashboard."""

    def compute(self, item: Item, old: Columns, watch: Stopwatch) -> Iterator[Batch]:
        """The rows that must change, given the chunk's columns so far. The others are kept."""

    def labels(self, item: Item) -> Columns:
        """Whatever is known about the chunk's first rows without computing them."""


class Chunk(NamedTuple):
    number: int
    item: Any
    input_version: str = ""
    """Kept in the receipt. A done chunk is left alone while this stays the same."""
    is_stale: bool = False
    """Known to need work. Otherwise the step is asked, if the chunk is done."""


Tasks = Mapping[int, Sequence[Chunk]]
"""The chunks of one task share what they read."""


@dataclass(frozen=True)
class Filler(Generic[Item]):
    """The workers' side of `fill`."""

    step: Step[Item]
    table: Store

    def stale(self, task: int, chunks: Sequence[Chunk]) -> list[int]:
        """Which of these done chunks would change. Writes nothing."""
        self.table.require_visible()
        return [chunk.number for chunk in chunks if self._would_change(chunk)]

    def write(self, task: int, chunks: Sequence[Chunk]) -> list[Receipt]:
        return [self._write(chunk, self.step.compute) for chunk in chunks]

    def give_up(self, task: int, chunks: Sequence[Chunk]) -> list[Receipt]:
        def failing(item: Item, old: Columns, watch: Stopwatch) -> Iterator[Batch]:
            labels = self.step.labels(item)
            status = old["status"][: len(labels["name"])]
            if not (rows := np.flatnonzero((status == PENDING) | (status == KILLED))).size:
                raise explain_crash(f"Task {task} kills every worker that runs it")
            columns = {name: values[rows] for name, values in labels.items()}
            yield Batch(rows, columns | {"status": strings([KILLED] * len(rows))})

        return [self._write(chunk._replace(input_version=_GIVEN_UP), failing) for chunk in chunks]

    def _would_change(self, chunk: Chunk) -> bool:
        if not (receipt := self.table.book.get(chunk.number)):
            return True
        try:
            old = self.table.chunk_columns(receipt)
        except DamagedChunk:
            return True
        return any(len(batch.rows) for batch in self.step.compute(chunk.item, old, Stopwatch()))

    def _write(self, chunk: Chunk, compute: Any) -> Receipt:
        table, index, watch = self.table, chunk.number, Stopwatch()
        table.require_visible()
        Staging(table.location, str(index)).finish()
        old = table.book.get(index)
        # Dask runs a finished task again when the worker that held its result dies.
        if old and old.run_id == table.run_id:
            return old
        try:
            with ChunkWriter(table, index, old) as writer:
                for batch in compute(chunk.item, writer.columns, watch):
                    with watch("write"):
                        writer.add(batch)
                with watch("write"):
                    writer.finish()
                with watch("write"):
                    return writer.sign(_receipt(writer, chunk.input_version, watch))
        except DamagedChunk:
            table.book.discard([index])
            raise RunFailed(
                f"Chunk {index} of {table.location} was damaged. Run the same command again, "
                "which redoes it."
            ) from None


def _receipt(writer: ChunkWriter, input_version: str, watch: Stopwatch) -> Receipt:
    table, columns = writer.table, writer.columns
    ok = columns["status"] == OK
    scores = {name: columns[name][ok] for name in table.schema.scores}
    return replace(
        Receipt.of(writer.index, table.book.store_id, table.run_id, columns, watch.started),
        seconds=added(writer.old.seconds if writer.old else {}, watch.seconds),
        sums={name: float(np.nansum(values, dtype=float)) for name, values in scores.items()},
        unscored={name: n for name, values in scores.items() if (n := int(np.isnan(values).sum()))},
        input_version=input_version,
        computed=writer.computed,
        pending=int((columns["status"] == PENDING).sum()),
    )


def is_settled(table: Store, index: int, input_version: str) -> bool:
    """Whether a chunk is known to be right without a look at its input."""
    return (
        bool(input_version)
        and table.is_done(index)
        and table.receipts[index].input_version == input_version
    )


def fill(
    step: Step[Any], table: Store, tasks: Tasks, cluster: Cluster, seconds_a_row: float = 0
) -> Summary:
    """Bring the chunks in `tasks` up to date, and mark the store as finished."""
    with cluster.share(step):  # it holds the model, which both checking and writing need
        return _write_tasks(step, table, stale_tasks(Filler(step, table), tasks, cluster), cluster)


def _write_tasks(step: Step[Any], table: Store, tasks: Tasks, cluster: Cluster) -> Summary:
    stale = {chunk.number for chunks in tasks.values() for chunk in chunks}
    done = {index: receipt for index, receipt in table.receipts.items() if index not in stale}
    if tasks:
        if done:
            log.info(
                "%s of %s already done.", f"{len(done):,}", counted(len(table.chunks), "chunk")
            )
        # Files that are missing or cut short must not pass for rows that can be kept.
        table.book.discard(set(table.book.indices()) - table.receipts.keys())
        table = table.reopen()
    filler = Filler(step, table)

    def receipts() -> Iterator[Receipt]:
        killers = 0
        for task, result in cluster.map(step.label, filler.write, tasks):
            if isinstance(result, Crashed):
                if (killers := killers + len(tasks[task])) == len(table.chunks) > 1:
                    raise explain_crash(f"Every chunk of {table} kills the workers that run it")
                result = cluster.map_all("give-up", filler.give_up, {task: tasks[task]})[task]
            yield from result

    unit = unit_of(table)
    summary = track_progress(
        step.label, table.location, table.count, done, receipts(), cluster, unit
    )
    if not table.attributes.get("summary"):
        table.finish({"faces": summary.faces, "failed": summary.failed, **summary.means})
    return summary


def stale_tasks(
    filler: Filler[Any], tasks: Tasks, cluster: Cluster, seconds_a_row: float = 0
) -> Tasks:
    """The tasks, less the chunks that are right as they are."""
    table = filler.table

    def only(numbers: set[int]) -> Tasks:
        kept = {task: [c for c in chunks if c.number in numbers] for task, chunks in tasks.items()}
        return {task: chunks for task, chunks in kept.items() if chunks}

    stale, doubtful = set(), {}
    for chunk in (chunk for chunks in tasks.values() for chunk in chunks):
        receipt = table.receipts.get(chunk.number)
        if receipt and receipt.input_version == _GIVEN_UP:
            cluster.needs_workers = True  # never in the driver, which it would kill
            stale.add(chunk.number)
        elif chunk.is_stale or not table.is_done(chunk.number):
            stale.add(chunk.number)
        elif not is_settled(table, chunk.number, chunk.input_version):
            doubtful[chunk.number] = chunk.input_version

    checks = only(set(doubtful))
    for task, found in cluster.map("check-input", filler.stale, checks):
        stale.update([c.number for c in checks[task]] if isinstance(found, Crashed) else found)
    for index, input_version in doubtful.items():
        if input_version and index not in stale:
            table.book.put(replace(table.receipts[index], input_version=input_version))
    return only(stale)


def unit_of(table: Store) -> str:
    return "photos" if table.attributes["kind"] == "photos" else "faces"


def track_progress(
    label: str,
    output: Location,
    total: int,
    done: Mapping[int, Receipt],
    receipts: Iterable[Receipt],
    cluster: Cluster,
    unit: str = "faces",
) -> Summary:
    """Show the progress of `receipts`, here and on the dashboard, and add them to `done`."""
    tally, new = Tally.of(done.values()), []
    cluster.scale_for(total - tally.faces)

    def gauges() -> dict[str, float]:
        scored = {"mean_psnr": means["psnr"]} if "psnr" in (means := tally.means) else {}
        return {"faces_total": total, "faces_done": tally.ok, "faces_failed": tally.failed} | scored

    began = time.monotonic()
    with (
        cluster.publish_gauges(label, output.name, gauges),
        progress(label, total, unit, tally.faces) as show,
    ):
        for receipt in receipts:
            new.append(receipt)
            tally.add(receipt)
            show(tally.faces)
    seconds = time.monotonic() - began
    tally = Tally.of([*done.values(), *new])
    computed = [receipt.computed for receipt in new if receipt.computed]
    return Summary(
        output.url,
        tally.faces,
        tally.failed,
        len(computed),
        seconds,
        tally.means,
        sum(computed),
        tally.failures,
    )


followed = track_progress
