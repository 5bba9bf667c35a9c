"""Turn a library call into a command, with its help, messages, errors and exit code."""

import atexit
import gc
import inspect
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any, NoReturn

import click

from daskfacesr import __version__
from daskfacesr.console import escape_controls, log
from daskfacesr.errors import Problem, RunFailed
from daskfacesr.methods.catalog import METHODS
from daskfacesr.methods.method import Method
from daskfacesr.methods.outside import Outside
from jobs._options import GROUPS, SHARED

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


class Command(click.Command):
    """A command whose --help starts with its docstring's `$ ` lines, and groups its options."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.context_settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
        click.version_option(__version__, message="daskfacesr %(version)s")(self)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Never offer an option that deletes things as the fix for a typo."""
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            harmless = [name for name in error.possibilities or () if name not in _DESTRUCTIVE]
            raise click.NoSuchOption(error.option_name, None, harmless, ctx) from None

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        lines = inspect.cleandoc(self.help or "").splitlines()
        examples = [f"  {line[2:]}\n" for line in lines if line.startswith("$ ")]
        formatter.write("".join(["Example:\n", *examples, "\n"]))
        self.format_usage(ctx, formatter)
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text("\n".join(line for line in lines if not line.startswith("$ ")))
        for title, rows in self._list_sections(ctx).items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _list_sections(self, ctx: click.Context) -> dict[str, list[tuple[str, str]]]:
        if isinstance(self, click.Group):
            return {"Commands": [(n, c.get_short_help_str(200)) for n, c in self.commands.items()]}
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        rows = {each.opts[0]: row for each in options if (row := each.get_help_record(ctx))}
        sections = {
            title: [rows.pop(each.opts[0]) for each in group if each.opts[0] in rows]
            for title, group in GROUPS.items()
        }
        sections["Other"] = list(rows.values())
        names = {each.name for each in options}
        if "method" in names:
            methods = sections["Methods, and their parameters"] = []
            for name, method in METHODS.items():
                methods += [(name, str(method.__doc__).splitlines()[0]), *_list_parameters(method)]
        if {"model", "parameters"} <= names:
            sections["Parameters of an ONNX file"] = _list_parameters(Outside)
        return sections


def command(*options: str | click.Parameter) -> Callable[[Callable[..., int]], click.Command]:
    """Make a command of a function that returns the exit code.

    Each of `options` is a parameter of its own, or else words: the names of shared options, and
    of arguments in capitals. Those are passed on in lower case.
    """
    words = " ".join(each for each in options if isinstance(each, str)).split()
    own = [each for each in options if not isinstance(each, str)]
    chosen = [click.Argument([word]) if word.isupper() else SHARED[word] for word in words]

    def decorate(function: Callable[..., int]) -> click.Command:
        run = partial(_run, function)
        return Command("main", callback=run, params=[*chosen, *own], help=function.__doc__)

    return decorate


def _list_parameters(method: type[Method]) -> list[tuple[str, str]]:
    return [(f"  {f.name}={f.default}", f.metadata["meaning"]) for f in fields(method)]


def _run(function: Callable[..., int], **arguments: Any) -> NoReturn:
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
        _fail(RunFailed("Interrupted. What was finished is kept: run the same command to go on."))
    except Problem as problem:
        _fail(problem)
    except (OSError, MemoryError) as error:  # not a bug, so no traceback
        advice = "Fix the cause, and run the same command again."
        _fail(RunFailed(f"{type(error).__name__}: {error}\n{advice}"))


def _fail(problem: Problem) -> NoReturn:
    problem.for_python = False
    click.echo(f"Error: {escape_controls(str(problem))}", err=True)
    sys.stdout.flush()
    # Everything is closed by now, but a thread that is stuck in a read would hold up the exit.
    os._exit(problem.exit_code)
