"""What can go wrong. Each message gives the thing, the value and the way out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

SOME_FACES_FAILED = 3
"""The exit code of a job that ended, but could not use all of its input."""
# Not in a path or a quoted value, which are the user's own text.
_FLAG = re.compile(r"(?<![^\s(])--([a-z][a-z-]*[a-z])(?![\w/-]|\.\w)")
_COMMAND = re.compile(
    r"(?<![^\s(])(?:(?:python -m )?jobs\.|daskfacesr )"
    r"(restore|hallucinate|fit|ingest|export|status|compare|report)(?![\w/-]|\.\w)"
)
"""Finds a command's name in a message, however it is spelt."""
_KEYWORDS = {"set": "parameters"}
_SWITCHES = {
    *("overwrite", "simulate", "leave-one-out", "prune", "detect", "verify"),
    *("photos", "shards", "dry-run"),
}


class Problem(Exception):
    """An expected failure, shown without a traceback."""

    exit_code = 1
    for_python = False

    def __str__(self) -> str:
        """Messages are written once, for the command line, and reworded for a Python caller."""
        text = super().__str__()
        if self.for_python:
            return _COMMAND.sub(r"daskfacesr.\1", _FLAG.sub(_spell_as_keyword, text))
        return _COMMAND.sub(r"daskfacesr \1", text)


class Refused(Problem, ValueError):
    """The request is wrong, and no work was done."""

    exit_code = 2


class RunFailed(Problem, RuntimeError):
    """The run stopped part-way. What was finished is kept."""


class BadImage(Exception):
    """One file cannot become a face. The message is its row's status; the job goes on."""


@contextmanager
def reword_errors() -> Iterator[None]:
    """Make a public function's errors say `overwrite=True` where a command's say --overwrite."""
    try:
        yield
    except Problem as problem:
        problem.for_python = True
        raise


def _spell_as_keyword(flag: re.Match[str]) -> str:
    name = _KEYWORDS.get(flag[1], flag[1].replace("-", "_"))
    return f"{name}=True" if flag[1] in _SWITCHES else f"`{name}`"
