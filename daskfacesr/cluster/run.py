"""Running a function over a job's chunks, in the driver's threads or on workers, with retries.

`distributed` is imported only once workers are needed: that takes half as long as a small job.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from math import ceil
from queue import SimpleQueue
from threading import Event, Thread
from typing import TYPE_CHECKING, Any, TypeVar

import dask.system
from threadpoolctl import threadpool_limits

from daskfacesr.cluster.watchdog import Attempt, AttemptFailed, pause_watchdog, watch_driver
from daskfacesr.console import log
from daskfacesr.errors import Problem, RunFailed
from daskfacesr.options import RunOptions

if TYPE_CHECKING:
    from daskfacesr.cluster.connect import Connection
    from daskfacesr.cluster.workers import WorkerPool

Item = TypeVar("Item")
Result = TypeVar("Result")
Work = Callable[[int, Any], Any]
Items = Mapping[int, Any]
LARGE_JOB = 100_000
"""From this many images, a job goes straight to a local cluster."""
SLOW_JOB_SECONDS = 10.0
"""A smaller job moves there too, once its pace shows that this much time is left."""
_ATTEMPTS = 3
_GAUGES = {
    "faces_total": "Faces in the job",
    "faces_done": "Faces finished without failing",
    "faces_failed": "Faces that have a reason in place of a result",
    "mean_psnr": "Mean PSNR in dB of the faces scored so far",
}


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
        if not (options.client or options.workers or options.scheduler or options.scheduler_file):
            address = dask.config.get("scheduler-address", None) or None
            file = None if address else dask.config.get("scheduler-file", None)
            options = replace(options, scheduler=address, scheduler_file=file)
        self.options = options
        self._is_local = not (options.client or options.scheduler or options.scheduler_file)
        asked_for = options.workers or options.dashboard_address or options.performance_report
        self.needs_workers = bool(asked_for or not self._is_local)
        self._exits = ExitStack()
        self._maps: list[Generator[Any, None, None]] = []
        self._send_shared: Callable[[], dict[int, str]] = dict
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
                self._connection = self._exits.enter_context(connect(self.options))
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
        return min(16, ceil(self.threads / 64))  # from benchmarks/scheduler.py; memory sets 16

    def require_reachable(self) -> None:
        """Fail now if a named cluster is not there, before anything is written."""
        if not self._is_local:
            self.connection.take_census()

    def scale_for(self, images: int) -> None:
        """Say how many images are about to be worked on, so that a large job gets workers."""
        self.needs_workers |= images >= LARGE_JOB

    def map(
        self,
        label: str,
        function: Callable[[int, Item], Result],
        items: Mapping[int, Item],
        threads: int = 0,
    ) -> Iterator[tuple[int, Result | Crashed]]:
        """Yield each index with `function(index, item)` as it ends. `label` names Dask's bar.

        `function` is sent to each worker once. It may run in several threads at a time, and again
        for an item that it has finished, if the worker that held the result dies. An item is
        looked up only when it is about to be sent. `threads` limits the driver's own.
        """
        self._maps.append(running := self._map(label, function, items, threads))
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

        def send() -> dict[int, str]:
            from daskfacesr.cluster.workers import broadcast

            return {id(value): exits.enter_context(broadcast(self.connection, value, {}))}

        with ExitStack() as exits:
            exits.callback(setattr, self, "_send_shared", self._send_shared)
            self._send_shared = cache(send)
            yield

    @contextmanager
    def publish_gauges(self, stage: str, output: str, values: Callable[[], Any]) -> Iterator[None]:
        """Keep the job's gauges on the scheduler's /metrics page current, to the second."""
        ended = Event()

        def publish() -> None:
            if link := self._connection:
                link.tell(link.client.run_on_scheduler, _set_gauges, stage, output, values())

        def keep_publishing() -> None:
            while not ended.wait(1):
                publish()

        publish()
        Thread(target=keep_publishing, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
        publish()

    def _map(self, label: str, function: Work, items: Items, threads: int) -> Generator[Any]:
        pending, patience = deque(items), self.options.patience
        if pending and not self.needs_workers:
            pool = DriverPool(function, pending, min(len(pending), threads or self.threads))
            blas = threadpool_limits(1, "blas") if pool.threads > 1 else nullcontext()
            with pause_watchdog(), blas, closing(pool):
                yield from _run_all(pool, pending, items, patience)
            self.needs_workers |= pool.is_too_slow
        if pending:
            from daskfacesr.cluster.workers import WorkerPool, broadcast

            with (
                pause_watchdog(),
                broadcast(self.connection, function, self._send_shared()) as name,
                closing(WorkerPool(self.connection, label, name)) as workers,
            ):
                yield from _run_all(workers, pending, items, patience)


class DriverPool:
    """Runs chunks in the driver's own threads, until a cluster's start would be worth its time."""

    def __init__(self, function: Work, pending: deque[int], threads: int) -> None:
        self.function, self.pending, self.threads = function, pending, threads
        self.is_too_slow = False
        self._running: dict[int, Attempt] = {}
        self._outcomes: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        self._began, self._ended = time.monotonic(), 0

    def has_room(self) -> bool:
        return len(self._running) < self.threads and not self.is_too_slow

    def submit(self, index: int, item: Any, timeout: float) -> None:
        attempt = Attempt(lambda: self.function(index, item), index, timeout, "in this process")
        self._running[index] = attempt
        Thread(target=lambda: self._outcomes.put((index, attempt.wait())), daemon=True).start()

    def wait(self) -> tuple[int, Any]:
        index, outcome = self._outcomes.get()
        del self._running[index]
        self._ended += 1
        # Chunks end in waves, one for each thread. The first may include an import.
        elapsed, waves = time.monotonic() - self._began, ceil(self._ended / self.threads)
        time_left = elapsed / waves * (len(self.pending) // self.threads)
        self.is_too_slow |= min(5 * elapsed, time_left) > SLOW_JOB_SECONDS
        return index, outcome

    def close(self) -> None:
        for attempt in self._running.values():
            attempt.abandoned = True
        deadline = time.monotonic() + 2
        for attempt in self._running.values():
            attempt.thread.join(max(0, deadline - time.monotonic()))


def _run_all(
    pool: "DriverPool | WorkerPool", pending: deque[int], items: Items, patience: float
) -> Iterator[tuple[int, Any]]:
    """Yield each index with its result. A chunk is `Crashed` only if it also crashes alone."""
    tries: Counter[int] = Counter()
    is_alone, suspects, in_a_row = len(pending) == 1, [], 0

    def submit(index: int) -> None:
        # The timeout doubles, so that storage that is merely slow gets through in the end.
        pool.submit(index, items[index], patience * 2 ** tries[index])
        tries[index] += 1

    while True:
        while pending and pool.has_room():
            submit(pending.popleft())
        if not tries:
            break
        index, outcome = pool.wait()
        if isinstance(outcome, AttemptFailed) and tries[index] < _ATTEMPTS:
            # One chunk at a time, since a fault can fail them all.
            if all(count == 1 for other, count in tries.items() if other != index):
                log.warning("%s. Trying it again.", str(outcome).splitlines()[0].rstrip("."))
            submit(index)
            continue
        if isinstance(outcome, Problem):
            raise outcome
        del tries[index]
        if is_alone or not isinstance(outcome, Crashed):
            in_a_row = 0
            yield index, outcome
            continue
        suspects.append(index)
        in_a_row += 1
        if in_a_row > 3 * max(2, pool.threads):
            raise explain_crash(f"{in_a_row} chunks in a row killed their workers")
    # Dask blames every task that a dead worker held, so each gets a trial of its own.
    for index in suspects:
        yield from _run_all(pool, deque([index]), items, patience)


def _set_gauges(stage: str, output: str, values: dict[str, float]) -> None:
    for name, value in values.items():
        _create_gauge(name).labels(stage, output).set(value)


@cache
def _create_gauge(name: str) -> Any:
    from prometheus_client import Gauge

    return Gauge(f"daskfacesr_{name}", _GAUGES[name], ["stage", "output"])
