"""python -m jobs.report"""

import click

import daskfacesr
from jobs._command import command


@command()
@click.argument("results", metavar="RESULT...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    default="report.html",
    metavar="FILE",
    help="A page (.html), a table (.csv, .tex, .md) or figure (.png, .pdf). Default: report.html.",
)
@click.option(
    "--face",
    multiple=True,
    metavar="NAME",
    help="Show this face in the figure; repeat for more. Default: five, from good to poor.",
)
@click.option("--overwrite", is_flag=True, help="Replace an earlier report.")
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
