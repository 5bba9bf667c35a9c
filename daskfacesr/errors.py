"""What can go wrong. Each message gives the thing, the value and the way out."""


class Problem(Exception):
    """An expected failure, shown without a traceback."""

    exit_code = 1


class Refused(Problem, ValueError):
    """The request is wrong, and no work was done."""

    exit_code = 2


class RunFailed(Problem, RuntimeError):
    """The run stopped part-way. What was finished is kept."""


class BadImage(Exception):
    """One file cannot become a face. The message is its row's status; the job goes on."""
