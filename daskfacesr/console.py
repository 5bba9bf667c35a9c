"""What a job tells its user. Silent unless the `daskfacesr` logger is set to INFO."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

log = logging.getLogger("daskfacesr")

_LINE_EVERY = 5.0


def printable(text: str) -> str:
    """Names can hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def gibibytes(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


@contextmanager
def progress(label: str, total: int, unit: str, start: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the count done: a bar on a terminal, lines in a log."""
    began = last_line = time.monotonic()

    def describe(done: int) -> str:
        rate = (done - start) / max(time.monotonic() - began, 1e-3)
        left = timedelta(seconds=round((total - done) / rate)) if rate else "?"
        return f"{done:,}/{total:,} {unit}, {rate:,.{0 if rate >= 10 else 1}f}/s, {left} left"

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
