"""Real commands, schedulers and workers on loopback, all ended when their test is."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parent.parent
# A shell starts a background job with Ctrl-C ignored, which the commands would inherit.
with suppress(ValueError):  # a worker imports this on a thread, and starts no command
    signal.signal(signal.SIGINT, signal.default_int_handler)


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Process(subprocess.Popen):
    def __init__(self, arguments, folder, environment):
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".log", delete=False) as log:
            self.log = Path(log.name)
            super().__init__(
                [sys.executable, *map(str, arguments)],
                cwd=folder,
                env=environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def output(self):
        return self.log.read_text()

    def ends_with(self, code, text=""):
        assert self.wait(120) == code, self.output
        assert text in self.output, self.output
        assert "Traceback" not in self.output, self.output
        return self.output

    def signal_group(self, number=signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)


class Processes:
    def __init__(self, folder):
        self.folder, self.started = folder, []
        self.environment = os.environ | {
            "PYTHONPATH": str(ROOT),
            "DASK_TEMPORARY_DIRECTORY": str(folder),
        }

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.started:
            process.signal_group()
            process.wait()

    def python(self, *arguments, folder=None, **environment):
        self.started.append(
            Process(arguments, folder or self.folder, self.environment | environment)
        )
        return self.started[-1]

    def job(self, name, *arguments, **options):
        return self.python("-m", f"jobs.{name}", *arguments, **options)

    def scheduler(self, protocol="tcp"):
        port, self.dashboard = free_port(), f"127.0.0.1:{free_port()}"
        self.address = f"{protocol}://127.0.0.1:{port}"
        arguments = "--host", self.address, "--dashboard-address", self.dashboard, "--no-dashboard"
        return self.python(
            "-m",
            "dask",
            "scheduler",
            *arguments,
            "--scheduler-file",
            self.folder / "scheduler.json",
        )

    def worker(self, nanny=False, **options):
        addresses = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"
        arguments = "--nthreads", 1, "--nanny" if nanny else "--no-nanny"
        return self.python("-m", "dask", "worker", self.address, *addresses, *arguments, **options)

    def cluster(self, workers=2, protocol="tcp", **options):
        scheduler = self.scheduler(protocol)
        started = [self.worker(**options) for _ in range(workers)]
        wait_for(lambda: all("Registered to" in worker.output for worker in started))
        return scheduler, started
