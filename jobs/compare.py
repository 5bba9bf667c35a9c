"""python -m jobs.compare"""

from typing import Any

import click

import daskfacesr
from jobs import _options
from jobs._command import command


def _by_label(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    folders: dict[str, str] = {}
    for label, equals, folder in (pair.partition("=") for pair in given):
        if not equals or label in folders:
            raise click.BadParameter(f"give {label!r} once, as LABEL=FOLDER.")
        folders[label] = folder
    return folders


@command()
@click.argument("truth")
@click.argument("output", metavar="OUT")
@click.option(
    "--method",
    metavar="NAME[,KEY=VALUE]...",
    multiple=True,
    help="A method to fit, with any parameters. Repeatable. Default with a bank: residue.",
)
@click.option("--bank", metavar="BANK", help="Large faces to fit the methods on.")
@click.option("--leave-one-out", is_flag=True, help="Fit them on TRUTH, without each person.")
@click.option(
    "--folds", type=int, metavar="K", help="Leave people out in K groups, not one by one."
)
@click.option(
    "--model",
    metavar="MODEL",
    multiple=True,
    help="ready, a model that `fit` saved, or FILE.onnx[,KEY=VALUE]... Repeatable.",
)
@click.option(
    "--outside",
    metavar="LABEL=FOLDER",
    multiple=True,
    callback=_by_label,
    help="Another tool's restored faces, paired with TRUTH by name. Repeatable.",
)
@click.option("--small", metavar="FOLDER", help="Restore these small faces, paired by name.")
@click.option("--export-small", metavar="FOLDER", help="Write the small faces there, as PNG.")
@_options.finder_options
@_options.parameters
@_options.reduction_options
@_options.strength_and_device
@_options.scoring_options
@_options.subjects
@_options.chunk_size
@_options.run_options
def main(truth: str, output: str, **options: Any) -> int:
    """Score methods, models and other tools on the large faces in TRUTH, beside bicubic.

    $ daskfacesr compare test/ out --bank bank/ --method residue --method lcr --model ready
    $ daskfacesr compare photos/ out --detect --model ready --model realesrgan.onnx

    The folder OUT gets table.csv, report.html and a result store for each row. Run the command
    again to finish it, or with one more --method to compute only that. To name a row yourself,
    put LABEL= before a method or a model.

    Exit code: 0 done, 1 failed, 2 refused, 3 done but some faces failed or were missing.
    """
    return daskfacesr.compare(truth, output, **options).exit_code


if __name__ == "__main__":
    main()
