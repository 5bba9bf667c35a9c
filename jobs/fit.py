"""python -m jobs.fit"""

from typing import Any

import daskfacesr
from daskfacesr.errors import SOME_FACES_FAILED
from jobs._command import command
from jobs._options import FINDER, RECIPE, RUN


@command(f"BANK MODEL --method --chunk-size {RECIPE} {FINDER} {RUN}")
def main(bank: str, model: str, **options: Any) -> int:
    """Fit a method on the large faces in BANK, and save it as the zarr store MODEL.

    $ daskfacesr fit bank/ model.zarr
    $ daskfacesr fit photos/ model.zarr --method portrait --detect

    With --method portrait, it adapts the ready model to unaligned images of any sizes.
    The fit runs on this machine. A cluster is used only to ingest a folder of images.
    """
    return SOME_FACES_FAILED if daskfacesr.fit(bank, model, **options).bank_failed else 0


if __name__ == "__main__":
    main()
