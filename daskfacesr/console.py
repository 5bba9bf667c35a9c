"""What a job tells its user. Silent unless the `daskfacesr` logger is set to INFO."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta

log = logging.getLogger("daskfacesr")

_LINE_EVERY = 5.0
_job: ContextVar["_Forecast | None"] = ContextVar("job", default=None)


def escape_controls(text: str) -> str:
    """Escape the control characters that a file's name can hold, which a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def format_gib(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB"


def format_bytes(count: float) -> str:
    units = {"TB": 1e12, "GB": 1e9, "MB": 1e6}
    unit = next((unit for unit, size in units.items() if count >= size), "kB")
    return f"{count / units.get(unit, 1e3):,.1f} {unit}"


def log_lines(lines: list[str]) -> None:
    for line in lines:
        log.info("%s", line)


def pluralize(count: int, one: str, many: str = "") -> str:
    """Return a count with its noun, such as "1 face" or "1,200 faces"."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def format_rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"


class _Forecast:
    """The estimated seconds of a job's stages, and how far the job is through them."""

    def __init__(self, estimate: Callable[[], Mapping[str, float]]) -> None:
        self.estimate = estimate
        self.estimates: Mapping[str, float] = {}
        self.begun: set[str] = set()
        self.timer = threading.Timer(0, self._try_estimate)

    def begin(self, label: str) -> None:
        """Note a new stage. Only now is the input sure to be listed, so that it can be sampled."""
        self.begun.add(label)
        if not (self.estimates or self.timer.is_alive()) and log.isEnabledFor(logging.INFO):
            self.timer = threading.Timer(_LINE_EVERY, self._try_estimate)
            self.timer.daemon = True
            self.timer.start()

    def _try_estimate(self) -> None:
        with suppress(Exception):  # the job reports its own faults, and needs no forecast
            self.estimates = self.estimate()

    def predict_later(self, label: str, seconds: float) -> float:
        """Return how long the stages to come will take, if the stage `label` takes `seconds`."""
        later = 0.0
        for stage, estimate in self.estimates.items():
            later = 0.0 if stage in self.begun else later + estimate
        # This stage shows how fast the cluster is, unless it is too short to tell.
        expected = self.estimates.get(label, seconds)
        return later * (seconds + _LINE_EVERY) / (expected + _LINE_EVERY)


@contextmanager
def forecast_job(estimate: Callable[[], Mapping[str, float]]) -> Iterator[None]:
    """Make the time left that `show_progress` gives cover the stages still to come.

    `estimate` returns the seconds of work in each stage, by label and in order. It is called in
    another thread, and only if the stages last long enough for that to be of use.
    """
    token = _job.set(forecast := _Forecast(estimate))
    try:
        yield
    finally:
        _job.reset(token)
        forecast.timer.cancel()
    if forecast.timer.is_alive():
        forecast.timer.join(_LINE_EVERY)


@contextmanager
def show_progress(
    label: str, total: int, unit: str, start: int = 0
) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the count done, and shows a bar on a terminal or else lines."""
    began = last_line = time.monotonic()
    if job := _job.get():
        job.begin(label)

    def describe(done: int) -> str:
        rate = (done - start) / max(time.monotonic() - began, 1e-3)
        text = f"{done:,}/{total:,} {unit}, {format_rate(rate)}/s"
        if not rate or (job and not job.estimates and done == total):
            return text
        later = job.predict_later(label, (total - start) / rate) if job else 0
        left = timedelta(seconds=round((total - done) / rate + later))
        return f"{text}, {left} left{' in this stage' if job and not job.estimates else ''}"

    def print_line(done: int) -> None:
        nonlocal last_line
        if done == total or time.monotonic() - last_line >= _LINE_EVERY:
            last_line = time.monotonic()
            log.info("%s: %s", label, describe(done))

    if not (log.isEnabledFor(logging.INFO) and sys.stdout.isatty()):
        yield print_line
        return

    from rich.progress import BarColumn, Progress, TextColumn

    with Progress(TextColumn(label), BarColumn(), TextColumn("{task.description}")) as bar:
        task = bar.add_task(describe(start), total=total, completed=start)
        yield lambda done: bar.update(task, completed=done, description=describe(done))
