"""python -m jobs.hallucinate"""

from typing import Any

import click

import daskfacesr
from jobs import _options
from jobs._command import command

_NOT_FOR_THE_DEMO = (
    *("bank", "model", "simulate", "leave_one_out", "subjects"),
    *("detect", "detector", "boxes", "min_confidence", "size", "photos", "dry_run"),
)


@command()
@click.argument("input", required=False)
@click.argument("output", required=False)
@click.option(
    "--bank", metavar="BANK", help="Large faces to fit on. The model is saved beside OUTPUT."
)
@_options.model
@click.option(
    "--simulate", is_flag=True, help="INPUT is large: degrade it, restore it and score it."
)
@click.option(
    "--leave-one-out",
    is_flag=True,
    help="INPUT is the bank: score each person without their photos.",
)
@click.option(
    "--folds", type=int, metavar="K", help="Leave people out in K groups, not one by one."
)
@_options.finder_options
@click.option("--size", metavar="WxH", help="Give all restored faces this size, as one RGB array.")
@click.option("--export", metavar="FOLDER", help="Also write the faces there, with metrics.csv.")
@_options.image_format
@_options.whole_photos
@_options.metadata
@_options.prune
@_options.dry_run
@click.option("--demo", is_flag=True, help="Run on sample faces, into the folder demo-output.")
@_options.model_options
@_options.strength_and_device
@_options.scoring_options
@_options.subjects
@_options.chunk_size
@_options.run_options
def main(input: str | None, output: str | None, demo: bool, **options: Any) -> int:
    """Restore the faces in INPUT into the zarr store OUTPUT.

    $ daskfacesr hallucinate faces/ out.zarr --export restored/
    $ daskfacesr hallucinate s3://photos/2019 s3://results/2019.zarr --detect --scheduler ADDRESS

    Without --bank or --model, the ready model restores images of any size. Run the same command
    again to finish or repair OUTPUT, or to add the files that are new or changed.

    INPUT and BANK are each a folder or archive of images, a face store or a uint8 zarr array.
    Exit code: 0 done, 1 failed, 2 refused before any work, 3 done but some faces failed.
    """
    if demo:
        if input or any(options.pop(name) for name in _NOT_FOR_THE_DEMO):
            raise click.UsageError("--demo brings its own faces: give it no paths and no mode.")
        from daskfacesr.api.demo import run_demo

        return run_demo(**options).exit_code
    if input is None or output is None:
        raise click.UsageError("Give INPUT and OUTPUT, or try --demo.")
    return daskfacesr.hallucinate(input, output, **options).exit_code


if __name__ == "__main__":
    main()
