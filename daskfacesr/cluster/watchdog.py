"""Noticing that a task, or the driver itself, is stuck in a read that will never return.

Work counts as alive while it uses the processor or keeps entering phases of a `Stopwatch`.
"""

import signal
import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from threading import Thread
from types import FrameType
from typing import Any

import psutil

from daskfacesr.console import log
from daskfacesr.errors import Problem, RunFailed

RUN_AGAIN = "Finished chunks are kept. Fix the cause, and run the same command again."
_CHECK_STORAGE = f"Check the storage, or raise --patience if it is only slow.\n{RUN_AGAIN}"

# Shares of a core that count as work. The whole process's is above what Dask's own timers take.
_BUSY_THREAD, _BUSY_PROCESS = 0.02, 0.3
_CHECKS_PER_TIMEOUT = 4
_DRIVER_CHECK_SECONDS = 1.0
_FEWEST_DRIVER_CHECKS = 12  # longer than the wait for a stale lease

_current_attempt: ContextVar["Attempt | None"] = ContextVar("attempt", default=None)
_pauses: list[None] = []


class AttemptFailed(RunFailed):
    """An error that another attempt at the same chunk may not meet. The first line says what."""


class _Abandoned(BaseException):
    """Ends stuck work. It is not an Exception, so that no reader takes it for a damaged file."""


def show_life(phase: str = "read") -> "Attempt | None":
    """Tell the current attempt, if there is one, that its work has entered a phase."""
    if attempt := _current_attempt.get():
        if attempt.abandoned:
            raise _Abandoned
        attempt.phase = phase
        attempt.phases_entered += 1
    return attempt


class Stopwatch:
    """Times the phases of a task: `with watch("read"):` adds to `seconds["read"]`.

    Enter a phase for every batch or photo, and before every write. That shows the task to be
    alive, and it is where an abandoned attempt stops.
    """

    def __init__(self) -> None:
        self.started = time.time()
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        attempt, began = show_life(phase), time.perf_counter()
        yield
        spent = time.perf_counter() - began
        self.seconds[phase] = self.seconds.get(phase, 0.0) + spent
        if attempt:
            attempt.phase = None
            attempt.seconds[phase] += spent


class Attempt:
    """One try at one chunk, which starts at once and may show no life for `timeout` seconds.

    Python cannot interrupt a blocked read. So the work runs in a thread of its own, which can be
    left behind, and which stops at its next phase if it ever wakes.
    """

    def __init__(self, work: Callable[[], Any], index: int, timeout: float, where: str) -> None:
        self.index, self.timeout, self.where = index, timeout, where
        self.phase: str | None = None
        self.seconds: dict[str, float] = defaultdict(float)
        self.abandoned = False
        self.phases_entered = 0
        self._outcome: Any = None
        self._other_threads = {thread.native_id for thread in threading.enumerate()}
        self.thread = Thread(target=copy_context().run, args=(self._run, work), daemon=True)
        self.thread.start()

    def wait(self) -> Any:
        """Return the work's result, or the `Problem` that it met."""
        self._other_threads.add(threading.get_native_id())
        interval, quiet = self.timeout / _CHECKS_PER_TIMEOUT, 0
        self.thread.join(min(interval, 1))  # most attempts end before anything need be measured
        while self.thread.is_alive() and quiet < _CHECKS_PER_TIMEOUT and not self.abandoned:
            quiet = 0 if self._shows_life(interval) else quiet + 1
        if not (self.thread.is_alive() or self.abandoned):
            return self._outcome
        self.abandoned = True
        what = f"its '{self.phase}' step" if self.phase else "a file or a server"
        wait = f"it waited {self.timeout:g} s for {what} {self.where}"
        return AttemptFailed(f"Chunk {self.index} stalled: {wait}.\n{_CHECK_STORAGE}")

    def _shows_life(self, seconds: float) -> bool:
        phases, own, process = self.phases_entered, self._measure_cpu(), time.process_time()
        self.thread.join(seconds)
        return (
            not self.thread.is_alive()
            or self.phases_entered > phases
            # A long fit enters no phase, but it computes: in this thread, or in others.
            or abs(self._measure_cpu() - own) > _BUSY_THREAD * seconds  # it falls as a thread ends
            or time.process_time() - process > _BUSY_PROCESS * seconds
        )

    def _measure_cpu(self) -> float:
        threads = psutil.Process().threads()
        return sum(t.user_time + t.system_time for t in threads if t.id not in self._other_threads)

    def _run(self, work: Callable[[], Any]) -> None:
        _current_attempt.set(self)
        try:
            self._outcome = work()
        except Problem as problem:
            self._outcome = problem  # trying again would not change it
        except BaseException as error:
            message = f"Chunk {self.index} failed {self.where}: {type(error).__name__}: {error}\n"
            if isinstance(error, FileNotFoundError):
                message += "Every process must see each input and output under the same path. "
            self._outcome = AttemptFailed(message + RUN_AGAIN)
            self._outcome.add_note(traceback.format_exc())


@contextmanager
def pause_watchdog() -> Iterator[None]:
    """Let the driver sit idle while it waits for a cluster, which has its own deadlines."""
    _pauses.append(None)
    try:
        yield
    finally:
        _pauses.pop()


@contextmanager
def watch_driver(patience: float) -> Iterator[None]:
    """End the job if the driver is stuck in a read of its own, such as a listing or the bank's.

    Only a signal can interrupt a blocked call, so this works on Unix, in the main thread.
    """
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        yield
        return
    ended, is_stuck, driver = threading.Event(), threading.Event(), threading.get_ident()
    checks = patience / _DRIVER_CHECK_SECONDS
    warn_at = max(_FEWEST_DRIVER_CHECKS, round(checks))
    stop_at = max(2 * _FEWEST_DRIVER_CHECKS, round(8 * checks))  # as a chunk's three attempts take

    def watch() -> None:
        quiet, cpu = 0, time.process_time()
        while not ended.wait(_DRIVER_CHECK_SECONDS):
            before, cpu = cpu, time.process_time()
            is_busy = cpu - before > _BUSY_THREAD * _DRIVER_CHECK_SECONDS
            quiet = 0 if _pauses or is_busy else quiet + 1
            if quiet == warn_at:
                log.warning("Waiting for %s.", _find_awaited_url(sys._current_frames()[driver]))
            if quiet >= stop_at:
                quiet -= _FEWEST_DRIVER_CHECKS  # tidying up may get stuck in the same place
                is_stuck.set()
                signal.pthread_kill(driver, signal.SIGURG)

    def interrupt(number: int, frame: FrameType | None) -> None:
        if is_stuck.is_set() and not ended.is_set():
            raise _Abandoned(_find_awaited_url(frame))

    earlier = signal.signal(signal.SIGURG, interrupt)
    Thread(target=watch, daemon=True).start()
    try:
        yield
    except _Abandoned as url:
        seconds = stop_at * _DRIVER_CHECK_SECONDS
        raise RunFailed(f"The job waited {seconds:g} s for {url}. {_CHECK_STORAGE}") from None
    finally:
        ended.set()
        signal.signal(signal.SIGURG, earlier or signal.SIG_DFL)


def _find_awaited_url(innermost: FrameType | None) -> str:
    """Return the URL that is being read: whatever reads has a `Location`, or is one."""
    for frame, _ in traceback.walk_stack(innermost):
        if frame.f_globals.get("__name__", "").startswith("daskfacesr."):
            reader = frame.f_locals.get("self")
            if url := getattr(getattr(reader, "location", reader), "url", None):
                return str(url)
    return "a file or a server"
