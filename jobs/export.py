"""python -m jobs.export"""

from typing import Any

import daskfacesr
from jobs._command import command
from jobs._options import RUN, option


@command(
    f"STORE FOLDER --format --photos --shards --metadata {RUN}",
    option("--sink NAME", "The kind of export: folder, photos or shards."),
)
def main(store: str, folder: str, **options: Any) -> int:
    """Write the faces in STORE to FOLDER under their original names, with metrics.csv.

    $ daskfacesr export out.zarr restored/

    Run it again to bring FOLDER up to date.
    """
    return daskfacesr.export(store, folder, **options).exit_code


if __name__ == "__main__":
    main()
