"""Fitting a model on large faces."""

from collections.abc import Mapping
from tempfile import TemporaryDirectory
from typing import Any

from daskfacesr.cluster import Cluster
from daskfacesr.errors import reword_errors
from daskfacesr.io.location import Location, PathLike
from daskfacesr.methods.method import Method
from daskfacesr.models.model import Model, Recipe
from daskfacesr.options import RunOptions
from daskfacesr.pipeline.detect import Finder
from daskfacesr.pipeline.fitting import Fit, claim_model, open_bank
from daskfacesr.pipeline.inputs import Opener, parse_input, require_apart


@reword_errors()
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
    recipe.method.require_fit()
    given = parse_input(bank)
    with Cluster(RunOptions(**run)) as cluster, TemporaryDirectory() as scratch:
        to = Location.parse(f"{scratch}/model" if model is None else model)
        require_apart(to, given)
        with Opener(to, cluster, subjects) as opener:
            saved = None if model is None else claim_model(opener, to, recipe)
            files = open_bank(opener, given, recipe, finder)
            return Fit(Model(recipe, None, {}), files, opener, saved, is_broadcast=False).run()
