"""Turning a library call into a command: messages, errors and the exit code."""

import logging
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn

import click

from daskfacesr import __version__
from daskfacesr.console import log, printable
from daskfacesr.errors import Problem, RunFailed

# These log a traceback for a lost connection, which the job reports in its own words.
_REPEAT_OUR_ERRORS = ("asyncio", "tornado.application", "distributed.client", "distributed.batched")


class _Echo(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress bar replaces sys.stdout while it shows.
        print(printable(record.getMessage()), flush=True)


def command(
    cls: type[click.Command] = click.Command,
) -> Callable[[Callable[..., int]], click.Command]:
    """The decorated function returns the exit code."""

    def decorate(function: Callable[..., int]) -> click.Command:
        @wraps(function)
        def guarded(**arguments: Any) -> NoReturn:
            log.addHandler(_Echo())
            log.setLevel(logging.INFO)
            log.propagate = False
            for name in _REPEAT_OUR_ERRORS:
                logging.getLogger(name).disabled = True
            sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
            # Batch systems send SIGTERM first: use the warning to close the cluster.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            try:
                sys.exit(function(**arguments))
            except KeyboardInterrupt:
                _fail(
                    RunFailed(
                        "Interrupted. What was finished is kept: run the same command to go on."
                    )
                )
            except Problem as problem:
                _fail(problem)
            except Exception as error:
                if not _comes_from_outside(error):
                    raise
                _fail(
                    RunFailed(
                        f"{type(error).__name__}: {error}\nFix the cause, and run the same "
                        "command again."
                    )
                )

        settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
        with_version = click.version_option(__version__, message="daskfacesr %(version)s")(guarded)
        return click.command(cls=cls, context_settings=settings)(with_version)

    return decorate


def _comes_from_outside(error: Exception) -> bool:
    """The disk, the network or the memory, as opposed to a bug that deserves its traceback."""
    library = type(error).__module__.partition(".")[0]
    return isinstance(error, OSError | MemoryError) or library in ("botocore", "aiohttp")


def _fail(problem: Problem) -> NoReturn:
    click.echo(f"Error: {printable(str(problem))}", err=True)
    sys.exit(problem.exit_code)
