"""How long leaving each person out takes on two workers, start-up and ingest included."""

import tempfile
from pathlib import Path

import click

import daskfacesr
from benchmarks.timing import against, describe_machine, timed


@click.command(help=__doc__)
@click.argument("faces", type=click.Path(exists=True))
@click.option("--subjects", metavar="REGEX")
def main(faces: str, subjects: str | None) -> None:
    describe_machine()
    seconds: dict[str, float] = {}
    for method, limit in ("residue-paper", 30), ("residue", 180):
        with tempfile.TemporaryDirectory() as scratch, timed(seconds, method):
            summary = daskfacesr.hallucinate(
                faces,
                Path(scratch, "out.zarr"),
                leave_one_out=True,
                method=method,
                subjects=subjects,
                workers=2,
            )
        gain = summary.means["psnr"] - summary.means["psnr_bicubic"]
        against(
            f"{method}, {summary.faces} faces, {gain:+.2f} dB, seconds", seconds[method], most=limit
        )


if __name__ == "__main__":
    main()
