"""The one loop that maps a job over items, whatever the stage, and outlives its workers."""

import pickle
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from distributed import Future, KilledWorker, as_completed, get_worker

from daskfacesr.cluster.broadcast import broadcast
from daskfacesr.cluster.connection import Cluster, no_workers, other_build, scheduler_lost
from daskfacesr.errors import Problem, RunFailed
from daskfacesr.version import build

_RETRIES = 2
_HEALTH_SECONDS = 1.0


class Fatal:
    """The result of an item that killed its worker again and again, even when run alone."""


@dataclass(frozen=True)
class Runner:
    cluster: Cluster
    parcel: str

    def map(self, label: str, action: str, items: Mapping[int, Any]) -> Iterator[tuple[int, Any]]:
        """Yields `job.action(index, item)` as each ends. `label` names the dashboard's bar.

        Dask repeats a task whose result died with its worker, so an action must be repeatable.
        """
        if not items:
            return
        suspects = []
        hopeless, in_a_row = 3 * max(2, self.cluster.threads), 0
        for index, result in self._gather(label, action, items):
            in_a_row = in_a_row + 1 if result is Fatal else 0
            if in_a_row > hopeless:
                raise RunFailed(
                    f"{in_a_row} chunks in a row killed their workers. The usual cause is too "
                    "little memory: give workers more, or start over with a smaller --chunk-size."
                )
            if result is Fatal:
                suspects.append(index)
            else:
                yield index, result
        # Dask blames every task that a dead worker held, so each gets a trial of its own.
        for index in suspects:
            yield from self._gather(f"retry-{label}", action, {index: items[index]})

    def map_all(self, label: str, action: str, items: Mapping[int, Any]) -> dict[int, Any]:
        """For work that is of no use unless all of it succeeds."""
        return {
            index: require_result(label, index, got)
            for index, got in self.map(label, action, items)
        }

    def _gather(
        self, label: str, action: str, items: Mapping[int, Any]
    ) -> Iterator[tuple[int, Any]]:
        client, group = self.cluster.client, f"{label}-{uuid.uuid4().hex}"
        # As bytes, so that Dask does not search every file name for a task to run.
        orders = [pickle.dumps((action, index, item)) for index, item in items.items()]
        # The futures are held to the end: the dashboard's bar counts only tasks it remembers.
        futures: list[Future[Any]] = client.map(
            _perform,
            orders,
            key=[(group, index) for index in items],
            parcel=self.parcel,
            wanted_build=build(),
            retries=_RETRIES,
            pure=False,
        )
        try:
            yield from self._watch(futures)
        finally:
            self.cluster.tidy(lambda: client.cancel(futures))

    def _watch(self, futures: list[Future[Any]]) -> Iterator[tuple[int, Any]]:
        arrivals = as_completed(
            futures, with_results=True, raise_errors=False, loop=self.cluster.client.loop
        )
        patience = self.cluster.options.patience
        checked = had_workers = time.monotonic()
        waiting = len(futures)
        while waiting:
            batch = arrivals.next_batch(block=False)
            waiting -= len(batch)
            for future, result in batch:
                yield _index(future), self._outcome(future, result)
            if time.monotonic() - checked > _HEALTH_SECONDS:
                if self.cluster.threads:
                    had_workers = time.monotonic()
                elif time.monotonic() - had_workers > patience:
                    raise no_workers(patience)
                checked = time.monotonic()
            if not batch:
                time.sleep(0.02)

    def _outcome(self, future: Future[Any], result: Any) -> Any:
        if isinstance(result, Problem):
            raise result
        if isinstance(result, BaseException):
            if self.cluster.client.status != "running" or "connection" in str(result):
                raise scheduler_lost()
            raise RunFailed("The cluster cancelled the job. Run the same command again.")
        if future.status != "error":
            return result
        error = result[1]
        if isinstance(error, KilledWorker):
            return Fatal
        if isinstance(error, Problem):
            raise error
        raise RunFailed(f"Chunk {_index(future)} failed: {error!r}") from error


def _index(future: Any) -> int:
    return future.key[1]


def require_result(label: str, index: int, result: Any) -> Any:
    if result is Fatal:
        raise RunFailed(
            f"Task {index} of {label} kills every worker that runs it. The usual cause is too "
            "little memory: give workers more, and run the same command again."
        )
    return result


@contextmanager
def running(cluster: Cluster, job: object) -> Iterator[Runner]:
    with broadcast(cluster, job) as parcel:
        yield Runner(cluster, parcel)


def _perform(order: bytes, parcel: str, wanted_build: str) -> Any:
    worker = get_worker()
    if build() != wanted_build:
        return RunFailed(other_build(f"Worker {worker.address}", build(), wanted_build))
    action, index, item = pickle.loads(order)
    try:
        holder: Any = worker.plugins[parcel]
        return getattr(holder.job, action)(index, item)
    except Problem as verdict:
        return verdict  # returned, as trying again would not change it
    except FileNotFoundError as error:
        raise RunFailed(
            f"Worker {worker.address}: {error}\nEvery worker must see each input and output under "
            "the same path or URL. Fix that, and run the same command again."
        ) from None
    except Exception as error:
        raise RunFailed(
            f"Worker {worker.address} failed on chunk {index}: {type(error).__name__}: {error}\n"
            "Finished chunks are kept. Fix the cause, and run the same command again."
        ) from error
