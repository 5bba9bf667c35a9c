"""python -m jobs.report"""

import click

import daskfacesr
from jobs._command import command
from jobs._options import option


@command(
    "--overwrite",
    option(
        "--output FILE",
        "A page (.html), a table (.csv, .tex, .md) or a figure (.png, .pdf). Default: report.html.",
        "-o",
        default="report.html",
    ),
    option("--face NAME...", "A face for the figure. Default: five."),
    click.Argument(["results"], metavar="RESULT...", nargs=-1, required=True),
)
def main(results: tuple[str, ...], output: str, face: tuple[str, ...], overwrite: bool) -> int:
    """Set results side by side in one file, and print the table.

    $ daskfacesr report out -o figure.png

    RESULT is a result store, or a folder that compare wrote. Each data set and scale gets
    its own group of columns.
    """
    daskfacesr.report(results, output, face=face, overwrite=overwrite)
    return 0


if __name__ == "__main__":
    main()
