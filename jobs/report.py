"""python -m jobs.report"""

import click

import daskfacesr
from jobs import _options
from jobs._command import command


@command()
@click.argument("results", metavar="RESULT...", nargs=-1, required=True)
@click.option("-o", "--output", default="report.html", metavar="FILE", help="Default: report.html.")
@_options.overwrite
def main(results: tuple[str, ...], output: str, overwrite: bool) -> int:
    """Compare results in one self-contained HTML file, and print the table."""
    daskfacesr.report(results, output, overwrite=overwrite)
    return 0


if __name__ == "__main__":
    main()
