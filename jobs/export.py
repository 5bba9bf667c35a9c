"""python -m jobs.export"""

from typing import Any

import click

import daskfacesr
from jobs import _options
from jobs._command import command


@command()
@click.argument("store")
@click.argument("folder")
@_options.image_format
@_options.whole_photos
@click.option("--shards", is_flag=True, help="Write WebDataset tars, not a file for each face.")
@click.option("--sink", metavar="NAME", help="The kind of export: folder, photos or shards.")
@_options.metadata
@_options.run_options
def main(store: str, folder: str, **options: Any) -> int:
    """Write the faces in STORE to FOLDER under their original names, with metrics.csv.

    $ daskfacesr export out.zarr restored/

    Run it again to bring FOLDER up to date.
    """
    return daskfacesr.export(store, folder, **options).exit_code


if __name__ == "__main__":
    main()
