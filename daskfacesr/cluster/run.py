"""Running a function over a job's chunks, in the driver's threads or on workers, with retries.

`distributed` is imported only once workers are needed: that takes half as long as a small job.
"""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

import dask.system
from threadpoolctl import threadpool_limits

from daskfacesr.cluster.watchdog import (
    RUN_AGAIN,
    Attempt,
    Failed,
    Stalled,
    pause_watchdog,
    watch_driver,
)
from daskfacesr.console import log
from daskfacesr.errors import Problem, RunFailed
from daskfacesr.options import RunOptions

if TYPE_CHECKING:
    from daskfacesr.cluster.connect import Connection
    from daskfacesr.cluster.workers import Broadcast, WorkerPool

Item = TypeVar("Item")
Result = TypeVar("Result")

LARGE_JOB = 100_000
"""From this many images, a job goes straight to a local cluster."""
SLOW_JOB_SECONDS = 10.0
"""A smaller job moves there too, once its pace shows that this much time is left."""
_ATTEMPTS = 3


class Crashed:
    """Stands for the result of a chunk that killed its worker repeatedly, even when run alone."""


def explain_crash(what: str) -> RunFailed:
    """Return the error for work that kills its workers, with the usual way out."""
    return RunFailed(
        f"{what}. The usual cause is too little memory: give workers more and run the same "
        "command again, or start over with a smaller --chunk-size."
    )


def driver_memory() -> int:
    """Return the memory of this machine, or of its container, in bytes."""
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT


class Cluster:
    """The caller's Dask cluster, a named one, a local one, or for a small job the driver's threads.

    Nothing starts before it is needed, so that a refusal need not wait for workers.
    """

    def __init__(self, options: RunOptions) -> None:
        self.options = options
        self._address, self._file = options.scheduler, options.scheduler_file
        if not (options.client or options.workers or self._address or self._file):
            self._address = dask.config.get("scheduler-address", None)
            self._file = None if self._address else dask.config.get("scheduler-file", None)
        self._is_local = not (options.client or self._address or self._file)
        asked_for = options.workers or options.dashboard_address or options.performance_report
        self.needs_workers = bool(asked_for or not self._is_local)
        self._exits = ExitStack()
        self._maps: list[Generator[Any, None, None]] = []
        self._shared: object = None
        self._shared_broadcast: Broadcast | None = None
        self._connection: Connection | None = None

    def __enter__(self) -> "Cluster":
        self._exits.enter_context(watch_driver(self.options.patience))
        return self

    def __exit__(self, *exception: Any) -> None:
        for unfinished in self._maps:  # a traceback would keep it, and its tasks, alive
            self._exits.callback(unfinished.close)
        self._exits.__exit__(*exception)

    @property
    def connection(self) -> "Connection":
        """The connection to the scheduler. The first use starts a local cluster if need be."""
        if self._connection is None:
            from daskfacesr.cluster.connect import connect

            with pause_watchdog():
                connecting = connect(self.options, self._address, self._file)
                self._connection = self._exits.enter_context(connecting)
        return self._connection

    @property
    def threads(self) -> int:
        """How many chunks can run at once. This connects to a named cluster, but starts none."""
        if self._is_local:
            return self.options.workers or dask.system.CPU_COUNT
        return max(1, self.connection.take_census().threads)

    @property
    def stretch(self) -> int:
        """How many times its usual length a chunk must be, for the scheduler to keep up."""
        return min(16, -(-self.threads // 64))  # from benchmarks/scheduler.py; memory sets the 16

    def require_reachable(self) -> None:
        """Fail now if a named cluster is not there, before anything is written."""
        if not self._is_local:
            self.connection.take_census()

    def scale_for(self, images: int) -> None:
        """Say how many images are about to be worked on, so that a large job gets workers."""
        self.needs_workers |= images >= LARGE_JOB

    def map(
        self, label: str, function: Callable[[int, Item], Result], items: Mapping[int, Item]
    ) -> Iterator[tuple[int, Result | Crashed]]:
        """Yield each index with `function(index, item)` as it ends. `label` names Dask's bar.

        `function` is sent to each worker once. It may run in several threads at a time, and again
        for an item that it has finished, if the worker that held the result dies. An item is
        looked up only when it is about to be sent.
        """
        self._maps.append(running := self._map(label, function, items))
        return running

    def map_all(
        self, label: str, function: Callable[[int, Item], Result], items: Mapping[int, Item]
    ) -> dict[int, Result]:
        """Return every result of `map` in the order of the indices, or fail as a whole."""
        found = {}
        for index, result in self.map(label, function, items):
            if isinstance(result, Crashed):
                raise explain_crash(f"Task {index} of {label} kills every worker that runs it")
            found[index] = result
        return dict(sorted(found.items()))

    @contextmanager
    def share(self, value: object) -> Iterator[None]:
        """Send `value` at most once in this block, however many mapped functions hold it."""
        self._shared = value
        try:
            yield
        finally:
            if self._shared_broadcast:
                self._shared_broadcast.close()
            self._shared = self._shared_broadcast = None

    @contextmanager
    def publish_gauges(
        self, stage: str, output: str, values: Callable[[], dict[str, float]]
    ) -> Iterator[None]:
        """Keep the job's gauges on the scheduler's /metrics page current, to the second."""
        ended = threading.Event()

        def publish() -> None:
            if self._connection:
                self._connection.set_gauges(stage, output, values())

        def keep_publishing() -> None:
            while not ended.wait(1):
                publish()

        publish()
        threading.Thread(target=keep_publishing, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
        publish()

    def _map(
        self, label: str, function: Callable[[int, Item], Result], items: Mapping[int, Item]
    ) -> Generator[tuple[int, Result | Crashed], None, None]:
        indices, left, patience = iter(items), len(items), self.options.patience
        if left and not self.needs_workers:
            pool, began = DriverPool(function, min(left, self.threads)), time.monotonic()
            some = iter(lambda: None if self.needs_workers else next(indices, None), None)
            blas = threadpool_limits(1, "blas") if pool.threads > 1 else nullcontext()
            with pause_watchdog(), blas, closing(pool):
                for done, result in enumerate(_run_all(pool, some, items, patience), 1):
                    left -= 1
                    # Chunks end in waves, one for each thread. The first may include an import.
                    elapsed, waves = time.monotonic() - began, -(-done // pool.threads)
                    time_left = elapsed / waves * ((left - len(pool.running)) // pool.threads)
                    self.needs_workers |= min(5 * elapsed, time_left) > SLOW_JOB_SECONDS
                    yield result
        if left:
            from daskfacesr.cluster.workers import Broadcast, WorkerPool

            with pause_watchdog():
                if self._shared is not None and not self._shared_broadcast:
                    self._shared_broadcast = Broadcast(self.connection, self._shared)
                with (
                    closing(Broadcast(self.connection, function, self._shared_broadcast)) as sent,
                    closing(WorkerPool(self.connection, label, sent.name)) as workers,
                ):
                    yield from _run_all(workers, indices, items, patience)


class DriverPool:
    """Runs chunks in the driver's own threads, which spares a small job a cluster's start."""

    def __init__(self, function: Callable[[int, Any], Any], threads: int) -> None:
        self.function, self.threads = function, threads
        self.running: dict[int, Attempt] = {}
        self.outcomes: SimpleQueue[tuple[int, Any]] = SimpleQueue()

    def has_room(self) -> bool:
        return len(self.running) < self.threads

    def submit(self, index: int, item: Any, timeout: float) -> None:
        attempt = Attempt(lambda: self.function(index, item), index, timeout, "in this process")
        self.running[index] = attempt
        threading.Thread(
            target=lambda: self.outcomes.put((index, attempt.wait())), daemon=True
        ).start()

    def wait(self) -> tuple[int, Any]:
        index, outcome = self.outcomes.get()
        del self.running[index]
        return index, outcome

    def close(self) -> None:
        for attempt in self.running.values():
            attempt.abandoned = True
        deadline = time.monotonic() + 2
        for attempt in self.running.values():
            attempt.thread.join(max(0, deadline - time.monotonic()))


def _run_all(
    pool: "DriverPool | WorkerPool",
    indices: Iterator[int],
    items: Mapping[int, Any],
    patience: float,
) -> Iterator[tuple[int, Any]]:
    """Yield each index with its result. A chunk is `Crashed` only if it also crashes alone."""
    suspects, in_a_row = [], 0
    for index, result in _run_with_retries(pool, indices, items, patience):
        if not isinstance(result, Crashed):
            in_a_row = 0
            yield index, result
            continue
        suspects.append(index)
        in_a_row += 1
        if in_a_row > 3 * max(2, pool.threads):
            raise explain_crash(f"{in_a_row} chunks in a row killed their workers")
    # Dask blames every task that a dead worker held, so each gets a trial of its own.
    for index in suspects:
        yield from _run_with_retries(pool, iter([index]), items, patience)


def _run_with_retries(
    pool: "DriverPool | WorkerPool",
    indices: Iterator[int],
    items: Mapping[int, Any],
    patience: float,
) -> Iterator[tuple[int, Any]]:
    tries: dict[int, int] = {}

    def submit(index: int) -> None:
        # The timeout doubles, so that storage that is merely slow gets through in the end.
        pool.submit(index, items[index], patience * 2 ** tries.get(index, 0))
        tries[index] = tries.get(index, 0) + 1

    while True:
        while pool.has_room() and (fresh := next(indices, None)) is not None:
            submit(fresh)
        if not tries:
            return
        index, outcome = pool.wait()
        if isinstance(outcome, Problem):
            raise outcome
        if not isinstance(outcome, Failed | Stalled):
            del tries[index]
            yield index, outcome
        elif tries[index] < _ATTEMPTS:
            if isinstance(outcome, Stalled):
                log.warning("Chunk %d has %s. Trying it again.", index, outcome.description)
            submit(index)
        elif isinstance(outcome, Stalled):
            raise RunFailed(
                f"Chunk {index} stalled. At the last of {_ATTEMPTS} attempts it "
                f"{outcome.description}. Check the storage, or raise --patience if it is only "
                f"slow.\n{RUN_AGAIN}"
            )
        else:
            error = RunFailed(outcome.message)
            error.add_note(outcome.traceback)
            raise error
