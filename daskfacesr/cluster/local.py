"""The default cluster: one process per core on this machine, listening on loopback."""

import logging
import multiprocessing.resource_tracker
import signal
import socket
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType

import dask
from dask.system import CPU_COUNT
from distributed import LocalCluster

from daskfacesr.options import RunOptions

_LOOPBACK, _DASHBOARD_PORT = "127.0.0.1", 8787


@contextmanager
def local_cluster(options: RunOptions) -> Iterator[LocalCluster]:
    settings = {
        "distributed.scheduler.worker-ttl": f"{max(options.patience, 60)}s",
        # At their default rates, Dask's timers take a tenth of a small machine.
        "distributed.admin.tick.interval": "500ms",
        "distributed.worker.profile.interval": "250ms",
    }
    with dask.config.set(settings), _main_module_hidden(), ExitStack() as exits:
        with _interrupts_deferred(), warnings.catch_warnings(action="ignore"):
            cluster = LocalCluster(
                n_workers=options.workers or CPU_COUNT,
                threads_per_worker=1,
                host=_LOOPBACK,
                protocol="tcp://",
                dashboard_address=options.dashboard_address or f"{_LOOPBACK}:{_dashboard_port()}",
                worker_dashboard_address=None,
                silence_logs=logging.CRITICAL,
            )
            exits.enter_context(cluster)
        yield cluster


def _dashboard_port() -> int:
    try:
        with socket.create_server((_LOOPBACK, _DASHBOARD_PORT)):
            return _DASHBOARD_PORT
    except OSError:
        return 0


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """New workers would import the caller's script, and so start the job again."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = stand_in = ModuleType("__main__")
    vars(stand_in).update({key: value for key, value in vars(main).items() if key[:2] != "__"})
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Workers inherit the signal mask, so Ctrl-C reaches only the driver, which stops them."""
    if sys.platform == "win32":
        yield
        return
    multiprocessing.resource_tracker.ensure_running()  # starting it would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
