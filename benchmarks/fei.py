"""The FEI table. FOLDER is a copy of github.com/junjun-jiang/TLcR-RL, which holds the faces."""

from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.quality import chart_option, compare, method_option

PUBLISHED = {
    "bicubic": "27.50 / .8426",
    "eigen": "27.57 / .7710",
    "sparse": "32.11 / .9048",
    "neighbor": "32.55 / .9104",
    "lcr": "32.76 / .9145",
}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@method_option
@chart_option
def main(folder: Path, methods: Sequence[str], chart: Path | None) -> None:
    compare(folder / "trainingFaces", folder / "testFaces", "fei", methods, chart, PUBLISHED)


if __name__ == "__main__":
    main()
