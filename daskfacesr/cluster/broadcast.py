"""Sending a function, model included, once to every worker: those here now and those to come.

Dask thins scattered data to one copy and loses it with its holder, so the scheduler keeps the
pickle, and a plugin on each worker fetches it. It travels in pieces: as one message, a large model
would block the scheduler, which would also hold a copy for every worker at once.
"""

import io
import pickle
import threading
import uuid
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from distributed import Scheduler, SchedulerPlugin, Worker, WorkerPlugin
from distributed.utils import sync
from threadpoolctl import threadpool_limits

from daskfacesr.cluster.arrays import Reduction, pack
from daskfacesr.cluster.connect import Connection
from daskfacesr.cluster.watchdog import Attempt, Stopwatch
from daskfacesr.errors import RunFailed

_PIECE_BYTES = 1 << 20
_loading_worker: ContextVar[Worker] = ContextVar("worker")


class Broadcast:
    """Makes `value` available on every worker, under `name`, until it is closed.

    If `value` holds the object of the broadcast `earlier`, that is not sent again.
    """

    def __init__(
        self, connection: Connection, value: object, earlier: "Broadcast | None" = None
    ) -> None:
        self.connection, self.name = connection, f"daskfacesr-{uuid.uuid4().hex}"
        self.references: dict[int, Reduction] = {id(value): (_load_earlier, (self.name,))}
        client, content = connection.client, pack(value, earlier.references if earlier else None)
        starts = range(0, len(content), _PIECE_BYTES)
        plugin = BroadcastPlugin(self.name, len(starts))
        try:
            connection.ask(lambda: client.register_plugin(CleanupPlugin(self.name, client.id)))
            for number, start in enumerate(starts):
                piece = content[start : start + _PIECE_BYTES]
                connection.ask(partial(client.set_metadata, [self.name, str(number)], piece))

            async def register() -> None:
                with suppress(OSError):  # a worker died meanwhile, and others may lack the plugin
                    return await client.register_plugin(plugin)
                await client.register_plugin(plugin)

            connection.ask(register)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        client = self.connection.client
        self.connection.tidy(lambda: client.run_on_scheduler(_withdraw, self.name))


class BroadcastPlugin(WorkerPlugin):
    """A worker's copy of one broadcast, and the attempts that are using it."""

    def __init__(self, name: str, pieces: int) -> None:
        self.name, self.pieces = name, pieces

    def setup(self, worker: Worker) -> None:
        self.worker = worker
        self.attempts: set[Attempt] = set()
        self._value: Any = None
        self._lock = threading.Lock()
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
                for number in range(self.pieces):
                    with Stopwatch()("fetch-model"):
                        content.write(sync(self.worker.loop, fetch, keys=[self.name, str(number)]))
                self._value = self.unpack(content.getbuffer())
        return self._value

    def unpack(self, content: bytes | memoryview) -> Any:
        _loading_worker.set(self.worker)
        try:
            return pickle.loads(content)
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


def _load_earlier(name: str) -> Any:
    plugin: Any = _loading_worker.get().plugins[name]
    return plugin.load()


async def _withdraw(name: str, dask_scheduler: Scheduler) -> None:
    dask_scheduler.task_metadata.pop(name, None)
    if name in dask_scheduler.plugins:
        dask_scheduler.remove_plugin(name)
    if name in dask_scheduler.worker_plugins:
        await dask_scheduler.unregister_worker_plugin(None, name)
