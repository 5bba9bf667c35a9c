"""python -m jobs.restore"""

from typing import Any

import click

import daskfacesr
from jobs import _options
from jobs._command import command


@command()
@click.argument("pictures")
@click.argument("output", metavar="OUT")
@click.option(
    "--scale",
    type=click.Choice(["auto", "1", "2", "3", "4", "8"]),
    default="auto",
    help="Default: auto, the largest of 4, 2 and 1 that keeps a picture within 16 megapixels.",
)
@_options.strength_and_device
@_options.model
@_options.parameters
@_options.detector_options
@_options.metadata
@_options.dry_run
@_options.prune
@_options.chunk_size
@_options.run_options
def main(pictures: str, output: str, scale: str, **options: Any) -> int:
    """Restore the pictures in PICTURES, and write them to the folder OUT.

    $ daskfacesr restore photos/ restored/
    $ daskfacesr restore scans.zip restored/ --scale 2 --dry-run

    PICTURES is a file, a folder, an archive or a pattern, of whole photos or bare faces. Each
    keeps its name. OUT also gets index.html, which shows them before and after, and metrics.csv.
    Run the same command again to finish OUT, or to add the pictures that are new or changed.

    Exit code: 0 done, 1 failed, 2 refused before any work, 3 done but some pictures failed.
    """
    chosen = scale if scale == "auto" else int(scale)
    return daskfacesr.restore(pictures, output, scale=chosen, **options).exit_code


if __name__ == "__main__":
    main()
