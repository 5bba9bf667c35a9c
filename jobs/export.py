"""python -m jobs.export"""

from typing import Any

import click

import daskfacesr
from jobs import _options
from jobs._command import command


@command()
@click.argument("store")
@click.argument("folder")
@click.option("--format", default="png", metavar="NAME", help="png, jpeg or webp. Default: png.")
@_options.run_options
def main(store: str, folder: str, **options: Any) -> int:
    """Write the faces in STORE to FOLDER under their original names, with metrics.csv."""
    return daskfacesr.export(store, folder, **options).exit_code


if __name__ == "__main__":
    main()
