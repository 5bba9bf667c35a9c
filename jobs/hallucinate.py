"""python -m jobs.hallucinate"""

from typing import Any

import click

import daskfacesr
from jobs._command import command
from jobs._options import FINDER, RECIPE, RUN, SCORING, option

_NOT_FOR_THE_DEMO = (
    *("bank", "model", "simulate", "leave_one_out", "subjects"),
    *("detect", "detector", "boxes", "min_confidence", "size", "photos", "dry_run"),
)


@command(
    f"--bank --model --method --strength --device --simulate {RECIPE} {FINDER} {SCORING}",
    f"--size --export --format --photos --metadata --prune --dry-run --chunk-size {RUN}",
    option("--demo", "Run on sample faces, into the folder demo-output."),
    *(click.Argument([name], required=False) for name in ("input", "output")),
)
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
