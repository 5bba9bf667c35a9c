"""daskfacesr NAME, which is the same as python -m jobs.NAME."""

from importlib import import_module

import click

from daskfacesr import __version__
from jobs._help import MainHelp

_COMMANDS = "restore", "hallucinate", "fit", "ingest", "export", "status", "compare", "report"


@click.group(
    cls=MainHelp,
    commands={name: import_module(f"jobs.{name}").main for name in _COMMANDS},
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="daskfacesr %(version)s")
def main() -> None:
    """Restore low-resolution faces in bulk. Each command has its own --help.

    $ daskfacesr restore photos/ restored/
    $ daskfacesr hallucinate faces/ out.zarr --export restored/
    """


if __name__ == "__main__":
    main(prog_name="daskfacesr")
