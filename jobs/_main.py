"""daskfacesr NAME, which is the same as python -m jobs.NAME."""

from importlib import import_module

import click

from jobs._command import Command

_COMMANDS = "restore", "hallucinate", "fit", "ingest", "export", "status", "compare", "report"


class _Group(Command, click.Group):
    """The command that holds the others."""


@click.group(cls=_Group, commands={name: import_module(f"jobs.{name}").main for name in _COMMANDS})
def main() -> None:
    """Restore low-resolution faces in bulk. Each command has its own --help.

    $ daskfacesr restore photos/ restored/
    $ daskfacesr hallucinate faces/ out.zarr --export restored/
    """


if __name__ == "__main__":
    main(prog_name="daskfacesr")
