"""python -m jobs.fit"""

from typing import Any

import click

from daskfacesr.models.recipe import DEFAULTS, Recipe
from daskfacesr.options import RunOptions
from jobs._command import command
from jobs._options import FINDER, RECIPE, RUN


@command(f"--method --chunk-size {RECIPE} {FINDER} {RUN}")
@click.argument("bank")
@click.argument("model")
def main(bank: str, model: str, subjects: str | None, **options: Any) -> int:
    """Fit a method on the large faces in BANK, and save it as the zarr store MODEL.

    $ daskfacesr fit bank/ model.zarr
    $ daskfacesr fit photos/ model.zarr --method portrait --detect

    With --method portrait, it adapts the ready model to unaligned images of any sizes.
    The fit runs on this machine. A cluster is used only to ingest a folder of images.
    """
    from daskfacesr.api.fit import fit_recipe
    from daskfacesr.pipeline.detect import Finder
    from daskfacesr.pipeline.summary import SOME_FACES_FAILED

    recipe = Recipe.of(**{key: options.pop(key) for key in (*DEFAULTS, "parameters")})
    finder = Finder.of(*map(options.pop, ("detect", "detector", "boxes", "min_confidence")))
    _, failed_files = fit_recipe(bank, model, recipe, subjects, finder, RunOptions(**options))
    return SOME_FACES_FAILED if failed_files else 0


if __name__ == "__main__":
    main()
