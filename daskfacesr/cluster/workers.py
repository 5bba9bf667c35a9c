"""Run chunks as Dask tasks, with the function and its model sent once to every worker.

Dask thins scattered data to one copy and loses it with its holder, so the scheduler keeps the
pickle, and a plugin on each worker fetches it. It travels in pieces: as one message, a large model
would block the scheduler, which would also hold a copy for every worker at once.
"""

import io
import pickle
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from queue import Empty
from threading import Lock, get_ident
from typing import Any

from distributed import Future, KilledWorker, Scheduler, Worker, as_completed, get_worker
from distributed.client import FutureCancelledError
from distributed.diagnostics.plugin import SchedulerPlugin, WorkerPlugin
from distributed.metrics import context_meter
from distributed.utils import sync
from threadpoolctl import threadpool_limits

from daskfacesr.cluster.arrays import pack
from daskfacesr.cluster.connect import SCHEDULER_LOST, Connection, require_build
from daskfacesr.cluster.run import Crashed
from daskfacesr.cluster.watchdog import RUN_AGAIN, Attempt, AttemptFailed, Stopwatch
from daskfacesr.console import log
from daskfacesr.errors import RunFailed
from daskfacesr.version import build

_PIECE_BYTES = 1 << 20
# The scheduler holds the arguments of every task that it knows, so their total is capped.
_SCHEDULER_BYTES, _BYTES_A_TASK = 64 << 20, 8 << 10

Arguments = tuple[int, float, bytes]
"""A chunk's index, its timeout and its item. Dask would search an unpickled item for tasks."""


@contextmanager
def broadcast(connection: Connection, value: object, earlier: Mapping[int, str]) -> Iterator[str]:
    """Make `value` available on every worker for this block, and yield its name there.

    `earlier` has the names of other broadcasts by the `id` of their values. Those are not resent.
    """
    client, name = connection.client, f"daskfacesr-{uuid.uuid4().hex}"
    try:
        connection.ask(client.register_plugin, CleanupPlugin(name, client.id))
        plugin = BroadcastPlugin(name, _upload(connection, name, pack(value, earlier)))

        async def register() -> None:
            with suppress(OSError):  # a worker died meanwhile, and others may lack the plugin
                return await client.register_plugin(plugin)
            await client.register_plugin(plugin)

        connection.ask(register)
        yield name
    finally:
        connection.tell(client.run_on_scheduler, _withdraw, name)


def _upload(connection: Connection, name: str, content: bytes) -> list[list[str]]:
    """Put `content` in the scheduler's metadata, and return the keys of its pieces."""
    keys = {start: [name, str(start)] for start in range(0, len(content), _PIECE_BYTES)}
    for start, key in keys.items():
        connection.ask(connection.client.set_metadata, key, content[start : start + _PIECE_BYTES])
    return list(keys.values())


class BroadcastPlugin(WorkerPlugin):
    """A worker's copy of one broadcast, and the attempts that are using it."""

    def __init__(self, name: str, pieces: list[list[str]]) -> None:
        self.name, self.pieces = name, pieces

    def setup(self, worker: Worker) -> None:
        self.worker = worker
        self.attempts: set[Attempt] = set()
        self._value: Any = None
        self._lock = Lock()
        # Dask already runs one task per core. The last broadcast to leave lifts the limit.
        other = self._find_other()
        self.limits: Any = other.limits if other else threadpool_limits(1)

    def teardown(self, worker: Worker) -> None:
        for attempt in list(self.attempts):
            attempt.abandoned = True
        if not self._find_other():
            self.limits.restore_original_limits()

    def load(self) -> Any:
        """Return the value. The first task fetches it, once the versions are known to agree."""
        with self._lock:
            if self._value is None:
                content, fetch = io.BytesIO(), self.worker.scheduler.get_metadata
                for key in self.pieces:
                    with Stopwatch()("fetch-model"):
                        content.write(sync(self.worker.loop, fetch, keys=key))
                self._value = self.unpack(content.getvalue())
        return self._value

    def unpack(self, content: bytes) -> Any:
        plugins: Any = self.worker.plugins

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: str) -> Any:
                return plugins[name].load()

        try:
            return Unpickler(io.BytesIO(content)).load()
        except (ImportError, AttributeError) as error:
            raise RunFailed(
                f"Worker {self.worker.address} cannot load this job: {error}. Install the package "
                "that provides it on every worker, and run the same command again."
            ) from None

    def _find_other(self) -> "BroadcastPlugin | None":
        held = self.worker.plugins.values()
        return next((p for p in held if isinstance(p, BroadcastPlugin) and p is not self), None)


class CleanupPlugin(SchedulerPlugin):
    """Takes a killed driver's broadcast, which can hold the bank's faces, off the cluster."""

    def __init__(self, name: str, client: str) -> None:
        self.name, self.client = name, client

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self.client:
            scheduler.loop.add_callback(_withdraw, self.name, scheduler)


async def _withdraw(name: str, dask_scheduler: Scheduler) -> None:
    dask_scheduler.task_metadata.pop(name, None)
    if name in dask_scheduler.plugins:
        dask_scheduler.remove_plugin(name)
    if name in dask_scheduler.worker_plugins:
        await dask_scheduler.unregister_worker_plugin(None, name)


class WorkerPool:
    """Runs the function of one broadcast on a cluster's workers."""

    def __init__(self, connection: Connection, label: str, broadcast: str) -> None:
        self.connection, self.client, self.broadcast = connection, connection.client, broadcast
        self.threads = max(1, connection.take_census().threads)
        group = f"{label}-{uuid.uuid4().hex}"
        self._keys = ((group, number) for number in count())
        self._unsent: list[Arguments] = []
        self._sent: dict[Future[Any], Arguments] = {}
        self._finished: list[Future[Any]] = []
        self._waiting_bytes = self._finished_bytes = 0
        self._completed = as_completed(loop=self.client.loop, with_results=True, raise_errors=False)
        self._checked = time.monotonic()

    def has_room(self) -> bool:
        is_short = len(self._sent) + len(self._unsent) < 2 * self.threads
        return is_short or self._waiting_bytes < _SCHEDULER_BYTES

    def submit(self, index: int, item: Any, timeout: float) -> None:
        self._unsent.append((index, timeout, content := pack(item)))
        self._waiting_bytes += len(content) + _BYTES_A_TASK
        if len(self._unsent) >= 100 or len(content) > 80_000:  # Dask warns of a graph over 10 MB
            self._send()

    def wait(self) -> tuple[int, Any]:
        """Return the index and the outcome of the next task to end."""
        future = None
        while future not in self._sent:
            if len(self._unsent) >= len(self._sent) // 4:
                self._send()
            if time.monotonic() - self._checked > 1:
                self._check_workers()
            with suppress(Empty):
                future, answer = self._completed.queue.get(timeout=0.5)
        index, _, content = self._sent.pop(future)
        self._waiting_bytes -= len(content) + _BYTES_A_TASK
        if isinstance(answer, bytes):
            # Dask's bar counts only the finished tasks whose futures are still held.
            self._finished_bytes += len(content) + len(answer) + _BYTES_A_TASK
            if self._finished_bytes < _SCHEDULER_BYTES:
                self._finished.append(future)
            return index, pickle.loads(answer)
        return index, self._explain(index, answer[1] if isinstance(answer, tuple) else answer)

    def close(self) -> None:
        self.connection.tell(self.client.cancel, [*self._sent, *self._finished])

    def _send(self) -> None:
        if self.client.status != "running":
            raise RunFailed(SCHEDULER_LOST)
        if unsent := self._unsent:
            keys, self._unsent = [next(self._keys) for _ in unsent], []
            job = {"broadcast": self.broadcast, "wanted": build()}
            futures = self.client.map(run_task, unsent, key=keys, pure=False, **job)
            self._sent.update(zip(futures, unsent, strict=True))
            self._completed.update(futures)

    def _check_workers(self) -> None:
        census = self.connection.take_census()
        if not census.threads:
            self.connection.wait_for_worker(has_results=self._completed.queue.qsize)
        self.threads, self._checked = census.threads or self.threads, time.monotonic()
        for future in [future for future in self._sent if future.key in census.stranded]:
            self._unsent.append(arguments := self._sent.pop(future))
            log.warning("Chunk %d is on a worker paused for memory. Moving it.", arguments[0])
            self.connection.ask(future.cancel)

    def _explain(self, index: int, error: object) -> RunFailed | Crashed:
        if isinstance(error, RunFailed):
            return error
        if isinstance(error, KilledWorker):
            return Crashed()
        is_lost = getattr(error, "reason", None) == "scheduler-connection-lost"
        if is_lost or self.client.status != "running":
            return RunFailed(SCHEDULER_LOST)
        if isinstance(error, FutureCancelledError):
            return RunFailed("The cluster cancelled the job. Run the same command again.")
        return AttemptFailed(f"Chunk {index} failed: {error!r}\n{RUN_AGAIN}")


def run_task(arguments: Arguments, broadcast: str, wanted: str) -> bytes:
    """Make one attempt at a chunk, and return its pickled outcome."""
    worker, (index, timeout, content) = get_worker(), arguments
    require_build(f"Worker {worker.address}", build(), wanted, RunFailed)
    plugin: Any = worker.plugins.get(broadcast)
    if plugin is None:
        raise RunFailed(f"Worker {worker.address} lost the job. Run the same command again.")

    def work() -> Any:
        _set_profiled_task(worker, key)
        try:
            return plugin.load()(index, plugin.unpack(content))
        finally:
            _set_profiled_task(worker, None)  # the profiler fails on a thread that has ended

    # Dask's profiler would sample this thread, which merely waits.
    key = _set_profiled_task(worker, None)
    plugin.attempts.add(attempt := Attempt(work, index, timeout, f"on worker {worker.address}"))
    try:
        return pack(attempt.wait())
    finally:
        _set_profiled_task(worker, key)
        plugin.attempts.discard(attempt)
        # Once a task: Dask's own meter takes as long as decoding a small face.
        for phase, seconds in list(attempt.seconds.items()):
            context_meter.digest_metric(phase, seconds, "seconds")


def _set_profiled_task(worker: Worker, key: Any) -> Any:
    """Count this thread's time towards the task `key`, or none, and return the task before."""
    with worker.active_threads_lock:
        before = worker.active_threads.pop(get_ident(), None)
        if key is not None:
            worker.active_threads[get_ident()] = key
    return before
