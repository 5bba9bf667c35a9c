"""Fitting a model on large faces."""

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from daskfacesr.cluster import Cluster
from daskfacesr.errors import reword_errors
from daskfacesr.evaluate.subjects import compile_subjects
from daskfacesr.io.location import Location, PathLike
from daskfacesr.methods.method import Method
from daskfacesr.models.model import Model
from daskfacesr.models.recipe import Recipe
from daskfacesr.options import RunOptions
from daskfacesr.pipeline.detect import Finder
from daskfacesr.pipeline.fitting import (
    fit_or_reuse,
    make_unfitted_model,
    open_bank,
    require_same_recipe,
)
from daskfacesr.pipeline.inputs import Opener, parse_input, require_apart
from daskfacesr.pipeline.output import asked_overwrite, claim


@reword_errors
def fit(
    bank: Any,
    model: PathLike | None = None,
    *,
    method: str | Method | None = None,
    parameters: Mapping[str, Any] | None = None,
    scale: int | None = None,
    degradation: str | None = None,
    seed: int | None = None,
    subjects: str | None = None,
    detect: bool = False,
    detector: PathLike | None = None,
    boxes: PathLike | None = None,
    min_confidence: float | None = None,
    **run: Any,
) -> Model:
    """Fit a method on large faces.

    Parameters
    ----------
    bank
        Large faces: a store, a folder, an archive, a list of paths, or a uint8 NumPy, Dask or
        xarray array, (N, H, W) or (N, H, W, 3). They are aligned and of one size, except for
        the method "portrait", which adapts the ready model to any images.
    model
        Where to save it, if anywhere. An interrupted fit of a network goes on from there.
    method, parameters
        A method's name or a `Method`, and its parameters. By default "residue".
    scale, degradation, seed
        How the bank is reduced to learn from. By default 4, "mixed" and 0.
    subjects, detect, detector, boxes, min_confidence, **run
        As for `hallucinate`. With `detect`, "portrait" learns from the large faces in photos.

    Examples
    --------
    >>> model = daskfacesr.fit(large, "model.zarr", parameters={"rings": 1})
    >>> large.shape[1:], model(small).shape
    ((56, 44), (8, 56, 44))
    """
    recipe = Recipe.of(method, parameters, scale, degradation, seed)
    finder = Finder.of(detect, detector, boxes, min_confidence)
    return fit_recipe(bank, model, recipe, subjects, finder, RunOptions(**run))[0]


def fit_recipe(
    bank: Any,
    model: PathLike | None,
    recipe: Recipe,
    subjects: str | None,
    finder: Finder | None,
    options: RunOptions,
) -> tuple[Model, int]:
    """Return the model, and how many files of a bank folder could not be read."""
    recipe.method.require_fit()
    compile_subjects(subjects)
    given, saved = parse_input(bank), None
    with ExitStack() as exits:
        cluster = exits.enter_context(Cluster(options))
        if model is None:
            to = Location.parse(exits.enter_context(tempfile.TemporaryDirectory())) / "model"
        else:
            require_apart(to := Location.parse(model), given)
            saved = exits.enter_context(claim(to, "model", asked_overwrite(cluster)))
            require_same_recipe(saved, recipe)
        opener = Opener(to, cluster, asked_overwrite(cluster), subjects)
        faces = exits.enter_context(open_bank(opener, given, recipe, finder))
        make_unfitted_model(faces, recipe)  # refuses a bank that will not do, before reading it
        usable = faces.as_bank(recipe, subjects)
        return fit_or_reuse(usable, recipe, saved), faces.failed_files
