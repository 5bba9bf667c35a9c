"""python -m jobs.ingest"""

from typing import Any

import daskfacesr
from jobs._command import command
from jobs._options import RUN, option


@command(
    f"SOURCE OUTPUT --subjects --prune --chunk-size {RUN}",
    option("--landmarks CSV", "Align each photo by its eyes, or eyes and mouth."),
    option("--size WxH", "Resize every image to this. With --landmarks, 100x120 by default."),
)
def main(source: str, output: str, **options: Any) -> int:
    """Read the images in SOURCE into the face store OUTPUT, or bring it up to date.

    $ daskfacesr ingest photos/ bank.zarr --landmarks eyes.csv --size 100x120

    SOURCE is a folder, an image, a zip or tar, or a folder or pattern of shards; a path or a URL.
    """
    return daskfacesr.ingest(source, output, **options).exit_code


if __name__ == "__main__":
    main()
