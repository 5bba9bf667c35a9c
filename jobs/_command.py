"""Turning a library call into a command: messages, errors and the exit code."""

import atexit
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn

import click

from daskfacesr import __version__
from daskfacesr.console import escape_controls, log
from daskfacesr.errors import COMMAND, Problem, RunFailed
from jobs._help import GroupedHelp

# These log a traceback for a lost connection, which the job reports in its own words.
_REPEAT_OUR_ERRORS = ("asyncio", "tornado.application", "distributed.client", "distributed.batched")
_DESTRUCTIVE = "--prune", "--overwrite"


class _Echo(logging.Handler):
    """Prints the job's messages: as they are on a terminal, and with the time in a log."""

    def emit(self, record: logging.LogRecord) -> None:
        stamp = "" if os.isatty(1) else time.strftime("%Y-%m-%d %H:%M:%S ")
        lines = escape_controls(record.getMessage()).split("\n")
        # sys.stdout is looked up each time, because a progress bar replaces it while it shows.
        print("\n".join(stamp + line for line in lines), flush=True)


class Command(GroupedHelp):
    """A command that never offers an option that deletes things as the fix for a typo."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            harmless = [name for name in error.possibilities or () if name not in _DESTRUCTIVE]
            raise click.NoSuchOption(error.option_name, None, harmless, ctx) from None


def command() -> Callable[[Callable[..., int]], click.Command]:
    """Make a command of a function that returns the exit code."""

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
            # Looking for garbage among the imports, now and at exit, is a fifth of a small job.
            gc.set_threshold(50_000)
            atexit.register(gc.freeze)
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
            except (OSError, MemoryError) as error:  # not a bug, so no traceback
                advice = "Fix the cause, and run the same command again."
                _fail(RunFailed(f"{type(error).__name__}: {error}\n{advice}"))

        settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
        with_version = click.version_option(__version__, message="daskfacesr %(version)s")(guarded)
        return click.command(cls=Command, context_settings=settings)(with_version)

    return decorate


def _fail(problem: Problem) -> NoReturn:
    problem.for_python = False
    message = COMMAND.sub(r"daskfacesr \1", escape_controls(str(problem)))
    click.echo(f"Error: {message}", err=True)
    sys.stdout.flush()
    # Everything is closed by now, but a thread that is stuck in a read would hold up the exit.
    os._exit(problem.exit_code)
