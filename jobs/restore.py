"""python -m jobs.restore"""

from typing import Any

import click

import daskfacesr
from jobs._command import command
from jobs._options import RUN, option


@command(
    "PICTURES OUT --model --set --strength --device --detector --min-confidence --metadata",
    f"--dry-run --prune --chunk-size {RUN}",
    option(
        "--scale auto|1|2|3|4|8",
        "Default: auto, the largest of 4, 2 and 1 that keeps a picture within 16 megapixels.",
        type=click.Choice(["auto", "1", "2", "3", "4", "8"]),
        default="auto",
    ),
)
def main(pictures: str, out: str, scale: str, **options: Any) -> int:
    """Restore the pictures in PICTURES, and write them to the folder OUT.

    $ daskfacesr restore photos/ restored/
    $ daskfacesr restore scans.zip restored/ --scale 2 --dry-run

    PICTURES is a file, a folder, an archive or a pattern, of whole photos or bare faces. Each
    keeps its name. OUT also gets index.html, which shows them before and after, and metrics.csv.
    Run the same command again to finish OUT, or to add the pictures that are new or changed.

    Exit code: 0 done, 1 failed, 2 refused before any work, 3 done but some pictures failed.
    """
    chosen = scale if scale == "auto" else int(scale)
    return daskfacesr.restore(pictures, out, scale=chosen, **options).exit_code


if __name__ == "__main__":
    main()
