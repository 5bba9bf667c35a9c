"""Sending a job, model included, to every worker once: those here now and those to come."""

import hashlib
import pickle
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from distributed import Scheduler, SchedulerPlugin, Worker, WorkerPlugin
from threadpoolctl import threadpool_limits

from daskfacesr.cluster.allocator import keep_freed_memory, return_freed_memory
from daskfacesr.cluster.connection import Cluster

_SLOW_BYTES_PER_SECOND = 10e6


class Parcel(WorkerPlugin):
    """A plugin, because Dask thins scattered data to one copy and loses it with its holder."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    def setup(self, worker: Worker) -> None:
        self.limits = threadpool_limits(1)  # Dask already runs one task per core
        keep_freed_memory()

    def teardown(self, worker: Worker) -> None:
        if not any(isinstance(plugin, Parcel) for plugin in worker.plugins.values()):
            self.limits.restore_original_limits()
            return_freed_memory()

    @cached_property
    def job(self) -> Any:
        """Unpacked by the first task, which has checked that the versions agree."""
        return pickle.loads(self.content)


class Janitor(SchedulerPlugin):
    """Takes a killed driver's parcels off the cluster: they can hold the bank's faces."""

    name = "daskfacesr-janitor"
    idempotent = True

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for name in list(scheduler.worker_plugins):
            if name.startswith("daskfacesr-") and name.endswith(client):
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, name)


@contextmanager
def broadcast(cluster: Cluster, job: object) -> Iterator[str]:
    """Yields the name under which each worker holds `job`."""
    client, content = cluster.client, pickle.dumps(job, protocol=5)
    # More than the content, so that one job's end does not take another's model away.
    name = (
        f"daskfacesr-{hashlib.sha256(content).hexdigest()[:12]}-{uuid.uuid4().hex[:8]}-{client.id}"
    )

    async def register() -> None:
        await client.register_plugin(Janitor())
        try:
            await client.register_plugin(Parcel(content), name=name)
        except OSError:
            # A worker died meanwhile. The others may not have their copy yet.
            await client.register_plugin(Parcel(content), name=name)

    try:
        cluster.ask(register, len(content) * cluster.threads / _SLOW_BYTES_PER_SECOND)
        yield name
    finally:
        cluster.tidy(lambda: client.unregister_worker_plugin(name))
