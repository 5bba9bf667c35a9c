"""The README's picture: what the ready model makes of real small photos, and of worn ones.

python -m benchmarks.picture docs/restored.png
"""

from pathlib import Path

import click
import numpy as np
from PIL import Image

from benchmarks.reductions import pillow_bicubic
from benchmarks.sheet import Panel, contact_sheet
from benchmarks.wear import enlarged, grainy, printed
from daskfacesr.api import demo
from daskfacesr.imaging.arrays import Faces
from daskfacesr.models.ready import ready_model


def make_panel(title: str, given: Faces, credit: str) -> Panel:
    columns = {"before": pillow_bicubic(given, 2), "after": ready_model(2)(given)}
    return Panel(title, columns, credit)


@click.command(help=__doc__)
@click.argument("file", type=click.Path(path_type=Path))
def main(file: Path) -> None:
    real = np.array([Image.open(path).convert("RGB") for path in demo.orl_files()["test"][::24]])
    first, second = (Image.fromarray(head) for head in demo.read_portraits().values())
    panels = [
        make_panel("Real photos of 1992 to 1994, x2", real, "AT&T Laboratories Cambridge"),
        make_panel(
            "Enlarged from a quarter; printed",
            np.array([enlarged(first), printed(second, 2.5)]),
            demo.PORTRAITS_CREDIT,
        ),
        make_panel("With grain", np.array([grainy(first), grainy(second)]), ""),
    ]
    Image.fromarray(contact_sheet(panels)).save(file)


if __name__ == "__main__":
    main()
