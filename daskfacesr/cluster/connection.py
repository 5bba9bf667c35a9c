"""Getting a Dask client: the caller's, a named scheduler's, or a local cluster's."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any

import dask
from distributed import Client, performance_report
from distributed.system import MEMORY_LIMIT

from daskfacesr.cluster.local import local_cluster
from daskfacesr.console import counted, log
from daskfacesr.errors import Refused, RunFailed
from daskfacesr.options import RunOptions
from daskfacesr.version import build

DRIVER_MEMORY: int = MEMORY_LIMIT
_CONNECT_SECONDS, _GOODBYE_SECONDS = 30, 5


class _OwnedClient(Client):
    def __del__(self) -> None:
        """Closed explicitly. Dask's finaliser hangs, then raises, if connecting had failed."""


class Cluster:
    """Connects on first use, so that a refusal need not wait for workers to start."""

    def __init__(self, options: RunOptions) -> None:
        self.options = options
        self.exits = ExitStack()

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *exception: Any) -> None:
        self.exits.__exit__(*exception)

    @cached_property
    def client(self) -> Client:
        client = self.options.client or self._connect()
        log.info("Dashboard: %s", client.dashboard_link)
        self._wait_for_workers(client)
        self._require_same_build(client)
        if self.options.performance_report:
            self.exits.enter_context(_recording(client, self.options.performance_report))
        return client

    @property
    def threads(self) -> int:
        """How many chunks can run at once just now."""
        return sum(self.ask(self.client.nthreads).values())

    def ask(self, call: Callable[[], Any], extra_seconds: float = 0) -> Any:
        """A call to the scheduler, which Dask alone would wait on for ever."""
        return _ask(self.client, call, self.options.patience + extra_seconds)

    def tidy(self, call: Callable[[], Any]) -> None:
        """A call that must not hold up, or hide the reason for, the end of a run."""
        with suppress(Exception):
            _ask(self.client, call, _GOODBYE_SECONDS)

    def _connect(self) -> Client:
        options = self.options
        address, file = options.scheduler, options.scheduler_file
        if not (address or file or options.workers):
            address = dask.config.get("scheduler-address", None)
            file = None if address else dask.config.get("scheduler-file", None)
        if not (address or file):
            local = self.exits.enter_context(local_cluster(options))
            address = local.scheduler_address
        timeout = min(_CONNECT_SECONDS, options.patience)
        if file:
            _wait_for_file(os.fspath(file), options.patience)
        try:
            client = _OwnedClient(
                address,
                scheduler_file=file and os.fspath(file),
                timeout=timeout,
                set_as_default=False,
            )
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise RunFailed(
                f"Cannot reach the scheduler at {address or file}: {error}\n"
                "Check the address, that the scheduler is running, and the TLS settings."
            ) from None
        self.exits.callback(_close, client)
        return client

    def _wait_for_workers(self, client: Client) -> None:
        patience = self.options.patience
        if not _ask(client, client.nthreads, patience):
            log.info("Waiting up to %g s for a worker.", patience)
        deadline = time.monotonic() + patience
        while not _ask(client, client.nthreads, patience):
            if time.monotonic() > deadline:
                raise no_workers(patience)
            time.sleep(0.2)

    def _require_same_build(self, client: Client) -> None:
        patience = self.options.patience
        try:
            builds = {
                "The scheduler": _ask(client, lambda: client.run_on_scheduler(build), patience)
            }
        except (ImportError, AttributeError):
            builds = {"The scheduler": "missing"}
        answers = _ask(client, lambda: client.run(build, on_error="return"), patience)
        # A worker that died just now says nothing about versions.
        builds |= {
            f"Worker {at}": got for at, got in answers.items() if not isinstance(got, OSError)
        }
        for who, found in builds.items():
            if found != build():
                raise Refused(
                    other_build(who, found if isinstance(found, str) else "missing", build())
                )
        log.info("Cluster: %s.", counted(len(answers), "worker"))


def other_build(who: str, found: str, wanted: str) -> str:
    return (
        f"{who} has another version of daskfacesr ({found}) than this command ({wanted}). "
        "Install the same one everywhere, and restart it."
    )


def no_workers(patience: float) -> RunFailed:
    return RunFailed(
        f"The cluster had no workers for {patience:g} s. Start some, or raise --patience, "
        "and run the same command again."
    )


def scheduler_lost() -> RunFailed:
    return RunFailed(
        "The scheduler is gone, or it or a worker does not answer. Finished chunks are kept: "
        "run the same command again when the cluster is back."
    )


def _ask(client: Client, call: Callable[[], Any], seconds: float) -> Any:
    if client.status != "running":
        raise scheduler_lost()
    try:
        # On the client's own event loop its methods return awaitables, which can be timed out.
        return client.sync(call, callback_timeout=seconds)
    except OSError as error:
        raise scheduler_lost() from error


def _close(client: Client) -> None:
    with suppress(OSError):
        client.close(timeout=_GOODBYE_SECONDS)


def _wait_for_file(file: str, patience: float) -> None:
    deadline = time.monotonic() + patience
    while not os.path.isfile(file):
        if time.monotonic() > deadline:
            raise RunFailed(
                f"The scheduler file {file} did not appear in {patience:g} s. "
                "Check the path, and that the scheduler is running."
            )
        time.sleep(0.2)


@contextmanager
def _recording(client: Client, file: str | os.PathLike[str]) -> Iterator[None]:
    report = performance_report(os.fspath(file), mode="inline")
    with client.as_current(), dask.config.set(scheduler=client):
        report.__enter__()
    yield
    with client.as_current(), dask.config.set(scheduler=client):
        report.__exit__(None, None, None)
    log.info("Performance report: %s", file)
