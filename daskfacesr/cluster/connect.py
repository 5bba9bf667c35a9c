"""Reaching a scheduler, or starting a local cluster, and never waiting on either for ever."""

import copy
import logging
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import dask.system
from dask.typing import Key
from distributed import Client, LocalCluster, Scheduler, Status, performance_report
from distributed.compatibility import WINDOWS
from distributed.deploy.subprocess import SubprocessCluster

from daskfacesr.console import log, pluralize
from daskfacesr.errors import Problem, Refused, RunFailed
from daskfacesr.options import RunOptions
from daskfacesr.version import build

SCHEDULER_LOST = (
    "The scheduler is gone, or it or a worker does not answer. Finished chunks are kept: "
    "run the same command again when the cluster is back."
)
_NO_WORKERS = "The cluster had no workers for {:g} s. Start some, or raise --patience"
_ALL_PAUSED = "Every worker was paused for lack of memory for {:g} s. Raise their --memory-limit"
_CONNECT_SECONDS, _CLOSE_SECONDS = 30, 5
_environment_lock = threading.Lock()


class Census(NamedTuple):
    """The state of a cluster's workers."""

    threads: int
    """The threads of the workers that take tasks, or are still busy with one."""
    paused: int
    """How many workers Dask has paused for lack of memory."""
    stranded: set[Key]
    """The tasks that wait on those while others could run them. Dask may never move them."""


class Connection:
    """A Dask client whose every call has a deadline."""

    def __init__(self, client: Any, patience: float) -> None:
        self.client, self.patience = client, patience
        self._is_lost = False

    def ask(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Return the result of a method of the client, or fail after the patience."""
        if self.client.status != "running":
            raise RunFailed(SCHEDULER_LOST)
        timeout = max(self.patience, _CLOSE_SECONDS)
        try:
            # On the client's own event loop its methods return awaitables, which can be timed out.
            return self.client.sync(method, *arguments, callback_timeout=timeout, **options)
        except OSError as error:
            self._is_lost = True
            raise RunFailed(SCHEDULER_LOST) from error

    def tell(self, method: Callable[..., Any], *arguments: Any) -> None:
        """Make a call that must not hold up the end of a run, nor hide its reason."""
        if self.client.status == "running":
            timeout = 0.5 if self._is_lost else _CLOSE_SECONDS
            with suppress(Exception):
                self.client.sync(method, *arguments, callback_timeout=timeout)

    def take_census(self) -> Census:
        threads, paused = self.ask(self.client.run_on_scheduler, _list_workers)
        # They are asked themselves: what the scheduler knows of that is a heartbeat old.
        asked = {"workers": list(paused), "on_error": "ignore"}
        answers = paused and self.ask(self.client.run, _list_running_tasks, **asked)
        stranded = {key for at, keys in answers.items() for key in paused[at] - keys if threads}
        return Census(threads + sum(map(len, answers.values())), len(paused), stranded)

    def wait_for_worker(self, has_results: Callable[[], object] = bool) -> None:
        """Wait until a worker takes tasks, or there are results to go on with."""
        paused, patience = self.take_census().paused, self.patience
        why = f": Dask has paused {pluralize(paused, 'worker')} for lack of memory"
        log.warning("Waiting up to %.8g s for a worker%s.", patience, why if paused else "")
        lure = self.client.submit(build, pure=False)  # an adaptive cluster grows for a task
        can_go_on = _wait_until(lambda: self.take_census().threads or has_results(), patience)
        lure.release()
        if not can_go_on:
            message = _ALL_PAUSED if self.take_census().paused else _NO_WORKERS
            raise RunFailed(f"{message.format(patience)}, and run the same command again.")

    def require_ready(self) -> None:
        """Wait for a worker, and refuse a cluster that runs other code."""
        try:
            found = self.ask(self.client.run_on_scheduler, build)
        except (ImportError, AttributeError):
            found = None
        require_build("The scheduler", found, build())
        if not self.take_census().threads:
            self.wait_for_worker()
        answers = self.ask(self.client.run, build, on_error="return")
        for address, found in answers.items():
            if not isinstance(found, OSError):  # a worker that died just now
                require_build(f"Worker {address}", found, build())
        log.info("Cluster: %s.", pluralize(len(answers), "worker"))


@contextmanager
def connect(options: RunOptions) -> Iterator[Connection]:
    """Connect to the cluster that the options name, or else to a new local one."""
    with ExitStack() as exits:
        if not (client := options.client):
            address, file = options.scheduler, options.scheduler_file
            if not (address or file):
                address = _start_local_cluster(options, exits)
            client = _open_client(address, os.fspath(file) if file else None, options.patience)
            exits.callback(_close_quietly, client)
        log.info("Dashboard: %s", client.dashboard_link)
        connection = Connection(client, options.patience)
        connection.require_ready()
        if path := options.performance_report:
            with client.as_current(), dask.config.set(scheduler=client):
                (report := performance_report(os.fspath(path), mode="inline")).__enter__()
        yield connection
        if path:
            with client.as_current(), dask.config.set(scheduler=client):
                report.__exit__(None, None, None)
            log.info("Performance report: %s", path)


def require_build(who: str, found: object, wanted: str, error: type[Problem] = Refused) -> None:
    """Refuse a process whose daskfacesr is not the driver's. `found` may be an ImportError."""
    if found != wanted:
        raise error(
            f"{who} has another version of daskfacesr "
            f"({found if isinstance(found, str) else 'missing'}) than this command ({wanted}). "
            "Install the same one everywhere, and restart it."
        )


def choose_settings(patience: float) -> dict[str, Any]:
    """Return Dask's settings for a local cluster. deploy/dask.yaml has them, with the reasons."""
    heap = {"ARENA_MAX": 1, "TRIM_THRESHOLD_": 128 << 20, "MMAP_THRESHOLD_": 32 << 20}
    return {
        "scheduler": {"worker-ttl": f"{max(patience, 60)}s"},
        "worker": {
            "profile": {"interval": "250ms"},
            "memory": {"target": False, "spill": False, "pause": False},
        },
        "nanny": {"pre-spawn-environ": {f"MALLOC_{name}": n for name, n in heap.items()}},
        "admin": {"tick": {"interval": "500ms"}, "system-monitor": {"interval": "2s"}},
    }


def dask_setup(server: object) -> None:
    """Tie a local scheduler or nanny to its driver. Dask calls this when it preloads us."""
    driver = int(os.environ["DASKFACESR_DRIVER"])
    os.setsid()  # Ctrl-C is for the driver, which then stops the cluster
    logging.disable()  # nobody reads the scheduler's log, which would fill its pipe and block

    def exit_with_driver() -> None:
        _wait_until(lambda: os.getppid() != driver, float("inf"))
        shutil.rmtree(os.environ["DASK_TEMPORARY_DIRECTORY"], ignore_errors=True)
        os._exit(0)  # a worker ends with its nanny

    threading.Thread(target=exit_with_driver, daemon=True).start()


def _start_local_cluster(options: RunOptions, exits: ExitStack) -> str:
    """Start one worker a core, listening on loopback, and return the scheduler's address."""
    scratch = tempfile.mkdtemp(prefix="daskfacesr-")
    exits.callback(shutil.rmtree, scratch, ignore_errors=True)
    # Our settings replace Dask's defaults, but not what the user has changed.
    settings = copy.deepcopy(dask.config.get("distributed"))
    defaults = dask.config.merge(*dask.config.defaults)["distributed"]
    dask.config.update(settings, choose_settings(options.patience), "new-defaults", defaults)
    layout: dict[str, Any] = {
        "n_workers": options.workers or dask.system.CPU_COUNT,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": options.dashboard_address or "127.0.0.1:8787",
    }
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    if WINDOWS:  # where Dask has no SubprocessCluster, so workers import the caller's script
        exits.enter_context(_set_environment(threads))
        exits.enter_context(dask.config.set(distributed=settings, temporary_directory=scratch))
        local = LocalCluster(**layout, silence_logs=logging.CRITICAL)
        return exits.enter_context(local).scheduler_address

    variables = threads | {
        "DASK_INTERNAL_INHERIT_CONFIG": dask.config.serialize({"distributed": settings}),
        "DASK_TEMPORARY_DIRECTORY": scratch,
        "DASK_LOGGING__DISTRIBUTED": "critical",
        # Killed workers leave their semaphores to the resource tracker, which is what it is for.
        "PYTHONWARNINGS": "ignore::UserWarning:multiprocessing.resource_tracker",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "PYTHONSAFEPATH": "1",
        "DASKFACESR_DRIVER": str(os.getpid()),
    }
    complaints: Any = []
    logger = logging.getLogger(SubprocessCluster.__module__)
    logger.addFilter(complaints.append)  # this also keeps a traceback off the console
    exits.callback(logger.removeFilter, complaints.append)
    try:
        with _environment_lock, _set_environment(variables):
            cluster = SubprocessCluster(
                **layout,
                silence_logs=False,
                scheduler_kwargs={
                    "scheduler_file": os.path.join(scratch, "scheduler.json"),
                    "preload": [__name__, *settings["scheduler"]["preload"]],
                },
                worker_kwargs={
                    "dashboard_address": "127.0.0.1:0",
                    "silence_logs": logging.CRITICAL,
                    "preload_nanny": [__name__, *settings["nanny"]["preload"]],
                },
            )
    except RuntimeError as error:
        said = [record.getMessage() for record in complaints if record.levelname == "ERROR"]
        raise _explain_start("".join(said).strip().rpartition("\n")[2] or error) from None
    nannies = [worker.process for worker in cluster.workers.values()]

    def close() -> None:
        # Dask would kill the nannies' helper processes too, which then leak their semaphores.
        for nanny in nannies:
            with suppress(ProcessLookupError):
                nanny.kill()
            cluster.sync(nanny.wait)
        _close_quietly(cluster)

    exits.callback(close)
    deadline = time.monotonic() + max(options.patience, 2 * _CONNECT_SECONDS)
    while len(cluster.scheduler_info["workers"]) < len(nannies):
        if time.monotonic() > deadline or any(one.returncode is not None for one in nannies):
            raise _explain_start("a worker did not join it")
        time.sleep(0.05)
    return cluster.scheduler_address


def _explain_start(cause: object) -> RunFailed:
    way_out = "Check --workers, --dashboard-address and Dask's settings."
    return RunFailed(f"The local cluster did not start: {cause}. {way_out}")


@contextmanager
def _set_environment(variables: dict[str, str]) -> Iterator[None]:
    """Set variables for the processes that Dask starts, and then undo every change."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


class _OwnedClient(Client):
    def __del__(self) -> None:
        """Do nothing: Dask's finaliser hangs, and then raises, if connecting had failed."""


def _open_client(address: str | None, file: str | None, patience: float) -> Client:
    if file and not _wait_until(lambda: os.path.isfile(file), patience):
        raise RunFailed(
            f"The scheduler file {file} did not appear in {patience:g} s. "
            "Check the path, and that the scheduler is running."
        )
    timeout = min(_CONNECT_SECONDS, patience)
    try:
        return _OwnedClient(address, scheduler_file=file, timeout=timeout, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise RunFailed(
            f"Cannot reach the scheduler at {address or file}: {error}\n"
            "Check the address, that the scheduler is running, and the TLS settings."
        ) from None


def _close_quietly(client_or_cluster: Any) -> None:
    with suppress(OSError):
        client_or_cluster.close(timeout=_CLOSE_SECONDS)


def _wait_until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (is_met := bool(condition())) and time.monotonic() < deadline:
        time.sleep(0.2)
    return is_met


def _list_workers(dask_scheduler: Scheduler) -> tuple[int, dict[str, set[Key]]]:
    """Return the number of threads that take tasks, and the tasks of each paused worker."""
    paused = [one for one in dask_scheduler.workers.values() if one.status == Status.paused]
    held = {one.address: {task.key for task in one.processing} for one in paused}
    return sum(one.nthreads for one in dask_scheduler.running), held


def _list_running_tasks(dask_worker: Any) -> set[Key]:
    return {task.key for task in dask_worker.state.executing}
