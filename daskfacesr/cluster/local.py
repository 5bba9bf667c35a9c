"""The default cluster: one worker per core on this machine, listening on loopback.

It lives in a process of its own, `host`. So it starts while the driver lists and fits, leaves the
caller's environment and thread pools alone, and does not import the caller's script again.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from typing import Any

from daskfacesr.cluster.host import Plan
from daskfacesr.errors import RunFailed
from daskfacesr.options import RunOptions

_GOODBYE_SECONDS = 5
# Read when a library loads, which for a forked worker is before Dask's nanny would set them.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# Each attempt has a new thread, for which glibc may start another heap and then keep it.
_ONE_HEAP = {"MALLOC_ARENA_MAX": "1"}
# Killed workers leave their semaphores to the resource tracker, which is what it is for.
_QUIET = "ignore::UserWarning:multiprocessing.resource_tracker"


class LocalHost:
    """Starts without waiting. It ends when its pipe closes, so also with a killed driver."""

    def __init__(self, options: RunOptions) -> None:
        plan = Plan(
            workers=options.workers,
            dashboard_address=options.dashboard_address,
            patience=options.patience,
            preload=[name for name in list(sys.modules) if name.startswith("daskfacesr.api.")],
            settings=_callers_settings(),
        )
        search_path = os.pathsep.join(map(os.path.abspath, sys.path))
        self.process: Any = subprocess.Popen(
            [sys.executable, "-P", "-W", _QUIET, "-c", f"import {Plan.__module__} as h; h.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | _ONE_THREAD | _ONE_HEAP | {"PYTHONPATH": search_path},
            start_new_session=True,  # Ctrl-C is for the driver, which then stops the cluster
        )
        assert self.process.stdin
        self.process.stdin.write(pickle.dumps(plan))

    def address(self) -> str:
        """The scheduler's, once the workers are up."""
        answer = self.process.stdout.readline().decode().strip()
        if not answer.startswith("tcp://"):
            raise RunFailed(
                f"The local cluster did not start: {answer or 'its process ended'}. Check "
                "--workers, --dashboard-address and Dask's settings."
            )
        return answer

    def close(self) -> None:
        # A byte as well as the pipe's end, which a child that the caller forked would hold open.
        with suppress(OSError), self.process.stdin, self.process.stdout:
            self.process.stdin.write(b"\n")
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_GOODBYE_SECONDS)
        self.process.kill()
        self.process.wait()


def _callers_settings() -> dict[str, Any]:
    """What `dask.config.set` may have changed. The host reads files and variables for itself."""
    if "dask" not in sys.modules:
        return {}
    import dask

    return {"distributed": dask.config.get("distributed", {})}
