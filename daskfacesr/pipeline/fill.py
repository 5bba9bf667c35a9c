"""Filling a store chunk by chunk, so that a rerun does only what is missing, new or changed."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np

from daskfacesr.cluster import Cluster, Crashed, Stopwatch, explain_crash
from daskfacesr.console import log, pluralize
from daskfacesr.errors import RunFailed
from daskfacesr.imaging.arrays import strings
from daskfacesr.io.source import OK, Columns, Rows
from daskfacesr.pipeline.summary import Stage, Summary
from daskfacesr.store.arrays import PENDING, DamagedChunk
from daskfacesr.store.receipts import Receipt
from daskfacesr.store.staging import Staging
from daskfacesr.store.store import Batch, ChunkWriter, Store

KILLED = "its chunk killed every worker that ran it; the usual cause is too little memory"
_GIVEN_UP = "given up"
"""The input version of a chunk with such rows, which makes every run try it again."""

PROBLEM = "problem"
"""The column that says why a good row could not be made again from its file as it is now."""
_MOST_NAMED = 10


class Step(Protocol):
    """What a worker does with a chunk. It is sent to each worker once."""

    @property
    def label(self) -> str:
        """The step's name on the dashboard and in progress lines."""

    def compute(self, item: Any, old: Columns, watch: Stopwatch) -> Iterator[Batch]:
        """Yield the rows that must change, given the chunk's stored columns. The others stay."""

    def labels(self, item: Any) -> Columns:
        """Return the columns that are known without computing, such as the rows' names."""


class Chunk(NamedTuple):
    """One chunk of a store, with the item that its step computes it from."""

    number: int
    item: Any
    input_version: str = ""
    """The receipt keeps this. A done chunk is left alone while it stays the same."""
    is_stale: bool = False
    """Whether it is known to need work. If not, and it is done, the step is asked."""


Tasks = Mapping[int, Sequence[Chunk]]
"""The chunks of each task. Those of one task share what they read."""


@dataclass(frozen=True)
class Filler:
    """Fills a store by a step. It is sent to the workers, which run its tasks."""

    step: Step
    store: Store
    keeps_good_rows: bool = False
    """If so, a good row that the step would fail stays, and gets a `problem`."""
    driver_threads: int = 0

    def fill(self, tasks: Tasks, cluster: Cluster) -> Summary:
        """Bring the chunks in `tasks` up to date, and mark the store as finished."""
        with cluster.share(self.step):  # it holds the model, which both checking and writing need
            store, tasks = self.store, self.select_stale(tasks, cluster)
            stale = {chunk.number for chunks in tasks.values() for chunk in chunks}
            done = {index: each for index, each in store.receipts.items() if index not in stale}
            if tasks:
                if done:
                    chunks = pluralize(len(store.chunks), "chunk")
                    log.info("%s of %s already done.", f"{len(done):,}", chunks)
                # Files that are missing or cut short must not pass for rows that can be kept.
                store.book.discard(set(store.book.indices()) - store.receipts.keys())
                store = store.reopen()
            unit = "photos" if store.attributes["kind"] == "photos" else "faces"
            receipts = replace(self, store=store)._run(tasks, cluster)
            stage = Stage(self.step.label, store.location, store.count, unit, cluster)
            summary = stage.track(done, receipts)
        if not store.attributes.get("summary"):
            store.finish({"faces": summary.faces, "failed": summary.failed, **summary.means})
        return summary

    def select_stale(self, tasks: Tasks, cluster: Cluster) -> Tasks:
        """Return the tasks without the chunks that are right as they are."""
        store, stale, doubtful = self.store, set(), {}
        for chunk in chain(*tasks.values()):
            receipt = store.receipts.get(chunk.number)
            if receipt and receipt.input_version == _GIVEN_UP:
                cluster.needs_workers = True  # never in the driver, which it would kill
                stale.add(chunk.number)
            elif chunk.is_stale or not store.is_done(chunk.number):
                stale.add(chunk.number)
            elif not is_settled(store, chunk.number, chunk.input_version):
                doubtful[chunk.number] = chunk.input_version

        checks = _select(tasks, doubtful)
        for task, found in cluster.map("check-input", self.find_stale, checks):
            stale.update([c.number for c in checks[task]] if isinstance(found, Crashed) else found)
        for index, input_version in doubtful.items():
            if input_version and index not in stale:
                store.book.put(replace(store.receipts[index], input_version=input_version))
        return _select(tasks, stale)

    def find_stale(self, task: int, chunks: Sequence[Chunk]) -> list[int]:
        """Return the numbers of the done chunks that would change, and write nothing."""
        self.store.require_visible()
        return [chunk.number for chunk in chunks if self._would_change(chunk)]

    def write(self, task: int, chunks: Sequence[Chunk]) -> list[Receipt]:
        """Compute and write the chunks, and return their receipts."""
        return [self._write(chunk, self._compute) for chunk in chunks]

    def give_up(self, task: int, chunks: Sequence[Chunk]) -> list[Receipt]:
        """Mark the rows that the chunks still lack as failed, without computing anything."""

        def fail(item: Any, old: Columns, watch: Stopwatch) -> Iterator[Batch]:
            labels = self.step.labels(item)
            status = old["status"][: len(labels["name"])]
            if not (rows := np.flatnonzero((status == PENDING) | (status == KILLED))).size:
                raise explain_crash(f"Task {task} kills every worker that runs it")
            columns = {name: values[rows] for name, values in labels.items()}
            yield Batch(rows, columns | {"status": strings([KILLED] * len(rows))})

        return [self._write(chunk._replace(input_version=_GIVEN_UP), fail) for chunk in chunks]

    def _run(self, tasks: Tasks, cluster: Cluster) -> Iterator[tuple[int, Receipt]]:
        killers = 0
        for task, result in cluster.map(self.step.label, self.write, tasks, self.driver_threads):
            if isinstance(result, Crashed):
                if (killers := killers + len(tasks[task])) == len(self.store.chunks) > 1:
                    raise explain_crash(f"Every chunk of {self.store} kills its workers")
                result = cluster.map_all("give-up", self.give_up, {task: tasks[task]})[task]
            yield from ((receipt.index, receipt) for receipt in result)

    def _compute(self, item: Any, old: Columns, watch: Stopwatch) -> Iterator[Batch]:
        batches = self.step.compute(item, old, watch)
        return _keep_good_rows(batches, old) if self.keeps_good_rows else batches

    def _would_change(self, chunk: Chunk) -> bool:
        with suppress(DamagedChunk):
            if receipt := self.store.book.get(chunk.number):
                batches = self._compute(chunk.item, self.store.chunk_columns(receipt), Stopwatch())
                return any(len(batch.rows) for batch in batches)
        return True

    def _write(self, chunk: Chunk, compute: Any) -> Receipt:
        store, index, watch = self.store, chunk.number, Stopwatch()
        store.require_visible()
        Staging(store.location, str(index)).finish()
        old = store.book.get(index)
        # Dask runs a finished task again when the worker that held its result dies.
        if old and old.run_id == store.run_id:
            return old
        try:
            writer = ChunkWriter(store, index, old)
            for batch in compute(chunk.item, writer.columns, watch):
                with watch("write"):
                    writer.add(batch)
            with watch("write"):
                writer.finish()
            with watch("write"):  # a phase of its own, so that an abandoned attempt signs nothing
                return writer.sign(chunk.input_version, watch.started, watch.seconds)
        except DamagedChunk:
            store.book.discard([index])
            raise RunFailed(
                f"Chunk {index} of {store.location} was damaged. Run the same command again, "
                "which redoes it."
            ) from None


def is_settled(store: Store, index: int, input_version: str) -> bool:
    """Tell whether a chunk is known to be right without a look at its input."""
    is_done = bool(input_version) and store.is_done(index)
    return is_done and store.receipts[index].input_version == input_version


def _select(tasks: Tasks, numbers: Container[int]) -> Tasks:
    kept = {task: [c for c in chunks if c.number in numbers] for task, chunks in tasks.items()}
    return {task: chunks for task, chunks in kept.items() if chunks}


def _keep_good_rows(batches: Iterable[Batch], old: Columns) -> Iterator[Batch]:
    problems = strings([""] * len(old[PROBLEM]))
    for batch in batches:
        rows, new = batch.rows, batch.columns
        if batch.images is not None and (is_bad := new["status"] != OK).any():
            is_bad &= (old["status"][rows] == OK) & (old["name"][rows] == new["name"])
            problems[rows[is_bad]] = new["status"][is_bad]
            rest = Rows(batch.images, new)[np.flatnonzero(~is_bad)]
            batch = Batch(rows[~is_bad], rest.columns, rest.images)
        yield batch
    rows = np.flatnonzero(problems != old[PROBLEM])
    yield Batch(rows, {PROBLEM: problems[rows]})


def report_problems(problems: Mapping[str, str], reported: set[str]) -> None:
    """Say which files have kept their earlier result and why, unless they are in `reported`."""
    if names := sorted(problems.keys() - reported):
        log.warning(
            "%s can no longer be used, so the earlier result is kept:\n%s\nPut each back, or "
            "delete it and add --prune.",
            pluralize(len(names), "file"),
            "\n".join(f"  {name}: {problems[name]}" for name in names[:_MOST_NAMED]),
        )
    reported.update(names)
